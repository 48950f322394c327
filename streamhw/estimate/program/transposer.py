"""The cycles and the area of `rtl.program.transposer`.

One tile is drained while the next is filled, and the two begin together.
"""

import math
from itertools import product

import numpy as np

from streamhw.compiler.program.analysis.transpositions import transposition_of
from streamhw.compiler.program.engines.transposer import SOURCE, TARGET, Transposer
from streamhw.compiler.program.plan import ADDRESS, COUNT, EngineTask
from streamhw.estimate.counting import bits_for, flip_flops, total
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
from streamhw.estimate.program.rows import RowMover, together
from streamhw.operators.base import Cost
from streamhw.util.integers import ceil_div

#: From a tile's last beat to the next one's first, where they come in and where they leave.
_FILLING, _DRAINING = 3, 4


@time_on.register
def _(engine: Transposer, task: EngineTask, visits: Visits, ports: Ports) -> EngineTime:
    copy, side = transposition_of(task.statement), engine.side
    assert copy is not None
    extents = [np.maximum(1, visits.of(axis.extent)) for axis in copy.axes]
    movers = []
    for mover, walk, along in ((SOURCE, copy.source, 0), (TARGET, copy.target, 1)):
        grain = np.gcd(visits.of(walk.start), side * engine.span * (extents[along] > side))
        for level, step in enumerate(walk.steps):
            grain = np.gcd(grain, visits.of(step) * (level != along) * (extents[level] > 1))
        movers.append(RowMover(ports, mover, engine.beats[mover], grain, 0))

    # Along each axis the tiles are whole, but for the last. The first may be that too.
    across, down = (ceil_div(extent, side) for extent in extents[:2])
    widths, heights = ((np.minimum(n, side), (n - 1) % side + 1) for n in extents[:2])
    kinds = list(product(range(2), range(2)))
    fills = {(y, x): movers[0].rows(heights[y], widths[x]) for y, x in kinds}
    drains = {(y, x): movers[1].rows(widths[x], heights[y]) for y, x in kinds}

    def beside(drained: tuple[int, int], filled: tuple[int, int]) -> Numbers:
        (y, x), (then_y, then_x) = drained, filled
        return most(
            together(ports, {TARGET: drains[drained], SOURCE: fills[filled]}),
            widths[x] * ceil_div(heights[y], engine.lanes) + _DRAINING,
            heights[then_y] * ceil_div(widths[then_x], engine.lanes) + _FILLING,
        )

    def band(y: int) -> Numbers:
        return most(0, across - 2) * beside((y, 0), (y, 0)) + (across > 1) * beside((y, 0), (y, 1))

    matrices = math.prod(extents[2:], start=1.0)
    within = (down - 1) * band(0) + band(1)
    within = within + most(0, down - 2) * beside((0, 1), (0, 0))
    within = within + (down > 1) * beside((0, 1), (1, 0))
    busy = matrices * within + (matrices - 1) * beside((1, 1), (0, 0))
    busy = busy + together(ports, {TARGET: drains[1, 1]})
    filling = together(ports, {SOURCE: fills[0, 0]})
    passing = ASKING + UNPACKING + engine.latency + PACKING - BETWEEN_ROWS
    compute = matrices * extents[0] * extents[1] / engine.lanes
    limits = {
        "compute": compute,
        "memory": busy - compute,
        "start-up": filling + passing + 2 * ports.path.latency,
    }
    counts = {(y, x): (down - 1) ** (1 - y) * (across - 1) ** (1 - x) for y, x in kinds}
    words = sum(counts[each] * (fills[each].words + drains[each].words) for each in kinds)
    return EngineTime(limits, compute, matrices * words)


@area_of.register
def _(engine: Transposer, pieces: ProgramPieces) -> Cost:
    address, side, turn = ADDRESS.width, bits_for(engine.side), bits_for(engine.lanes)
    beat, depth = 8 * engine.span * engine.lanes, 2 * engine.side**2 // engine.lanes
    counts = [COUNT.width - side] * 2 + [COUNT.width] * engine.outer
    walker = total(pieces.counter(n) + pieces.comparison(n) + Cost(lut=10, ff=1) for n in counts)
    walker += (flip_flops(address) + pieces.muxes(address)) * len(counts) + Cost(lut=address)
    asking = Cost(lut=address, ff=address) + pieces.muxes(address) + Cost(lut=4, ff=2) * side
    counting = Cost(lut=4, ff=2) * (2 * side - turn)
    control = (walker + asking + counting) * 2 + pieces.fifo(2 * side, 4) * 2
    rings = total(pieces.ring(mover, [each]) for mover, each in engine.beats.items())
    banks = (pieces.fabric.memory(8 * engine.span, depth) + Cost(lut=turn)) * engine.lanes
    return control + rings + banks + pieces.muxes(beat, turn) * 2 + flip_flops(3 * beat)
