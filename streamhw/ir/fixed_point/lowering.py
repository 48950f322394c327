"""Gives each float of a graph its integer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from streamhw.ir import nodes as g
from streamhw.ir.fixed_point import functions
from streamhw.ir.fixed_point.faults import Checks, Fault, Faults, Reason, clear, merged, propagated
from streamhw.ir.fixed_point.formats import MOST_WORD_BITS, FixedFormat, top_of
from streamhw.ir.fixed_point.numbers import (
    MOST_BITS,
    Fixed,
    codes,
    in_one_type,
    infinities,
    integers,
    signed_type,
    where,
    with_infinities,
)
from streamhw.ir.fixed_point.preparing import is_float, is_mark, is_op, prepared
from streamhw.ir.fixed_point.ranges import observe
from streamhw.ir.fixed_point.sizing import Sizes, coarsest_point, fixed_ports
from streamhw.ir.graph import FixedPort, FixedResult, Graph, Port, Result, every_node, in_order
from streamhw.ir.narrow import integer_ranges
from streamhw.ir.samples import Sampler
from streamhw.ir.simplify import simplify
from streamhw.operators import identity
from streamhw.operators.scalars import BOOL, FloatType, IntType, decode
from streamhw.util.errors import KernelError

#: So many more bits are worth it if they rule out an overflow.
_SLACK = 2
#: A value leaves room for a sign, a carry and the infinities.
_ROOMY_BITS = MOST_BITS - 3
_LENGTH_BITS = g.MAX_POSITIONS.bit_length() - 1
#: A sum that is negative by so many of the format's last places may be zero, and has a root.
_NOISE = 2
_MOST_ROUNDS = 64
_EXTREMES = {"min": "min", "max": "max", "fmin": "min", "fmax": "max"}


def to_fixed_point(graph: Graph, format: FixedFormat) -> Graph:
    """A graph without floats, whose checks begin with those for overflow."""
    ports = fixed_ports(graph, format)
    coarsest = coarsest_point(ports, format)
    sampler = Sampler(graph, np.random.default_rng(0), ports, format.inputs)
    graph = prepared(graph, huge=2.0 ** (_ROOMY_BITS - 1 - coarsest))
    sizes = Sizes(graph, format, observe(graph, sampler, format.inputs), coarsest)
    return simplify(_Lowering(graph, ports, sizes).graph())


def _real(node: g.Node) -> np.ndarray:
    """A constant's values, with zero for those that are not finite."""
    assert isinstance(node, g.Constant)
    return np.nan_to_num(decode(node.bits, node.type), nan=0, posinf=0, neginf=0)


def _exact_point(real: np.ndarray) -> int:
    """The fewest fraction bits that hold these values."""
    fractions, exponents = np.frexp(real[real != 0])
    whole = np.ldexp(fractions, 53).astype(np.int64)
    places = 54 - exponents - np.frexp(whole & -whole)[1]
    return int(places.max()) if places.size else 0


def _top(real: np.ndarray) -> int:
    return top_of(float(np.abs(real).max(initial=0)))


