"""Turns a program's loops, branches and scalar work into the steps of a state machine.

Scalar statements gather in a *segment* until something has to wait for them: a branch, memory or a
task. A segment is one step, or several if it needs more operators than the FCA has.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from streamhw.compiler.program.analysis.arithmetic import address_of, expanded, negated, selected
from streamhw.compiler.program.analysis.dependence import made_once
from streamhw.compiler.program.banks import at_home, copies_of
from streamhw.compiler.program.datapaths import Graph
from streamhw.compiler.program.plan import (
    ADDRESS,
    COUNT,
    LOADER,
    STORER,
    Bank,
    EngineTask,
    Load,
    Mover,
    ProgramPlan,
    Save,
    Setting,
    Spend,
    Step,
    Task,
    Temporary,
    pool_of,
    stored,
)
from streamhw.compiler.program.tasks import settings_of, task_of
from streamhw.ir import nodes as g
from streamhw.ir.graph import Check, in_order
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, Facts, Index, Variable, index
from streamhw.operators.base import Target
from streamhw.operators.scalars import BOOL, UINT64, IntType
from streamhw.util.errors import LimitError

_SETTING_TYPES = {"start": ADDRESS, "stride": ADDRESS, "data": UINT64, "skip": BOOL}


@dataclass(eq=False)
class _Segment:
    """Its values are in terms of the registers as they are when it begins."""

    latches: dict[Variable, g.Node] = field(default_factory=dict)
    checks: list[tuple[int, g.Node]] = field(default_factory=list)
    condition: g.Node | None = None
    action: Task | EngineTask | Load | Save | None = None
    following: "_Segment | None" = None
    otherwise: "_Segment | None" = None
    spend: Spend = field(default_factory=Spend)

    @property
    def values(self) -> list[g.Node]:
        tests = [*(failed for _, failed in self.checks), *filter(None, [self.condition])]
        return [*self.latches.values(), *tests]


class Sequencer:
    def __init__(
        self,
        program: s.Program,
        fcas: int,
        fold: int,
        target: Target,
        engine_tasks: Iterable[EngineTask],
        narrower: Mapping[s.Statement, int],
        banks: Sequence[Bank],
    ) -> None:
        self._program, self._fcas, self._fold, self._target = program, fcas, fold, target
        self._standby = frozenset(narrower)
        self._banks = {each.buffer: each for each in banks}
        self._whole = (*copies_of(banks, False), *program.body, *copies_of(banks, True))
        self._engine_tasks = {each.statement: each for each in engine_tasks}
        taken = set(s.walk(self._engine_tasks))
        statements = [each for each in s.walk(self._whole) if each not in taken]
        #: A temporary with one place has the address that the host gave it.
        self._placed = {b for b, each in made_once(statements).items() if not each.keeps}
        self._registers: dict[Index | Variable, Variable] = {}
        self._settings: dict[Setting, Variable] = {}
        self._checks: list[Check] = []
        self._temporaries: list[Temporary] = []
        self._segments: list[_Segment] = []
        self._exits: dict[s.Label, _Segment] = {}
        self._timed: list[Any] = []
        self._tasks = {
            each: task_of(
                each, narrower.get(each, fcas), fold, target, self._number, self._register_of
            )
            for each in statements
            if isinstance(each, s.Nest) and each.axes
        }
        self._depths: Counter[Mover | None] = Counter()
        for task, _ in self._tasks.values():
            self._depths |= {None: len(task.extents) - 1}
            self._depths |= {stream.mover: len(stream.levels) for stream in task.streams}
        self._segment = self._new()

    def plan(self) -> ProgramPlan:
        self._body(self._whole)
        reported = self._report()
        self._close(None)
        steps = self._steps(set(reported.values()))
        read = {v for step in steps for v in step.parameters}
        read.update(*(step.action.parameters for step in steps if isinstance(step.action, Task)))
        hosted = {
            variable: key if isinstance(key, Index) else None
            for key, variable in self._registers.items()
            if variable in read
        }
        return ProgramPlan(
            self._program,
            self._target,
            self._fcas,
            self._fold,
            tuple(steps),
            tuple(self._timed),
            tuple(self._checks),
            tuple(self._temporaries),
            hosted,
            reported,
            self._settings,
            tuple(self._banks.values()),
            self._standby,
        )

    # Values.

    def _is_hosted(self, number: Index) -> bool:
        return all(each.is_argument or each in self._placed for each in number.variables)

    def _register_of(self, node: g.Node) -> Variable | None:
        number = s.index_of(node) if node.type != UINT64 else None
        if number is not None and number.atoms and self._is_hosted(number):
            if number not in self._registers:
                low, high = map(index, number.range)
                name = number.atom.name if isinstance(number.atom, Variable) else "size"
                self._registers[number] = Variable(name=name, low=low, high=high)
            return self._registers[number]
        if isinstance(node, Variable) and node.is_argument:
            return self._registers.setdefault(node, node)
        return node if isinstance(node, Variable) else None

    def _value(self, root: g.Node, loaded: Mapping[g.Node, Variable] | None = None) -> g.Node:
        """In terms of the registers as the open segment found them."""
        new: dict[g.Node, g.Node] = {}
        for node in in_order([root]):
            leaf = self._register_of((loaded or {}).get(node, node))
            if leaf is not None:
                new[node] = g.converted(self._segment.latches.get(leaf, leaf), node.type)
            elif isinstance(node, s.IndexValue):
                new[node] = g.converted(
                    self._value(expanded(node.index, self._is_hosted)), node.type
                )
            else:
                new[node] = replace(node, operands=tuple(new[each] for each in node.operands))
        return new[root]

    def _latch(self, values: Mapping[Variable, g.Node], loaded: Any = None) -> None:
        new = {v: g.converted(self._value(node, loaded), v.type) for v, node in values.items()}
        self._segment.latches |= new

    def _set(self, setting: Setting, value: g.Node, loaded: Any = None) -> None:
        if setting not in self._settings:
            name = "_".join(map(str, (setting.mover or "control", setting.name, setting.level)))
            self._settings[setting] = Variable(
                name=name, type=_SETTING_TYPES.get(setting.name, COUNT)
            )
        self._latch({self._settings[setting]: value}, loaded)

    def _number(self, check: Check) -> int:
        self._checks.append(check)
        return len(self._checks)

    def _report(self) -> dict[object, Variable]:
        wanted: dict[object, g.Node] = {}
        for result in self._program.results:
            if isinstance(result, s.ScalarData):
                wanted |= {part: part for part in result.parts}
            else:
                layout = result.layout
                sizes = (index(layout.root), layout.offset, *layout.shape, *layout.strides)
                wanted |= {each: s.value_of(each) for each in sizes if not self._is_hosted(each)}
                if sizes[0] in wanted:
                    banks = [self._banks[b] for b in layout.root.buffers if b in self._banks]
                    wanted[sizes[0]] = s.value_of(at_home(sizes[0], banks))
        reported = {key: Variable(name="result", type=node.type) for key, node in wanted.items()}
        self._latch({reported[key]: node for key, node in wanted.items()})
        return reported

    # Segments.

    def _new(self) -> _Segment:
        self._segments.append(_Segment())
        return self._segments[-1]

    def _close(
        self,
        following: _Segment | None,
        condition: g.Node | None = None,
        otherwise: _Segment | None = None,
    ) -> None:
        segment = self._segment
        segment.following, segment.condition, segment.otherwise = following, condition, otherwise
        self._timed.append(segment.spend)

    def _go_on(self, segment: _Segment) -> None:
        self._close(segment)
        self._segment = segment

    def _act(self, action: Task | EngineTask | Load | Save) -> None:
        self._go_on(self._new())
        self._segment.action = action
        self._go_on(self._new())

    def _part(self, start: _Segment, body: s.Body, finish: Any) -> Any:
        """A body that begins a segment, and the statements that time it."""
        outer, self._timed, self._segment = self._timed, [], start
        self._body(body)
        finish()
        timed, self._timed = tuple(self._timed), outer
        return timed

    # Statements.

    def _body(self, body: s.Body) -> None:
        for statement in body:
            match statement:
                case _ if task := self._engine_tasks.get(statement):
                    self._latch(task.parameters)
                    self._act(task)
                    self._timed.append(statement)
                case s.For():
                    self._for(statement)
                case s.Loop():
                    self._loop(statement)
                case s.If():
                    self._if(statement)
                case s.Block():
                    self._block(statement)
                case s.Exit():
                    self._close(self._exits[statement.label])
                    self._timed.append(statement)
                    self._segment = self._new()
                case _:
                    self._simple(statement)
                    self._timed.append(statement)

    def _for(self, loop: s.For) -> None:
        trip, extent, first, after = *loop.axis, self._new(), self._new()
        last = extent - 1
        if not self._is_hosted(extent):
            kept = Variable(name="last", low=ZERO, high=index(max(0, last.range.high)))
            self._latch({kept: s.value_of(last)})
            last = index(kept)
        runs: g.Node = g.apply("lt", BOOL, s.value_of(ZERO), s.value_of(extent))
        if self._is_hosted(extent):
            runs = s.value_of(Facts().negative(-extent), BOOL)
        self._latch({trip: s.value_of(ZERO)})
        self._close(first, self._value(runs), after)

        def again() -> None:
            is_more = self._value(g.apply("ne", BOOL, trip, s.value_of(last)))
            self._latch({trip: s.value_of(index(trip) + 1)})
            self._close(first, is_more, after)

        body = self._part(first, loop.body, again)
        self._timed.append(replace(loop, body=body))
        self._segment = after

    def _loop(self, loop: s.Loop) -> None:
        self._close(first := self._new())
        body = self._part(first, loop.body, lambda: self._close(first))
        self._timed.append(replace(loop, body=body))
        self._segment = self._new()

    def _if(self, branch: s.If) -> None:
        starts, after = (self._new(), self._new()), self._new()
        self._close(starts[0], self._value(branch.condition, self._loads(branch)), starts[1])
        then, otherwise = (
            self._part(start, body, lambda: self._close(after))
            for start, body in zip(starts, s.bodies_of(branch), strict=True)
        )
        self._timed.append(replace(branch, then=then, otherwise=otherwise))
        self._segment = after

    def _block(self, block: s.Block) -> None:
        self._exits[block.label] = after = self._new()
        body = self._part(self._segment, block.body, lambda: self._close(after))
        self._timed.append(replace(block, body=body))
        self._segment = after

    def _simple(self, statement: s.Statement) -> None:
        if isinstance(statement, s.Allocate):
            return self._allocate(statement)
        if statement in self._tasks:
            task, parameters = self._tasks[statement]
            self._latch(parameters)
            for setting, value in settings_of(task, self._depths):
                self._set(setting, s.value_of(value))
            return self._act(task)
        effects, loaded = s.effects_of(statement), self._loads(statement)
        for check in effects:
            if isinstance(check, Check):
                self._segment.checks.append(
                    (self._number(check), self._value(check.failed, loaded))
                )
        for store in effects:
            if isinstance(store, s.Store):
                self._point_at(STORER, store.target, loaded)
                bits = IntType(store.value.type.width, signed=False)
                self._set(Setting(STORER, "data"), g.apply("bitcast", bits, store.value), loaded)
                self._act(
                    Save(s.bytes_of(store.value.type), tuple(store.target.layout.root.buffers))
                )
        assigns = (each for each in effects if isinstance(each, s.Assign))
        pairs = (pair for each in assigns for pair in zip(each.targets, each.values, strict=True))
        self._latch(dict(pairs), loaded)

    def _loads(self, statement: s.Statement) -> dict[g.Node, Variable]:
        loaded: dict[g.Node, Variable] = {}
        for element in s.elements_read(statement):
            self._point_at(LOADER, element, loaded)
            loaded[element] = Variable(name=element.layout.root.name, type=element.type)
            self._act(Load(loaded[element], tuple(element.layout.root.buffers)))
        return loaded

    def _point_at(
        self, mover: Mover, element: s.Element, loaded: Mapping[g.Node, Variable]
    ) -> None:
        self._set(Setting(mover, "start"), address_of(element), loaded)
        self._set(Setting(mover, "skip"), negated(element.guard or s.TRUE), loaded)

    def _allocate(self, allocate: s.Allocate) -> None:
        buffer, size = allocate.buffer, allocate.size
        is_placed = buffer in self._placed
        base = buffer if is_placed else s.Buffer(name=f"{buffer.name}_base", is_argument=True)
        base = self._banks[buffer].base if buffer in self._banks else base
        capacity = Variable(name="capacity", is_argument=True, low=ZERO, high=index(s.MAX_BYTES))
        number = None
        if not size.is_static:
            failed = g.apply("lt", BOOL, capacity, s.value_of(size))
            message = "an array is larger than the memory that there is for it"
            number = self._number(Check(failed, LimitError, message, allocate.source))
            self._segment.checks.append((number, self._value(failed)))
        copies = len(allocate.keeps) + 1
        self._temporaries.append(Temporary(buffer, size, copies, base, capacity, number))
        places = [s.value_of(index(base) + index(capacity) * copy) for copy in range(copies)]
        address = places.pop()
        for place in reversed(places):
            is_kept: g.Node = s.FALSE
            for pointer in allocate.keeps:
                is_kept = g.apply("or", BOOL, is_kept, g.apply("eq", BOOL, pointer, place))
            address = selected(is_kept, address, place)
        self._latch({} if is_placed else {buffer: address})

    # From segments to steps.

    def _steps(self, reported: set[Variable]) -> list[Step]:
        segments = list(self._reached())
        self._drop_unread(segments, reported)
        tasks = (task.datapath for task, _ in self._tasks.values())
        pool = Counter({each.module_name: count for each, count in pool_of(tasks).items()})
        for segment in segments:
            segment.spend.steps.extend(self._scheduled(segment, pool))

        def first_of(segment: _Segment | None) -> Step | None:
            passed = []
            while segment and not segment.spend.steps:
                if segment in passed:  # A loop with nothing in it.
                    segment.spend.steps.append(Step())
                    segment.spend.steps[0].following = segment.spend.steps[0]
                    break
                passed.append(segment)
                segment = segment.following
            return segment.spend.steps[0] if segment else None

        start = Step(following=first_of(segments[0]))
        for segment in [each for each in segments if each.spend.steps]:
            *early, last = steps = segment.spend.steps
            for step, following in zip(early, steps[1:], strict=True):
                step.following = following
            last.following, last.otherwise = (
                first_of(segment.following),
                first_of(segment.otherwise),
            )
        self._timed.insert(0, Spend([start]))
        return [start, *(step for segment in segments for step in segment.spend.steps)]

    def _reached(self) -> Iterator[_Segment]:
        reached, pending = set(), [self._segments[0]]
        while pending:
            if (segment := pending.pop()) not in reached:
                reached.add(segment)
                pending += filter(None, (segment.following, segment.otherwise))
        return (segment for segment in self._segments if segment in reached)

    def _drop_unread(self, segments: list[_Segment], reported: set[Variable]) -> None:
        """Most variables are used within their own segment, and need no register."""
        read = reported | set(self._settings.values())
        read.update(*(task.parameters for task in self._engine_tasks.values()))
        for task, _ in self._tasks.values():
            read |= {*task.parameters, *(each for each in task.items if isinstance(each, Variable))}
        read |= {v for each in segments for v in s.variables_in(replace(each, latches={}).values)}
        while True:
            values = (n for each in segments for v, n in each.latches.items() if v in read)
            if (more := s.variables_in(values)) <= read:
                break
            read |= more
        for each in segments:
            each.latches = {v: node for v, node in each.latches.items() if v in read}

    def _scheduled(self, segment: _Segment, pool: Counter[str]) -> Iterator[Step]:
        if segment.action is not None:
            yield Step(segment.action)
        elif segment.values:
            kept = [g.converted(node, stored(v)) for v, node in segment.latches.items()]
            *early, (last, _) = Graph([*kept, *segment.values[len(kept) :]], self._target).in_steps(
                pool
            )
            for each, variables in early:
                yield Step(None, each.datapath, tuple(each.parameters), tuple(variables))
            yield Step(
                None,
                last.datapath,
                tuple(last.parameters),
                tuple(segment.latches),
                tuple(number for number, _ in segment.checks),
                is_branch=segment.condition is not None,
            )
