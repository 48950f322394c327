"""Symbolic integers: lengths, strides, loop counts and indices, and what can be proved of them.

An `Index` is a polynomial in a normal form, so that two spellings of one length are equal. What is
not a sum or a product, such as the `max` in a slice's length, is an opaque `Term` in it.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamhw.ir.nodes import Node, Rate
from streamhw.operators.scalars import INT64, IntType, ScalarType
from streamhw.runtime.sizes import OPERATIONS

_serials = itertools.count()
#: A proof that has tried so many inequalities is given up.
_MOST_STEPS = 400
_MOST_TRUTHS = 8


def next_serial() -> int:
    """Above that of every variable so far."""
    return next(_serials)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Variable(Node):
    """A scalar in a register. An integer one may stand in an `Index`."""

    name: str
    type: ScalarType = INT64
    #: Bounds that always hold, ends included. They name older variables only.
    low: "Index | None" = None
    high: "Index | None" = None
    #: It takes every value within them, as a loop's counter does.
    sweeps: bool = False
    #: The host sets it, once for a call.
    is_argument: bool = False
    serial: int = field(default_factory=next_serial)
    least_rate = Rate.PARAMETER
    is_unique = True

    @cached_property
    def key(self) -> tuple[Any, ...]:
        return (self.serial, 0, "", ())

    @cached_property
    def variables(self) -> frozenset["Variable"]:
        return frozenset([self])

    @cached_property
    def range(self) -> "Range":
        assert isinstance(self.type, IntType)
        low = self.type.min if self.low is None else max(self.type.min, self.low.range.low)
        high = self.type.max if self.high is None else min(self.type.max, self.high.range.high)
        return Range(low, max(low, high))

    @property
    def bounds(self) -> "Range":
        return self.range

    def __repr__(self) -> str:
        return self.name


class Range(NamedTuple):
    """Ends included."""

    low: int
    high: int

    def times(self, other: "Range") -> "Range":
        corners = [a * b for a in self for b in other]
        return Range(min(corners), max(corners))

    def fits(self, type_: IntType) -> bool:
        return type_.min <= self.low and self.high <= type_.max


@dataclass(frozen=True, repr=False)
class Term:
    """One of the `OPERATIONS`. `Facts` makes them."""

    op: str
    operands: tuple["Index", ...]

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """Above that of all that is in it."""
        inner = [atom.key for operand in self.operands for atom in operand.atoms]
        depth = 1 + max(key[1] for key in inner)
        return (max(inner)[0], depth, self.op, tuple(each.key for each in self.operands))

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(operand.variables for operand in self.operands))

    @cached_property
    def range(self) -> Range:
        if self.op in ("negative", "zero"):
            return Range(0, 1)
        a, b = (operand.range for operand in self.operands)
        if self.op == "power":
            return Range(int(a.low > 0) if a.low >= 0 else INT64.min, INT64.max)
        if self.op != "floordiv":
            return Range(*map(OPERATIONS[self.op], a, b))
        if b.low > 0:
            corners = [x // y for x in a for y in b]
            return Range(min(corners), max(corners))
        most = max(-a.low, a.high)
        return Range(0 if a.low >= 0 and b.low >= 0 else -most, most)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.op, self.operands))

    def __repr__(self) -> str:
        return self.text(repr)

    def text(self, name: Callable[[Variable], str]) -> str:
        texts = [operand.text(name) for operand in self.operands]
        if self.op == "floordiv":
            a, b = (each if " " not in each else f"({each})" for each in texts)
            return f"({a} // {b})"
        if self.op in ("min", "max", "power"):
            return f"{self.op}({', '.join(texts)})"
        return f"({texts[0]} {'<' if self.op == 'negative' else '=='} 0)"


@dataclass(frozen=True, repr=False)
class Named(Term):
    """One that the host works out. It is shown as its label, and is not simplified."""

    label: str

    __hash__ = Term.__hash__

    def text(self, name: Callable[[Variable], str]) -> str:
        return self.label


Atom: TypeAlias = Variable | Term
#: A product, in the order of the atoms' keys.
Monomial: TypeAlias = tuple[Atom, ...]
IndexLike: TypeAlias = "Index | Atom | int"


@dataclass(frozen=True, repr=False)
class Index:
    """A sum of monomials, each with a coefficient that is not 0. Make one with `index`."""

    terms: tuple[tuple[Monomial, int], ...]

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    @cached_property
    def key(self) -> tuple[Any, ...]:
        return tuple((_key(monomial), factor) for monomial, factor in self.terms)

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """The oldest first."""
        found = {atom for monomial, _ in self.terms for atom in monomial}
        return tuple(sorted(found, key=lambda atom: atom.key))

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(atom.variables for atom in self.atoms))

    @property
    def constant(self) -> int | None:
        return None if self.terms and self.terms[0][0] else self.offset

    @property
    def offset(self) -> int:
        """The term with no variable."""
        return self.terms[-1][1] if self.terms and not self.terms[-1][0] else 0

    @property
    def atom(self) -> Atom | None:
        """The atom that it is, if it is no more than that."""
        return self.atoms[0] if self.atoms and self.terms == (((self.atoms[0],), 1),) else None

    @property
    def is_static(self) -> bool:
        """It follows from the arguments, so the host can work it out."""
        return all(variable.is_argument for variable in self.variables)

    @cached_property
    def range(self) -> Range:
        low = high = 0
        for monomial, factor in self.terms:
            product = Range(factor, factor)
            for atom in monomial:
                product = product.times(atom.range)
            low, high = low + product.low, high + product.high
        return Range(low, high)

    def __add__(self, other: IndexLike) -> "Index":
        other = index(other)
        if not self.terms or not other.terms:
            return self if self.terms else other
        if not other.terms[0][0]:
            # A constant stands last, so nothing needs sorting.
            rest, offset = self.terms[: -1 if self.offset else None], self.offset + other.offset
            return Index((*rest, ((), offset)) if offset else rest)
        return _summed([*self.terms, *other.terms])

    def __mul__(self, other: IndexLike) -> "Index":
        if type(other) is int and other == 1:
            return self
        other = index(other)
        if self.constant is not None:
            self, other = other, self
        if (scale := other.constant) is not None:
            return Index(tuple((each, factor * scale) for each, factor in self.terms if scale))
        return _summed((_product(a, b), x * y) for a, x in self.terms for b, y in other.terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Index":
        return self * -1

    def __sub__(self, other: IndexLike) -> "Index":
        return self + -index(other)

    def __rsub__(self, other: IndexLike) -> "Index":
        return -self + other

    def split(self, atom: Atom) -> tuple["Index", "Index"]:
        """`a` and `b` in `a * atom + b`, where `b` has no factor `atom`."""
        inside, outside = [], []
        for monomial, factor in self.terms:
            if atom in monomial:
                at = monomial.index(atom)
                inside.append((monomial[:at] + monomial[at + 1 :], factor))
            else:
                outside.append((monomial, factor))
        return _summed(inside), _summed(outside)

    def affine(self, axes: Iterable[Variable]) -> tuple["Index", tuple["Index", ...]] | None:
        """Its value where the axes are 0 and its step along each, if it is affine in them."""
        axes, rest, steps = tuple(axes), self, []
        for axis in axes:
            step, rest = rest.split(axis)
            steps.append(step)
        is_affine = all(each.variables.isdisjoint(axes) for each in (rest, *steps))
        return (rest, tuple(steps)) if is_affine else None

    def divided(self, divisor: "Index") -> "Index | None":
        """The exact quotient, if long division leaves nothing."""
        if not divisor.terms:
            return None
        (lead, scale), quotient, rest = divisor.terms[0], ZERO, self
        while rest.terms:
            monomial, factor = rest.terms[0]
            left = list(monomial)
            if factor % scale or any(lead.count(atom) > left.count(atom) for atom in lead):
                return None
            for atom in lead:
                left.remove(atom)
            part = Index(((tuple(left), factor // scale),))
            quotient, rest = quotient + part, rest - part * divisor
        return quotient

    def substituted(
        self, values: Mapping[Variable, "Index"], facts: "Facts | None" = None
    ) -> "Index":
        """With `facts`, its terms are also simplified anew."""
        has_terms = facts is not None and any(isinstance(atom, Term) for atom in self.atoms)
        if not has_terms and self.variables.isdisjoint(values):
            return self

        def new(atom: Atom) -> Index:
            if isinstance(atom, Variable):
                return values.get(atom, index(atom))
            if isinstance(atom, Named) and atom.variables.isdisjoint(values):
                return index(atom)
            operands = (operand.substituted(values, facts) for operand in atom.operands)
            return (facts or NO_FACTS).apply(atom.op, *operands)

        news = {atom: new(atom) for atom in self.atoms}
        if all(each.atom == atom for atom, each in news.items()):
            return self
        products = (math.prod(map(news.__getitem__, m), start=index(f)) for m, f in self.terms)
        return sum(products, ZERO)

    def evaluated(self, values: Mapping[Variable, Any]) -> Any:
        """On Python's integers, or on arrays of int64 that broadcast."""
        total: Any = 0
        for monomial, product in self.terms:
            for atom in monomial:
                if isinstance(atom, Variable):
                    product = product * values[atom]
                else:
                    operands = (operand.evaluated(values) for operand in atom.operands)
                    product = product * OPERATIONS[atom.op](*operands)
            total = total + product
        return total

    def __repr__(self) -> str:
        return self.text(repr)

    def text(self, name: Callable[[Variable], str]) -> str:
        parts = []
        for monomial, factor in sorted(self.terms, key=lambda term: term[1] < 0):
            names = [name(a) if isinstance(a, Variable) else a.text(name) for a in monomial]
            scale = [str(abs(factor))] * (abs(factor) != 1 or not monomial)
            parts.append(f"{'-' if factor < 0 else '+'} {' * '.join(scale + names)}")
        text = " ".join(parts) or "+ 0"
        return text[2:] if text[0] == "+" else f"-{text[2:]}"


