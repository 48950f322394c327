"""The time of a call: dispatch to the board, execution, and collection."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streamhw.compiler.schedule.plan import Plan
from streamhw.compiler.schedule.timing import call_cycles
from streamhw.devices import Board
from streamhw.estimate.point import Point
from streamhw.ir.nodes import MAX_POSITIONS, Span
from streamhw.util.errors import InputError
from streamhw.util.integers import ceil_div


@dataclass(frozen=True)
class Traffic:
    """Bytes, in the kernel's declared dtypes. A filter is taken to keep everything."""

    in_once: int
    in_per_element: int
    out_once: int
    out_per_element: float

    @staticmethod
    def of(plan: Plan) -> "Traffic":
        ports, results = plan.graph.ports, plan.graph.results
        ins = [(port.is_stream, port.dtype.itemsize * math.prod(port.shape)) for port in ports]
        outs = [(each.mask, each.dtype.itemsize * math.prod(each.shape)) for each in results]
        return Traffic(
            sum(size for is_stream, size in ins if not is_stream),
            sum(size for is_stream, size in ins if is_stream),
            sum(size for mask, size in outs if mask is None),
            sum(size / (mask.step if isinstance(mask, Span) else 1) for mask, size in outs if mask),
        )

    @property
    def per_element(self) -> float:
        return self.in_per_element + self.out_per_element


@dataclass(frozen=True)
class Calls:
    """Times in seconds, for so many stream elements. With no board, data moves for free."""

    point: Point
    board: Board | None
    #: Paid once for each call.
    reconfiguration: float = 0

    @cached_property
    def traffic(self) -> Traffic:
        return Traffic.of(self.point.plan)

    @property
    def _planes(self) -> int:
        return self.point.plan.main.planes

    @property
    def memory_items_per_second(self) -> float:
        if not self.board:
            return math.inf
        return self._planes * self.board.memory_gb_per_second * 1e9 / self.traffic.per_element

    @property
    def link_items_per_second(self) -> float:
        if not self.board:
            return math.inf
        busier = max(self.traffic.in_per_element, self.traffic.out_per_element)
        return self._planes * self.board.link_gb_per_second * 1e9 / busier

    @property
    def items_per_second(self) -> float:
        """With the data already in the board's memory."""
        return min(self.point.items_per_second, self.memory_items_per_second)

    def phases(self, length: int) -> tuple[float, float, float]:
        """Dispatch, execution and collection."""
        traffic = self.traffic
        computing = call_cycles(self.point.plan, length, replayed=0) / (self.point.mhz * 1e6)
        return (
            self._transfer(traffic.in_once + length * traffic.in_per_element),
            max(computing, length * self._planes / self.memory_items_per_second),
            self._transfer(traffic.out_once + length * traffic.out_per_element),
        )

    def one_after_another(self, length: int) -> float:
        return self.reconfiguration + sum(self.phases(length))

    def overlapped(self, length: int) -> float:
        """With the stream cut into however many pieces is best, each paying the fixed times."""
        times = []
        for pieces in (1 << power for power in range(length.bit_length())):
            phases = self.phases(ceil_div(length, pieces))
            times.append(sum(phases) + (pieces - 1) * max(phases))
        return self.reconfiguration + min(times)

    def break_even(self, cpu_seconds_per_element: float) -> int | None:
        """The length from which an overlapped call beats the CPU, or None if none does."""

        def wins(length: int) -> bool:
            return self.overlapped(length) < length * cpu_seconds_per_element

        lengths = range(1, MAX_POSITIONS)
        return lengths[bisect_left(lengths, True, key=wins)] if wins(lengths[-1]) else None

    def _transfer(self, size: float) -> float:
        if not self.board:
            return 0.0
        return self.board.link_microseconds * 1e-6 + size / (self.board.link_gb_per_second * 1e9)


def with_fitted_link(board: Board, timings: Sequence[tuple[float, float]]) -> Board:
    """The board with its link's two terms fitted to (bytes, seconds) pairs, by relative error."""
    if not all(0 < value < math.inf for pair in timings for value in pair):
        raise InputError("a link's timings need bytes and seconds above 0")
    if len({size for size, _ in timings}) < 2:
        raise InputError("fitting a link needs timings of at least two different sizes")
    sizes, seconds = np.array(timings, float).T
    per_byte, fixed = np.polyfit(sizes, seconds, 1, w=1 / seconds)
    if per_byte * np.ptp(sizes) <= 1e-9 * seconds.max():
        raise InputError("in these timings the larger transfers take no longer")
    return replace(
        board,
        link_gb_per_second=float(1e-9 / per_byte),
        link_microseconds=max(0.0, float(fixed * 1e6)),
    )
