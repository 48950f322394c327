"""The estimate of one design point against the CPU, as figures, as JSON and as text."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from streamhw.compiler.schedule.plan import Plan
from streamhw.compiler.schedule.timing import call_cycles
from streamhw.devices import Board
from streamhw.estimate.area import MARGINS, breakdown
from streamhw.estimate.baseline import Baseline, CpuRate
from streamhw.estimate.calibration import calibration_of
from streamhw.estimate.point import RESOURCE_NAMES, Point
from streamhw.estimate.power import CPU_WATTS_PER_CORE, toggle_rate, watts
from streamhw.estimate.search import Search
from streamhw.estimate.time import Rates, Time, plain_job, time_of
from streamhw.ir.nodes import MAX_POSITIONS
from streamhw.operators.base import counts
from streamhw.util.errors import InputError
from streamhw.util.integers import ceil_div
from streamhw.util.rendering import render

#: The search for a chain's break-even size ends here: planning can take memory for each item.
_LONGEST_LIST = 1 << 24


@dataclass(frozen=True)
class UseCase:
    """How a design is used. A chain's call is one call of each of its kernels."""

    #: Stream elements in one call.
    length: int = 1_000_000
    #: The kernel's share of its program's time on the CPU.
    share: float | None = None
    #: None for the device's usual board, if it has one.
    board: Board | None = None
    #: Seconds before each call, where kernels take turns on the device.
    reconfiguration: float = 0

    def __post_init__(self) -> None:
        if not 1 <= self.length < MAX_POSITIONS:
            raise InputError(f"the size must be from 1 to {MAX_POSITIONS - 1:,}")
        if self.share is not None and not 0 <= self.share <= 1:
            raise InputError(f"the share is {self.share:g}, but must be from 0 to 1, as in 0.85")
        if not 0 <= self.reconfiguration < math.inf:
            raise InputError("the reconfiguration time must be 0 seconds or more")


