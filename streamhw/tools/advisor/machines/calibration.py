"""Measures this machine's profile, once, and reads others from files."""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamhw.devices.gpus import find_gpus
from streamhw.estimate.power import CPU_WATTS_PER_CORE
from streamhw.tools.advisor.machines.fpga import FpgaBoard
from streamhw.tools.advisor.machines.profile import (
    SIZES,
    DeviceProfile,
    MachineProfile,
    curves_of,
    seconds_of,
)
from streamhw.tools.advisor.recognition.catalog import UFUNCS
from streamhw.util.cache import digest, load_record, store_record
from streamhw.util.errors import InputError, ToolError
from streamhw.util.formats import MACHINE, convert
from streamhw.util.machine import machine_key, processor_name
from streamhw.util.programs import package_versions
from streamhw.util.progress import working

DTYPES = ("bool", "uint8", "int32", "int64", "float32", "float64", "complex128")
#: Three such arrays of float64 stay in the second-level cache.
_ELEMENTS = 8192
_BRIEF_SECONDS = 1e-4
_HUGE_PAGE = 2 << 20
#: Assumed, since CuPy cannot read a card's power.
_WATTS = 250.0
_LINK_BYTES = 64 << 20


def measure_cpu(sizes: tuple[int, ...] = SIZES) -> DeviceProfile:
    few = np.ones(4)
    call = seconds_of(lambda: few + few)
    with np.errstate(all="ignore"):
        costs = {**dict(_element_costs()), **_row_costs(), **_page_costs(), **_python_costs()}
    costs["reduction call"] = seconds_of(few.sum)
    source = f"measured on {processor_name()} with NumPy {np.__version__}; its watts are assumed"
    curves = curves_of(np, call, sizes)
    return DeviceProfile("cpu", source, CPU_WATTS_PER_CORE, curves, call, costs=costs)


def _element_costs() -> Iterator[tuple[str, float]]:
    for dtype in DTYPES:
        small, large = _operations(dtype, 8), _operations(dtype, _ELEMENTS)
        for name, call in large.items():
            with suppress(TypeError, ValueError):
                fixed, whole = (seconds_of(c, least=_BRIEF_SECONDS) for c in (small[name], call))
                yield f"{name} {dtype}", max(0.0, whole - fixed) / _ELEMENTS


def _operations(dtype: str, count: int) -> dict[str, Callable[[], object]]:
    random = np.random.default_rng(0)
    scale = 4 if dtype[0] in "fc" else 50
    a, b = (0.05 + scale * random.random((2, count))).astype(dtype)
    mask, index = random.random(count) < 0.5, random.integers(8, size=count)
    ufuncs = {name: getattr(np, name, None) for name in sorted(UFUNCS)}
    calls: dict[str, Any] = {
        name: partial(each, *(a, b)[: each.nin])
        for name, each in ufuncs.items()
        if isinstance(each, np.ufunc)
    }
    reducers = ("sum", "prod", "mean", "std", "min", "max", "argmin", "any", "count_nonzero")
    calls |= {name: partial(getattr(np, name), a) for name in (*reducers, "copy", "round", "diff")}
    return calls | {
        "astype": lambda: a.astype(np.complex64 if dtype[0] == "c" else np.float32),
        "where": lambda: np.where(mask, a, b),
        "clip": lambda: np.clip(a, a.dtype.type(1), a.dtype.type(2)),
        "roll": lambda: np.roll(a, 1),
        "norm": lambda: np.linalg.norm(a),
        "dot": lambda: a @ b,
        "einsum": lambda: np.einsum("i,i", a, b),
        "convolve": lambda: np.convolve(a[: max(1, count // 16)], b[:16]),
        "mask": lambda: a[mask],
        "take": lambda: a[index],
        "put": lambda: b.__setitem__(index, a),
        "add.at": lambda: np.add.at(b, index, a),
        "bincount": lambda: np.bincount(index, a),
    }


def _row_costs() -> dict[str, float]:
    """Each start of an inner loop, and each element that NumPy buffers to join up rows."""
    table = np.ones((_ELEMENTS, 3))
    flat, row = seconds_of(lambda: table + table), table[0]
    wide = np.ones((_ELEMENTS // 512, 513))
    whole, cut = seconds_of(lambda: wide + wide), seconds_of(lambda: wide[:, 1:] + wide[:, :-1])
    buffered = max(0.0, cut - whole) / wide.size
    return {
        "buffered": buffered,
        "row": max(0.0, seconds_of(lambda: table + row) - flat) / len(table),
        "reduced row": max(0.0, seconds_of(lambda: table.sum(axis=1)) - flat) / len(table),
        "gathered row": seconds_of(partial(table.__getitem__, np.arange(len(table)))) / len(table),
    }


def _page_costs() -> dict[str, float]:
    """Touching a new page and giving it back. NumPy asks for huge ones for large arrays."""

    def small() -> None:
        with mmap.mmap(-1, _HUGE_PAGE // 2, flags=mmap.MAP_PRIVATE) as memory:
            np.frombuffer(memory, np.uint8)[:: mmap.PAGESIZE] = 1

    def huge() -> None:
        np.empty(32 * _HUGE_PAGE, np.uint8)[:: mmap.PAGESIZE] = 1

    return {
        "small page": seconds_of(small) / (_HUGE_PAGE // 2 // mmap.PAGESIZE),
        "huge page": seconds_of(huge) / 32,
    }


def _python_costs() -> dict[str, float]:
    a, b, count = np.ones(2000), np.ones(2000), 2000

    def passes() -> None:
        for _ in range(count):
            pass

    def subscripts() -> None:
        for i in range(count):
            b[i] = a[i]

    def operations() -> None:
        for i in range(count):
            b[i] = a[i] * 0.5 + 2.0

    bare, indexed, full = (seconds_of(each) / count for each in (passes, subscripts, operations))
    return {
        "pass": bare,
        "subscript": max(0.0, indexed - bare) / 2,
        "operation": max(0.0, full - indexed) / 2,
    }


def measure_gpu(sizes: tuple[int, ...] = SIZES) -> DeviceProfile | None:
    """The first, if there is one."""
    try:
        gpu = find_gpus()[0]
    except ToolError:
        return None
    cupy = gpu.cupy
    wait, few = cupy.cuda.Device(gpu.number).synchronize, cupy.ones(4)
    call = seconds_of(lambda: few + few, wait)

    def one_way(size: int) -> float:
        array = np.ones(size, np.uint8)
        return seconds_of(lambda: cupy.asnumpy(cupy.asarray(array)), wait) / 2

    source = f"measured on {gpu.name} with CuPy {cupy.__version__}; its watts are assumed"
    curves, rate = curves_of(cupy, call, sizes, wait), _LINK_BYTES / one_way(_LINK_BYTES)
    return DeviceProfile("gpu", source, _WATTS, curves, call, rate, one_way(8))


def _own_key() -> str:
    software = package_versions("streamhw", "cupy", "cupy-cuda12x", "cupy-cuda13x")
    return digest(str(MACHINE.version), machine_key(), software)


def calibrate(
    fpga: FpgaBoard | None, simulates: bool, sizes: tuple[int, ...] = SIZES
) -> MachineProfile:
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


def devices_for(fpga: FpgaBoard, paths: Sequence[Path]) -> tuple[str, dict[str, DeviceProfile]]:
    """The name of the CPU's machine, and each device. A file's take the place of this machine's."""
    profiles = [MACHINE.load(MachineProfile, path) for path in paths]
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
        return convert(MachineProfile, stored, least=-math.inf)
    return calibrate(FpgaBoard(), simulates=False)
