"""Which idiom each operation of an expression is, and which arrays it reads and writes.

The same rules serve facts guessed from the source and facts seen in a run.
"""

import ast
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

from streamhw.tools.advisor.recognition.catalog import (
    ARRAY,
    FANCY,
    IDIOMS,
    OTHER,
    SCALAR,
    SPARSE,
    Fact,
    Role,
)
from streamhw.tools.advisor.recognition.terms import Term

#: By the number of each term.
Facts = Sequence[Fact]

#: Slices further apart than this are blocks of an array, not neighbours.
_REACH = 8
_VECTOR_PRODUCTS = ("vdot", "vecdot", "linalg.vecdot")
_NAMED_IDIOMS = {Role.TAKE: "gather", Role.PUT: "scatter", Role.WINDOW: "stencil"}


def idioms_in(root: Term, facts: Facts, is_whole: bool) -> list[str]:
    """In the order of IDIOMS. A transposed view counts if it is its statement's whole value."""
    found = {idiom_of(term, facts) for term in root.walk()}
    if "stream" in found or "transpose" in found:
        if shifted_views(root, facts) or _has_rolls(root):
            found.add("stencil")
    if is_whole and is_transposed(root, facts):
        found.add("transpose")
    return [idiom for idiom in IDIOMS if idiom in found]


def idiom_of(term: Term, facts: Facts) -> str | None:
    """None for a term that does no work on arrays."""
    result = facts[term.number]
    inputs = [facts[each.number] for each in term.inputs]
    match term.role:
        case Role.MAP if term.name == "copyto":
            return _streamed(term, facts) if inputs[0].may_be_array else None
        case Role.MAP if result.is_array and any(each.may_be_array for each in inputs):
            return _streamed(term, facts)
        case Role.COPY if result.is_array and inputs[0].is_array:
            return _streamed(term, facts)
        case Role.REDUCE if term.name.startswith("builtins."):
            return "reduction" if inputs[0].is_array else None
        case Role.REDUCE if inputs[0].may_be_array:
            return "reduction"
        case Role.PRODUCT:
            return _product(term, facts)
        case Role.TAKE | Role.PUT | Role.WINDOW if inputs[0].kind != OTHER:
            return _NAMED_IDIOMS[term.role] if any(each.may_be_array for each in inputs) else None
        case Role.INDEX if is_fancy(term, facts):
            return "gather" if isinstance(getattr(term.node, "ctx", None), ast.Load) else None
        case Role.STORE | Role.UPDATE:
            return _assignment(term, facts)
    return None


def is_fancy(term: Term, facts: Facts) -> bool:
    if term.role is not Role.INDEX:
        return False
    base, key = (facts[each.number] for each in term.inputs)
    return base.may_be_array and key.dtype == FANCY


def is_view(term: Term, facts: Facts) -> bool:
    if term.role not in (Role.VIEW, Role.TRANSPOSE, Role.INDEX) or is_fancy(term, facts):
        return False
    return facts[term.inputs[0].number].may_be_array


def is_transposed(term: Term, facts: Facts) -> bool:
    if not is_view(term, facts):
        return False
    if term.role is Role.TRANSPOSE:
        return facts[term.inputs[0].number].ndim != 1
    return is_transposed(term.inputs[0], facts)


def _streamed(term: Term, facts: Facts) -> str:
    return "transpose" if any(is_transposed(each, facts) for each in term.inputs) else "stream"


def _assignment(term: Term, facts: Facts) -> str | None:
    target, value = term.inputs
    if is_fancy(target, facts):
        return "scatter"
    written, given = facts[target.number], facts[value.number]
    if term.name == "matmul":
        return _product(term, facts)
    if term.role is Role.UPDATE:
        is_array = written.is_array or (given.is_array and written.may_be_array)
        return _streamed(term, facts) if is_array else None
    is_copied = is_view(target, facts) and written.kind != SCALAR and given.is_array
    return _streamed(term, facts) if is_copied else None


def _product(term: Term, facts: Facts) -> str | None:
    inputs = [facts[each.number] for each in term.inputs]
    if term.name == "einsum":
        return _einsum(inputs[0].value) if any(each.may_be_array for each in inputs) else None
    if term.name in ("linalg.multi_dot", "linalg.matrix_power"):
        return "matmul"
    factors = inputs[:2]
    if len(factors) < 2 or not any(each.may_be_array for each in factors):
        return None
    if any(each.kind == OTHER for each in factors):
        return None
    if any(each.kind == SCALAR for each in factors):
        return "stream"
    if term.name in _VECTOR_PRODUCTS:
        return "reduction"
    if term.name in ("matvec", "vecmat"):
        return "matvec"
    vectors = sum(_is_vector(each) for each in factors)
    return ("matmul", "matvec", "reduction")[vectors]


def _is_vector(fact: Fact) -> bool:
    return fact.kind != SPARSE and (fact.ndim == 1 or (fact.ndim == 2 and 1 in fact.shape))


