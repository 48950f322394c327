"""Finds the sums of products that reuse both factors, and gives each the form of a matrix product.

Axes that lie end to end are joined, and any that are left over become loops around the product. A
factor that is computed, or that has no axis in order in memory, is first copied to a temporary.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean

from streamhw.compiler.program import nests
from streamhw.compiler.program.dependence import is_affine
from streamhw.ir import nodes as g
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Facts, Variable, index, sampled
from streamhw.operators.models.dot import has_dot
from streamhw.operators.scalars import BOOL, FloatType

#: In the inputs. A shorter one reuses too little, or leaves most of a group empty.
_LEAST_SIDE = 4
#: Each trip of a loop around a product waits for the memory, so it must have so many steps.
_LEAST_WORK_IN_A_LOOP = 4096
_UNKNOWN_EXTENT = 64


def as_product(
    reduce: s.Reduce, examples: Mapping[Variable, int], facts: Facts, fuse: bool
) -> list[s.Statement] | None:
    """Statements that end in a `Reduce` with a `grouping`. None if it is better left as it is."""
    term, target = reduce.terms[0], reduce.targets[0]
    is_product = isinstance(term, g.Elementwise) and term.op == "mul" and term.type != BOOL
    is_plain = len(reduce.terms) == 1 and not reduce.checks and isinstance(target, s.Element)
    if not (reduce.op == "add" and is_product and is_plain and reduce.reduced):
        return None
    if any(each.type != term.type for each in term.operands):
        return None
    left, right = (s.variables_in([each]) for each in term.operands)
    rows = [axis for axis in reduce.kept if axis.variable in left - right]
    columns = [axis for axis in reduce.kept if axis.variable in right - left]
    if not (rows and columns and all(axis.variable in left & right for axis in reduce.reduced)):
        return None
    batch = [axis for axis in reduce.kept if axis not in (*rows, *columns)]
    is_fused = fuse and isinstance(term.type, FloatType) and has_dot(term.type)
    is_fused = is_fused and term.inexact == g.SUM_OF_PRODUCTS
    reduce = replace(
        reduce, kept=(*batch, *rows, *columns), grouping="fused" if is_fused else "rounded"
    )
    return _Shaper(examples, facts).shaped(nests.joined(reduce, facts))


def has_unit_stride(element: g.Node, axis: s.Axis) -> bool:
    if not isinstance(element, s.Element):
        return False
    return nests.stride_along(element, axis) == index(s.bytes_of(element.type))


class _Shaper:
    def __init__(self, examples: Mapping[Variable, int], facts: Facts) -> None:
        self._examples, self._facts = examples, facts

    def shaped(self, reduce: s.Reduce) -> list[s.Statement] | None:
        left, right = (s.variables_in([each]) for each in reduce.terms[0].operands)
        row, column = (
            max((a for a in reversed(reduce.kept) if a.variable in own), key=self._extent)
            for own in (left - right, right - left)
        )
        loops = [axis for axis in reduce.kept if axis not in (row, column)]
        rows, columns = self._extent(row), self._extent(column)
        terms = math.prod(map(self._extent, reduce.reduced))
        # An ordinary task does well with few rows or terms, but not with few columns.
        if min(rows, terms) < _LEAST_SIDE:
            return None
        if loops and (rows * columns * terms < _LEAST_WORK_IN_A_LOOP or columns < _LEAST_SIDE):
            return None
        reduce = replace(reduce, kept=(row, column))
        tries = (self._with_copies(reduce, each) for each in product((False, True), repeat=2))
        body = self._with_rows_in_order(*next(filter(None, tries)))
        for axis in reversed(loops):
            body = [s.For(axis, tuple(body), reduce.source)]
        return body

    def _extent(self, axis: s.Axis) -> float:
        return fmean(sampled(axis.extent, self._examples) or [_UNKNOWN_EXTENT])

    def _with_copies(
        self, reduce: s.Reduce, are_copied: Sequence[bool]
    ) -> tuple[list[s.Statement], s.Reduce] | None:
        """None unless both factors can then be read row by row."""
        before: list[s.Statement] = []
        factors = list(reduce.terms[0].operands)
        for side, (factor, own) in enumerate(zip(factors, reduce.kept, strict=True)):
            if are_copied[side]:
                # In the order of what it is made from, so that both stream.
                reads = s.elements_read(s.Assign((), (factor,)))
                is_across = any(nests.is_burst(nests.stride_along(each, own)) for each in reads)
                is_across &= not any(has_unit_stride(each, reduce.reduced[-1]) for each in reads)
                axes = (*reduce.reduced, own) if is_across else (own, *reduce.reduced)
                allocate, (copy,) = nests.temporary(axes, [factor.type], "factor")
                fill = s.Compute(axes, (s.Store(copy, factor, reduce.source),), reduce.source)
                before += [replace(allocate, source=reduce.source), self._ordered(fill)]
                factors[side] = copy
        reduce = replace(reduce, terms=(replace(reduce.terms[0], operands=tuple(factors)),))
        reduce = nests.joined(reduce, self._facts)
        if len(reduce.reduced) > 1:
            return None
        for factor, own in zip(reduce.terms[0].operands, reduce.kept, strict=True):
            axes = (own, *reduce.reduced)
            if not any(has_unit_stride(factor, axis) for axis in axes):
                return None
            if not (isinstance(factor, s.Element) and is_affine(factor, reduce)):
                return None
        return before, reduce

    def _with_rows_in_order(self, before: list[s.Statement], reduce: s.Reduce) -> list[s.Statement]:
        """Results leave row by row, so the target's columns must be neighbours."""
        (term,), (target,) = reduce.terms, reduce.targets
        assert isinstance(target, s.Element)
        if is_affine(target, reduce) and has_unit_stride(target, reduce.kept[1]):
            return [*before, reduce]
        if is_affine(target, reduce) and has_unit_stride(target, reduce.kept[0]):
            swapped = replace(term, operands=term.operands[::-1])
            return [*before, replace(reduce, kept=reduce.kept[::-1], terms=(swapped,))]
        allocate, (result,) = nests.temporary(reduce.kept, [target.type], "product")
        copy = s.Compute(reduce.kept, (s.Store(target, result, reduce.source),), reduce.source)
        work = replace(reduce, targets=(result,))
        return [*before, replace(allocate, source=reduce.source), work, self._ordered(copy)]

    def _ordered(self, copy: s.Compute) -> s.Nest:
        return nests.joined(nests.permuted(copy, self._examples), self._facts)
