"""Products of vectors and matrices."""

import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from streamhw.frontend.context import inexact
from streamhw.frontend.library.products import SUM_OF_PRODUCTS
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.library.elementwise import into
from streamhw.frontend.program.nests import as_array
from streamhw.frontend.program.state import check_equal
from streamhw.frontend.program.tracers import Array, Operand, implements
from streamhw.ir.program.indices import Index

Labels = Sequence[Hashable]


def contract(operands: Sequence[tuple[Array, Labels]], kept: Labels) -> Any:
    """The sum, over the labels that are not kept, of the operands' product, as in `np.einsum`."""
    lengths: dict[Hashable, Index] = {}
    for array, labels in operands:
        for label, length in zip(labels, array.lengths, strict=True):
            check_equal(lengths.setdefault(label, length), length, "the shapes are not aligned")
    dtype = np.result_type(*(array.dtype for array, _ in operands))
    inner = np.float32 if dtype == np.float16 else dtype
    summed = [label for label in lengths if label not in kept]

    def term(*at: Any) -> Any:
        places = dict(zip([*kept, *summed], at, strict=True))
        first, *rest = (
            scalars.cast(array.at(*(places[label] for label in labels)), inner)
            for array, labels in operands
        )
        for factor in rest:
            first = first * factor
        return first

    outer, reduced = ([lengths[label] for label in labels] for labels in (kept, summed))
    with inexact(SUM_OF_PRODUCTS):
        return nests.reduce(np.add, outer, reduced, term).astype(dtype, copy=False)


@implements(np.matmul, operator.matmul, np.linalg.matmul)
def matmul(a: Operand, b: Operand, /, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        raise ValueError("matmul: an operand does not have enough dimensions")
    batch = views.broadcast_shape(a.lengths[:-2], b.lengths[:-2])
    outer = list(range(len(batch)))
    rows, columns = ["row"] * (a.ndim > 1), ["column"] * (b.ndim > 1)
    operands = [
        (Array(each.place.stretched((*batch, *each.lengths[-2:]))), [*outer, *labels])
        for each, labels in ((a, [*rows, "inner"]), (b, ["inner", *columns]))
    ]
    return into(out, contract(operands, [*outer, *rows, *columns]))


implements(operator.imatmul, views=True)(lambda a, b: matmul(a, b, a))


@implements(np.dot, np.ndarray.dot)
def dot(a: Operand, b: Operand, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return into(out, a * b, casting="no")
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    right[max(b.ndim - 2, 0)] = left[-1]
    kept = [label for label in (*left, *right) if label != left[-1]]
    return into(out, contract([(a, left), (b, right)], kept), casting="no")


@implements(np.outer)
def outer(a: Operand, b: Operand, out: Any = None) -> Any:
    return into(out, np.ravel(as_array(a))[:, None] * np.ravel(as_array(b)))
