"""A nest as a task: its streams, the datapath of one point, and what the sequencer sets for it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from streamhw.compiler.program.analysis.arithmetic import address_of, expanded
from streamhw.compiler.program.analysis.dependence import is_affine
from streamhw.compiler.program.analysis.streams import (
    grouped,
    is_burst,
    is_indirect,
    is_packed,
    lanes_of,
    span_of,
    stride_along,
)
from streamhw.compiler.program.datapaths import Graph, PoolSelector
from streamhw.compiler.program.passes.loops import sweeps
from streamhw.compiler.program.plan import (
    ADDRESS,
    CARRY,
    Above,
    Field,
    Level,
    Mover,
    Position,
    Read,
    Reduction,
    Setting,
    Source,
    Stream,
    Task,
    stored,
)
from streamhw.ir import nodes as g
from streamhw.ir.graph import Check, in_order
from streamhw.ir.narrow import integer_ranges
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Index, Variable, index
from streamhw.operators.base import Signature, Target
from streamhw.operators.scalars import IntType, ScalarType


class Prepared(NamedTuple):
    task: Task
    #: What the sequencer works out before it starts the task.
    parameters: dict[Variable, g.Node]


def task_of(
    nest: s.Nest,
    fcas: int,
    fold: int,
    target: Target,
    number_of: Callable[[Check], int],
    register_of: Callable[[g.Node], Variable | None],
) -> Prepared:
    """`register_of` gives the register that holds a value already, if one does."""
    given, is_sweep = nest, isinstance(nest, s.Compute) and nest.is_sweep
    nest, first = sweeps.carrying(nest) if isinstance(nest, s.Compute) and is_sweep else (nest, ())
    streams = _Streams(nest, lanes_of(given, fcas))
    reads = streams.reads(first)
    outputs = list(streams.stores()) if isinstance(nest, s.Compute) else []
    if checks := [each for each in s.effects_of(nest) if isinstance(each, Check)]:
        outputs.append(((Field("failed"), 0), _first_failure(checks, number_of)))
    reduction = None
    if isinstance(nest, s.Reduce):
        outputs += [((Field("term", k), 0), term) for k, term in enumerate(nest.terms)]
        reduction = streams.reduction(nest, target)

    sources: dict[g.Node, Source] = {}
    carried, bit = s.variables_written(nest) if isinstance(nest, s.Compute) else [], 0
    values = (v for each in s.effects_of(nest) if isinstance(each, s.Assign) for v in each.values)
    for variable, value in zip(carried, values, strict=True):
        sources[variable] = Above(bit) if is_sweep else variable
        outputs.append(
            ((CARRY, bit) if is_sweep else variable, g.converted(value, stored(variable)))
        )
        bit += stored(variable).width
    sources.update(reads.items())
    sources |= {axis.variable: Position(level) for level, axis in enumerate(streams.axes)}
    roots, parameters = _hoisted([node for _, node in outputs], sources, register_of)
    types = {n: stored(n) if isinstance(n, Variable) else n.type for n in sources}
    opaque: dict[g.Node, g.Node] = {
        node: Variable(name=_name(node), type=node.type) for node in reads
    }
    roots = _cut(roots, opaque)
    behind = {variable: node for node, variable in opaque.items()}
    graph = Graph(roots, target, {opaque.get(n, n): t for n, t in types.items()})
    scheduled, feedback = graph.recurrent(fold, carried, is_registered=not is_sweep)
    task = Task(
        given,
        tuple(axis.extent for axis in streams.axes),
        streams.lanes,
        scheduled.datapath,
        tuple(sources[behind.get(item, item)] for item in scheduled.items),
        tuple(scheduled.parameters),
        tuple(output for output, _ in outputs),
        tuple(dict.fromkeys(read.stream for read in reads.values())),
        tuple(streams.writes),
        reduction,
        feedback,
        fcas,
    )
    return Prepared(task, parameters)


def _name(element: s.Element) -> str:
    return element.layout.root.name


def _cut(roots: Sequence[g.Node], leaves: dict[Any, Any]) -> list[g.Node]:
    """With these nodes replaced, and all that is under them."""
    new: dict[g.Node, g.Node] = {}
    for node in in_order(roots):
        operands = tuple(new[each] for each in node.operands)
        same = node if operands == node.operands else replace(node, operands=operands)
        new[node] = leaves.get(node, same)
    return [new[root] for root in roots]


def _first_failure(checks: Sequence[Check], number_of: Callable[[Check], int]) -> g.Node:
    numbers = list(map(number_of, checks))
    type_ = IntType.holding(0, max(numbers))
    failure: g.Node = g.integer(0, type_)
    for check, number in reversed(list(zip(checks, numbers, strict=True))):
        failure = g.apply("select", type_, check.failed, g.integer(number, type_), failure)
    return failure


def _hoisted(
    roots: Sequence[g.Node],
    sources: dict[g.Node, Source],
    register_of: Callable[[g.Node], Variable | None],
) -> tuple[list[g.Node], dict[Variable, g.Node]]:
    """With a variable for each value that is the same at every point."""
    indices = {
        node: g.converted(
            expanded(node.index, lambda part: part.variables.isdisjoint(sources)), node.type
        )
        for node in in_order(roots)
        if isinstance(node, s.IndexValue) and not node.index.variables.isdisjoint(sources)
    }
    roots = _cut(roots, indices | {node: node for node in sources})
    nodes, varying = in_order(roots), set[g.Node]()
    for node in nodes:
        if node in sources or not varying.isdisjoint(node.operands):
            varying.add(node)
    operands = (
        each for node in nodes if node in varying - sources.keys() for each in node.operands
    )
    ranges, leaves, parameters = integer_ranges(nodes), dict[g.Node, g.Node](), {}
    for node in dict.fromkeys([*operands, *roots]):
        if node not in varying and node.rate is not g.Rate.CONSTANT:
            if (variable := register_of(node)) is None:
                low, high = map(index, ranges[node]) if node in ranges else (None, None)
                variable = Variable(name="steady", type=node.type, low=low, high=high)
                parameters[variable] = node
            leaves[node] = g.converted(variable, node.type)
    return _cut(roots, leaves | {node: node for node in sources}), parameters


class _Streams:
    def __init__(self, nest: s.Nest, lanes: int) -> None:
        self._nest, self.lanes = nest, lanes
        self.axes = list(nest.axes[::-1])
        if isinstance(nest, s.Reduce) and nest.is_across:
            self.axes = [nest.kept[-1], *nest.reduced[::-1], *nest.kept[-2::-1]]
        self._movers: Counter[tuple[bool, bool]] = Counter()
        self.writes: list[Stream] = []
        #: Without the axis that a sweep goes down.
        self._one_row = [self.axes[0], *self.axes[2:]]

    def reads(self, first: Collection[s.Element]) -> dict[s.Element, Read]:
        """A sweep reads some in its `first` row alone."""
        everything = s.elements_read(self._nest)
        gathered = [each for each in everything if is_indirect(each)]
        offsets = {each.operands[1] for each in gathered}
        found: dict[s.Element, Read] = {}
        affine = [e for e in everything if e not in gathered and e not in offsets]
        for group in (
            *grouped([each for each in affine if each not in first]),
            *grouped([each for each in affine if each in first]),
        ):
            stride = stride_along(group[0], self.axes[0])
            axes = self._one_row if group[0] in first else self.axes
            for part in [group] if is_burst(stride) else [[each] for each in group]:
                stream = self._affine(part, axes, self.lanes, is_write=False)
                stream = replace(stream, rows="first") if group[0] in first else stream
                found |= {
                    each: Read(stream, each.offset.offset - part[0].offset.offset) for each in part
                }
        for each in gathered:
            (offset, _), *_ = each.computed
            assert isinstance(offset, s.Element)
            source = self._affine([offset], self.axes, 1, is_write=False)
            size, mover = s.bytes_of(each.type), self._mover(False, False)
            start = each.offset + each.layout.root
            stream = Stream("gather", mover, start, (), size, size, offsets=source)
            found[each] = Read(_within(each, stream), 0)
        return found

    def stores(self) -> Iterator[tuple[Any, g.Node]]:
        """Each output of the datapath, with its value."""
        values = {e.target: e.value for e in s.effects_of(self._nest) if isinstance(e, s.Store)}
        affine = [each for each in values if is_affine(each, self._nest)]
        for stream, group in self._targets(affine, self.axes, self.lanes):
            for each in group:
                bit = 8 * (each.offset.offset - group[0].offset.offset)
                yield (Field("data", stream.mover), bit), values[each]
        for each in values:
            if each not in affine:
                size, mover = s.bytes_of(each.type), self._mover(True, False)
                self.writes.append(_within(each, Stream("scatter", mover, ZERO, (), size, size)))
                yield (Field("data", mover), 0), values[each]
                yield (Field("address", mover), 0), g.converted(address_of(each), ADDRESS)
                yield (Field("enable", mover), 0), each.guard or s.TRUE

    def reduction(self, reduce: s.Reduce, target: Target) -> Reduction:
        kept = [axis for axis in self.axes if axis in reduce.kept]
        list(self._targets(s.elements_written(reduce), kept, self.lanes if reduce.is_across else 1))
        type_: ScalarType = reduce.terms[0].type
        signature = Signature(reduce.op, (type_, type_), type_)
        operator = PoolSelector(target, 1, {}).operator(signature, reduce.terms[0])
        levels = len(reduce.reduced) - (not reduce.is_across)
        variables = tuple(s.variables_written(reduce))
        return Reduction(operator, len(reduce.terms), reduce.is_across, levels, variables)

    def _targets(
        self, targets: Sequence[s.Element], axes: Sequence[s.Axis], lanes: int
    ) -> Iterator[tuple[Stream, list[s.Element]]]:
        for group in grouped(targets):
            in_bursts = bool(axes) and is_packed(group, axes[0])
            is_total = getattr(self._nest, "is_sweep", False) and (
                axes[1].variable not in group[0].offset.variables
            )
            for part in [group] if in_bursts else [[each] for each in group]:
                stream = self._affine(
                    part, self._one_row if is_total else axes, lanes, True, in_bursts
                )
                self.writes.append(replace(stream, rows="last") if is_total else stream)
                yield self.writes[-1], part

    def _affine(
        self,
        group: Sequence[s.Element],
        axes: Sequence[s.Axis],
        lanes: int,
        is_write: bool,
        in_bursts: bool = False,
    ) -> Stream:
        first = group[0]
        found = first.offset.affine(axis.variable for axis in axes)
        assert found is not None
        start, span, size = (
            found[0] + first.layout.root,
            span_of(group),
            s.bytes_of(first.type),
        )
        levels = tuple(map(Level, (axis.extent for axis in axes), found[1]))
        if in_bursts or (not is_write and is_burst(levels[0].stride)):
            count, stride = levels[0]
            mover = self._mover(is_write, True)
            row = count, lanes, stride.offset
            return _within(first, Stream("burst", mover, start, levels[1:], span, size, *row))
        is_row = not is_write and levels[0].stride == ZERO
        mover = self._mover(is_write, False)
        stream = Stream("row" if is_row else "element", mover, start, levels[is_row:], span, size)
        return _within(first, stream)

    def _mover(self, is_write: bool, is_burst: bool) -> Mover:
        self._movers[is_write, is_burst] += 1
        return Mover(is_write, is_burst, self._movers[is_write, is_burst] - 1)


def _within(element: s.Element, stream: Stream) -> Stream:
    return replace(stream, buffers=tuple(element.layout.root.buffers))


def settings_of(task: Task, depths: Counter[Mover | None]) -> Iterator[tuple[Setting, Index]]:
    """`depths` are the levels that each mover has. Those that the task does not need run once."""
    outer = [Level(extent, ZERO) for extent in task.extents[1:]]
    yield Setting(None, "count"), task.extents[0]
    for mover, levels in [(None, outer), *((each.mover, each.levels) for each in task.streams)]:
        for number in range(depths[mover]):
            level = levels[number] if number < len(levels) else Level(ONE, ZERO)
            yield Setting(mover, "last", number), level.extent - 1
            if mover and level.extent != ONE:
                yield Setting(mover, "stride", number), level.stride
    for stream in task.streams:
        if stream.kind != "scatter":
            yield Setting(stream.mover, "start"), stream.start
        if stream.kind == "burst":
            yield Setting(stream.mover, "count"), stream.count
            yield Setting(stream.mover, "bytes"), stream.row_bytes
