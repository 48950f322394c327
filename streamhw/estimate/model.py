"""The model of one design on one device, against the CPU."""

import math
from dataclasses import dataclass
from functools import cached_property

from streamhw.compiler.schedule.plan import Plan
from streamhw.compiler.schedule.planner import Planner
from streamhw.devices import Board, Device, load_board
from streamhw.estimate.baseline import Baseline, Timing
from streamhw.estimate.point import Point, toggle_rate, watts
from streamhw.estimate.search import Search
from streamhw.estimate.time import Calls
from streamhw.ir.nodes import MAX_POSITIONS
from streamhw.util.errors import InputError

#: A smaller gain is within the model's error, and is not worth advising.
_WORTHWHILE = 1.15


@dataclass(frozen=True)
class Workload:
    """How the kernel is used."""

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


class Model:
    """Each figure is worked out when it is first asked for. An item is what one FCA works on."""

    def __init__(
        self,
        planner: Planner,
        plan: Plan,
        device: Device,
        baseline: Baseline,
        workload: Workload | None = None,
    ) -> None:
        self.plan = plan
        self.device = device
        self.baseline = baseline
        self.workload = workload or Workload()
        self.board = self.workload.board or (load_board(device.board) if device.board else None)
        self.point = Point(plan, device)
        self.calls = Calls(self.point, self.board, self.workload.reconfiguration)
        self._search = Search(planner, plan.target, device)

    @cached_property
    def most_fcas(self) -> int:
        """At this fold."""
        most = self._search.most(self.plan.fold)
        return most.plan.fcas if most else 0

    @property
    def items_per_second(self) -> float:
        return self.calls.items_per_second

    def cpu_rates(self, timing: Timing) -> tuple[float, float]:
        """Items a second, on one core and on all."""
        planes = self.plan.main.planes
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
    def seconds(self) -> tuple[float, float]:
        """For a call of the workload's length: without overlap, and with."""
        length = self.workload.length
        return self.calls.one_after_another(length), self.calls.overlapped(length)

    @property
    def program_speedup(self) -> float | None:
        """Amdahl's law, with overlapped transfers."""
        share, speedup = self.workload.share, self.call_speedup(self.seconds[1])
        return None if share is None or speedup is None else 1 / (1 - share + share / speedup)

    @cached_property
    def break_even(self) -> int | None:
        best = self.baseline.best
        return self.calls.break_even(1 / best.one_core) if best else None

    @property
    def bottleneck(self) -> str:
        """lut, ff, dsp, bram, memory, link or recurrence."""
        calls = self.calls
        if not self.point.fits:
            return self.point.scarcest
        if calls.link_items_per_second < calls.items_per_second:
            return "link"
        if calls.memory_items_per_second < self.point.items_per_second:
            return "memory"
        return "recurrence" if self.plan.main.limit else self.point.scarcest

    @cached_property
    def toggle_rate(self) -> float:
        return toggle_rate(self.plan.graph)

    @property
    def watts(self) -> float:
        return watts(self.point, self.toggle_rate)

    def rate_of(self, point: Point) -> float:
        """What another design would sustain on the same board, its link included."""
        calls = Calls(point, self.board)
        return min(calls.items_per_second, calls.link_items_per_second)

    @cached_property
    def alternatives(self) -> list[Point]:
        """Designs that fit and are worth a look: as asked for but folded, faster, or smaller."""
        search, rate = self._search, self.rate_of(self.point)
        found = [] if self.point.fits else [search.least_fold(self.plan.fcas)]
        if largest := [point for point in map(search.most, search.folds) if point]:
            fastest = max(map(self.rate_of, largest))
            if not self.point.fits or fastest > rate * _WORTHWHILE:
                found.append(self._smallest(largest, fastest))
            if self.point.fits and fastest >= rate:
                smaller = self._smallest(largest, rate)
                found += [smaller] * (smaller.fill * _WORTHWHILE**2 < self.point.fill)
        return list({id(point): point for point in found if point.fits}.values())

    def _smallest(self, largest: list[Point], rate: float) -> Point:
        """The least area that all but reaches the rate."""

        def enough(point: Point) -> bool:
            return self.rate_of(point) >= 0.97 * rate

        options = [
            self._search.fewest(p.plan.fold, enough, p.plan.fcas) for p in largest if enough(p)
        ]
        return min(options, key=lambda point: (point.fill, point.cost.lut))
