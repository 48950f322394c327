"""What it costs to keep values waiting, and the times of operations that make that least.

This is minimum-area retiming as a linear program. Its constraints bound differences of two times,
so its best times are whole numbers. A value's readers share one delay line, whose length
is set by a time of its own that follows them all.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain, pairwise

from streamhw.operators.base import family_named
from streamhw.util.integers import ceil_div

#: LUTs are what a design runs out of first, so one weighs so many flip-flops.
_LUT_PRICE = 2
#: For the families that have LUT RAM but no shift registers: its words, bits and LUTs.
_LUT_RAMS = {"ecp5": (16, 4, 6)}
#: Synthesis makes shift registers of delays from this length.
SHORTEST_SHIFT = 3
#: About a tenth of a second. Every move on the way is a gain, so the search can stop anywhere.
_MOST_VISITS = 100_000


def _ram_price(family: str, width: int, cycles: int) -> int:
    """With its address counter, and a register behind it, which is the last of the cycles."""
    _, bits, luts = _LUT_RAMS[family]
    counter = (cycles - 2).bit_length()
    return _LUT_PRICE * (luts * ceil_div(width, bits) + counter) + width + counter


@cache
def in_lut_ram(family: str, width: int, cycles: int) -> tuple[int, ...]:
    """The pieces of a delay that are smaller as LUT RAM. Registers follow for the rest."""
    if family not in _LUT_RAMS:
        return ()
    longest = _LUT_RAMS[family][0] + 1
    pieces = [longest] * (cycles // longest) + [cycles % longest]
    return tuple(n for n in pieces if _ram_price(family, width, n) < width * n)


def ram_spans(family: str, width: int, taps: Iterable[int]) -> tuple[tuple[int, int], ...]:
    """For a line that is read at these positions, those between which it is LUT RAM."""
    spans = []
    for start, end in pairwise(sorted({0, *taps})):
        for cycles in in_lut_ram(family, width, end - start):
            spans.append((start, start + cycles))
            start += cycles
    return tuple(spans)


def line_price(family: str, width: int, taps: Iterable[int]) -> int:
    """In flip-flops."""
    return sum(_delay_price(family, width, b - a) for a, b in pairwise(sorted({0, *taps})))


@cache
def _delay_price(family: str, width: int, cycles: int) -> int:
    if (depth := family_named(family).shift_register_bits) and cycles >= SHORTEST_SHIFT:
        return _LUT_PRICE * width * ceil_div(cycles, depth)
    pieces = in_lut_ram(family, width, cycles)
    return sum(_ram_price(family, width, n) for n in pieces) + width * (cycles - sum(pieces))


def cheapest_times(
    prices: Sequence[int], gaps: Mapping[tuple[int, int], int], feasible: Sequence[int]
) -> list[int]:
    """Minimises the sum of `prices[i] * t[i]`, where `t[j] - t[i]` is at least `gaps[i, j]`.

    The prices add up to zero, and `t[0]` stays as it is. The dual is a flow from the negative
    prices to the positive ones, along constraints that are tight. Where that is blocked, all that
    it reaches moves later. From a good schedule this takes less time than to import a solver.
    """
    times, left = list(feasible), list(prices)
    onward: list[list[tuple[int, int]]] = [[] for _ in times]
    for (first, then), gap in gaps.items():
        onward[first].append((then, gap))
    #: For each time, the flow that comes to it from each other.
    inflow: list[Counter[int]] = [Counter() for _ in times]

    def search(source: int) -> tuple[int | None, dict[int, int]]:
        """A time that takes flow, if any is in reach, and the way back from each that is."""
        back, waiting = {source: source}, [source]
        for here in waiting:
            tight = (then for then, gap in onward[here] if times[then] - times[here] == gap)
            for there in chain(tight, (each for each, flow in inflow[here].items() if flow)):
                if there not in back:
                    back[there] = here
                    waiting.append(there)
                    if left[there] > 0:
                        return there, back
        return None, back

    visits = 0
    for source in reversed(range(len(times))):
        while left[source] < 0 and visits < _MOST_VISITS:
            sink, back = search(source)
            visits += len(back)
            if sink is None:
                ends = ((a, b, gap) for a in back for b, gap in onward[a] if b not in back)
                step = min(times[b] - times[a] - gap for a, b, gap in ends)
                for each in back:
                    times[each] += step
                continue
            path = [sink]
            while path[-1] != source:
                path.append(back[path[-1]])
            undone = (inflow[a][b] for b, a in pairwise(path) if inflow[a][b])
            flow = min(left[sink], -left[source], *undone)
            for b, a in pairwise(path):
                if inflow[a][b]:
                    inflow[a][b] -= flow
                else:
                    inflow[b][a] += flow
            left[source], left[sink] = left[source] + flow, left[sink] - flow
    return [time - times[0] + feasible[0] for time in times]