def einsum_indices(subscripts: object) -> tuple[list[str], str] | None:
    """Those of each operand, and of the result. An ellipsis is one index, `.`."""
    if not isinstance(subscripts, str):
        return None
    given, arrow, result = subscripts.replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        once = {index for index in given if index == "." or given.count(index) == 1}
        result = "".join(sorted(once - {","}))
    return given.split(","), result


def _einsum(subscripts: object) -> str:
    if not (indices := einsum_indices(subscripts)):
        return "matmul"
    operands, result = indices
    if not set("".join(operands)) - set(result):
        return "transpose" if len(operands) == 1 and operands[0] != result else "stream"
    shared = set(result).intersection(*operands)
    own = sum(bool(set(operand) & set(result) - shared) for operand in operands)
    return ("reduction", "matvec", "matmul")[min(own, 2)]


def _has_rolls(root: Term) -> bool:
    """`np.roll(u, 1) + u`, but not `np.roll(u, 1)` alone."""
    rolled = [term.inputs[0] for term in root.walk() if term.name == "roll"]
    if not rolled:
        return False
    operands = [ast.dump(term.node) for term in root.walk() if term.role is not Role.KEY]
    if root.role is Role.UPDATE or len(rolled) > 1:
        return True
    return operands.count(ast.dump(rolled[0].node)) > 1


def shifted_views(root: Term, facts: Facts) -> list[Term]:
    """The slices of each array that the expression reads at neighbouring positions."""
    overwritten = root.inputs[0] if root.role is Role.STORE else None
    by_array = defaultdict(list)
    for term in root.walk():
        if term.role is Role.INDEX and term is not overwritten and is_view(term, facts):
            by_array[ast.unparse(term.inputs[0].node)].append(term)
    return [
        view
        for views in by_array.values()
        if any(
            _are_neighbours(facts[one.inputs[1].number].value, facts[other.inputs[1].number].value)
            for one, other in combinations(views, 2)
        )
        for view in views
    ]


def _are_neighbours(one: tuple[object, ...] | None, other: tuple[object, ...] | None) -> bool:
    if not one or not other:
        return False
    is_shifted = False
    for left, right in zip(one, other, strict=False):
        if not (isinstance(left, tuple) and isinstance(right, tuple)):
            if left != right:
                return False
            continue
        (anchor, start, stop, step), (other_anchor, other_start, other_stop, _) = left, right
        if anchor != other_anchor or step != right[3]:
            return False
        shift = abs((start or 0) - (other_start or 0))
        are_disjoint = stop == other_start or other_stop == start
        is_shifted |= abs(step or 1) <= shift <= _REACH and not (are_disjoint and start and stop)
    return is_shifted


class Dataflow:
    """The arrays that an expression reads and writes."""

    def __init__(self, root: Term, facts: Facts) -> None:
        self.root, self.facts = root, facts
        #: The terms that work on arrays, in the order in which they run.
        self.steps = [term for term in root.walk() if idiom_of(term, facts) or self._is_host(term)]

    def __getitem__(self, term: Term) -> Fact:
        return self.facts[term.number]

    def is_computed(self, term: Term) -> bool:
        """It is made by the expression itself, or is a view of something that is."""
        return term in self.steps or (
            is_view(term, self.facts) and self.is_computed(term.inputs[0])
        )

    def read_by(self, step: Term) -> list[Term]:
        found: list[Term] = []
        for part in step.parts:
            if part.role is Role.KEY:
                found += part.inputs
            elif part is step.destination and is_fancy(part, self.facts):
                found += [part.inputs[0], *part.inputs[1].inputs]
            elif part is not step.destination or step.role in (Role.UPDATE, Role.PUT):
                found.append(part)
        return [term for term in found if self[term].kind in (ARRAY, SPARSE)]

    def written_by(self, step: Term) -> Term:
        target = step.destination
        if target and is_fancy(target, self.facts):
            return target.inputs[0]
        if target and self[target].is_array:
            return target
        return step.inputs[1] if step.role is Role.UPDATE else step

    @cached_property
    def sources(self) -> list[Term]:
        return [t for step in self.steps for t in self.read_by(step) if not self.is_computed(t)]

    @cached_property
    def result(self) -> Term | None:
        return self.written_by(self.steps[-1]) if self.steps else None

    @cached_property
    def timed(self) -> list[int]:
        """The terms whose time is their own: an operand or a user's object may run anything."""
        return [
            term.number
            for term in self.root.walk()
            if term.role not in (Role.OPERAND, Role.CONSTANT, Role.KEY)
            if term in self.steps or all(self[part].kind != OTHER for part in term.inputs)
        ]

    def _is_host(self, term: Term) -> bool:
        """A library call or a fill: no idiom, but it has arrays on the host."""
        if term.role is Role.STORE:
            return self[term.inputs[0]].is_array and is_view(term.inputs[0], self.facts)
        involved = (self[each].is_array for each in (term, *term.inputs))
        return term.role is Role.FOREIGN and any(involved)