class _Lowering:
    """Values and faults are kept by the old graph's nodes."""

    def __init__(self, graph: Graph, ports: tuple[Port, ...], sizes: Sizes) -> None:
        self._old, self._ports, self._sizes, self._format = graph, ports, sizes, sizes.format
        self._ranges = integer_ranges(every_node(graph))
        self._checks = Checks(graph)
        self._values: dict[g.Node, Fixed] = {}
        self._faults: dict[g.Node, Faults] = {}
        self._states: dict[g.Node, list[tuple[Fixed, Faults]]] = {}
        #: The node at work, and the faults of its operands as it reads them, and then its own.
        self._node: g.Node = g.constant(0, BOOL)
        self._met: dict[g.Node, Faults] = {}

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

    def _begin(self, node: g.Node, operands: Sequence[g.Node]) -> None:
        self._node = node
        self._met = {node: {}} | {each: dict(self._faults[each]) for each in operands}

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

    def _fault(self, node: g.Node, reason: Reason, flag: Fixed) -> None:
        if flag.high:
            fault = Fault(node.source or self._node.source, reason)
            self._met[node] = merged(self._met[node], {fault: flag.typed(BOOL)})

    # An operand, as the node at work needs it.

    def _whole(self, node: g.Node) -> Fixed:
        return replace(self._values[node], source=self._node.source)

    def _finite(self, node: g.Node, whole: Fixed | None = None) -> Fixed:
        whole = whole or self._whole(node)
        below, above = infinities(whole)
        self._fault(node, Reason.INFINITE, below | above)
        return self._finite_part(whole)

    @staticmethod
    def _finite_part(x: Fixed) -> Fixed:
        return replace(codes(x), point=x.point).clamped(x.low, x.high)

    def _limited(self, node: g.Node, x: Fixed, integer_bits: int) -> Fixed:
        x, overflows = x.saturated(integer_bits)
        self._fault(node, Reason.RANGE, overflows)
        return x

    def _word(
        self, node: g.Node, most: int = _ROOMY_BITS, point: int | None = None, slack: int = _SLACK
    ) -> Fixed:
        """Rounded to `most` bits at most, and saturated where the samples leave the top empty."""
        x, sizes = self._finite(node), self._sizes
        needed = min(sizes.needed_bits(node), x.integer_bits)
        if x.point + needed > most:
            sizes.require_room(node, most - needed)
        x = x.rounded(min(sizes.point(node) if point is None else point, most - needed))
        room, wanted = most - x.point, sizes.integer_bits(node)
        if x.integer_bits <= min(wanted + slack, room):
            return x
        if x.integer_bits == needed + 1 and room < x.integer_bits:
            # Rounding up has reached the next power of two, which one bit less will make room for.
            return self._word(node, most, x.point - 1, slack)
        return self._limited(node, x, min(wanted, room))

    def _constant(self, node: g.Node, point: int, vanishes: bool = True) -> Fixed:
        real = _real(node)
        point = min(point, _exact_point(real), _ROOMY_BITS - 1 - _top(real))
        raw = np.rint(np.ldexp(real, point))
        raw = raw if vanishes else np.where(raw == 0, np.sign(real), raw)
        x = integers(np.asarray(raw, np.int64), point, self._node.source)
        if not np.isinf(real := decode(node.bits, node.type)).any():  # type: ignore[attr-defined]
            return x
        type_ = signed_type(x.low - 1, x.high + 1)
        ends = np.where(real > 0, type_.max, type_.min)
        whole = integers(np.where(np.isinf(real), ends, raw.astype(np.int64)))
        return replace(x, node=whole.typed(type_), may_be_infinite=True)

    def _factor(self, node: g.Node, bits: int) -> Fixed:
        """A constant with so many significant bits, or as fine as the format if that is finer."""
        top = _top(_real(node))
        point = min(max(bits - 1 - top, self._sizes.point(node)), MOST_WORD_BITS - 2 - top)
        return self._finite(node, self._constant(node, point))

    def _aligned(
        self, nodes: Sequence[g.Node], spare: int = 0, like: g.Node | None = None
    ) -> tuple[list[Fixed], list[Fixed]]:
        """The finite parts at one point, with `spare` bits free above them, and the whole values.

        They stay exact, as far as 64 bits allow.
        """
        sizes, fraction = self._sizes, self._format.fraction
        varying = [each for each in nodes if not isinstance(each, g.Constant)]
        least = sizes.point(like or (varying or nodes)[0])
        finest = max([least, *(self._values[each].point for each in varying)])
        wholes = []
        for node in nodes:
            if isinstance(node, g.Constant):
                # A small constant, such as keeps a divisor from zero, keeps some bits of its own.
                own = min(fraction // 2 - _top(_real(node)), finest + self._format.width)
                wholes.append(self._constant(node, max(finest, own), vanishes=False))
            else:
                wholes.append(self._whole(node))
        parts = list(map(self._finite_part, wholes))
        points = [each.point for each in parts if each.low or each.high] or [0]
        most = _ROOMY_BITS + 1 - spare
        bits = max(each.integer_bits for each in parts)
        if bits + min(least, max(points)) > most:
            pairs = zip(nodes, parts, strict=True)
            needed = (min(sizes.needed_bits(node), x.integer_bits) for node, x in pairs)
            bits = max(most - min(least, max(points)), 2 - min(points), *needed)
        point = min(max(points), most - bits)
        if point < max(points):
            sizes.require_room(like or nodes[0], point)
        pairs = zip(nodes, parts, strict=True)
        return [self._limited(n, x.rounded(point), bits + 1).at(point) for n, x in pairs], wholes

    def _terms(
        self, nodes: Sequence[g.Node], spare: int, like: g.Node | None = None
    ) -> list[Fixed]:
        parts, wholes = self._aligned(nodes, spare, like)
        for node, whole in zip(nodes, wholes, strict=True):
            self._finite(node, whole)
        return parts

    def _alike(self, nodes: Sequence[g.Node], like: g.Node | None = None) -> list[Fixed]:
        return in_one_type(*self._aligned(nodes, like=like))

    def _ranked(self, op: str, nodes: Sequence[g.Node], has_infinities: bool) -> list[Fixed]:
        """For a minimum or maximum. `fmin` and `fmax` take the kernel's own NaN for the loser."""
        nans = [self._taken_nans(each) if op.startswith("f") else None for each in nodes]
        has_infinities |= any(nans)
        alike = in_one_type(*self._aligned(nodes, like=self._node), has_infinities)
        for number, (x, is_nan) in enumerate(zip(alike, nans, strict=True)):
            if is_nan:
                loser = g.constant(identity(_EXTREMES[op], x.node.type), x.node.type, x.node.shape)
                node = g.apply("select", x.node.type, is_nan.node, loser, x.node)
                alike[number] = replace(x, node=node)
        return alike

    def _taken_nans(self, node: g.Node) -> Fixed | None:
        """Where the operand is the kernel's own NaN, which is then no fault."""
        found = None
        for fault in [each for each in self._met[node] if each.reason is Reason.NAN]:
            flag = Fixed(self._met[node].pop(fault), 0, 1, source=self._node.source)
            found = found | flag if found else flag
        return found

    # Nodes.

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
                return replace(x, node=self._combined(node, _EXTREMES[node.op], x.node))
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
        point = min(self._sizes.point(node), _ROOMY_BITS - self._sizes.needed_bits(node))
        if point < x.point:
            self._sizes.require_room(node, point)
        point = min(point, x.point)
        split = room - 1
        upper = self._sum(node, x.at(x.point - split), count)
        lower = self._sum(node, x.low_bits(split), count)
        upper = self._limited(node, upper + lower.at(upper.point), _ROOMY_BITS - point)
        # The low part rounds alone, with the one bit above it that says which way a tie goes.
        if point <= upper.point:
            sticky = ~lower.low_bits(split).equals(0)
            return (upper + sticky.scaled(-upper.point - 2)).rounded(point)
        return upper + lower.low_bits(split).rounded(point)

    def _from_floats(self, node: g.Node) -> Fixed:
        assert isinstance(node, g.Elementwise) and isinstance(node.type, IntType)
        a = node.operands[0]
        match node.op:
            case "lt" | "le" | "eq" | "ne":
                parts, wholes = self._aligned(node.operands)
                if any(each.may_be_infinite for each in wholes):
                    parts = list(map(codes, in_one_type(parts, wholes)))
                x, y = parts
                flag = {"lt": x < y, "le": ~(y < x), "eq": x.equals(y), "ne": ~x.equals(y)}[node.op]
            case "isnan" | "isinf" | "isfinite":
                below, above = infinities(self._whole(a))
                is_nan = self._taken_nans(a) or below.constant(0)
                flags = {"isnan": is_nan, "isinf": below | above}
                flag = flags.get(node.op) or ~(is_nan | below | above)
            case "signbit":
                flag = codes(self._whole(a)) < 0
            case "convert" if node.type == BOOL:
                flag = ~codes(self._whole(a)).equals(0)
            case "convert":
                # Beyond this NumPy's cast is invalid, and within it one wraps.
                bits = 32 if node.type.max < 1 << 31 else MOST_BITS - 1
                whole = self._limited(a, functions.to_integral("trunc", self._finite(a)), bits).at(
                    0
                )
                fits = node.type.min <= whole.low and whole.high <= node.type.max
                ends = (whole.low, whole.high) if fits else (node.type.min, node.type.max)
                return Fixed(whole.typed(node.type), *ends)
            case _:
                size = abs(self._word(a, point=self._sizes.divisor_point(a)))
                exponent = where(size.equals(0), size.constant(0), functions.split(size)[1] + 1)
                return replace(exponent, node=exponent.typed(node.type))
        return replace(flag, node=flag.typed(BOOL))

    def _elementwise(self, node: g.Elementwise) -> Fixed:
        a, b = node.operands[0], node.operands[-1]
        point = self._sizes.point(node)
        match node.op:
            case "convert" if not is_float(a):
                if self._sizes.needed_bits(node) > _ROOMY_BITS:
                    raise self._sizes.too_large(node)
                return self._limited(node, self._whole(a), _ROOMY_BITS)
            case "convert":
                return self._word(a) if is_mark(node) else self._whole(a)
            case "select":
                if (condition := self._whole(a)).is_constant:
                    return self._alike([node.operands[2 - condition.low]], node)[0]
                x, y = self._alike(node.operands[1:], node)
                return replace(
                    x, node=g.apply("select", x.node.type, condition.node, x.node, y.node)
                )
            case "min" | "max" | "fmin" | "fmax":
                return self._extreme(node)
            case "add" | "sub":
                return self._plus(node)
            case "mul":
                x, y = self._factors(a, b)
                return x * y
            case "div":
                return self._reciprocal(node) if isinstance(b, g.Constant) else self._quotient(node)
            case "fmod":
                x, y = self._terms(node.operands, 1, node)
                self._fault(node, Reason.DIVISION, y.equals(0))
                return functions.remainder(x, y)
            case "neg" | "abs":
                (x,) = self._terms([a], 1, node)
                return -x if node.op == "neg" else abs(x)
            case "copysign":
                (x,) = self._terms([a], 1, node)
                negative = codes(self._whole(b)) < 0
                if isinstance(b, g.Constant):
                    negative = integers(np.signbit(decode(b.bits, b.type)).astype(np.int64))
                return abs(x).negated_if(negative)
            case "sign":
                x = codes(self._whole(a))
                return x.made("sign", -(x.low < 0), int(x.high > 0), 0, x)
            case "floor" | "ceil" | "trunc" | "rint":
                return functions.to_integral(node.op, self._finite(a))
            case "sqrt":
                return self._root(node)
            case "exp" | "exp2":
                top = self._room_for(node, point)
                significant = self._format.width + 1
                x, (below, above) = self._finite_part(self._whole(a)), infinities(self._whole(a))
                x, overflows = functions.exponential(x, node.op == "exp", top, point, significant)
                self._fault(a, Reason.INFINITE, above)
                self._fault(node, Reason.RANGE, overflows & ~below)
                return where(below, x.constant(0, x.point), x)
            case "log" | "log2":
                x = self._word(a, point=self._sizes.divisor_point(a), slack=self._format.width)
                self._fault(node, Reason.DOMAIN, x < x.constant(1, x.point))
                return functions.logarithm(
                    x.maximum(x.constant(1, x.point)), node.op == "log", point
                )
            case "sin" | "cos":
                return functions.sinusoid(self._finite(a), node.op == "cos", point)
            case "tanh":
                return functions.tanh(self._finite(a), point)
            case "arctan":
                return functions.arctan(self._finite(a), point)
            case "ldexp" if (count := self._whole(b)).is_constant:
                return self._finite(a).scaled(count.low)
            case "ldexp" | "frexp_fraction":
                x = self._word(a, point=self._sizes.divisor_point(a))
                significand, exponent = functions.split(abs(x))
                if node.op == "frexp_fraction":
                    return significand.scaled(-1).negated_if(x < 0)
                exponent += self._whole(b).clamped(-1 << 12, 1 << 12)
                size, overflows = functions.joined(
                    significand, exponent, self._room_for(node, point), point
                )
                self._fault(node, Reason.RANGE, overflows)
                return size.negated_if(x < 0)
        raise KernelError(
            f"fixed point has no {node.op}", node.source, "use a floating-point format"
        )

    def _room_for(self, node: g.Node, point: int) -> int:
        """The integer bits, beside the sign, of a value that an exponent scales."""
        most = _ROOMY_BITS - 2 - point
        if self._sizes.top(node) >= most:
            raise self._sizes.too_large(node)
        return min(self._sizes.integer_bits(node) - 1 + _SLACK, most)

    def _extreme(self, node: g.Elementwise) -> Fixed:
        op = _EXTREMES[node.op]
        if node.op == op or not any(
            f.reason is Reason.NAN for o in node.operands for f in self._met[o]
        ):
            (x, y), wholes = self._aligned(node.operands, like=node)
            if not any(each.may_be_infinite for each in wholes):
                return x.minimum(y) if op == "min" else x.maximum(y)
        x, y = self._ranked(node.op, node.operands, has_infinities=False)
        return replace(x, node=g.apply(op, x.node.type, x.node, y.node))

    def _plus(self, node: g.Elementwise) -> Fixed:
        """The first operand may be infinite, as in a masked softmax."""
        a, b = node.operands
        if node.op == "add":
            a, b = sorted(
                (a, b), key=lambda each: (is_op(each, "neg"), isinstance(each, g.Constant))
            )
        subtracts = node.op == "sub"
        if is_op(b, "neg"):
            # An integer is subtracted at no more cost than it is added.
            negated, (b,), subtracts = b, b.operands, not subtracts
            self._met.setdefault(b, dict(self._faults[b]))
        else:
            negated = b
        (x, y), wholes = self._aligned([a, b], 2, node)
        self._finite(b, wholes[1])
        self._met[negated] = self._met[b]
        total = x - y if subtracts else x + y
        if not wholes[0].may_be_infinite:
            return total
        return with_infinities(
            total, infinities(wholes[0]), signed_type(total.low - 1, total.high + 1)
        )

    def _factors(self, a: g.Node, b: g.Node) -> tuple[Fixed, Fixed]:
        """With 64 bits between them."""
        if isinstance(a, g.Constant):
            a, b = b, a
        before = {each: dict(self._met[each]) for each in (a, b)}
        x = self._word(a)
        if isinstance(b, g.Constant):
            # A constant's error grows with its factor.
            bits = MOST_BITS - 2 - x.width if self._sizes.growth[a] else 0
            y = self._factor(b, max(bits, self._format.width))
        else:
            y = x if a is b else self._word(b)
        widths = [each.integer_bits + each.point for each in (x, y)]
        if sum(widths) > MOST_BITS:
            self._met |= {k: v for k, v in before.items() if not isinstance(k, g.Constant)}
            x = self._word(a, max(MOST_WORD_BITS, MOST_BITS - widths[1]))
            if not isinstance(b, g.Constant):
                y = x if a is b else self._word(b, max(MOST_WORD_BITS, MOST_BITS - widths[0]))
        return x, y

    def _reciprocal(self, node: g.Elementwise) -> Fixed:
        """Two more bits than the quotient has make it exact wherever the format holds it."""
        a, b = node.operands
        assert isinstance(b, g.Constant)
        self._finite(b)
        self._fault(node, Reason.DIVISION, integers((_real(b) == 0).astype(np.int64)))
        real = np.divide(1, _real(b), np.zeros(b.shape), where=_real(b) != 0)
        point, top = self._sizes.point(node), _top(real)
        x = self._word(a, point=point + top + 1, slack=self._format.width)
        bits = min(max(x.integer_bits + top + point + 1, self._format.width), MOST_WORD_BITS)
        if x.integer_bits + x.point + bits + 1 > MOST_BITS:
            x = self._word(a, MOST_BITS - 1 - bits, point + top + 1, self._format.width)
        places = min(bits - 1 - top, _exact_point(real))
        return (x * integers(np.rint(np.ldexp(real, places)).astype(np.int64), places)).rounded(
            point
        )

    def _quotient(self, node: g.Elementwise) -> Fixed:
        a, b = node.operands
        sizes = self._sizes
        # A quotient shrinks as its divisor grows.
        point = (
            sizes.point(node) + min(max(0, sizes.growth[b] - sizes.growth[a]), _LENGTH_BITS) // 2
        )
        most = (
            _ROOMY_BITS
            if sizes.growth[b]
            else max(MOST_WORD_BITS, sizes.needed_bits(b) + sizes.point(b))
        )
        y = self._word(b, min(most, _ROOMY_BITS), sizes.divisor_point(b), self._format.width)
        x = self._factor(a, self._format.width) if isinstance(a, g.Constant) else self._finite(a)
        needed = min(x.integer_bits, sizes.integer_bits(a) - sizes.growth[a])
        if (surplus := needed + point + y.point - _ROOMY_BITS - 1) > 0:
            cut = min(surplus, max(0, y.point - sizes.point(b)) + surplus // 2, max(0, y.point))
            y, point = y.rounded(y.point - cut), point - (surplus - cut)
            sizes.require_room(node, point)
        x = self._limited(a, x, _ROOMY_BITS + 1 - point - y.point)
        self._fault(node, Reason.DIVISION, y.equals(0))
        is_proper = is_op(a, "min") and is_op(b, "max") and {*a.operands} == {*b.operands}
        if is_proper and x.low >= 0 and point >= 0:
            return functions.quotient(x, y, 0, point)[0]
        top = min(sizes.integer_bits(node) - 1 + _SLACK, _ROOMY_BITS - point)
        quotient, overflows = functions.quotient(x, y, top, point)
        self._fault(node, Reason.RANGE, overflows & ~y.equals(0))
        return quotient

    def _root(self, node: g.Elementwise) -> Fixed:
        (a,) = node.operands
        x = self._finite(a)
        needed = min(x.integer_bits, self._sizes.integer_bits(a) - self._sizes.growth[a])
        point = min(self._sizes.point(node), (MOST_BITS - 1 - needed) // 2)
        self._sizes.require_room(node, point)
        noise = _NOISE * is_op(a, "add", "sub")
        floor = -noise << max(0, x.point - self._format.fraction)
        self._fault(node, Reason.DOMAIN, x < x.constant(max(floor, x.low), x.point))
        room = min(self._sizes.integer_bits(a) + self._format.width, MOST_BITS - 1 - 2 * point)
        return functions.square_root(self._limited(a, x.maximum(0), room), point)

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
        bits = min(sizes.integer_bits(state), max(needed, _ROOMY_BITS - 2 - sizes.point(state)))
        points = [each.point for each in (form, new) if each.low or each.high]
        point = min(max(points, default=0), _ROOMY_BITS - 2 - bits)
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
