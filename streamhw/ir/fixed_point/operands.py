"""An operand as its reader needs it: finite, rounded to a word, or aligned with others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamhw.ir import nodes as g
from streamhw.ir.fixed_point.faults import Fault, Faults, Reason, merged
from streamhw.ir.fixed_point.formats import MOST_WORD_BITS, top_of
from streamhw.ir.fixed_point.numbers import (
    MOST_BITS,
    Fixed,
    codes,
    in_one_type,
    infinities,
    integers,
    signed_type,
)
from streamhw.ir.fixed_point.sizing import Sizes
from streamhw.operators import identity
from streamhw.operators.scalars import BOOL, decode

#: So many more bits are worth it if they rule out an overflow.
SLACK = 2
#: A value leaves room for a sign, a carry and the infinities.
ROOMY_BITS = MOST_BITS - 3
EXTREMES = {"min": "min", "max": "max", "fmin": "min", "fmax": "max"}


def finite_values(node: g.Node) -> np.ndarray:
    """A constant's values, with zero for those that are not finite."""
    assert isinstance(node, g.Constant)
    return np.nan_to_num(decode(node.bits, node.type), nan=0, posinf=0, neginf=0)


def exact_point(real: np.ndarray) -> int:
    """The fewest fraction bits that hold these values."""
    fractions, exponents = np.frexp(real[real != 0])
    whole = np.ldexp(fractions, 53).astype(np.int64)
    places = 54 - exponents - np.frexp(whole & -whole)[1]
    return int(places.max()) if places.size else 0


def top_among(real: np.ndarray) -> int:
    return top_of(float(np.abs(real).max(initial=0)))


class Operands:
    """Keeps values and faults by the nodes of the graph of floats."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes, self._format = sizes, sizes.format
        self._values: dict[g.Node, Fixed] = {}
        self._faults: dict[g.Node, Faults] = {}
        #: The node at work, and the faults of its operands as it reads them, and then its own.
        self._node: g.Node = g.constant(0, BOOL)
        self._met: dict[g.Node, Faults] = {}

    def _begin(self, node: g.Node, operands: Sequence[g.Node]) -> None:
        self._node = node
        self._met = {node: {}} | {each: dict(self._faults[each]) for each in operands}

    def _fault(self, node: g.Node, reason: Reason, flag: Fixed) -> None:
        if flag.high:
            fault = Fault(node.source or self._node.source, reason)
            self._met[node] = merged(self._met[node], {fault: flag.typed(BOOL)})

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
        self, node: g.Node, most: int = ROOMY_BITS, point: int | None = None, slack: int = SLACK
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
        real = finite_values(node)
        point = min(point, exact_point(real), ROOMY_BITS - 1 - top_among(real))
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
        top = top_among(finite_values(node))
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
                own = min(
                    fraction // 2 - top_among(finite_values(node)), finest + self._format.width
                )
                wholes.append(self._constant(node, max(finest, own), vanishes=False))
            else:
                wholes.append(self._whole(node))
        parts = list(map(self._finite_part, wholes))
        points = [each.point for each in parts if each.low or each.high] or [0]
        most = ROOMY_BITS + 1 - spare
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
                loser = g.constant(identity(EXTREMES[op], x.node.type), x.node.type, x.node.shape)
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
