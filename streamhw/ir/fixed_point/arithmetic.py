"""The floating-point operators, each on fixed-point operands."""

from dataclasses import replace

import numpy as np

from streamhw.ir import nodes as g
from streamhw.ir.fixed_point import functions
from streamhw.ir.fixed_point.faults import Reason
from streamhw.ir.fixed_point.formats import MOST_WORD_BITS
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
from streamhw.ir.fixed_point.operands import (
    EXTREMES,
    ROOMY_BITS,
    SLACK,
    Operands,
    exact_point,
    finite_values,
    top_among,
)
from streamhw.ir.fixed_point.preparing import is_float, is_mark, is_op
from streamhw.operators.scalars import BOOL, IntType, decode
from streamhw.util.errors import KernelError

#: A sum that is negative by so many of the format's last places may be zero, and has a root.
_NOISE = 2


class Arithmetic(Operands):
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
                if self._sizes.needed_bits(node) > ROOMY_BITS:
                    raise self._sizes.too_large(node)
                return self._limited(node, self._whole(a), ROOMY_BITS)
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
        most = ROOMY_BITS - 2 - point
        if self._sizes.top(node) >= most:
            raise self._sizes.too_large(node)
        return min(self._sizes.integer_bits(node) - 1 + SLACK, most)

    def _extreme(self, node: g.Elementwise) -> Fixed:
        op = EXTREMES[node.op]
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
        self._fault(node, Reason.DIVISION, integers((finite_values(b) == 0).astype(np.int64)))
        real = np.divide(1, finite_values(b), np.zeros(b.shape), where=finite_values(b) != 0)
        point, top = self._sizes.point(node), top_among(real)
        x = self._word(a, point=point + top + 1, slack=self._format.width)
        bits = min(max(x.integer_bits + top + point + 1, self._format.width), MOST_WORD_BITS)
        if x.integer_bits + x.point + bits + 1 > MOST_BITS:
            x = self._word(a, MOST_BITS - 1 - bits, point + top + 1, self._format.width)
        places = min(bits - 1 - top, exact_point(real))
        return (x * integers(np.rint(np.ldexp(real, places)).astype(np.int64), places)).rounded(
            point
        )

    def _quotient(self, node: g.Elementwise) -> Fixed:
        a, b = node.operands
        sizes = self._sizes
        point = sizes.quotient_point(node)
        most = (
            ROOMY_BITS
            if sizes.growth[b]
            else max(MOST_WORD_BITS, sizes.needed_bits(b) + sizes.point(b))
        )
        y = self._word(b, min(most, ROOMY_BITS), sizes.divisor_point(b), self._format.width)
        x = self._factor(a, self._format.width) if isinstance(a, g.Constant) else self._finite(a)
        needed = min(x.integer_bits, sizes.integer_bits(a) - sizes.growth[a])
        if (surplus := needed + point + y.point - ROOMY_BITS - 1) > 0:
            cut = min(surplus, max(0, y.point - sizes.point(b)) + surplus // 2, max(0, y.point))
            y, point = y.rounded(y.point - cut), point - (surplus - cut)
            sizes.require_room(node, point)
        x = self._limited(a, x, ROOMY_BITS + 1 - point - y.point)
        if is_op(b, "add") and any(isinstance(each, g.Constant) for each in b.operands):
            # A guard such as 1e-12 may round away, but zero over it is still zero.
            is_guarded = y.equals(0) & x.equals(0) & ~self._finite(b).equals(0)
            y = where(is_guarded, y.constant(1, y.point), y)
        self._fault(node, Reason.DIVISION, y.equals(0))
        is_proper = is_op(a, "min") and is_op(b, "max") and {*a.operands} == {*b.operands}
        if is_proper and x.low >= 0 and point >= 0:
            return functions.quotient(x, y, 0, point)[0]
        top = min(sizes.integer_bits(node) - 1 + SLACK, ROOMY_BITS - point)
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
