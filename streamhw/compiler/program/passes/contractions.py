"""Finds the sums of products that reuse both factors, and gives each the form of a matrix product.

Axes that lie end to end are joined. The kept axes that are left over make a stack of products, and
the reduced ones *laps* of one sum. A factor that is computed, or that has no axis in order in
memory, is first copied to a temporary. A complex product becomes a real one of twice the columns
and twice the terms.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, TypeAlias

from streamhw.compiler.program.analysis.costs import typical, typical_points
from streamhw.compiler.program.analysis.dependence import is_affine
from streamhw.compiler.program.analysis.streams import has_unit_stride, is_burst, stride_along
from streamhw.compiler.program.passes import nests
from streamhw.ir import nodes as g
from streamhw.ir.bounds.balls import FACTORISATION
from streamhw.ir.graph import in_order
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ZERO, Facts, Index, Variable, index
from streamhw.operators.models.dot import has_dot
from streamhw.operators.scalars import BOOL, FloatType
from streamhw.util.integers import ceil_div

#: In the inputs. A shorter one reuses too little, or leaves most of a group empty.
_LEAST_SIDE = 4
#: Each product of a stack waits for the one before to drain, so it must have so many steps.
_LEAST_WORK_IN_A_STACK = 512
#: A complex one is copied first, which takes more to repay.
_LEAST_COMPLEX_SIDE, _LEAST_COMPLEX_WORK = 8, 4096
#: A longer side than this keeps an array no busier.
_LONG_SIDE = 32
#: The steps of a product that take about as long as copying one element.
_COPYING = 32
_ANY_STRIDE = index(Variable(name="stride"))

#: A factor's value for each of its parts: for a real number the one key (), and else 0s and 1s.
Parts: TypeAlias = Mapping[tuple[int, ...], g.Node]


class _Form(NamedTuple):
    """A sum, with the copies that it needs."""

    before: list[s.Statement]
    reduce: s.Reduce
    after: list[s.Statement]
    #: In the inputs.
    copied: float = 0


def as_product(
    reduce: s.Reduce, examples: Mapping[Variable, int], facts: Facts, fuse: bool
) -> list[s.Statement] | None:
    """Statements around a `Reduce` with a `grouping`. None if it is better left as it is."""
    term, target = reduce.terms[0], reduce.targets[0]
    if reduce.op != "add" or reduce.checks or not reduce.reduced or term.type == BOOL:
        return None
    if not isinstance(target, s.Element):
        return None
    shaper, real = _Shaper(examples, facts), _Form([], reduce, [])
    reason = term.inexact if isinstance(term, g.Elementwise) else ""
    if len(reduce.terms) == 2:
        if (found := shaper.as_real(reduce)) is None:
            return None
        real, reason = found, reduce.inexact
    is_fused = fuse and isinstance(term.type, FloatType) and has_dot(term.type)
    is_fused = is_fused and reason in (g.SUM_OF_PRODUCTS, FACTORISATION)
    form = shaper.shaped(replace(real.reduce, grouping="fused" if is_fused else "rounded"))
    return form and [*real.before, *form.before, form.reduce, *form.after, *real.after]


def _factors(term: g.Node) -> tuple[g.Node, ...] | None:
    is_product = isinstance(term, g.Elementwise) and term.op == "mul"
    return term.operands if is_product and all(e.type == term.type for e in term.operands) else None


def _own_axes(
    reduce: s.Reduce, left: Sequence[g.Node], right: Sequence[g.Node]
) -> tuple[list[s.Axis], list[s.Axis]] | None:
    """The kept axes that only the left factor has, and only the right. None if either has none."""
    ours, theirs = s.variables_in(left), s.variables_in(right)
    rows = [axis for axis in reduce.kept if axis.variable in ours - theirs]
    columns = [axis for axis in reduce.kept if axis.variable in theirs - ours]
    return (rows, columns) if rows and columns and _shared(reduce, left, right) else None


def _shared(reduce: s.Reduce, left: Sequence[g.Node], right: Sequence[g.Node]) -> list[s.Axis]:
    """The reduced axes that both factors have. Any other can only be a lap."""
    both = s.variables_in(left) & s.variables_in(right)
    return [axis for axis in reduce.reduced if axis.variable in both]


def _signed(node: g.Node) -> tuple[bool, g.Node]:
    """Whether it is a negation, and what is under that."""
    if isinstance(node, g.Elementwise) and node.op == "neg":
        is_negated, inner = _signed(node.operands[0])
        return not is_negated, inner
    return False, node


def _products(term: g.Node) -> list[dict[g.Node, g.Node]]:
    """Of a sum of two products: for each of them, what multiplies either of its factors."""
    if not (isinstance(term, g.Elementwise) and term.op in ("add", "sub")):
        return []
    found = []
    for place, operand in enumerate(term.operands):
        is_negated, inner = _signed(operand)
        if not (factors := _factors(inner)):
            return []
        (first, a), (second, b) = map(_signed, factors)
        is_negated ^= first ^ second ^ (term.op == "sub" and place == 1)
        signed = [g.apply("neg", each.type, each) if is_negated else each for each in (b, a)]
        found.append(dict(zip((a, b), signed, strict=True)))
    return found


def _complex_factors(terms: Sequence[g.Node]) -> Iterator[tuple[Parts, Parts]]:
    """Each way to write part p of a term as `left[0] * right[0, p] + left[1] * right[1, p]`."""
    sums = list(map(_products, terms))
    for pair in product(*sums[0]) if all(sums) else ():
        left = sorted(pair, key=lambda each: each.part if isinstance(each, s.Element) else 0)
        right: dict[tuple[int, ...], g.Node] = {}
        for part, products in enumerate(sums):
            for first, second in (products, products[::-1]):
                if left[0] in first and left[1] in second:
                    right |= {(0, part): first[left[0]], (1, part): second[left[1]]}
        if len(right) == 4:
            yield {(0,): left[0], (1,): left[1]}, right


def _with_parts(parts: Sequence[object], axis: s.Axis) -> s.Element | None:
    """The two parts of a complex element, as real ones along one more axis."""
    first, second = parts
    if not (isinstance(first, s.Element) and isinstance(second, s.Element)):
        return None
    size, layout = s.bytes_of(first.type), first.layout
    if first.operands or second.operands or second.layout.root is not layout.root:
        return None
    if second.offset != first.offset + size:
        return None
    layout = replace(
        layout, shape=(*layout.shape, index(2)), strides=(*layout.strides, index(size))
    )
    return replace(first, layout=layout, indices=(*first.indices, index(axis.variable)))


class _Shaper:
    def __init__(self, examples: Mapping[Variable, int], facts: Facts) -> None:
        self._examples, self._facts = examples, facts

    def _points(self, *axes: s.Axis) -> float:
        return typical_points(axes, self._examples)

    def _as_stored(self, axes: Sequence[s.Axis], value: object) -> tuple[s.Axis, ...]:
        """In the order of the first array that it reads, or is."""
        assert isinstance(value, g.Node)
        for each in in_order([value]):
            if isinstance(each, s.Element) and not each.operands:
                strides = {axis: stride_along(each, axis) or _ANY_STRIDE for axis in axes}
                steps = {axis: typical(n, self._examples) for axis, n in strides.items()}
                return tuple(sorted(axes, key=lambda axis: -abs(steps[axis])))
        return tuple(axes)

    def as_real(self, reduce: s.Reduce) -> _Form | None:
        """The left factor's parts become neighbouring terms, and the result's neighbouring columns.

        So the right factor is copied, as [[real, imaginary], [-imaginary, real]] for each element.
        """
        ways = [
            (left, right, *own)
            for left, right in _complex_factors(reduce.terms)
            if (own := _own_axes(reduce, [*left.values()], [*right.values()]))
            if _shared(reduce, [*left.values()], [*right.values()]) == [*reduce.reduced]
        ]
        if not ways:
            return None
        target = reduce.targets[0]
        left, right, rows, columns = max(
            ways, key=lambda way: any(has_unit_stride(target, axis, 2) for axis in way[3])
        )
        sides = [self._points(*each) for each in (rows, columns, reduce.reduced)]
        if min(sides) < _LEAST_COMPLEX_SIDE or math.prod(sides) < _LEAST_COMPLEX_WORK:
            return None
        columns = list(self._as_stored(columns, target))
        others = [axis for axis in self._as_stored(reduce.kept, target) if axis not in columns]
        reduced = self._as_stored(reduce.reduced, left[0,])
        form = _Form([], replace(reduce, kept=(*others, *columns), reduced=reduced), [])
        term, column = s.Axis.over(index(2), "part"), s.Axis.over(index(2), "part")
        if not (has_unit_stride(target, columns[-1], 2) and _with_parts(reduce.targets, column)):
            form = self._through_temporary(form)

        whole, first = form.reduce, _with_parts([*left.values()], term)
        if not (first and has_unit_stride(first, reduced[-1], 2)):
            form, first = self._copied(form, left, (*others, *reduced, term), (term,))
        order = (*others, *reduced, term, *columns, column)
        if any(has_unit_stride(each, reduced[-1], 2) for each in in_order(right.values())):
            order = (*others, *columns, column, *reduced, term)
        form, second = self._copied(form, right, order, (term, column))
        result = _with_parts(whole.targets, column)
        assert result is not None
        real = replace(
            whole,
            kept=(*whole.kept, column),
            reduced=(*reduced, term),
            terms=(g.apply("mul", first.type, first, second),),
            targets=(result,),
        )
        return form._replace(reduce=nests.joined(real, self._facts))

    def shaped(self, reduce: s.Reduce) -> _Form | None:
        factors = _factors(reduce.terms[0]) if len(reduce.terms) == 1 else None
        if not factors or not (own := _own_axes(reduce, factors[:1], factors[1:])):
            return None
        rows, columns = (self._as_stored(each, reduce.targets[0]) for each in own)
        # An ordinary task does well with few rows or terms, but not with few columns.
        shared = _shared(reduce, factors[:1], factors[1:])
        if min(self._points(*rows), self._points(*shared)) < _LEAST_SIDE:
            return None
        stack = [axis for axis in reduce.kept if axis not in (*rows, *columns)]
        reduce = replace(reduce, kept=(*stack, *rows, *columns))
        orders = [self._as_stored(shared, each) for each in factors]
        orders.append(tuple(sorted(shared, key=self._points)))
        laps = tuple(axis for axis in reduce.reduced if axis not in shared)
        forms = []
        for order, are_copied in product(dict.fromkeys(orders), product((False, True), repeat=2)):
            form = self._with_copies(replace(reduce, reduced=laps + order), are_copied)
            if form and self._is_worth_an_array(form.reduce):
                forms.append(form)
                if not form.copied and len(form.reduce.reduced) == 1:
                    break
        return self._with_rows_in_order(min(forms, key=self._cost)) if forms else None

    def _is_worth_an_array(self, reduce: s.Reduce) -> bool:
        *stack, row, column = reduce.kept
        is_small = self._points(row, column, *reduce.reduced) < _LEAST_WORK_IN_A_STACK
        if stack and (is_small or self._points(column) < _LEAST_SIDE):
            return False
        return self._points(row) >= _LEAST_SIDE

    def _cost(self, form: _Form) -> float:
        """In steps. A lap fills its last group with zeros, and its loads take a group to start."""
        *laps, term = form.reduce.reduced
        groups = ceil_div(math.ceil(self._points(term)), s.GROUP) + 1
        return self._points(*form.reduce.kept, *laps) * groups * s.GROUP + _COPYING * form.copied

    def _with_copies(self, reduce: s.Reduce, are_copied: Sequence[bool]) -> _Form | None:
        """With its row and its column last. None unless both factors can be read row by row."""
        form, factors = _Form([], reduce, []), list(reduce.terms[0].operands)
        own = _own_axes(reduce, factors[:1], factors[1:])
        assert own is not None
        for side, factor in enumerate(factors):
            if are_copied[side]:
                # In the order of what it is made from, so that both stream.
                reads = s.elements_read(s.Assign((), (factor,)))
                is_across = any(is_burst(stride_along(e, own[side][-1])) for e in reads)
                is_across &= not any(has_unit_stride(each, reduce.reduced[-1]) for each in reads)
                is_across &= self._points(own[side][-1]) >= _LEAST_SIDE
                stack = [axis for axis in reduce.kept if axis not in own[side]]
                inner = (
                    (*reduce.reduced, *own[side]) if is_across else (*own[side], *reduce.reduced)
                )
                form, factors[side] = self._copied(form, {(): factor}, (*stack, *inner))
        if not all(isinstance(each, s.Element) and is_affine(each, reduce) for each in factors):
            return None
        reduce = replace(reduce, terms=(replace(reduce.terms[0], operands=tuple(factors)),))
        reduce = nests.joined(reduce, self._facts)

        def rank(axis: s.Axis) -> tuple[bool, float]:
            is_in_order = has_unit_stride(reduce.targets[0], axis)
            extent = self._points(axis)
            return is_in_order and extent >= _LEAST_SIDE, min(extent, _LONG_SIDE)

        pair, chosen = reduce.terms[0].operands, []
        for factor, axes in zip(pair, _own_axes(reduce, pair[:1], pair[1:]) or (), strict=False):
            is_along = has_unit_stride(factor, reduce.reduced[-1])
            usable = [axis for axis in reversed(axes) if is_along or has_unit_stride(factor, axis)]
            chosen += [max(usable, key=rank)] if usable else []
        if len(chosen) < 2:
            return None
        kept = (*(axis for axis in reduce.kept if axis not in chosen), *chosen)
        return form._replace(reduce=replace(reduce, kept=kept))

    def _copied(
        self, form: _Form, values: Parts, order: Sequence[s.Axis], parts: Sequence[s.Axis] = ()
    ) -> tuple[_Form, s.Element]:
        """Gives the factor as it is read from a temporary, whose axes are those of `order` it has.

        Windows that overlap in the factor overlap in its copy, where each pair of axes is one.
        """
        reduce, used = form.reduce, s.variables_in(values.values())
        axes = [axis for axis in order if axis.variable in used or axis in parts]
        moves: dict[Variable, Index] = {}
        places: dict[Variable, Index] = {}
        for outer, inner in product(reduce.kept, reduce.reduced):
            if outer in axes and inner in axes and (step := self._slide(values, outer, inner)):
                extent = self._facts.max((outer.extent - 1) * step + inner.extent, 0)
                both = s.Axis.over(extent, inner.variable.name)
                first, second = sorted((outer, inner), key=axes.index)
                axes = [both if axis == second else axis for axis in axes if axis != first]
                moves |= {outer.variable: ZERO, inner.variable: index(both.variable)}
                places[both.variable] = index(outer.variable) * step + inner.variable
        allocate, (copy,) = nests.temporary(axes, [next(iter(values.values())).type], "factor")
        moved, stores = s.Rewriter.substituting(moves).nodes(values.values()), []
        for key, value in values.items():
            at = {axis.variable: index(part) for axis, part in zip(parts, key, strict=True)}
            stores.append(s.Store(_at(copy, at), moved[value], reduce.source))
        fill = s.Compute(tuple(e for e in axes if e not in parts), tuple(stores), reduce.source)
        before = [
            *form.before,
            replace(allocate, source=reduce.source),
            nests.unless_empty(self._ordered(fill), reduce.axes, self._facts),
        ]
        copied = form.copied + max(1, self._points(*axes))
        return form._replace(before=before, copied=copied), _at(copy, places)

    def _slide(self, values: Parts, outer: s.Axis, inner: s.Axis) -> int | None:
        """The steps along `inner` that equal one along `outer`, if windows overlap by that."""
        pair, ratios = {outer.variable, inner.variable}, set()
        for node in in_order(values.values()):
            if isinstance(node, Variable | s.IndexValue) and s.variables_in([node]) & pair:
                return None
            if isinstance(node, s.Element) and node.offset.variables & pair:
                far, near = (stride_along(node, axis) for axis in (outer, inner))
                ratio = far and near and far.divided(near)
                ratios.add(ratio and ratio.constant)
        step = ratios.pop() if len(ratios) == 1 else None
        return step if step and 0 < step < self._points(inner) else None

    def _with_rows_in_order(self, form: _Form) -> _Form:
        """Results leave row by row, so the target's columns must be neighbours."""
        reduce = form.reduce
        (term,), (target,), (*stack, row, column) = reduce.terms, reduce.targets, reduce.kept
        assert isinstance(target, s.Element)
        if is_affine(target, reduce) and has_unit_stride(target, column):
            return form
        if is_affine(target, reduce) and has_unit_stride(target, row):
            swapped = (replace(term, operands=term.operands[::-1]),)
            return form._replace(reduce=replace(reduce, kept=(*stack, column, row), terms=swapped))
        return self._through_temporary(form)

    def _through_temporary(self, form: _Form) -> _Form:
        reduce, targets = form.reduce, s.elements_written(form.reduce)
        allocate, results = nests.temporary(reduce.kept, [each.type for each in targets], "product")
        stores = (s.Store(*pair, reduce.source) for pair in zip(targets, results, strict=True))
        return form._replace(
            before=[*form.before, replace(allocate, source=reduce.source)],
            reduce=replace(reduce, targets=tuple(results)),
            after=[self._ordered(s.Compute(reduce.kept, tuple(stores), reduce.source))],
        )

    def _ordered(self, copy: s.Compute) -> s.Nest:
        return nests.joined(nests.permuted(copy, self._examples), self._facts)


def _at(element: s.Element, places: Mapping[Variable, Index]) -> s.Element:
    return s.Rewriter.substituting(places).target(element, {})