class Estimate:
    """A point's modelled area, clock, speed and power, beside the CPU's measured speed.

    Each figure is worked out when it is first asked for. `search` has the design's other points.
    """

    def __init__(
        self, point: Point, search: Search, baseline: Baseline, workload: UseCase | None = None
    ) -> None:
        self.point, self._search, self.baseline = point, search, baseline
        self.workload = workload or UseCase()
        self.device = point.device
        self.board = self.workload.board or point.board
        self.rates = Rates.of(point, self.board)

    @cached_property
    def most_fcas(self) -> int:
        """At this fold."""
        most = self._search.most(self.point.fold)
        return most.fcas if most else 0

    @property
    def items_per_second(self) -> float:
        return self.rates.on_board

    def cpu_rates(self, timing: CpuRate) -> tuple[float, float]:
        """Items a second, on one core and on all."""
        planes = self.point.planes
        return timing.one_core * planes, timing.all_cores * planes

    @property
    def speedups(self) -> tuple[float, float] | None:
        """Of the kernel alone, over one core and over all."""
        if not self.baseline.best:
            return None
        one_core, all_cores = self.cpu_rates(self.baseline.best)
        return self.items_per_second / one_core, self.items_per_second / all_cores

    def call_speedup(self, seconds: float) -> float | None:
        """Over one core, of a call of the workload's length that takes so long."""
        best = self.baseline.best
        return self.workload.length / best.one_core / seconds if best else None

    @cached_property
    def time(self) -> Time:
        """Of a call of the workload's length."""
        return self._time(self.workload.length)

    @property
    def in_turn(self) -> float:
        """That call's seconds, with its transfers and its execution one after another."""
        return self.workload.reconfiguration + self.time.seconds

    @cached_property
    def overlapped(self) -> float:
        """Its seconds with the stream cut into however many pieces is best."""
        return self._overlapped(self.workload.length)

    def overlapped_speedup_at(self, mhz: float) -> float | None:
        """If the same hardware ran at another clock."""
        point = replace(self.point, known_mhz=mhz)
        other = Estimate(point, self._search, self.baseline, self.workload)
        return self.call_speedup(other.overlapped)

    @property
    def program_speedup(self) -> float | None:
        """Amdahl's law, with overlapped transfers."""
        share, speedup = self.workload.share, self.call_speedup(self.overlapped)
        return None if share is None or speedup is None else 1 / (1 - share + share / speedup)

    @cached_property
    def break_even(self) -> int | None:
        """The length from which an overlapped call beats one core, or None if none does."""
        if not (best := self.baseline.best):
            return None

        def wins(length: int) -> bool:
            return self._overlapped(length) < length / best.one_core

        is_kernel = isinstance(self.point.plan, Plan)
        longest = MAX_POSITIONS - 1 if is_kernel else max(_LONGEST_LIST, self.workload.length)
        lengths = range(1, longest + 1)
        return lengths[bisect_left(lengths, True, key=wins)] if wins(longest) else None

    @property
    def bottleneck(self) -> str:
        """Of the rate: lut, ff, dsp, bram, memory, link or recurrence."""
        rates = self.rates
        if not self.point.fits:
            return self.point.scarcest
        if rates.link < rates.on_board:
            return "link"
        if rates.memory < rates.compute:
            return "memory"
        return "recurrence" if self.point.limit else self.point.scarcest

    @cached_property
    def toggle_rate(self) -> float:
        return fmean(toggle_rate(core.graph) for core in self.point.cores)

    @property
    def watts(self) -> float:
        return watts(self.point, self.toggle_rate)

    @cached_property
    def alternatives(self) -> list[Point]:
        return self._search.alternatives(self.point, self._rate_of)

    def summary(self) -> dict[str, Any]:
        """The main figures, which need no search over other folds."""
        point, tested = self.point, calibration_of(self.device.family)
        one_core, all_cores = self.speedups or (None, None)
        return {
            "basis": "modelled",
            "device": self.device.name,
            "fcas": point.fcas,
            "fold": point.fold,
            **counts(point.cost),
            "fits": point.fits,
            "most_fcas": self.most_fcas,
            "fmax_mhz": round(point.mhz, 1),
            "fmax_is_extrapolated": point.clock_is_extrapolated,
            "intervals": {
                key: (bounds := point.interval(name)) and [round(end) for end in bounds]
                for key, name in (("lut", "lut"), ("ff", "ff"), ("fmax_mhz", "mhz"))
            },
            "validated_on_designs": tested.unseen_designs if point.interval("lut") else 0,
            "items_per_second": self.items_per_second,
            "rate_depends_on_data": point.rate_depends_on_data,
            "speedup": one_core,
            "speedup_all_cores": all_cores,
            "speedup_against": self.baseline.method,
            "watts": self.watts,
            "watts_is_validated": False,
            "bottleneck": self.bottleneck,
            "warnings": self.warnings,
        }

    def as_json(self) -> dict[str, Any]:
        """All that `streamhw estimate --json` prints."""
        point, workload, best, time = self.point, self.workload, self.baseline.best, self.time
        plan, limit, tested = point.plan, point.limit, calibration_of(self.device.family)
        if isinstance(plan, Plan):
            cycles, is_routed = call_cycles(plan, workload.length), "mhz" in tested.ratios
        else:
            cycles, is_routed = round(time.cycles), False
        return self.summary() | {
            "design": point.name,
            "is_chain": not isinstance(plan, Plan),
            "parts": {name: counts(cost) for name, cost in breakdown(plan).items()},
            "shares": self.point.shares,
            "fmax_validated_to_share": tested.fullest if is_routed else None,
            "recurrence": limit
            and {"reason": limit.reason, "source": limit.source and limit.source.short},
            "unstalled_items_per_second": self.point.items_per_second,
            "link_items_per_second": self.rates.link if self.board else None,
            "bytes_per_item": point.traffic.per_element / point.planes,
            "cpu_items_per_second": self._cpu(),
            "board": self.board and self.board.as_json(),
            "size": workload.length,
            "share": workload.share,
            "cycles": cycles,
            "seconds": {
                "reconfiguration": workload.reconfiguration,
                "dispatch": time.link_in,
                "execution": time.execution,
                "collection": time.link_out,
                "without_overlap": self.in_turn,
                "with_overlap": self.overlapped,
            },
            "speedup_with_transfers": self.call_speedup(self.in_turn),
            "speedup_with_overlap": self.call_speedup(self.overlapped),
            "speedup_whole_program": self.program_speedup,
            "break_even_size": self.break_even,
            "toggle_rate": self.toggle_rate,
            "joules_per_item": self.watts / self.items_per_second,
            "cpu_watts_per_core": CPU_WATTS_PER_CORE,
            "cpu_joules_per_item": best and CPU_WATTS_PER_CORE / self.cpu_rates(best)[0],
            "advice": [self._advice(point) for point in self.alternatives],
        }

    def report(self) -> str:
        """The text that `streamhw estimate` prints."""
        return estimate_text(self.as_json())

    @property
    def warnings(self) -> list[str]:
        """Why the design may not fit, or may lose to the CPU."""
        point, luts = self.point, self.point.interval("lut")
        return _text(
            "warnings.txt",
            estimate=self,
            needed=counts(point.system),
            crowded={name: most for name, most in MARGINS.items() if point.shares[name] > most},
            may_not_fit=luts and luts[1] - point.cost.lut + point.system.lut > self.device.lut,
        ).splitlines()

    def _time(self, length: int) -> Time:
        return time_of(self.point, plain_job(self.point, length), self.board)

    def _overlapped(self, length: int) -> float:
        """Each piece pays the fixed times, so the total falls with more pieces and then rises."""
        least = math.inf
        for pieces in (1 << power for power in range(length.bit_length())):
            time = self._time(ceil_div(length, pieces))
            total = time.seconds + (pieces - 1) * max(time.link_in, time.execution, time.link_out)
            if total >= least:
                break
            least = total
        return self.workload.reconfiguration + least

    def _rate_of(self, point: Point) -> float:
        """What a point would sustain on this board, its link included."""
        return min(Rates.of(point, self.board))

    def _cpu(self) -> dict[str, Any]:
        baseline = self.baseline
        cpu: dict[str, Any] = {"basis": "measured", **asdict(baseline)}
        for name in ("numpy", "native", "best"):
            timing = getattr(baseline, name)
            cpu[name] = timing and dict(zip(asdict(timing), self.cpu_rates(timing), strict=True))
        return cpu

    def _advice(self, point: Point) -> dict[str, Any]:
        rate = self._rate_of(point)
        data = {
            "fcas": point.fcas,
            "fold": point.fold,
            "items_per_second": rate,
            "gain": rate / self._rate_of(self.point) if self.point.fits else None,
            "scarcest": point.scarcest,
            "fill": point.fill,
        }
        return data | {"text": _text("advice.txt", **data)}


def estimate_text(data: dict[str, Any]) -> str:
    """The report of what `Estimate.as_json` gave."""
    return _text("estimate.txt", **data)


def comparison(estimates: Sequence[Estimate]) -> str:
    """A table with a row for each device."""
    return _text("comparison.txt", rows=[each.summary() for each in estimates])


def _text(template: str, /, **data: Any) -> str:
    return render(__package__, template, resource_names=RESOURCE_NAMES, **data)
