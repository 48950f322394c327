"""How fast a machine's devices do each idiom: measured once, modelled, or read from a file."""

import math
import mmap
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamhw.api.accelerator import Accelerator
from streamhw.api.design import Design
from streamhw.compiler.options import overlaid
from streamhw.compiler.schedule.timing import call_cycles
from streamhw.devices import select
from streamhw.devices.gpus import Gpu, find_gpus
from streamhw.estimate.point import Point
from streamhw.estimate.power import CPU_WATTS_PER_CORE, TYPICAL_TOGGLE_RATE, watts
from streamhw.estimate.time import HostLink, KernelJob, Rates, time_of
from streamhw.ir.samples import ordinary
from streamhw.tools.advisor.kernels import KERNELS, MULTIPLY_ADDS
from streamhw.tools.advisor.recognition.catalog import IDIOMS, UFUNCS
from streamhw.util.cache import digest, load_record, store_record
from streamhw.util.errors import InputError, ToolError
from streamhw.util.formats import MACHINE, convert
from streamhw.util.machine import machine_key, processor_name
from streamhw.util.programs import package_versions
from streamhw.util.progress import log, working

KINDS = ("cpu", "gpu", "fpga")
#: Of all of an operation's arrays together.
SIZES = tuple(round(2**power) for power in (14, 16, 17.5, 19, 20, 21, 22, 23, 24, 25, 26.5, 28))
_MOST_MATMUL_BYTES = 1 << 25
_LEAST_SECONDS, _REPEATS = 0.002, 5
Wait = Callable[[], object]

DEFAULT_DEVICE = "xcu250"
#: A kernel grows no further than this share of the device, so that several fit together.
_MOST_FILL = 0.25
_SIMULATED_ITEMS = 4000

DTYPES = ("bool", "uint8", "int32", "int64", "float32", "float64", "complex128")
#: Three such arrays of float64 stay in the second-level cache.
_ELEMENTS = 8192
_BRIEF_SECONDS = 1e-4
_HUGE_PAGE = 2 << 20
#: Assumed, since CuPy cannot read a card's power.
_GPU_WATTS = 250.0
_LINK_BYTES = 64 << 20


@dataclass
class DeviceProfile:
    kind: str
    #: What it is, and where the figures come from.
    source: str
    watts: float
    #: By idiom, pairs of a size in bytes and the bytes a second at it. For matmul, multiply-adds
    #: of float64 a second.
    curves: dict[str, list[tuple[float, float]]]
    #: To start one operation.
    call_seconds: float = 0
    #: Each way between the host's memory and its own. With 0 there is no link to cross.
    link_bytes_per_second: float = 0
    link_seconds: float = 0
    #: Of a CPU: seconds for an element in cache, by "operation dtype"; and other named costs.
    costs: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"a device's kind is one of {', '.join(KINDS)}, not {self.kind!r}")
        if not self.source.strip():
            raise ValueError("a device's source must say where its figures come from")
        if unknown := self.curves.keys() - set(IDIOMS):
            raise ValueError(f"{min(unknown)!r} is not one of {', '.join(IDIOMS)}")
        if "stream" not in self.curves or (self.kind == "cpu" and len(self.curves) < len(IDIOMS)):
            raise ValueError("a CPU needs a curve for each idiom, and any device one for stream")
        if not all(curve and min(map(min, curve)) > 0 for curve in self.curves.values()):
            raise ValueError("a curve needs pairs of a size and a rate, both above 0")

    def rate(self, idiom: str, size: float) -> float:
        """Straight between its points on logarithmic axes, and level beyond them."""
        sizes, rates = np.log(sorted(self.curves[idiom])).T
        return float(np.exp(np.interp(np.log(max(size, 1)), sizes, rates)))

    def transfer_seconds(self, arrays: float, size: float) -> float:
        if not self.link_bytes_per_second:
            return 0.0
        return HostLink(self.link_bytes_per_second, self.link_seconds).seconds(size, arrays)


@dataclass
class MachineProfile:
    machine: str
    devices: dict[str, DeviceProfile]


def seconds_of(
    call: Callable[[], object], wait: Wait = tuple, least: float = _LEAST_SECONDS
) -> float:
    """The best of a few runs, each long enough to time."""

    def timed(count: int) -> float:
        started = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - started) / count

    first = timed(1)
    count = math.ceil(least / max(first if first > least else timed(1), 1e-8))
    return min(timed(count) for _ in range(_REPEATS if first < 0.03 else 2))


def curves_of(
    xp: Any, call_seconds: float, sizes: tuple[int, ...], wait: Wait = tuple
) -> dict[str, list[tuple[float, float]]]:
    curves: dict[str, list[tuple[float, float]]] = {idiom: [] for idiom in IDIOMS}
    for size in sizes:
        for idiom, (work, call) in _idiom_calls(xp, size).items():
            seconds = seconds_of(call, wait)
            curves[idiom].append((size, work / max(seconds - call_seconds, seconds / 10)))
    return curves


