"""Schedules scalar graphs on the FCA's shared operators, with the kernel compiler's scheduler."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from streamhw.compiler.program.plan import Feedback, Pooled, stored
from streamhw.compiler.schedule.datapath import Datapath
from streamhw.compiler.schedule.modulo import ModuloSchedule, ScheduledOp, bind
from streamhw.compiler.schedule.selection import OperatorSelector
from streamhw.ir import nodes as g
from streamhw.ir.graph import in_order, rewrite
from streamhw.ir.narrow import narrowed
from streamhw.ir.program.indices import Variable
from streamhw.operators.base import Operator, Target
from streamhw.operators.scalars import FloatType, IntType, ScalarType

#: An operator for one constant is taken only if it is so many times cheaper than one for any.
_SHARING = 4
#: Of a cycle, for a step's own logic. The rest is for the multiplexer before each register.
_STEP_SHARE = 0.7
_WORD_BITS = (32, 64)


@dataclass(frozen=True)
class PoolSelector(OperatorSelector):
    def operation(self, node: g.Elementwise, ii: int) -> ScheduledOp:
        task = super().operation(node, max(ii, _SHARING))
        assert isinstance(task.part, Operator)
        return replace(task, part=Pooled(task.part)) if task.part.latency else task


class Scheduled(NamedTuple):
    datapath: Datapath
    #: The leaves behind its items and its parameters.
    items: list[g.Node]
    parameters: list[Variable]


@dataclass
class _RecurrentSchedule(ModuloSchedule):
    """Takes the `carried` items as late as it can, and gives those for the next point as early.

    So work that only leads to a recurrence, or follows from it, is no part of its cycle.
    """

    carried: Collection[g.Node] = ()
    fed_back: Sequence[g.Node] = ()
    #: Whether the carried items come straight from registers, and need no other.
    is_registered: bool = False
    feedback = Feedback(0, 0)

    def ready(self, value: g.Node) -> int:
        return self.feedback.taken if value in self.carried else super().ready(value)

    def reads(self, value: g.Node) -> list[int]:
        return super().reads(value) + [self.feedback.given] * (value in self.fed_back)

    def departures(self) -> list[tuple[g.Node, int]]:
        return [*super().departures(), *((each, self.feedback.given) for each in self.fed_back)]

    def _arrival(self, value: g.Node) -> float:
        return 0.0 if self.is_registered and value in self.carried else super()._arrival(value)

    def _place_early(self) -> None:
        soonest = self._place_from(0)
        cycle = self._place_from(soonest) - soonest
        self.latency = max(self._place_from(max(0, soonest - cycle)), self.latency)
        behind = set(self.carried)
        for node in (nodes := in_order(self.fed_back)):
            behind.update([node] * (not behind.isdisjoint(node.operands)))
        self._pinned = {*self.fed_back, *behind.intersection(nodes)}

    def _place_from(self, taken: int) -> int:
        self.feedback = Feedback(taken, taken)
        super()._place_early()
        given = max(taken, self._earliest(self.fed_back, self._room_ns(None)))
        self.feedback = Feedback(taken, given)
        return given

    def _can_move(self, task: ScheduledOp) -> bool:
        is_pinned = task.results[0] in self._pinned or any(e in self.carried for e in task.operands)
        return not is_pinned and super()._can_move(task)


class Graph:
    """Values as hardware has them: each leaf is a port, and each integer has its fewest bits."""

    def __init__(
        self,
        roots: Sequence[g.Node],
        target: Target,
        items: Mapping[g.Node, ScalarType] | None = None,
    ) -> None:
        """The variables that are not `items` are parameters."""
        self._selector, self._items = PoolSelector(target, 1, {}), items or {}
        self._leaves: dict[str, g.Node] = {}
        ported = rewrite(roots, self._port)
        self.roots = _changed(narrowed([ported[root] for root in roots]), _without_subtraction)

    def _port(self, node: g.Node) -> g.Node:
        if node in self._items:
            kind, type_ = g.Input, self._items[node]
        elif isinstance(node, Variable):
            kind, type_ = g.Parameter, stored(node)  # type: ignore[assignment]
        else:
            return node
        name = f"{getattr(node, 'name', 'item')}_{len(self._leaves)}"
        self._leaves[name] = node
        port = g.Extract(type=type_, operands=(kind(type=type_, name=name),), index=0)
        return g.converted(port, node.type)

    def pipelined(self, ii: int) -> Scheduled:
        return self._scheduled(self.roots, ii, self._selector.target.logic_ns, 1)

    def recurrent(
        self, ii: int, carried: Sequence[Variable], is_registered: bool
    ) -> tuple[Scheduled, Feedback | None]:
        """The last roots are the next values of the `carried` items."""
        target, roots, others = self._selector.target, self.roots, len(self.roots) - len(carried)
        if not carried:
            return self.pipelined(ii), None
        ports = (node for node in in_order(roots) if isinstance(node, g.Extract))
        schedule = _RecurrentSchedule(
            *(self._selector.tasks(roots, ii), roots[:others], ii, target.logic_ns, 1),
            family=target.family,
            carried={port for port in ports if self._leaves[port.name] in carried},
            fed_back=roots[others:],
            is_registered=is_registered,
        )
        return self._bound(schedule, roots), schedule.feedback

    def in_steps(self, pool: Counter[str]) -> list[tuple[Scheduled, list[Variable]]]:
        """Datapaths to run in turn, each within the pool, or with one of a kind that it lacks.

        All but the last give values for those after them, which are kept in new variables.
        """
        roots = _changed(self.roots, self._in_words)
        turns: dict[g.Node, int] = {}
        used: Counter[tuple[int, str]] = Counter()
        for node in in_order(roots):
            turn = max((turns[each] for each in node.operands), default=0)
            if isinstance(node, g.Elementwise):
                kind = self._selector.operation(node, 1).kind
                while isinstance(kind, str) and used[turn, kind] >= max(1, pool[kind]):
                    turn += 1
                used[turn, str(kind)] += 1
            turns[node] = turn
        steps = []
        for turn in range(max(turns.values(), default=0)):
            later = (each for node in turns if turns[node] > turn for each in node.operands)
            needed = dict.fromkeys([*later, *roots])
            kept = [n for n in needed if turns[n] == turn and isinstance(n, g.Elementwise)]
            variables = [Variable(name="kept", type=node.type) for node in kept]
            steps.append((self._step(kept), variables))
            new: dict[g.Node, g.Node] = dict(zip(kept, map(self._port, variables), strict=True))
            for node in turns:
                if node not in new:
                    operands = tuple(new[each] for each in node.operands)
                    new[node] = (
                        node if operands == node.operands else replace(node, operands=operands)
                    )
            turns = {new[node]: -1 if node in kept else each for node, each in turns.items()}
            roots = [new[root] for root in roots]
            turns = {node: turns.get(node, -1) for node in in_order(roots)}
        return [*steps, (self._step(roots), [])]

    def _step(self, roots: Sequence[g.Node]) -> Scheduled:
        return self._scheduled(roots, 1, _STEP_SHARE * self._selector.target.logic_ns, 0)

    def _in_words(self, node: g.Node) -> g.Node:
        """Products and quotients of any width are done by one or two operators."""
        is_integer = isinstance(node, g.Elementwise) and node.op in ("mul", "floordiv", "mod")
        if not is_integer or any(isinstance(each, g.Constant) for each in node.operands):
            return node
        types = [each.type for each in (node, *node.operands) if isinstance(each.type, IntType)]
        bits = max((each.width + (not each.signed) for each in types), default=_WORD_BITS[-1] + 1)
        if bits > _WORD_BITS[-1]:
            return node
        word = IntType(next(width for width in _WORD_BITS if width >= bits), signed=True)
        operands = tuple(g.converted(each, word) for each in node.operands)
        return g.converted(replace(node, type=word, operands=operands), node.type)

    def _scheduled(
        self, roots: Sequence[g.Node], ii: int, logic_ns: float, least: int
    ) -> Scheduled:
        tasks, family = self._selector.tasks(roots, ii), self._selector.target.family
        return self._bound(ModuloSchedule(tasks, roots, ii, logic_ns, least, family), roots)

    def _bound(self, schedule: ModuloSchedule, roots: Sequence[g.Node]) -> Scheduled:
        ports = [node for node in in_order(roots) if isinstance(node, g.Extract)]
        items = [port for port in ports if port.rate is g.Rate.STREAM]
        parameters = [port for port in ports if port.rate is not g.Rate.STREAM]
        datapath = bind(schedule, items, parameters, has_coefficient_rams=False)
        variables = [self._leaves[port.name] for port in parameters]
        return Scheduled(datapath, [self._leaves[port.name] for port in items], variables)  # type: ignore[arg-type]


class OwnGraph(Graph):
    """For an engine. Its stages run at once, so none takes its operators from the pool."""

    def __init__(
        self, roots: Sequence[g.Node], target: Target, items: Mapping[g.Node, ScalarType]
    ) -> None:
        super().__init__(roots, target, items)
        self._selector = OperatorSelector(target, 1, {})  # type: ignore[assignment]


def _changed(roots: Sequence[g.Node], rule: Callable[[g.Node], g.Node]) -> list[g.Node]:
    new = rewrite(roots, rule)
    return [new[root] for root in roots]


def _without_subtraction(node: g.Node) -> g.Node:
    """So that one adder serves both."""
    if not (
        isinstance(node, g.Elementwise) and node.op == "sub" and isinstance(node.type, FloatType)
    ):
        return node
    a, b = node.operands
    if isinstance(b, g.Constant):
        return replace(
            node, op="add", operands=(a, g.constant(int(b.bits) ^ node.type.sign_bit, b.type))
        )
    return replace(node, op="add", operands=(a, replace(node, op="neg", operands=(b,))))
