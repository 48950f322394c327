"""The cycles and the area of `rtl.program.dataflow`.

The last stage takes its first beat once a row has been through each reduction before it. From then
on it goes at the pace of the FCAs or of the memory.
"""

from collections.abc import Iterator

import numpy as np

from streamhw.compiler.program.analysis.rowwise import Stage
from streamhw.compiler.program.engines.dataflow import ENTRY, QUEUING, RowPipeline
from streamhw.compiler.program.plan import EngineTask, stored
from streamhw.estimate.counting import (
    bits_for,
    combiners,
    flip_flops,
    logic_of,
    logic_parts,
    total,
    unit_parts,
)
from streamhw.estimate.program.control import Visits
from streamhw.estimate.program.engines import EngineTime, ProgramPieces, area_of, time_on
from streamhw.estimate.program.ports import Ports, most
from streamhw.estimate.program.rows import around_a_pass, waiting_in_a_pass
from streamhw.operators.base import Cost
from streamhw.util.integers import ceil_div

#: The register on `start`, and the step that ends the task.
_AROUND = 2


@time_on.register
def _(pipeline: RowPipeline, task: EngineTask, visits: Visits, ports: Ports) -> EngineTime:
    work, fold = pipeline.work, pipeline.fold
    rows, beats = visits.of(work.rows).astype(float), visits.of(pipeline.row_beats)
    words = {
        mover: ceil_div(visits.of(work.count_of(e)) * e.element_bytes, ports.path.bus.word_bytes)
        for (_, e), mover in pipeline.movers.items()
    }
    busy, starts = rows * beats * fold, pipeline.starts(beats)
    # A stage for rows takes its last as soon as its first, after the same number of rows.
    lags = (
        starts[each] + pipeline.cycles_of(each) - (beats - 1) * fold * (not each.is_per_point)
        for each in work.stages
        if each.writes
    )
    lag = most(*lags) + QUEUING
    limits = {
        "compute": rows * visits.of(work.length) / pipeline.lanes * fold,
        "memory": waiting_in_a_pass(ports, words, busy, lag),
        "start-up": lag + around_a_pass(ports, words) + _AROUND,
    }
    limits["short rows"] = busy - limits["compute"]
    return EngineTime(limits, limits["compute"], np.sum([*words.values()], axis=0))


def _stage(pipeline: RowPipeline, stage: Stage, pieces: ProgramPieces) -> Iterator[Cost]:
    fabric, lanes, cycles = pieces.fabric, pipeline.lanes_of(stage), pipeline.cycles_of(stage)
    datapath, _, parameters = pipeline.scheduled(stage)
    parts = [*logic_parts(fabric, logic_of(datapath, fabric.family)), *unit_parts(fabric, datapath)]
    yield pieces.scaled(parts) * lanes + flip_flops(sum(stored(e).width for e in parameters))
    counts = [stored(pipeline.sizes[name][0]).width for name in ("last_row", "last_beat")]
    for bits in counts[: 1 + stage.is_per_point]:
        yield pieces.counter(bits) + pieces.comparison(bits) + Cost(lut=4, ff=2)
    yield flip_flops(cycles) + fabric.delay(1 + bool(stage.writes), cycles) + pieces.handshakes
    turns = bits_for(lanes)
    for array in stage.reads:
        mover, bits = pipeline.movers[False, array], pipeline.beat_bits(array)
        yield pieces.ring(mover, [pipeline.beats[mover]]) + flip_flops(ENTRY * bits)
        if array.kind == "column":
            yield fabric.memory(bits, max(2, pipeline.capacity)) + pieces.muxes(bits)
        elif lanes > 1:
            yield flip_flops(bits) + pieces.muxes(bits) + pieces.muxes(bits, turns)
    for array in stage.writes:
        mover, bits = pipeline.movers[True, array], pipeline.beat_bits(array)
        yield pieces.ring(mover, [pipeline.beats[mover]])
        if lanes > 1:
            yield flip_flops(bits) + pieces.muxes(bits, turns + 1) + pieces.muxes(bits)
    if stage.writes:
        yield _queue(
            2 + sum(map(pipeline.beat_bits, stage.writes)), pipeline.queue_depth(stage), pieces
        )
    for each in stage.totals.values():
        operator, bits = pipeline.operator_of(each), each.term.type.width
        levels, latency = bits_for(pipeline.capacity), max(1, operator.latency)
        yield pieces.scaled(combiners(fabric, operator, lanes - 1 + levels))
        # The identity goes into a register by its set and reset.
        yield flip_flops(bits * (lanes + levels + 1) + pipeline.levels * latency)
        yield (Cost(lut=3, ff=1) + fabric.delay(1, latency)) * levels + fabric.gates(bits)
        yield fabric.delay(bits, pipeline.tree_cycles(stage) - 2 - pipeline.levels * latency)


def _queue(bits: int, depth: int, pieces: ProgramPieces) -> Cost:
    return pieces.fifo(bits, depth) + Cost(lut=2, ff=1) * depth.bit_length()


@area_of.register
def _(pipeline: RowPipeline, pieces: ProgramPieces) -> Cost:
    cost = total(each for stage in pipeline.work.stages for each in _stage(pipeline, stage, pieces))
    for channel, depth in pipeline.depths.items():
        bits = pipeline.bits_of(channel)
        cost += _queue(bits, depth, pieces) + flip_flops(ENTRY * bits)
    return cost