def _idiom_calls(xp: Any, size: int) -> dict[str, tuple[float, Callable[[], object]]]:
    """Each one's work, and the call. Results go to arrays that exist, so no page is new."""
    whole = xp.ones(size // 8)
    third, side = len(whole) // 3, math.isqrt(len(whole) // 3) | 1
    a, b, c = (whole[at * third :][:third] for at in range(3))
    index = xp.asarray(np.random.default_rng(0).integers(third, size=third))
    side -= 2 * (side * side > third)
    x, y, z = (each[: side * side].reshape(side, side) for each in (a, b, c))
    rows = whole[: 3 * side * side].reshape(-1, side)
    # In its usual mode, NumPy's `take` would go through a buffer.
    unchecked = {"mode": "wrap"} if xp is np else {}
    found: dict[str, tuple[float, Callable[[], object]]] = {
        "stream": (24 * third, lambda: xp.add(a, b, out=c)),
        "stencil": (24 * third, lambda: xp.add(a[:-2], b[2:], out=c[1:-1])),
        "reduction": (size, whole.max),
        "transpose": (16 * side * side, lambda: xp.copyto(z, x.T)),
        "gather": (24 * third, lambda: xp.take(a, index, out=c, **unchecked)),
        "scatter": (24 * third, lambda: c.__setitem__(index, a)),
        "matvec": (rows.nbytes, lambda: rows @ a[:side]),
    }
    if size <= _MOST_MATMUL_BYTES:
        found["matmul"] = side**3, lambda: xp.matmul(x, y, out=z)
    return found


class FpgaBoard:
    """A device and its board, as the advisor's target."""

    def __init__(self, device: str | None = None, board: str | None = None) -> None:
        self.options = overlaid({"device": DEFAULT_DEVICE}, {"device": device, "board": board})
        self.device, found = select(self.options["device"], board)
        if not found:
            raise InputError(f"{self.device.name} has no usual board: name one with --board")
        self.board = found

    def point_for(self, design: Design) -> Point:
        """Doubles the FCAs for as long as that is a fifth faster with the data on the board."""
        search = design.varied(**self.options).search
        return search.grown(lambda point: Rates.of(point, self.board).on_board, 1.2, _MOST_FILL)

    def execution_seconds(self, point: Point, length: int) -> float:
        return time_of(point, KernelJob(length), self.board).execution

    def profile(self, simulates: bool = False) -> DeviceProfile:
        """With `simulates`, the stalls of one simulated FCA on random data are added."""
        curves, powers, drivers = {}, [], []
        for kernel in KERNELS:
            design = Design(kernel, **self.options)
            point = self.point_for(design)
            stretch = _simulated_over_modelled(design) if simulates else 1
            item_bytes = point.traffic.per_element
            work = MULTIPLY_ADDS if kernel.name == "matmul" else item_bytes
            lengths = {size: round(size / item_bytes) for size in SIZES[::3]}
            curves[kernel.name] = [
                (float(size), length * work / (stretch * self.execution_seconds(point, length)))
                for size, length in lengths.items()
            ]
            powers.append(watts(point, TYPICAL_TOGGLE_RATE))
            drivers.append(time_of(point, KernelJob(1), self.board).host)
        board, how = self.board, "modelled, with simulated stalls" if simulates else "modelled"
        link = HostLink.of(board)
        source = f"{self.device.name} on {board.name}: generated float32 designs, {how}"
        call = link.latency_seconds + float(np.mean(drivers))
        return DeviceProfile("fpga", source, float(np.mean(powers)), curves, call, *link)


def _simulated_over_modelled(design: Design) -> float:
    accelerator = Accelerator(design)
    accelerator(*ordinary(design.traced, _SIMULATED_ITEMS, np.random.default_rng(0)))
    return accelerator.cycles / call_cycles(design.plan, _SIMULATED_ITEMS)


# This machine's CPU and GPU, measured, and the devices that a run is predicted on.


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
        small, large = _element_calls(dtype, 8), _element_calls(dtype, _ELEMENTS)
        for name, call in large.items():
            with suppress(TypeError, ValueError):
                fixed, whole = (seconds_of(c, least=_BRIEF_SECONDS) for c in (small[name], call))
                yield f"{name} {dtype}", max(0.0, whole - fixed) / _ELEMENTS


def _element_calls(dtype: str, count: int) -> dict[str, Callable[[], object]]:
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


def measure_gpu(sizes: tuple[int, ...]) -> DeviceProfile | None:
    """The first, if there is one."""
    try:
        gpu = find_gpus()[0]
    except ToolError:
        return None
    try:
        return _gpu_profile(gpu, sizes)
    except Exception as error:
        # Its memory is full, say, or CuPy finds no CUDA compiler or cuBLAS.
        why = " ".join(str(error).split())
        log.warning("%s is left out until `streamhw calibrate` can measure it: %s", gpu.name, why)
        return None
    finally:
        gpu.cupy.get_default_memory_pool().free_all_blocks()


def _gpu_profile(gpu: Gpu, sizes: tuple[int, ...]) -> DeviceProfile:
    cupy = gpu.cupy
    wait, few = cupy.cuda.Device(gpu.number).synchronize, cupy.ones(4)
    call = seconds_of(lambda: few + few, wait)

    def one_way(size: int) -> float:
        array = np.ones(size, np.uint8)
        return seconds_of(lambda: cupy.asnumpy(cupy.asarray(array)), wait) / 2

    source = f"measured on {gpu.name} with CuPy {cupy.__version__}; its watts are assumed"
    curves, rate = curves_of(cupy, call, sizes, wait), _LINK_BYTES / one_way(_LINK_BYTES)
    return DeviceProfile("gpu", source, _GPU_WATTS, curves, call, rate, one_way(8))


def _own_key() -> str:
    software = package_versions("streamhw", "cupy", "cupy-cuda12x", "cupy-cuda13x")
    return digest(str(MACHINE.version), machine_key(), software)


def calibrate(fpga: FpgaBoard, simulates: bool, sizes: tuple[int, ...] = SIZES) -> MachineProfile:
    with working("Measuring this machine (`streamhw calibrate` does that again)"):
        devices = {"cpu": measure_cpu(sizes)}
        if gpu := measure_gpu(sizes):
            devices["gpu"] = gpu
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
