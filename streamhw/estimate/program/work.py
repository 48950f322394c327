"""What one call of a program asks of any hardware, and what its driver places and moves."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from streamhw.compiler.program.analysis.streams import is_indirect
from streamhw.compiler.program.plan import ProgramPlan
from streamhw.estimate.program.control import Course, Visits
from streamhw.estimate.roofline import Operation, Work
from streamhw.estimate.work import narrowest
from streamhw.ir import nodes as g
from streamhw.ir.graph import Check, in_order
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Variable, product
from streamhw.runtime.program import capacities_of, values_of
from streamhw.runtime.program_pieces import is_sent
from streamhw.runtime.sizes import MAX_BYTES
from streamhw.util.errors import LimitError


class Footprint(NamedTuple):
    """Bytes in the board's memory and over its link. A result that the data size is at its most."""

    arrays: float
    temporaries: float
    sent: float
    fetched: float
    buffers: int
    #: The arrays among the arguments that the driver does not send.
    unsent: tuple[str, ...]


def footprint_of(
    plan: ProgramPlan, described: Mapping[str, Any], course: Course, arguments: Mapping[str, Any]
) -> Footprint:
    """`described` is what the plan's driver knows of the program."""
    program, values = plan.program, values_of(described, arguments)
    try:
        capacities = capacities_of(described, arguments, values)[0]
    except LimitError:
        capacities = [MAX_BYTES] * len(plan.temporaries)
    pairs = list(zip(plan.temporaries, capacities, strict=True))
    most = {each.buffer: capacity for each, capacity in pairs}
    given = _sizes(program.arguments.values(), course)
    tables = sum(each.contents.nbytes for each in program.buffers if each.contents is not None)
    fetched: dict[s.Pointer, int] = {
        buffer: given[buffer] for buffer in program.written & given.keys()
    }
    known = _sizes(program.results, course)
    for root in (each.layout.root for each in program.results if isinstance(each, s.ArrayData)):
        if not given.keys() >= set(root.buffers):
            fetched[root] = known.get(root, max(most.get(each, 0) for each in root.buffers))
    temporaries = sum(each.copies * capacity for each, capacity in pairs)
    unsent = tuple(each["name"] for each in described["arguments"] if not is_sent(each, values))
    arrays = sum(given.values())
    sent = arrays - sum(_sizes((program.arguments[name] for name in unsent), course).values())
    moved = sent, sum(fetched.values())
    return Footprint(arrays + tables, temporaries, *moved, len(program.buffers), unsent)


def _sizes(arrays: Iterable[s.Data], course: Course) -> dict[Any, int]:
    """By its root, the bytes of each array whose shape the arguments decide."""
    found: dict[Any, int] = {}
    for each in arrays:
        if isinstance(each, s.ArrayData) and (count := product(each.layout.shape)).is_static:
            size = count.evaluated(course.values) * each.dtype.itemsize
            found[each.layout.root] = max(size, found.get(each.layout.root, 0))
    return found


def work_of(course: Course) -> tuple[Work, float]:
    """And its innermost steps. Nothing but the program and the call enters into either.

    A value counts once for each point of the axes that it varies along. Indices, checks and all
    that stands under a choice or a guard are free, and so is an argument that a nest overwrites.
    """
    program, items = course.program, 0.0
    operations, read, written = (defaultdict[Any, float](float) for _ in range(3))
    for statement, visits, _ in course.through(program.body):
        if not isinstance(statement, s.Nest | s.Store | s.Assign):
            continue
        tally = _Tally(statement, visits)
        items += tally.points if tally.axes else 0
        for operation, count in tally.operations():
            operations[operation] += count
        for each in tally.needed:
            if isinstance(each, s.Element) and not (is_indirect(each) or each.operands):
                is_original = not written[each.layout.root]
                read[each.layout.root] += tally.count(each) * s.bytes_of(each.type) * is_original
        for each in s.elements_written(statement):
            size = tally.count(each) * s.bytes_of(each.type)
            written[each.layout.root] += 1 if each.operands else size
    given = _sizes(program.arguments.values(), course)
    sent = sum(min(size, read[root]) for root, size in given.items())
    changed = _sizes(program.results, course) | given
    fetched = sum(min(size, written[root]) for root, size in changed.items())
    return Work(dict(operations), sent, fetched, sent + fetched), items


class _Tally:
    def __init__(self, statement: Any, visits: Visits) -> None:
        self._statement, self._visits = statement, visits
        self.axes: tuple[s.Axis, ...] = getattr(statement, "axes", ())
        self._own = {axis.variable for axis in self.axes}
        self._carried = set(s.variables_written(statement))
        self.points = self._over(self._own)
        effects = (each for each in s.effects_of(statement) if not isinstance(each, Check))
        roots = [*getattr(statement, "terms", ())]
        for each in effects:
            is_guarded = isinstance(each, s.Store) and each.target.operands
            roots += [] if is_guarded else s.values_of(each)
        wanted = set(roots)
        for node in reversed(nodes := in_order(roots)):
            if node in wanted and isinstance(node, g.Elementwise):
                wanted.update(node.operands[:1] if node.op == "select" else node.operands)
        self.needed = [node for node in nodes if node in wanted]

    def _over(self, variables: set[Variable]) -> float:
        extents = (self._visits.of(a.extent) for a in self.axes if a.variable in variables)
        return float(math.prod(extents, start=self._visits.weights).sum())

    def count(self, node: g.Node) -> float:
        variables = s.variables_in([node])
        return self.points if variables & self._carried else self._over(variables)

    def operations(self) -> Iterator[tuple[Operation, float]]:
        for node in self.needed:
            if isinstance(node, g.Elementwise):
                types, first, last = (
                    map(narrowest, node.operands),
                    node.operands[0],
                    node.operands[-1],
                )
                is_free = any(isinstance(e, g.Constant | s.IndexValue) for e in node.operands)
                is_square = len(node.operands) == 2 and first is last
                form = "constant" if is_free else "square" * is_square
                yield Operation(node.op, tuple(types), node.type, form), self.count(node)
        if isinstance(reduce := self._statement, s.Reduce):
            joins = self.points - self._over({axis.variable for axis in reduce.kept})
            for term in reduce.terms:
                yield Operation(reduce.op, (narrowest(term),) * 2, term.type), joins
