"""Plans the pipelines that run a program's row-wise work, with one pass over memory.

All the stages run at once, with FIFOs between them. A row goes through a stage `lanes` points to a
beat, and begins a beat. It then waits in a FIFO until its totals, and what follows from them, are
there. Calls whose rows are too long for that take the ordinary tasks.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar

import numpy as np

from streamhw.compiler.choices import FUSING_FCAS, OFF, Schedule
from streamhw.compiler.program.analysis.costs import TASK, typical
from streamhw.compiler.program.analysis.rowwise import (
    Array,
    Channel,
    RowWork,
    Stage,
    Total,
    graph_of,
    row_work_of,
)
from streamhw.compiler.program.datapaths import OwnGraph, Scheduled
from streamhw.compiler.program.engines.planner import (
    MOST_LANES,
    STANDBY_SHARE,
    WORTH,
    PipelinePlanner,
    Resources,
    named,
)
from streamhw.compiler.program.plan import ADDRESS, Beat, Engine, Mover, stored
from streamhw.compiler.schedule.datapath import Datapath
from streamhw.compiler.schedule.selection import OperatorSelector
from streamhw.ir import nodes as g
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import NO_FACTS, ONE, ZERO, Index, Variable, index, sampled
from streamhw.operators.base import Operator, Signature, Target
from streamhw.operators.scalars import BOOL
from streamhw.util.errors import InputError
from streamhw.util.integers import ceil_div, power_of_two
from streamhw.util.wording import counted

#: The registers before a stage's FCAs; and from a FIFO's input to its output.
ENTRY, QUEUING = 2, 2
_MOST_POINTS = 1 << 20
#: Unless the user chooses, the FIFOs hold rows at least so long.
_LEAST_POINTS = 1024
#: A FIFO's depth is a multiple of that of a LUT RAM.
_SMALL_WORDS = 32
#: Fewer lanes are taken if they are no more than so much slower.
_AS_FAST = 1.05


@lru_cache(maxsize=256)
def _scheduled(work: RowWork, stage: Stage, fold: int, target: Target) -> Scheduled:
    """Its items are the nodes that the stage takes."""
    roots, items = graph_of(stage, work.steady)
    types = {e: stored(e) if e is stage.position else e.type for e in items}
    found = OwnGraph(roots, target, types).pipelined(fold)  # type: ignore[arg-type]
    return found._replace(items=[items[each] for each in found.items])  # type: ignore[index]


@dataclass(frozen=True, eq=False)
class RowPipeline(Engine):
    work: RowWork
    lanes: int
    #: The beats of the longest row, a power of two.
    capacity: int
    fold: int
    target: Target

    kind: ClassVar[str] = "row pipeline"

    def scheduled(self, stage: Stage) -> Scheduled:
        return _scheduled(self.work, stage, self.fold, self.target)

    def lanes_of(self, stage: Stage) -> int:
        return self.lanes if stage.is_per_point else 1

    def operator_of(self, total: Total) -> Operator:
        type_ = total.term.type
        signature = Signature(total.op, (type_, type_), type_)
        return OperatorSelector(self.target, 1, {}).operator(signature, total.term)

    @property
    def levels(self) -> int:
        """Of a total's tree: first across the lanes, and then from beat to beat."""
        return (self.lanes * self.capacity).bit_length() - 1

    def tree_cycles(self, stage: Stage) -> int:
        """With a register on either side. Its totals all take as long as the slowest."""
        slowest = max(max(1, self.operator_of(each).latency) for each in stage.totals.values())
        return self.levels * slowest + 2

    def cycles_of(self, stage: Stage) -> int:
        """From a beat's entry to its results."""
        return ENTRY + self.scheduled(stage).datapath.latency

    def starts(self, beats: Any) -> dict[Stage, Any]:
        """The cycle in which each stage takes its first beat, with rows of so many."""
        starts: dict[Stage, Any] = dict.fromkeys(self.work.stages, 0)
        for channel in self.work.channels:
            source, sink, _ = channel
            way = self.cycles_of(source) + QUEUING
            if channel.has_totals:
                way += (beats - 1) * self.fold + self.tree_cycles(source)
            arrival = starts[source] + ceil_div(way, self.fold) * self.fold
            starts[sink] = np.maximum(starts[sink], arrival)
        return starts

    @cached_property
    def depths(self) -> dict[Channel, int]:
        """Enough for all that is under way, so that no stage waits for room."""
        starts, depths = self.starts(1), {}
        for each in self.work.channels:
            beats = int(starts[each.sink] - starts[each.source]) // self.fold + 2
            depths[each] = _rounded(beats + self.capacity * each.is_per_point)
        return depths

    def queue_depth(self, stage: Stage) -> int:
        """Of what it writes."""
        return _rounded(self.cycles_of(stage) // self.fold + 8)

    def bits_of(self, channel: Channel) -> int:
        return sum(e.type.width for e in channel.values) * (
            self.lanes if channel.is_per_point else 1
        )

    def beat_bits(self, array: Array) -> int:
        return array.type.width * array.parts * (1 if array.kind == "row" else self.lanes)

    @property
    def ram_bits(self) -> int:
        columns = (self.beat_bits(each) for each in self.work.read if each.kind == "column")
        queued = (self.bits_of(each) * depth for each, depth in self.depths.items())
        return sum(queued) + self.capacity * sum(columns)

    @cached_property
    def movers(self) -> dict[tuple[bool, Array], Mover]:
        """By whether it writes. The widest streams have the first, as most tasks' do."""
        return {
            (bool(way), each): Mover(bool(way), True, number)
            for way, arrays in enumerate((self.work.read, self.work.written))
            for number, each in enumerate(sorted(arrays, key=lambda each: each.kind != "point"))
        }

    @cached_property
    def beats(self) -> Mapping[Mover, Beat]:
        beats = {}
        for (_, array), mover in self.movers.items():
            lanes = 1 if array.kind == "row" else self.lanes
            beats[mover] = Beat(lanes, lanes * array.element_bytes, lanes * array.element_bytes)
        return beats

    @property
    def element_bytes(self) -> int:
        return min(s.bytes_of(array.type) for _, array in self.movers)

    @property
    def steps_per_cycle(self) -> float:
        return self.lanes * self.work.passes / self.fold

    @property
    def latency(self) -> int:
        """In cycles. A point also waits for the rest of its row, at each reduction."""
        return max(int(start) + self.cycles_of(each) for each, start in self.starts(1).items())

    @property
    def datapaths(self) -> Sequence[Datapath]:
        return [self.scheduled(each).datapath for each in self.work.stages]

    def bytes_per_cycle(self, mover: Mover) -> float:
        """The others take a small part of that, unless the rows are very short or very few."""
        kinds = (array.kind for (_, array), each in self.movers.items() if each == mover)
        return self.beats[mover].advance / self.fold * (next(kinds) == "point")

    # What is worked out for a call.

    @cached_property
    def row_beats(self) -> Index:
        return NO_FACTS.floordiv(self.work.length + self.lanes - 1, self.lanes)

    @cached_property
    def runs(self) -> Index:
        rows, length, negative = self.work.rows, self.work.length, NO_FACTS.negative
        fits = negative(length - self.lanes * self.capacity - 1)
        return named("fits_row_buffers", negative(-rows) * negative(-length) * fits)

    @cached_property
    def sizes(self) -> dict[str, tuple[Variable, Index]]:
        """Each register, and its value."""
        work, beats = self.work, self.row_beats
        values = {
            "last_row": (work.rows - 1, s.MAX_ELEMENTS),
            "last_beat": (beats - 1, self.capacity - 1),
            "last_lanes": (work.length - (beats - 1) * self.lanes, self.lanes),
        }
        for _, each in self.movers:
            most = self.lanes * self.capacity if each.kind == "column" else s.MAX_ELEMENTS
            values[each.kind] = work.count_of(each), most
        return {
            name: (Variable(name=f"rows_{name}", low=ZERO, high=index(most)), value)
            for name, (value, most) in values.items()
        }

    @cached_property
    def addresses(self) -> dict[Array, Variable]:
        return {e: Variable(name=f"rows_{e.root.name}", type=ADDRESS) for _, e in self.movers}

    @cached_property
    def parameters(self) -> dict[Variable, g.Node]:
        values = {register: node for node, register in self.work.steady.items()}
        values |= {register: s.value_of(size) for register, size in self.sizes.values()}
        return values | {v: s.value_of(e.offset + e.root) for e, v in self.addresses.items()}

    @property
    def registers(self) -> Mapping[str, Variable]:
        return {f"{each.name}_{k}": each for k, each in enumerate(self.parameters)}

    def described(self) -> Iterator[str]:
        work, points = self.work, self.lanes * self.capacity
        stages = [each for each in work.stages if each.is_per_point]
        totals = ", ".join(each.op for stage in stages for each in stage.totals.values())
        yield (
            f"{counted(self.lanes, 'lane')} through {counted(len(stages), 'stage')} at once, "
            f"reducing each row by {totals}"
        )
        read, written = (
            ", ".join(e.root.name if e.root.is_argument else "a new array" for e in way)
            or "nothing"
            for way in (work.read, work.written)
        )
        yield f"it reads {read} and writes {written} once"
        yield f"its FIFOs hold rows of up to {points:,} points"
        yield "a call with longer rows takes the ordinary tasks"
        yield f"schedule: {Schedule(rows=(self.lanes, points))}"


def _rounded(words: int) -> int:
    return ceil_div(words, _SMALL_WORDS) * _SMALL_WORDS


def _best(work: RowWork, given: Resources, fcas: int, ram_bits: float) -> RowPipeline | None:
    """By rough times for the inputs. It must also move so much less than the ordinary tasks."""
    examples, lanes = given.program.examples, min(fcas, MOST_LANES)

    def count(number: Index) -> float:
        return max(1, typical(number, examples))

    def cycles(pipeline: RowPipeline) -> float:
        beats = math.ceil(count(work.length) / pipeline.lanes)
        streaming = max(count(work.rows) * beats * given.fold, given.moving(sizes))
        return streaming + float(max(pipeline.starts(beats).values())) + TASK

    longest = work.length.constant or max(_LEAST_POINTS, *sampled(work.length, examples) or [0])
    pipelines = (_pipeline(work, 1 << n, longest, given) for n in range(lanes.bit_length()))
    sizes = [count(work.count_of(e)) * e.element_bytes for e in (*work.read, *work.written)]
    times = {each: cycles(each) for each in pipelines if each.ram_bits <= ram_bits}
    if not times or longest > _MOST_POINTS:
        return None
    tasks, traffic = map(sum, zip(*(given.as_a_task(e, lanes) for e in work.nests), strict=True))
    if WORTH * (least := min(times.values())) > tasks or WORTH * sum(sizes) > traffic:
        return None
    return next(each for each in times if times[each] <= _AS_FAST * least)


def _pipeline(work: RowWork, lanes: int, points: int, given: Resources) -> RowPipeline:
    return RowPipeline(work, lanes, power_of_two(ceil_div(points, lanes)), given.fold, given.target)


class RowPlanner(PipelinePlanner):
    ram_share = 0.4

    def __init__(self, given: Resources) -> None:
        super().__init__(given)
        self._pipelines = self._chosen()
        given.engines.update(self._pipelines)
        for each in self._pipelines:
            given.standby |= dict.fromkeys(each.work.nests, max(1, int(STANDBY_SHARE * each.lanes)))

    def _chosen(self) -> list[RowPipeline]:
        given, chosen = self.given, self.given.schedule.rows
        if chosen == OFF or (given.fcas < FUSING_FCAS and not chosen):
            return []
        found = row_work_of(given.program)
        works = [each for each in found if given.standby.keys().isdisjoint(each.statements)]
        if not chosen:
            return self._shared_out(works, lambda work, fcas, bits: _best(work, given, fcas, bits))
        lanes, points = chosen
        if not works:
            raise InputError("the schedule has rows, but nothing reduces rows and then uses them")
        if lanes.bit_count() != 1 or lanes > MOST_LANES or points > _MOST_POINTS:
            raise InputError(
                f"the schedule's rows are {lanes}x{points}, but need lanes that are a power of two "
                f"up to {MOST_LANES}, and up to {_MOST_POINTS:,} points"
            )
        if lanes > given.fcas:
            raise InputError(f"rows on {lanes} lanes need fcas={lanes}, not {given.fcas}")
        return [_pipeline(each, lanes, points, given) for each in works]

    def rewritten(self, program: s.Program) -> s.Program:
        """With a loop of one trip for each, beside what runs otherwise."""
        last: dict[s.Statement, RowPipeline] = {e.work.nests[-1]: e for e in self._pipelines}
        taken = {nest for each in self._pipelines for nest in each.work.nests}

        def changed(body: s.Body) -> Iterator[s.Statement]:
            for each in body:
                if pipeline := last.get(each):
                    work, axis = pipeline.work, s.Axis.over(ONE, "once")
                    self._loops[axis.variable] = pipeline, pipeline.parameters
                    # Copies, since the ordinary tasks are known by their statements.
                    own = s.For(axis, tuple(map(replace, work.nests)), each.source)
                    yield s.If(s.value_of(pipeline.runs, BOOL), (*work.loads, own), work.nests)
                elif each not in taken:
                    yield s.with_bodies(each, changed)

        return replace(program, body=tuple(changed(program.body))) if last else program
