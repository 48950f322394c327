"""A machine's profile, and the timing of each idiom from cache-sized to memory-sized arrays."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamhw.estimate.time import HostLink
from streamhw.tools.advisor.recognition.catalog import IDIOMS

KINDS = ("cpu", "gpu", "fpga")
#: Of all of an operation's arrays together.
SIZES = tuple(round(2**power) for power in (14, 16, 17.5, 19, 20, 21, 22, 23, 24, 25, 26.5, 28))
_MOST_MATMUL_BYTES = 1 << 25
_LEAST_SECONDS, _REPEATS = 0.002, 5
Wait = Callable[[], object]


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
    xp: Any, call_seconds: float, sizes: tuple[int, ...] = SIZES, wait: Wait = tuple
) -> dict[str, list[tuple[float, float]]]:
    curves: dict[str, list[tuple[float, float]]] = {idiom: [] for idiom in IDIOMS}
    for size in sizes:
        for idiom, (work, call) in _operations(xp, size).items():
            seconds = seconds_of(call, wait)
            curves[idiom].append((size, work / max(seconds - call_seconds, seconds / 10)))
    return curves


def _operations(xp: Any, size: int) -> dict[str, tuple[float, Callable[[], object]]]:
    """Each one's work, and the call. Results go to arrays that exist, so no page is new."""
    whole = xp.ones(size // 8)
    third, side = len(whole) // 3, math.isqrt(len(whole) // 3) | 1
    a, b, c = (whole[at * third :][:third] for at in range(3))
    index = xp.asarray(np.random.default_rng(0).integers(third, size=third))
    side -= 2 * (side * side > third)
    x, y, z = (each[: side * side].reshape(side, side) for each in (a, b, c))
    rows = whole[: 3 * side * side].reshape(-1, side)
    found: dict[str, tuple[float, Callable[[], object]]] = {
        "stream": (24 * third, lambda: xp.add(a, b, out=c)),
        "stencil": (24 * third, lambda: xp.add(a[:-2], b[2:], out=c[1:-1])),
        "reduction": (size, whole.max),
        "transpose": (16 * side * side, lambda: xp.copyto(z, x.T)),
        "gather": (24 * third, lambda: xp.take(a, index, out=c, **_unchecked(xp))),
        "scatter": (24 * third, lambda: c.__setitem__(index, a)),
        "matvec": (rows.nbytes, lambda: rows @ a[:side]),
    }
    if size <= _MOST_MATMUL_BYTES:
        found["matmul"] = side**3, lambda: xp.matmul(x, y, out=z)
    return found


def _unchecked(xp: Any) -> dict[str, str]:
    """In its usual mode, NumPy's `take` would go through a buffer."""
    return {"mode": "wrap"} if xp is np else {}
