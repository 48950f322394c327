"""The cycles and the area of `rtl.program.stencils`.

A pass waits for its first beat, streams at the pace of the FCAs or of the memory, and waits for its
last write. While the pipeline fills it only reads, and while it empties it only writes.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamhw.compiler.program.blocking import Station, StencilPipeline
from streamhw.compiler.program.plan import EngineTask, stored
from streamhw.compiler.schedule.registers import in_lut_ram
from streamhw.estimate.counting import (
    bits_for,
    flip_flops,
    history,
    logic_of,
    logic_parts,
    total,
    unit_parts,
)
from streamhw.estimate.program.control import Course, Reached, Visits
from streamhw.estimate.program.engines import EngineTime, ProgramPieces, area_of, time_on
from streamhw.estimate.program.ports import Ports
from streamhw.estimate.program.rows import around_a_pass, waiting_in_a_pass
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Index
from streamhw.operators.base import Cost
from streamhw.util.integers import ceil_div

#: The registers before the first trip and the queue behind the last, and the turn to the next pass.
_AROUND = 4


class BlockedCourse(Course):
    """For plans that may give some of a loop's trips to a pipeline.

    A loop that has been followed on the inputs was counted with all of its trips.
    """

    def through(self, body: Sequence[Any]) -> Iterator[Reached]:
        whole = dict(each.axis for each in s.walk(self.program.body) if isinstance(each, s.For))
        shares: dict[object, float] = {}
        for loop in s.walk(body):
            if isinstance(loop, s.For) and self._is_open(loop):
                counter, left = loop.axis
                if left != whole[counter]:
                    trips = max(1, whole[counter].evaluated(self.values))
                    shares |= dict.fromkeys(s.walk(loop.body), left.evaluated(self.values) / trips)
        for each in super().through(body):
            values, weights = each.visits
            yield each._replace(visits=Visits(values, weights * shares.get(each.statement, 1)))


@time_on.register
def _(pipeline: StencilPipeline, task: EngineTask, visits: Visits, ports: Ports) -> EngineTime:
    bus, fold = ports.path.bus, pipeline.fold
    trips = visits.of(pipeline.trips).astype(float)
    passes, beats, lag = (
        np.ceil(trips / pipeline.depth),
        *map(visits.of, (pipeline.pass_beats, pipeline.lag)),
    )
    words = {
        mover: ceil_div(
            visits.of(pipeline.count_of(each)) * pipeline.point_bytes(each), bus.word_bytes
        )
        for mover, each in pipeline.movers.items()
    }

    waiting = waiting_in_a_pass(ports, words, (beats - lag) * fold, lag * fold + pipeline.latency)
    ends = around_a_pass(ports, words) + _AROUND
    boxes = (each.box for each in pipeline.stencil.stages if each.computes and each.box)
    points = sum(
        np.prod([visits.of(b - a) for a, b in zip(*box, strict=True)], axis=0, dtype=float)
        for box in boxes
    )
    compute = trips * points / pipeline.steps_per_cycle
    limits = {
        "compute": compute,
        "halos": passes * (beats * fold + pipeline.latency) - compute,
        "memory": passes * waiting,
        "start-up": passes * ends,
    }
    return EngineTime(limits, compute, passes * sum(words.values()))


def _station(pipeline: StencilPipeline, station: Station, pieces: ProgramPieces) -> Cost:
    fabric, cost = (
        pieces.fabric,
        pieces.fabric.delay(1 + (pipeline.fold > 1), station.computing + 1),
    )
    if station.scheduled:
        datapath = station.scheduled.datapath
        parts = [*logic_parts(fabric, logic_of(datapath, fabric.family))]
        cost += pieces.scaled([*parts, *unit_parts(fabric, datapath)]) * pipeline.lanes
    for gap, same in station.segments.items():
        width = sum(pipeline.bits_of(each.line) for each in same)
        if words := pipeline.capacities.get(gap):
            cost += fabric.memory(width, words) + flip_flops(width)
            cost += Cost(lut=1, ff=2) * bits_for(words)
        else:
            cost += history(fabric, width, gap[-1])
    for line in station.passing:
        width = pipeline.bits_of(line)
        in_ram = in_lut_ram(fabric.family, width, station.computing)
        cost += total(fabric.ram_delay(width, piece) for piece in in_ram)
        cost += fabric.delay(width, station.computing - sum(in_ram))
        cost += pieces.muxes(width) * (line in station.stage.values)
    return cost + flip_flops(sum(map(pipeline.bits_of, station.leaving)))


def _sweep(pipeline: StencilPipeline, is_write: bool, pieces: ProgramPieces) -> Cost:
    def bits(number: Index) -> int:
        return stored(pipeline.sizes[number]).width if number.atoms else number.offset.bit_length()

    stencil, lanes = pipeline.stencil, pipeline.lanes
    shapes = {
        stencil.arrays[each].shape for each in (stencil.written if is_write else stencil.read)
    }
    boxes = [] if is_write else pipeline.boxes
    places = [bits(each - 1) for each in pipeline.grid]
    cost = total(pieces.counter(n) + pieces.comparison(n) + Cost(lut=2) for n in places)
    counted = bits(pipeline.pass_beats) + bits(pipeline.lag) * is_write
    cost += Cost(lut=2, ff=1) * counted + pieces.comparison(counted)
    for corner in (*shapes, *(corner for box in boxes for corner in box)):
        cost += total(pieces.comparison(n) for n in places) * (2 if corner[-1].atoms else 1)
    return cost + pieces.skid_buffer(len(boxes) * lanes + len(shapes) * lanes.bit_length()) * 2


@area_of.register
def _(pipeline: StencilPipeline, pieces: ProgramPieces) -> Cost:
    stencil = pipeline.stencil
    settings = sum(stored(each).width for each in stencil.settings)
    settings += sum(map(bits_for, pipeline.capacities.values())) + pipeline.depth.bit_length()
    trip = total(_station(pipeline, each, pieces) for each in pipeline.stations)
    cost = (trip + flip_flops(settings)) * pipeline.depth
    if stencil.counter:
        bits = stencil.counter.type.width
        cost += Cost(lut=bits) * pipeline.depth + pieces.counter(bits) + pieces.muxes(bits)
    for mover, array in pipeline.movers.items():
        width = pipeline.bits_of(array)
        cost += pieces.ring(mover, [pipeline.beats[mover]]) + flip_flops(width) * (
            not mover.is_write
        )
        if pipeline.is_ragged:
            cost += flip_flops(width) + pieces.muxes(width, bits_for(pipeline.lanes) + 1)
            cost += pieces.muxes(width) * mover.is_write
    cost += pieces.fifo(sum(map(pipeline.bits_of, stencil.written)), pipeline.queue_depth)
    cost += total(_sweep(pipeline, is_write, pieces) for is_write in (False, True))
    return cost + Cost(lut=120, ff=60)
