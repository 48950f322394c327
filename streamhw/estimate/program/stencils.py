"""The cycles and the area of `rtl.program.stencils`.

A pass waits for its first beat, streams at the pace of the FCAs or of the memory, and waits for its
last write. While the pipeline fills it only reads, and while it empties it only writes.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamhw.compiler.program.engines.stencils import SETTLING, Station, StencilPipeline
from streamhw.compiler.program.plan import ADDRESS, COUNT, EngineTask, Mover, stored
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
from streamhw.estimate.program.ports import Numbers, Ports, most
from streamhw.estimate.program.rows import RowMover, around_a_pass, together, waiting_in_a_pass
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
        # Copies of a branch share their loops' counters.
        axes = {each.axis for each in s.walk(self.program.body) if isinstance(each, s.For)}
        whole = dict(axes)
        shares: dict[object, float] = {}
        for loop in s.walk(body):
            if isinstance(loop, s.For) and self._is_open(loop):
                counter, left = loop.axis
                if loop.axis not in axes:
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
    busy = (beats - lag) * fold
    if pipeline.window:
        strips = visits.of(pipeline.strips)
        passes = (passes + passes % 2 * (strips > 1) * bool(pipeline.shadows)) * strips
        words, waiting, ends = _in_strips(pipeline, visits, ports, busy)
    else:
        words = {
            mover: ceil_div(
                visits.of(pipeline.count_of(e)) * pipeline.point_bytes(e), bus.word_bytes
            )
            for mover, e in pipeline.movers.items()
        }
        waiting = waiting_in_a_pass(ports, words, busy, lag * fold + pipeline.latency)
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


def _in_strips(
    pipeline: StencilPipeline, visits: Visits, ports: Ports, busy: Numbers
) -> tuple[dict[Mover, Numbers], Numbers, Numbers]:
    """For a strip, on average: each mover's words, the wait for them, and its start and end."""
    strips, found = visits.of(pipeline.strips), []
    # The first and the last differ from those between.
    for number, share in ((0, 1), (1, most(0, strips - 2)), (strips - 1, strips > 1)):
        moved, run_words = {}, {}
        for mover, array in pipeline.movers.items():
            last, pitch, stride, end = map(visits.of, pipeline.runs_of(mover))
            end = end + number * stride
            begin = (end - stride) * (number > 0) if mover.is_write else number * stride
            length = np.where(number == strips - 1, pitch, np.minimum(end, pitch)) - begin
            grain = np.gcd(pitch, begin) * pipeline.point_bytes(array)
            rows = RowMover(ports, mover, pipeline.beats[mover], grain, 0)
            moved[mover] = rows.rows(last + 1, most(1, length))
            run_words[mover] = moved[mover].words / (last + 1)
        waiting = most(0, together(ports, moved) - busy)
        figures = [waiting, around_a_pass(ports, run_words), *(e.words for e in moved.values())]
        found.append([each * share / strips for each in figures])
    waiting, ends, *words = map(sum, zip(*found, strict=True))
    return dict(zip(pipeline.movers, words, strict=True)), waiting, ends + _AROUND + SETTLING - 1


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


def _strips(pipeline: StencilPipeline, pieces: ProgramPieces) -> Cost:
    address, count = ADDRESS.width, COUNT.width
    # Where a run begins, ends and stops, and its length; and then the walk from run to run.
    mover = Cost(lut=5 * count, ff=4 * count) + pieces.muxes(count) + Cost(lut=address, ff=address)
    mover += pieces.counter(count) + pieces.comparison(count) + Cost(lut=address, ff=address)
    mover += pieces.muxes(address)
    shadows = pieces.muxes(address) * (2 * len(pipeline.shadows))
    return mover * len(pipeline.movers) + shadows + Cost(lut=2, ff=1) * (3 * count)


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
    if pipeline.window:
        cost += _strips(pipeline, pieces)
    cost += pieces.fifo(sum(map(pipeline.bits_of, stencil.written)), pipeline.queue_depth)
    cost += total(_sweep(pipeline, is_write, pieces) for is_write in (False, True))
    return cost + Cost(lut=120, ff=60)
