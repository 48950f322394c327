"""Gives each float of a graph its integer: its ends, its reductions and its recurrences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from streamhw.ir import nodes as g
from streamhw.ir.fixed_point.arithmetic import Arithmetic
from streamhw.ir.fixed_point.faults import Checks, Fault, Faults, Reason, clear, merged, propagated
from streamhw.ir.fixed_point.formats import FixedFormat
from streamhw.ir.fixed_point.numbers import (
    MOST_BITS,
    Fixed,
    in_one_type,
    integers,
    signed_type,
    where,
)
from streamhw.ir.fixed_point.operands import (
    EXTREMES,
    ROOMY_BITS,
)
from streamhw.ir.fixed_point.preparing import is_float, is_op, prepared
from streamhw.ir.fixed_point.ranges import observe
from streamhw.ir.fixed_point.sizing import Sizes, coarsest_point, fixed_ports
from streamhw.ir.graph import FixedPort, FixedResult, Graph, Port, Result, every_node, in_order
from streamhw.ir.narrow import integer_ranges
from streamhw.ir.samples import Sampler
from streamhw.ir.simplify import simplify
from streamhw.operators import identity
from streamhw.operators.scalars import BOOL, FloatType, IntType, decode
from streamhw.util.errors import KernelError

_LENGTH_BITS = g.MAX_POSITIONS.bit_length() - 1
_MOST_ROUNDS = 64


def to_fixed_point(graph: Graph, format: FixedFormat) -> Graph:
    """A graph without floats, whose checks begin with those for overflow."""
    ports = fixed_ports(graph, format)
    coarsest = coarsest_point(ports, format)
    sampler = Sampler(graph, np.random.default_rng(0), ports, format.inputs)
    graph = prepared(graph, huge=2.0 ** (ROOMY_BITS - 1 - coarsest))
    sizes = Sizes(graph, format, observe(graph, sampler, format.inputs), coarsest)
    return simplify(_Lowering(graph, ports, sizes).graph())


class _Lowering(Arithmetic):
    def __init__(self, graph: Graph, ports: tuple[Port, ...], sizes: Sizes) -> None:
        super().__init__(sizes)
        self._old, self._ports = graph, ports
        self._ranges = integer_ranges(every_node(graph))
        self._checks = Checks(graph)
        self._states: dict[g.Node, list[tuple[Fixed, Faults]]] = {}

    def graph(self) -> Graph:
        old = self._old
        self._lower_all(old.nodes())
        results = tuple(map(self._result, old.results))
        for check in old.checks:
            self._checks.add(self._faults[check.failed])
        checks = [replace(each, failed=self._values[each.failed].node) for each in old.checks]
        overflows = [] if self._format.is_quiet else self._checks.all()
        return replace(old, ports=self._ports, results=results, checks=(*overflows, *checks))

    def _result(self, result: Result) -> Result:
        node = result.value
        self._begin(node, [node])
        mask = result.mask and self._mask(result.mask)
        if not is_float(node):
            self._checks.add(self._met[node], mask)
            return replace(result, value=self._values[node].node, mask=mask)
        x = self._finite(node).rounded(self._sizes.result_point(node))
        self._checks.add(self._met[node], mask)
        value = x.typed(signed_type(x.low, x.high))
        return FixedResult(**vars(replace(result, value=value, mask=mask)), point=x.point)

    def _mask(self, node: g.Node) -> g.Node:
        self._checks.add(self._faults[node])
        return self._values[node].node

    def _lower_all(self, nodes: Sequence[g.Node]) -> None:
        for node in nodes:
            if isinstance(node, g.Scan):
                self._states[node] = self._running_sum(node) or self._scan(node)
            elif isinstance(node, g.State):
                self._values[node], self._faults[node] = self._states[node.operands[0]][node.which]
            elif not isinstance(node, g.Argument):
                self._lower(node)

    def _lower(self, node: g.Node) -> None:
        self._begin(node, node.operands)
        if not node.size and is_float(node):
            value = integers(np.zeros(node.shape, np.int64))
        elif is_float(node):
            value = self._float(node)
        elif any(map(is_float, node.operands)):
            value = self._from_floats(node)
        else:
            operands = tuple(self._values[each].node for each in node.operands)
            value = Fixed(replace(node, operands=operands), *self._ranges[node])
        self._values[node] = value
        values = [self._values[each].node for each in node.operands]
        faults = [self._met[each] for each in node.operands]
        if isinstance(node, g.Reduce):
            self._mask(node.operands[1])
        elif isinstance(node, g.Scatter):
            self._checks.add(merged(*faults[:2], faults[3]), self._mask(node.operands[2]))
        elif is_op(node, "select") and (condition := self._values[node.operands[0]]).is_constant:
            faults[1 + condition.low] = {}
        self._faults[node] = merged(propagated(node, values, faults), self._met[node])

    def _float(self, node: g.Node) -> Fixed:
        match node:
            case g.Constant():
                is_nan = np.isnan(decode(node.bits, node.type)).astype(np.int64)
                self._fault(node, Reason.NAN, integers(is_nan))
                return self._constant(node, self._sizes.point(node))
            case g.Input() | g.Parameter():
                port = next(each for each in self._ports if each.name == node.name)
                assert isinstance(port, FixedPort)
                return Fixed(
                    replace(node, type=port.type), port.format.min, port.format.max, port.point
                )
            case g.Elementwise():
                x = self._elementwise(node)
                is_new = isinstance(x.node, g.Elementwise) and x.node.source == node.source
                return (
                    replace(x, node=replace(x.node, label=node.label))
                    if is_new and node.label
                    else x
                )
            case g.Shuffle():
                return self._moved(node, self._alike(node.operands, node))
            case g.Delay():
                return self._moved(node, [self._whole(node.operands[0])])
            case g.Gather():
                return self._moved(node, [self._whole(each) for each in node.operands])
            case g.ReduceAxis(op="add", operands=(terms,)):
                count = terms.shape[-1]
                (x,) = self._terms([terms], (count - 1).bit_length(), node)
                return self._sum(node, x, count)
            case g.Reduce(op="add") | g.Scatter(op="add"):
                return self._total(node)
            case g.ReduceAxis() | g.AssociativeScan() | g.Reduce() | g.Scatter():
                terms = node.operands[isinstance(node, g.Scatter)]
                may_be_empty = isinstance(node, g.Reduce | g.Scatter)
                (x,) = self._ranked(node.op, [terms], may_be_empty)
                return replace(x, node=self._combined(node, EXTREMES[node.op], x.node))
        raise TypeError(f"{node!r} has no fixed-point form")

    @staticmethod
    def _moved(node: g.Node, operands: Sequence[Fixed]) -> Fixed:
        first = operands[0]
        moved = replace(node, type=first.node.type, operands=tuple(each.node for each in operands))
        return replace(first, node=moved)

    def _combined(self, node: g.Combining, op: str, terms: g.Node) -> g.Node:
        new = replace(node, op=op, type=terms.type, inexact="")
        others = [self._values[each].node for each in node.operands]
        if isinstance(new, g.Scatter):
            empty = identity(op, terms.type)
            seed = g.constant(empty, terms.type, terms.shape)
            return replace(new, operands=(others[0], terms, others[2], seed), empty=empty)
        new = replace(new, operands=(terms, *others[1:]))
        return replace(new, in_order=False) if isinstance(new, g.Reduce) else new

    def _sum(self, node: g.Combining, x: Fixed, count: int) -> Fixed:
        """Of at most `count` terms."""
        low, high = min(x.low, 0) * count, max(x.high, 0) * count
        total = self._combined(node, "add", x.typed(IntType.holding(low, high)))
        return Fixed(total, low, high, x.point, node.source)

    def _total(self, node: g.Reduce | g.Scatter) -> Fixed:
        """Exact for a stream of any length, in two accumulators where one is too narrow."""
        terms = node.operands[isinstance(node, g.Scatter)]
        count = (g.MAX_POSITIONS - 1) * (terms.size if isinstance(node, g.Scatter) else 1)
        room = MOST_BITS - (count - 1).bit_length()
        (x,) = self._terms([terms], max(0, MOST_BITS - 2 * room) + 2, node)
        if x.width + (x.low >= 0) <= room:
            return self._sum(node, x, count)
        point = min(self._sizes.point(node), ROOMY_BITS - self._sizes.needed_bits(node))
        if point < x.point:
            self._sizes.require_room(node, point)
        point = min(point, x.point)
        split = room - 1
        upper = self._sum(node, x.at(x.point - split), count)
        lower = self._sum(node, x.low_bits(split), count)
        upper = self._limited(node, upper + lower.at(upper.point), ROOMY_BITS - point)
        # The low part rounds alone, with the one bit above it that says which way a tie goes.
        if point <= upper.point:
            sticky = ~lower.low_bits(split).equals(0)
            return (upper + sticky.scaled(-upper.point - 2)).rounded(point)
        return upper + lower.low_bits(split).rounded(point)

    # Recurrences.

    def _running_sum(self, scan: g.Scan) -> list[tuple[Fixed, Faults]]:
        """Integers add up in any order, so `np.cumsum` needs no loop. Empty for another scan."""
        following, (mask, start, *rest) = scan.step[0], scan.operands
        is_sum = is_op(following, "add") and {*following.operands} == {*scan.arguments}
        if not (is_sum and is_float(following) and len(scan.step) == len(rest) == 1):
            return []
        (terms,) = rest
        self._begin(following, [start, terms])
        first, x = self._terms([start, terms], 0, following)
        if max(each.integer_bits + each.point for each in (first, x)) + _LENGTH_BITS > MOST_BITS:
            return []
        index = np.zeros(terms.shape, np.intp)
        counts = g.Shuffle(type=BOOL, shape=terms.shape, operands=(self._mask(mask),), index=index)
        x = where(Fixed(counts, 0, 1, source=scan.source), x, x.constant(0, x.point))
        low, high = (end * (g.MAX_POSITIONS - 2) for end in (x.low, x.high))

        def running(op: str, node: g.Node) -> g.Node:
            return g.AssociativeScan(
                op=op, type=node.type, shape=node.shape, operands=(node,), source=scan.source
            )

        total = Fixed(running("add", x.typed(IntType.holding(low, high))), low, high, x.point)
        before = x.made("sub", low - x.low, high - x.high, x.point, total, x) + first
        met = self._met[terms].items()
        faults = {fault: running("or", g.apply("and", BOOL, flag, counts)) for fault, flag in met}
        return [(before, merged(faults, self._met[start]))]

    def _scan(self, scan: g.Scan) -> list[tuple[Fixed, Faults]]:
        """Widens the states until the step leaves their formats, and their faults, as they are."""
        count, mask = len(scan.step), self._mask(scan.operands[0])
        states, starts = scan.arguments[:count], scan.operands[1 : 1 + count]
        forms = [self._start(state, start) for state, start in zip(states, starts, strict=True)]
        kinds: list[list[Fault]] = [[] for _ in states]
        for round_ in range(_MOST_ROUNDS + count):
            given = [*forms, *(self._values[each] for each in scan.operands[1 + count :])]
            carried = [*kinds, *(list(self._faults[each]) for each in scan.operands[1 + count :])]
            for argument, like, faults in zip(scan.arguments, given, carried, strict=True):
                new = replace(argument, type=like.node.type)
                self._values[argument] = replace(like, node=new)
                self._faults[argument] = {fault: replace(argument, type=BOOL) for fault in faults}
            self._lower_all(in_order(scan.step))
            wider = [
                self._widened(*each, is_free=round_ > count)
                for each in zip(states, forms, scan.step, strict=True)
            ]
            stored = [
                [self._stored(node, form) for node in pair]
                for form, *pair in zip(forms, starts, scan.step, strict=True)
            ]
            met = [
                list(dict.fromkeys([*known, *first, *following]))
                for known, ((_, first), (_, following)) in zip(kinds, stored, strict=True)
            ]
            if met == kinds and list(map(_form, wider)) == list(map(_form, forms)):
                return self._closed(scan, mask, stored)
            forms, kinds = wider, met
        raise KernelError(
            "this recurrence has no fixed-point format that its step keeps",
            scan.source,
            "use a floating-point format",
        )

    def _start(self, state: g.Node, start: g.Node) -> Fixed:
        if not isinstance(state.type, FloatType):
            return Fixed(state, state.type.min, state.type.max)
        self._begin(state, [start])
        return self._alike([start], state)[0]

    def _widened(self, state: g.Node, form: Fixed, following: g.Node, is_free: bool) -> Fixed:
        """A state keeps every bit of its next value, so that a sum of products rounds once.

        If it `is_free`, no range holds it by itself, and it takes that of its samples.
        """
        if not is_float(state):
            return form
        sizes, new = self._sizes, self._values[following]
        needed = sizes.needed_bits(state)
        bits = min(sizes.integer_bits(state), max(needed, ROOMY_BITS - 2 - sizes.point(state)))
        points = [each.point for each in (form, new) if each.low or each.high]
        point = min(max(points, default=0), ROOMY_BITS - 2 - bits)
        if point < max(points, default=0):
            sizes.require_room(following, point)
        ends = [
            sign * -(-sign * end << max(0, point - x.point) >> max(0, x.point - point))
            for x in (form, new)
            for sign, end in ((-1, x.low), (1, x.high))
        ]
        most = 1 << max(bits + point - 1, 1)
        low, high = max(min(ends), -most), min(max(ends), most - 1)
        if is_free and (low, high, point) != (form.low, form.high, form.point):
            low, high = -most * (low < 0), most - 1
        is_infinite = form.may_be_infinite or new.may_be_infinite
        type_ = signed_type(low - 1, high + 1) if is_infinite else IntType.holding(low, high)
        return Fixed(replace(state, type=type_), low, high, point, None, is_infinite)

    def _stored(self, node: g.Node, form: Fixed) -> tuple[g.Node, Faults]:
        """A state's first or next value, in the state's format."""
        self._begin(node, [node])
        if not is_float(node):
            return self._values[node].node, self._met[node]
        whole = self._whole(node)
        if isinstance(node, g.Constant):
            whole = self._constant(node, form.point)
        x = self._finite_part(whole).rounded(form.point)
        x = self._limited(node, x, form.integer_bits).at(form.point).within(form.low, form.high)
        like = replace(form, may_be_infinite=False)
        alike = in_one_type([x, like], [whole, like], form.may_be_infinite)
        return g.converted(alike[0].node, form.node.type), self._met[node]

    def _closed(
        self, scan: g.Scan, mask: g.Node, stored: list[list[tuple[g.Node, Faults]]]
    ) -> list[tuple[Fixed, Faults]]:
        count = len(scan.step)
        #: Each state, and each of its faults: the argument, the first value and the next.
        rows: list[tuple[g.Node, g.Node, g.Node]] = []
        for state, ((first, at_first), (following, later)) in zip(
            scan.arguments, stored, strict=False
        ):
            rows.append((self._values[state].node, first, following))
            rows += [
                (flag, at_first.get(fault) or clear(state), later.get(fault) or clear(state))
                for fault, flag in self._faults[state].items()
            ]
        passed: dict[g.Node, g.Node] = {}
        for argument, operand in zip(
            scan.arguments[count:], scan.operands[1 + count :], strict=True
        ):
            passed[self._values[argument].node] = self._values[operand].node
            passed |= {flag: self._faults[operand][k] for k, flag in self._faults[argument].items()}
        arguments, firsts, step = zip(*rows, strict=True)
        new = replace(
            scan,
            operands=(mask, *firsts, *passed.values()),
            arguments=(*arguments, *passed),  # type: ignore[arg-type]
            step=step,
        )
        outside: Mapping[g.Node, g.Node] = dict(zip(arguments, g.states_of(new), strict=True))
        return [
            (
                replace(self._values[state], node=outside[self._values[state].node]),
                {fault: outside[flag] for fault, flag in self._faults[state].items()},
            )
            for state in scan.arguments[:count]
        ]


def _form(x: Fixed) -> tuple[int, int, int, bool]:
    return x.low, x.high, x.point, x.may_be_infinite
