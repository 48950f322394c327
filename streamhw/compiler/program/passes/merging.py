"""Joins neighbouring nests over one box into one pass, which reads what they share once.

On a CPU that always gains. In hardware, nests that take turns share their operators and movers, so
it depends on the plan.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import product

from streamhw.compiler.choices import FUSING_FCAS, OFF, Schedule
from streamhw.compiler.program.analysis.dependence import facts_after, first_facts, place_of, within
from streamhw.compiler.program.analysis.streams import grouped, is_burst, lanes_of, stride_along
from streamhw.compiler.program.passes.cleaning import clean, simplified
from streamhw.ir.graph import Check, in_order
from streamhw.ir.nodes import Elementwise, Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Facts, index
from streamhw.operators.scalars import FloatType

#: A longer body runs out of registers, and is slow to compile.
MOST_NODES = 160
_MOST_STREAMS = 8
#: These take no pipelined operator.
_WIRING = ("neg", "abs", "select", "bitcast")

Merger = Callable[[s.Statement, s.Statement, Facts], s.Compute | None]


def merge(program: s.Program) -> s.Program:
    """Where a call has two errors, it may then raise the other."""
    return clean(replace(program, body=_merged(program.body, first_facts(program), _together)))


def merge_tasks(
    program: s.Program, among: Collection[s.Statement], fcas: int, schedule: Schedule
) -> s.Program:
    """Those nests of which one task would move fewer bytes. All others stay the same objects."""
    if schedule.merge == OFF:
        return program
    merger = _TaskMerger(program, among, fcas < FUSING_FCAS and not schedule.merge, *schedule.merge)
    return replace(program, body=_merged(program.body, first_facts(program), merger))


class _TaskMerger:
    def __init__(
        self,
        program: s.Program,
        among: Collection[s.Statement],
        is_small: bool,
        most_streams: int = _MOST_STREAMS,
    ) -> None:
        """A design that `is_small` gets no mover or operator that it would not have anyway."""
        tasks = [e for e in s.walk(program.body) if e in among and isinstance(e, s.Nest) and e.axes]
        self._most_streams, self._is_small = most_streams, is_small
        self._hardware = Counter[object]()
        for task in tasks if is_small else ():
            self._hardware |= _hardware_for(task)
        self._wide = {e for e in tasks if _is_parallel(e) and lanes_of(e, 2) == 2}
        self._readers: dict[s.Pointer, set[s.Statement | None]] = defaultdict(set)
        for each in s.walk(program.body):
            self._note_reads(each)
        returned = (each for each in program.returned if isinstance(each, s.Pointer))
        for buffer in (buffer for each in returned for buffer in each.buffers):
            self._readers[buffer].add(None)

    def _note_reads(self, statement: s.Statement) -> None:
        for buffer in (b for each in s.elements_read(statement) for b in each.layout.root.buffers):
            self._readers[buffer].add(statement)

    def __call__(self, first: s.Statement, second: s.Statement, facts: Facts) -> s.Compute | None:
        pair = {first, second}
        if not (pair <= self._wide and (both := _together(first, second, facts))):
            return None
        read = {buffer for each in s.elements_read(both) for buffer in each.layout.root.buffers}

        def is_live(target: s.Element) -> bool:
            buffers = target.layout.root.buffers
            return any(e.is_argument or e in read or self._readers[e] - pair for e in buffers)

        stores = (e for e in both.effects if isinstance(e, s.Store) and is_live(e.target))
        both = simplified(replace(both, effects=tuple(stores)), facts)
        streams = len(_streams(both))
        is_affordable = not self._is_small or _hardware_for(both) <= self._hardware
        if not (both.effects and is_affordable and lanes_of(both, 2) == 2):
            return None
        if streams > self._most_streams or streams >= len(_streams(first)) + len(_streams(second)):
            return None
        for readers in self._readers.values():
            readers -= pair
        self._note_reads(both)
        self._wide.add(both)
        return both


def _streams(nest: s.Statement) -> list[tuple[bool, bool]]:
    """For each, whether it is written and whether it comes in bursts."""
    assert isinstance(nest, s.Nest)
    ways = enumerate((s.elements_read(nest), s.elements_written(nest)))
    return [
        (bool(way), is_burst(stride_along(group[0], nest.axes[-1])))
        for way, elements in ways
        for group in grouped(elements)
    ]


def _hardware_for(nest: s.Statement) -> Counter[object]:
    """Its movers, and roughly its pipelined operators."""
    nodes = (each for each in in_order(s.values_of(nest)) if isinstance(each, Elementwise))
    deep = (e for e in nodes if isinstance(e.type, FloatType) or e.op in ("mul", "floordiv", "mod"))
    return Counter([*_streams(nest), *((e.op, e.type) for e in deep if e.op not in _WIRING)])


def _merged(body: s.Body, facts: Facts, merger: Merger) -> s.Body:
    new: list[s.Statement] = []
    last = None
    for original in body:
        statement = within(original, facts, lambda inner, known: _merged(inner, known, merger))
        both = None if last is None else merger(new[last], statement, facts)
        if last is not None and both:
            del new[last]
        new.append(both or statement)
        if _is_parallel(statement):
            last = len(new) - 1
        elif last is not None and not _may_go_first(statement, new[last]):
            last = None
        facts = facts_after(original, facts)
    return tuple(new)


def _may_go_first(statement: s.Statement, nest: s.Statement) -> bool:
    """An integer may decide a length, and the estimate follows those in the program's order."""
    if isinstance(statement, s.Assign):
        read = s.variables_read(nest)
        if any(e in read or not isinstance(e.type, FloatType) for e in statement.targets):
            return False
    return isinstance(statement, s.Allocate | s.Assign | Check) and not s.elements_read(statement)


