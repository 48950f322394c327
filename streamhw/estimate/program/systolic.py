"""The cycles and the area of `rtl.program.systolic`.

While the array sums one block, the next is loaded and the tile before is drained. So a block takes
the longer of its sums and the next one's loads, and a tile no less than a drain.
"""

import math
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from streamhw.compiler.program.engines.systolic import (
    MATRICES,
    RESULT,
    SIZE,
    Side,
    SystolicArray,
    matrices_of,
)
from streamhw.compiler.program.plan import ADDRESS as ADDRESS_TYPE
from streamhw.compiler.program.plan import EngineTask, Mover
from streamhw.estimate.counting import (
    bits_for,
    combiners,
    flip_flops,
    logic_of,
    logic_of_operator,
    logic_parts,
    total,
    unit_parts,
)
from streamhw.estimate.program.control import Visits
from streamhw.estimate.program.engines import EngineTime, ProgramPieces, area_of, time_on
from streamhw.estimate.program.ports import (
    ASKING,
    BETWEEN_ROWS,
    PACKING,
    UNPACKING,
    Numbers,
    Ports,
    most,
)
from streamhw.estimate.program.rows import RowMover, Rows, added, together
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO
from streamhw.ir.program.statements import GROUP
from streamhw.operators.base import Cost
from streamhw.util.integers import ceil_div

#: Of the time to describe the first block, what a task too takes before it asks.
_TILING = 2
#: From a block's last group to another's first beat.
_RELEASING = 2
#: A reader's requests stop for so long between two blocks.
_BETWEEN_BLOCKS = 3
#: From a tile's last group to the first request for its results, beside the adders' latencies.
_SETTLING = 4


class _Cut(NamedTuple):
    """How an axis is cut into blocks: how many there are of each size, in their order."""

    counts: tuple[Numbers, Numbers, Numbers]
    sizes: tuple[Numbers, Numbers, Numbers]

    @staticmethod
    def of(extent: Numbers, most: int, grain: int) -> "_Cut":
        count = ceil_div(extent, most)
        whole, has_half = np.maximum(0, count - 2), 1 * (count > 1)
        rest = extent - whole * most
        half = ceil_div(rest, 2 * grain) * grain
        return _Cut((whole, has_half, 1), (most, half, rest - half * has_half))

    @property
    def first(self) -> Numbers:
        return np.select([count > 0 for count in self.counts[:2]], self.sizes[:2], self.sizes[2])

    @property
    def grain(self) -> Numbers:
        """What the start of each block is a multiple of."""
        return np.gcd(*(size * (count > 0) for count, size in islice(zip(*self, strict=True), 2)))


class _Product:
    def __init__(self, array: SystolicArray, task: EngineTask, visits: Visits, ports: Ports):
        self._array, self._ports, self._path, product = array, ports, ports.path, task.statement
        assert isinstance(product, s.Reduce)
        (*stack, rows, columns), (*laps, terms) = (
            [np.maximum(1, visits.of(axis.extent)) for axis in axes]
            for axes in (product.kept, product.reduced)
        )
        self._stack, self._laps = math.prod(stack, start=1.0), math.prod(laps, start=1.0)
        self._work = self._stack * self._laps * rows * columns * terms
        extents = rows, columns, terms
        self._cuts = [_Cut.of(n, *each) for n, each in zip(extents, array.cuts, strict=True)]
        self._are_across, self._grains, self._steps = {}, {}, dict[Mover, Numbers]()
        for number, (mover, matrix) in enumerate(
            zip(array.beats, matrices_of(product), strict=True)
        ):
            along = 1 if mover.is_write else number if matrix.is_across else 2
            self._are_across[mover] = matrix.is_across
            # Its rows begin evenly at the multiples of this.
            grain = self._cuts[along].grain * array.element_bytes
            for each in (matrix.start, matrix.stride, *matrix.laps, *matrix.stack):
                grain = np.gcd(grain, visits.of(each))
            self._grains[mover] = grain
            if register := array.registers.get(f"{MATRICES[number]}_step"):
                self._steps[mover] = visits.of(s.index_of(task.parameters[register]) or ZERO)

    def time(self) -> EngineTime:
        array, (down, across, terms) = self._array, self._cuts
        (whole, has_half, _), summing, busy, words = terms.counts, 0.0, 0.0, 0.0
        for (high, rows), (wide, columns) in product(
            zip(*down, strict=True), zip(*across, strict=True)
        ):
            sums = [self._summing(rows, columns, n) for n in terms.sizes]
            loads = [self._loads(rows, columns, n) for n in (*terms.sizes, terms.first)]
            full, half, rest, first = (together(self._ports, each) + _RELEASING for each in loads)
            alone = np.maximum(0, whole - 1) * most(sums[0], full) + (whole > 0) * most(
                sums[0], half
            )
            alone = alone + has_half * most(sums[1], rest) + sums[2]
            turning = most(0, first - sums[2])
            alone = self._laps * (alone + turning) - turning
            counts = [self._laps * each for each in terms.counts]
            moved = {mover: added(counts, [e[mover] for e in loads]) for mover in loads[0]}
            stores = self._rows(RESULT, rows, columns)
            # The next tile may end once the last of these results is in the drain's queue.
            beats = np.maximum(1, rows * ceil_div(columns, array.right.lanes))
            asking = most(beats, stores.cycles * (1 - array.drained / beats))
            held = most(self._summing(rows, columns, 1) + self._settling + asking, stores.cycles)
            tile = most(alone + turning, held, sum(e.channel for e in (*moved.values(), stores)))
            count = self._stack * high * wide
            summing = summing + count * sum(n * each for n, each in zip(counts, sums, strict=True))
            words = words + count * (stores.words + sum(each.words for each in moved.values()))
            busy = busy + count * tile

        # No loads come after the last tile's, and its drain has nothing beside it.
        busy = busy - tile + alone
        filling = together(self._ports, self._loads(down.first, across.first, terms.first))
        reading = array.tiling - _TILING + ASKING + UNPACKING + filling + array.unpacking
        writing = self._settling + array.draining + stores.cycles + PACKING - BETWEEN_ROWS
        compute = self._work / array.steps_per_cycle
        limits = {
            "compute": compute,
            "small products": summing - compute,
            "memory": busy - summing,
            "start-up": reading + writing + 2 * self._path.latency,
        }
        return EngineTime(limits, compute, words)

    @property
    def _settling(self) -> int:
        return self._array.summing + self._array.adding + _SETTLING

    def _summing(self, rows: Numbers, columns: Numbers, terms: Numbers) -> Numbers:
        array, ii = self._array, self._array.group.ii
        totals = ceil_div(rows, array.left.feeders) * ceil_div(columns, array.right.feeders)
        return ceil_div(terms, GROUP) * np.maximum(totals, ceil_div(array.least_round, ii)) * ii

    def _loads(self, rows: Numbers, columns: Numbers, terms: Numbers) -> dict[Mover, Rows]:
        found = {}
        for side, own in zip(self._array.sides, (rows, columns), strict=True):
            shape = (terms, own) if self._are_across[side.mover] else (own, terms)
            found[side.mover] = self._rows(side.mover, *shape)
        return found

    def _rows(self, mover: Mover, count: Numbers, length: Numbers) -> Rows:
        beat, grain = self._array.beats[mover], self._grains[mover]
        if (step := self._steps.get(mover)) is not None:
            count, length = np.where(step, 1, count), (count - 1) * step + length
        return RowMover(self._ports, mover, beat, grain, _BETWEEN_BLOCKS).rows(count, length)


