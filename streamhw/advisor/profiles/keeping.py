"""This machine's profile, which is measured once, and others from files."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from streamhw.advisor import files
from streamhw.advisor.profiles.cpu import measure_cpu
from streamhw.advisor.profiles.fpga import Fpga
from streamhw.advisor.profiles.gpu import measure_gpu
from streamhw.advisor.profiles.machine import DeviceProfile, MachineProfile
from streamhw.advisor.profiles.timing import SIZES
from streamhw.cache import digest, load_record, store_record
from streamhw.cpu.native import machine_key, processor_name
from streamhw.errors import InputError
from streamhw.programs import package_versions
from streamhw.progress import working


def _own_key() -> str:
    software = package_versions("streamhw", "cupy", "cupy-cuda12x", "cupy-cuda13x")
    return digest(str(files.VERSION), machine_key(), software)


def calibrate(fpga: Fpga | None, simulates: bool, sizes: tuple[int, ...] = SIZES) -> MachineProfile:
    with working("Measuring this machine (`streamhw calibrate` does that again)"):
        devices = {"cpu": measure_cpu(sizes)}
        if gpu := measure_gpu(sizes):
            devices["gpu"] = gpu
    if fpga:
        with working("Building a design for each idiom"):
            devices["fpga"] = fpga.profile(simulates)
    profile = MachineProfile(processor_name(), devices)
    store_record("advisor", _own_key(), asdict(profile))
    return profile


def devices_for(fpga: Fpga, paths: Sequence[Path]) -> tuple[str, dict[str, DeviceProfile]]:
    """The name of the CPU's machine, and each device. A file's take the place of this machine's."""
    profiles = [files.load(MachineProfile, path) for path in paths]
    if not any(each.kind == "cpu" for profile in profiles for each in profile.devices.values()):
        profiles.insert(0, _own())
    machine, devices = "", {}
    for profile in profiles:
        for name, device in profile.devices.items():
            machine = profile.machine if device.kind == "cpu" else machine
            if device.kind == "gpu" and name in ("cpu", "fpga"):
                raise InputError(f"a GPU cannot have the name {name}")
            devices[name if device.kind == "gpu" else device.kind] = device
    wanted = f"{fpga.device.name} on {fpga.board.name}:"
    if "fpga" not in devices or not devices["fpga"].source.startswith(wanted):
        with working("Modelling a design for each idiom"):
            devices["fpga"] = fpga.profile()
    return machine, devices


def _own() -> MachineProfile:
    if stored := load_record("advisor", _own_key()):
        devices = {name: DeviceProfile(**device) for name, device in stored["devices"].items()}
        return MachineProfile(stored["machine"], devices)
    return calibrate(Fpga(), simulates=False)