def index(value: IndexLike) -> Index:
    if isinstance(value, Index):
        return value
    if isinstance(value, int | np.integer):
        return Index((((), int(value)),) if value else ())
    return Index((((value,), 1),))


ZERO, ONE = index(0), index(1)


def product(factors: Iterable[IndexLike]) -> Index:
    return math.prod(map(index, factors), start=ONE)


def is_truth(atom: Atom) -> bool:
    """Whether it is 0 or 1."""
    return atom.range.low >= 0 and atom.range.high <= 1


def chosen(truth: Index, if_true: IndexLike, if_false: IndexLike) -> Index:
    return truth * if_true + (1 - truth) * if_false


def sampled(number: Index, arguments: Mapping[Variable, int]) -> list[int] | None:
    """Its values for these arguments, early, halfway and late in its loops. None if data decide."""
    found = []
    for share in (0.0, 0.5, 1.0):
        values = dict(arguments)
        if not _sample(number.variables, share, values):
            return None
        found.append(number.evaluated(values))
    return found


def _sample(variables: frozenset[Variable], share: float, values: dict[Variable, int]) -> bool:
    for each in variables - values.keys():
        if each.low is None or each.high is None or not each.sweeps:
            return False
        if not _sample(each.low.variables | each.high.variables, share, values):
            return False
        low, high = each.low.evaluated(values), each.high.evaluated(values)
        values[each] = low + int(share * max(0, high - low))
    return True