def _is_parallel(statement: s.Statement) -> bool:
    """A nest's checks may be what keeps the next one within its arrays."""
    return isinstance(statement, s.Compute) and all(
        isinstance(each, s.Store) and not each.target.operands for each in statement.effects
    )


def _together(first: s.Statement, second: s.Statement, facts: Facts) -> s.Compute | None:
    def meet_only_at_a_point(a: s.Element, b: s.Element) -> bool:
        is_own = (a.layout, a.indices, a.type) == (b.layout, b.indices, b.type) and not b.operands
        return is_own or not s.may_alias(a.layout.root, b.layout.root)

    if not (isinstance(first, s.Compute) and isinstance(second, s.Compute)):
        return None
    both = in_one_pass(first, second, facts, meet_only_at_a_point) if _is_parallel(second) else None
    return both if both and len(in_order(s.values_of(both))) <= MOST_NODES else None


def in_one_pass(
    first: s.Compute,
    second: s.Compute,
    facts: Facts,
    is_safe: Callable[[s.Element, s.Element], bool],
) -> s.Compute | None:
    """`is_safe` says that one's target meets the other's access at no two different points."""
    if len(first.axes) != len(second.axes) or not _is_parallel(first):
        return None
    pairs = list(zip(first.axes, second.axes, strict=True))
    if not all(facts.proves_equal(a.extent, b.extent) for a, b in pairs):
        return None
    moves = {b.variable: index(a.variable) for a, b in pairs}
    second = s.Rewriter.substituting(moves).statement(second)
    early, late = s.elements_written(first), s.elements_written(second)
    meetings = (
        *product(early, [*s.elements_read(second), *late]),
        *product(late, s.elements_read(first)),
    )
    if any(each.operands for each in late) or not all(is_safe(*each) for each in meetings):
        return None
    stores = {place_of(each.target): each for each in first.effects if isinstance(each, s.Store)}

    def forwarded(node: Node) -> Node:
        store = stores.get(place_of(node)) if isinstance(node, s.Element) else None
        return store.value if store else node

    effects = s.Rewriter(forwarded).statement(second).effects
    stores |= {place_of(each.target): each for each in effects if isinstance(each, s.Store)}
    return replace(first, effects=(*(e for e in effects if isinstance(e, Check)), *stores.values()))