@time_on.register
def _(array: SystolicArray, task: EngineTask, visits: Visits, ports: Ports) -> EngineTime:
    return _Product(array, task, visits, ports).time()


def element_area(array: SystolicArray, pieces: ProgramPieces) -> Cost:
    fabric, width = pieces.fabric, array.type.width
    places = array.left.share * array.right.share
    parts = [*logic_parts(fabric, logic_of(array.group, fabric.family))]
    parts += [*unit_parts(fabric, array.group), *combiners(fabric, array.adder, 1)]
    passing = flip_flops(2 * GROUP * array.factor_bits + bits_for(places) + 6)
    tokens = fabric.delay(4, array.summing - 3) + fabric.delay(3, array.adding + 2)
    totals = (fabric.memory(width, places) + pieces.counter(bits_for(places))) * 2
    return pieces.scaled(parts) + passing + tokens + totals + Cost(lut=width, ff=3 * width + 5)


@area_of.register
def _(array: SystolicArray, pieces: ProgramPieces) -> Cost:
    width, address = array.type.width, ADDRESS_TYPE.width
    block = sum(each.tile.bit_length() for each in array.sides) + array.block.bit_length() + 4
    tiler = (Cost(lut=SIZE.width, ff=SIZE.width) + pieces.muxes(SIZE.width) + Cost(lut=30)) * 3
    asking = Cost(lut=2 * address + 25, ff=5 * address + 25) + pieces.muxes(address, 6)
    counters = Cost(lut=4, ff=2) * (2 * block)
    loops, longest = array.laps + array.stack, bits_for(max(array.block, array.left.tile))
    packets = sum(longest + bits_for(each) for each in array.most_steps.values())
    control = tiler + asking * 3 + counters + pieces.fifo(block + loops, array.queued) * 7
    control += (Cost(lut=SIZE.width + 8, ff=SIZE.width) + pieces.muxes(SIZE.width)) * loops
    jumps = sum(name.endswith("_jump") for name in array.registers)
    control += Cost(lut=address / 2) * jumps + Cost(lut=address, ff=address) * min(jumps, 3)
    control += (flip_flops(address) + pieces.muxes(address)) * (3 * (array.stack > 0))
    if packets:
        control += pieces.fifo(packets, array.queued) * 2 + Cost(lut=12, ff=7) * packets
    rings = total(pieces.ring(mover, [beat]) for mover, beat in array.beats.items())
    columns, lanes = array.right.feeders, array.right.lanes
    drain = flip_flops(width * (columns * lanes - lanes * (lanes - 1) // 2))
    drain += pieces.muxes(width * (columns - lanes))
    drain += pieces.fifo(width * lanes, array.drained)
    feeders = total(_feeders(array, side, pieces) for side in array.sides)
    return element_area(array, pieces) * array.elements + feeders + control + rings + drain


def _feeders(array: SystolicArray, side: Side, pieces: ProgramPieces) -> Cost:
    fabric, bits = pieces.fabric, array.factor_bits
    words = 2 * array.capacity(side) // GROUP
    bank = fabric.memory(bits, words) + Cost(lut=1, ff=bits)
    is_mixed = len(side.orders) > 1 and side.lanes > 1
    bank += pieces.muxes(bits * (1 - 1 / side.lanes)) * is_mixed
    commands = flip_flops(side.lanes * bits + 2 * bits_for(words) + 2 * GROUP + 8)
    if side.window:
        bank += pieces.muxes(bits, bits_for(GROUP)) + Cost(lut=bits_for(words))
    unpacking = flip_flops(array.type.width)
    if array.unpacker and array.unpacker.latency:
        unpacking += array.unpacker.cost
    elif array.unpacker:
        unpacking += pieces.scaled(logic_parts(fabric, logic_of_operator(array.unpacker)))
    return (bank * GROUP + commands) * side.feeders + unpacking * side.lanes
