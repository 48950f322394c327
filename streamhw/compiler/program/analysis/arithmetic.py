"""Indices as scalar operators, for hardware to work out."""

from collections.abc import Callable, Collection, Sequence

from streamhw.ir import nodes as g
from streamhw.ir.graph import rewrite
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Atom, Index, Variable, index, is_truth
from streamhw.operators.scalars import BOOL, INT64


def expanded(
    number: Index,
    is_kept: Callable[[Index], bool],
    leaf: Callable[[Variable], g.Node] = lambda v: v,
) -> g.Node:
    """As an int64, by Horner's rule. The parts that are kept stay indices."""

    def whole(part: Index) -> g.Node:
        if not part.atoms or is_kept(part):
            return s.value_of(part)
        atom = next(each for each in reversed(part.atoms) if not is_kept(index(each)))
        slope, rest = part.split(atom)
        is_taken = slope.terms[0][1] < 0 and rest != ZERO
        slope, factor = -slope if is_taken else slope, single(atom)
        if is_truth(atom) and slope != ONE:
            chooser = g.apply("ne", BOOL, factor, s.value_of(ZERO))
            factor = g.apply("select", INT64, chooser, whole(slope), s.value_of(ZERO))
        elif slope != ONE:
            factor = g.apply("mul", INT64, factor, whole(slope))
        if rest == ZERO:
            return factor
        return g.apply("sub" if is_taken else "add", INT64, whole(rest), factor)

    def single(atom: Atom) -> g.Node:
        if isinstance(atom, Variable):
            return g.converted(leaf(atom), INT64)
        operands = list(map(whole, atom.operands))
        if atom.op in ("negative", "zero"):
            test = "lt" if atom.op == "negative" else "eq"
            return g.converted(g.apply(test, BOOL, *operands, s.value_of(ZERO)), INT64)
        return g.apply(atom.op, INT64, *operands)

    return whole(number)


def computed_from(roots: Sequence[g.Node], varying: Collection[Variable]) -> list[g.Node]:
    """With operators for each index that depends on these variables."""

    def rule(node: g.Node) -> g.Node:
        if not isinstance(node, s.IndexValue) or node.index.variables.isdisjoint(varying):
            return node
        value = expanded(node.index, lambda part: part.variables.isdisjoint(varying))
        return g.converted(value, node.type)

    new = rewrite(roots, rule)
    return [new[root] for root in roots]


def offset_of(element: s.Element, part: bool = True) -> g.Node:
    """In bytes from its root."""
    total = s.value_of(element.offset - (0 if part else element.part))
    for node, stride in element.computed:
        scaled = g.apply("mul", INT64, g.converted(node, INT64), s.value_of(stride))
        total = g.apply("add", INT64, total, scaled)
    return total


def address_of(element: s.Element) -> g.Node:
    if not element.computed:
        return s.value_of(element.offset + element.layout.root)
    return g.apply("add", INT64, offset_of(element), element.layout.root)


def negated(truth: g.Node) -> g.Node:
    known = s.index_of(truth)
    return g.apply("not", BOOL, truth) if known is None else s.value_of(1 - known, BOOL)


def both(first: g.Node, second: g.Node) -> g.Node:
    for one, other in ((first, second), (second, first)):
        if s.index_of(one) in (ZERO, ONE):
            return other if s.index_of(one) == ONE else one
    return g.apply("and", BOOL, first, second)


def selected(truth: g.Node, if_true: g.Node, if_false: g.Node) -> g.Node:
    known = s.index_of(if_true)
    if if_true is if_false or s.index_of(truth) == ONE or (known and known == s.index_of(if_false)):
        return if_true
    return g.apply("select", if_true.type, truth, if_true, if_false)