def _key(monomial: Monomial) -> tuple[Any, ...]:
    """Graded, so that long division ends."""
    return (len(monomial), *(atom.key for atom in reversed(monomial)))


def _product(first: Monomial, second: Monomial) -> Monomial:
    if not first or not second:
        return first or second
    atoms = [*first, *(atom for atom in second if not (atom in first and is_truth(atom)))]
    return tuple(sorted(atoms, key=lambda atom: atom.key))


def _summed(terms: Iterable[tuple[Monomial, int]]) -> Index:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = (term for term in sums.items() if term[1])
    return Index(tuple(sorted(kept, key=lambda term: _key(term[0]), reverse=True)))


class Facts:
    """Indices that are known not to be negative at some place in a program.

    A proof replaces the newest atom by one of its bounds until a number is left, as in
    Fourier-Motzkin elimination. It may fail on what is true, and never succeeds on what is false.
    """

    def __init__(self, known: tuple[Index, ...] = ()) -> None:
        self.known = known
        self._proved: dict[Index, bool] = {}
        self._steps = 0

    def given(self, *nonnegative: Index) -> "Facts":
        new = [each for fact in nonnegative for each in _consequences(fact)]
        new = [each for each in dict.fromkeys(new) if each.atoms and each not in self.known]
        return Facts((*self.known, *new)) if new else self

    def given_truth(self, truth: Index) -> "Facts":
        """Where an index that is 0 or 1 is 1."""
        atoms = truth.atoms
        if len(atoms) > _MOST_TRUTHS or not all(map(is_truth, atoms)):
            return self.given(truth - 1)
        cases = [
            case
            for case in itertools.product((0, 1), repeat=len(atoms))
            if sum(f for m, f in truth.terms if all(case[atoms.index(atom)] for atom in m))
        ]
        settled = ((atom, {case[k] for case in cases}) for k, atom in enumerate(atoms))
        return self.given(
            *(index(a) - 1 if 1 in v else -index(a) for a, v in settled if len(v) == 1)
        )

    def proves(self, nonnegative: IndexLike) -> bool:
        self._steps = 0
        return self._proves(index(nonnegative))

    def proves_equal(self, a: IndexLike, b: IndexLike) -> bool:
        difference = index(a) - b
        return not difference.terms or (self.proves(difference) and self.proves(-difference))

    def apply(self, op: str, *operands: IndexLike) -> Index:
        given = [index(operand) for operand in operands]
        if not any(operand.atoms for operand in given):
            return index(OPERATIONS[op](*(operand.offset for operand in given)))
        result: Index = getattr(self, op)(*given)
        return result

    def min(self, a: IndexLike, b: IndexLike) -> Index:
        return self._extreme("min", index(a), index(b))

    def max(self, a: IndexLike, b: IndexLike) -> Index:
        return self._extreme("max", index(a), index(b))

    def floordiv(self, a: IndexLike, b: IndexLike) -> Index:
        a, b = index(a), index(b)
        if not a.atoms and not b.atoms:
            return index(OPERATIONS["floordiv"](a.offset, b.offset))
        if (exact := a.divided(b)) is not None and self.zero(b) == ZERO:
            return exact
        if self.proves(a) and self.proves(b - a - 1):
            return ZERO
        if (by := b.constant) and by > 0:
            whole = Index(tuple((m, factor // by) for m, factor in a.terms if factor % by == 0))
            if whole.terms:
                return whole + self.floordiv(a - whole * by, b)
        return index(Term("floordiv", (a, b)))

    def mod(self, a: IndexLike, b: IndexLike) -> Index:
        return a - self.floordiv(a, b) * b

    def power(self, a: IndexLike, b: IndexLike) -> Index:
        return index(Term("power", (index(a), index(b))))

    def negative(self, a: IndexLike) -> Index:
        a = index(a)
        if self.proves(a):
            return ZERO
        return ONE if self.proves(-a - 1) else index(Term("negative", (a,)))

    def zero(self, a: IndexLike) -> Index:
        a = index(a)
        if self.proves(a - 1) or self.proves(-a - 1):
            return ZERO
        if self.proves_equal(a, 0):
            return ONE
        a = a if a.terms[0][1] > 0 else -a
        if a.range == (0, 1):
            return 1 - a
        return a + 1 if a.range == (-1, 0) else index(Term("zero", (a,)))

    def _extreme(self, op: str, a: Index, b: Index) -> Index:
        for small, large in ((a, b), (b, a)):
            if self.proves(large - small):
                return small if op == "min" else large
        # A slice of a slice: max(max(n - 2, 0) - 1, 0) is max(n - 3, 0).
        for outer, other in ((a, b), (b, a)):
            inner = (outer - outer.offset).atom
            if isinstance(inner, Term) and inner.op == op:
                for kept, dropped in (inner.operands, inner.operands[::-1]):
                    margin = dropped + outer.offset - other
                    if self.proves(margin if op == "min" else -margin):
                        return self._extreme(op, kept + outer.offset, other)
        return index(Term(op, tuple(sorted((a, b), key=lambda each: each.key, reverse=True))))

    def _proves(self, goal: Index) -> bool:
        if (constant := goal.constant) is not None:
            return constant >= 0
        if goal.range.low >= 0 or goal.range.high < 0:
            return goal.range.low >= 0
        if goal not in self._proved:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                return False
            is_proved = goal in self.known or self._eliminates(goal, goal.atoms[-1])
            if not is_proved and self._steps > _MOST_STEPS:
                return False
            self._proved[goal] = is_proved
        return self._proved[goal]

    def _eliminates(self, goal: Index, atom: Atom) -> bool:
        slope, rest = goal.split(atom)
        rises = self._proves(slope)
        if not rises and not self._proves(-slope):
            return False
        for scale, bound in self._bounds(atom, rises):
            if self._proves(slope * bound + rest * scale + (scale - 1)):
                return True
        if isinstance(atom, Term) and atom.op == ("min" if rises else "max"):
            return all(self._proves(slope * operand + rest) for operand in atom.operands)
        return False

    def _bounds(self, atom: Atom, from_below: bool) -> Iterator[tuple[int, Index]]:
        """Each scale and bound for which `scale * atom >= bound`, or `<=` if not from below."""
        if isinstance(atom, Variable):
            if (own := atom.low if from_below else atom.high) is not None:
                yield 1, own
        elif atom.op == ("max" if from_below else "min"):
            yield from ((1, operand) for operand in atom.operands)
        elif atom.op == "floordiv":
            dividend, divisor = atom.operands
            if (by := divisor.constant) and by > 0:
                yield by, dividend - (by - 1) * from_below
            elif self._proves(dividend) and self._proves(divisor):
                yield 1, ZERO if from_below else dividend
        for fact in self.known:
            if fact.atoms[-1] == atom:
                slope, rest = fact.split(atom)
                if (scale := slope.constant) and (scale > 0) == from_below:
                    yield abs(scale), -rest if from_below else rest
        yield 1, index(atom.range.low if from_below else atom.range.high)


def _consequences(fact: Index) -> Iterator[Index]:
    """The fact, and what it says of the operands of its terms."""
    yield fact
    atom = fact.atoms[-1] if fact.atoms else None
    if not isinstance(atom, Term):
        return
    slope, rest = fact.split(atom)
    if atom.op in ("min", "max") and slope.constant == (1 if atom.op == "min" else -1):
        for operand in atom.operands:
            yield from _consequences(slope * operand + rest)
    elif atom.op == "max" and slope == ONE:
        for kept, other in (atom.operands, atom.operands[::-1]):
            if (other + rest).range.high < 0:
                yield from _consequences(kept + rest)
    elif fact == index(atom) - 1 and atom.op == "negative":
        yield from _consequences(-atom.operands[0] - 1)
    elif fact == index(atom) - 1 and atom.op == "zero":
        yield from (atom.operands[0], -atom.operands[0])
    elif fact == -index(atom) and atom.op == "negative":
        yield from _consequences(atom.operands[0])
    elif fact == -index(atom) and atom.op == "zero" and atom.operands[0].range.low >= 0:
        yield from _consequences(atom.operands[0] - 1)


class _NoFacts(Facts):
    """Shared by all, so it remembers no proof."""

    def proves(self, nonnegative: IndexLike) -> bool:
        return Facts().proves(nonnegative)


NO_FACTS = _NoFacts()
