"""Products of vectors and matrices, norms and polynomials."""

import functools
import inspect
import math
import operator
import string
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from streamhw.frontend.context import inexact, refuse
from streamhw.frontend.library.products import conjugated, einsum_labels
from streamhw.frontend.program import nests, scalars, views
from streamhw.frontend.program.library.elementwise import into
from streamhw.frontend.program.library.reductions import each_of, moved_last
from streamhw.frontend.program.nests import as_array, as_operand
from streamhw.frontend.program.source import compiled
from streamhw.frontend.program.state import check_equal, is_length, typical
from streamhw.frontend.program.tracers import Array, Operand, implements
from streamhw.frontend.values import is_float
from streamhw.ir.nodes import SUM_OF_PRODUCTS
from streamhw.ir.program.indices import Index, index

Labels = Sequence[Hashable]
Term = tuple[Array, Labels]

#: A polynomial with no more coefficients, whose number is written, takes one pass and not a loop.
_MOST_UNROLLED = 16


def contract(terms: Sequence[Term], kept: Labels, dtype: Any = None) -> Any:
    """The sum, over the labels that are not kept, of the terms' product, as in `np.einsum`."""
    lengths: dict[Hashable, Index] = {}
    for array, labels in terms:
        for label, length in zip(labels, array.lengths, strict=True):
            check_equal(lengths.setdefault(label, length), length, "the shapes are not aligned")
    dtype = np.dtype(dtype or np.result_type(*(array.dtype for array, _ in terms)))
    wide = np.dtype(np.float32) if is_float(dtype) and dtype.itemsize < 4 else dtype
    with inexact(SUM_OF_PRODUCTS):
        while group := _cheapest_group(terms, kept, lengths):
            rest = [term for place, term in enumerate(terms) if place not in group]
            chosen, wanted = [terms[place] for place in group], {*kept, *_labels_in(rest)}
            labels = [label for label in _labels_in(chosen) if label in wanted]
            terms = [(as_array(_summed(chosen, labels, lengths, wide)), labels), *rest]
        return _summed(terms, kept, lengths, wide).astype(dtype, copy=False)


def _labels_in(terms: Sequence[Term]) -> list[Hashable]:
    return list(dict.fromkeys(label for _, labels in terms for label in labels))


def _cheapest_group(
    terms: Sequence[Term], kept: Labels, lengths: dict[Hashable, Index]
) -> list[int] | None:
    """The terms that hold one summed label, if summing them first saves an order of work."""

    def spanned(group: list[int]) -> list[Hashable]:
        return _labels_in([terms[place] for place in group])

    labels = _labels_in(terms)
    groups = (
        [place for place, term in enumerate(terms) if label in term[1]]
        for label in labels
        if label not in kept
    )
    return min(
        (group for group in groups if len(spanned(group)) < len(labels)),
        key=lambda group: math.prod(typical(lengths[label]) for label in spanned(group)),
        default=None,
    )


def _summed(
    terms: Sequence[Term], kept: Labels, lengths: dict[Hashable, Index], dtype: np.dtype[Any]
) -> Any:
    summed = [label for label in _labels_in(terms) if label not in kept]

    def term(*at: Any) -> Any:
        places = dict(zip([*kept, *summed], at, strict=True))
        factors = (array.at(*(places[label] for label in labels)) for array, labels in terms)
        return functools.reduce(operator.mul, (scalars.cast(each, dtype) for each in factors))

    outer, reduced = (tuple(lengths[label] for label in labels) for labels in (kept, summed))
    return nests.reduce(np.add, outer, reduced, term) if summed else each_of(outer, term)


def _stacked(a: Operand, left: Labels, b: Operand, right: Labels, dtype: Any = None) -> Any:
    """Sums over "k". The labels are for the last axes, and the others broadcast."""
    operands = [(as_array(a), left), (as_array(b), right)]
    if any(array.ndim < len(labels) for array, labels in operands):
        raise ValueError("an operand of the product does not have enough dimensions")
    stack = views.broadcast_shape(*(array.lengths[: -len(labels)] for array, labels in operands))
    outer = range(len(stack))
    terms = [
        (Array(array.place.stretched((*stack, *array.lengths[-len(labels) :]))), [*outer, *labels])
        for array, labels in operands
    ]
    dtype = dtype or np.matmul.resolve_dtypes((terms[0][0].dtype, terms[1][0].dtype, None))[-1]
    return contract(terms, [*outer, *(label for label in (*left, *right) if label != "k")], dtype)


@implements(np.matmul, operator.matmul, np.linalg.matmul)
def matmul(a: Operand, b: Operand, /, out: Any = None, *, dtype: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    return into(
        out, _stacked(a, "ik" if a.ndim > 1 else "k", b, "kj" if b.ndim > 1 else "k", dtype)
    )


@implements(operator.imatmul, views=True)
def imatmul(a: Array, b: Operand) -> Any:
    if (b := as_array(b)).ndim < 2:
        raise ValueError("in-place matrix multiplication needs a matrix on the right")
    check_equal(a.lengths[-1], b.lengths[-1], "the product does not have the shape of its place")
    return matmul(a, b, a)


def _last(a: Operand, axis: int) -> Any:
    array = as_array(a)
    return moved_last(array, normalize_axis_tuple(axis, array.ndim))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Operand, x2: Operand, /, out: Any = None, *, axis: int = -1) -> Any:
    a, b = (_last(each, axis) for each in (x1, x2))
    return into(out, _stacked(conjugated(a), "k", b, "k"))


if hasattr(np, "matvec"):
    implements(np.matvec)(lambda a, b, /, out=None: into(out, _stacked(a, "ik", b, "k")))
    implements(np.vecmat)(
        lambda a, b, /, out=None: into(out, _stacked(conjugated(as_array(a)), "k", b, "kj"))
    )


def _paired(a: Array, b: Array, ours: Any, theirs: Any) -> Any:
    ours, theirs = normalize_axis_tuple(ours, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    for our, their in zip(ours, theirs, strict=True):
        right[their] = our
    return contract([(a, left), (b, right)], [k for k in (*left, *right) if k not in ours])


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Any:
    axes = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    return as_array(_paired(as_array(a), as_array(b), *axes))


def _dot(axis: int, a: Operand, b: Operand, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    axes = (-1, max(axis, -b.ndim)) if a.ndim and b.ndim else ((), ())
    return into(out, _paired(a, b, *axes), casting="no")


implements(np.dot, np.ndarray.dot)(functools.partial(_dot, -2))
implements(np.inner)(functools.partial(_dot, -1))


@implements(np.kron)
def kron(a: Operand, b: Operand) -> Any:
    a, b = as_array(a), as_array(b)
    a, b = (each[(None,) * (max(a.ndim, b.ndim) - each.ndim) + (...,)] for each in (a, b))
    pairs = list(zip(a.lengths, b.lengths, strict=True))
    blocks = each_of(sum(pairs, ()), lambda *at: a.at(*at[::2]) * b.at(*at[1::2]))
    return blocks.reshape([m * n for m, n in pairs]) if pairs else blocks


@implements(np.einsum, views=True)
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    subscripts, *given = operands if isinstance(operands[0], str) else _from_sublists(operands)
    arrays = list(map(as_array, given))
    inputs, output = einsum_labels(subscripts, [each.ndim for each in arrays])
    for array in arrays if dtype else ():
        if not np.can_cast(array.dtype, dtype, casting):
            raise TypeError(f"cannot cast an operand from {array.dtype} to {dtype} as {casting!r}")
    axes = list(map(_by_label, arrays, inputs))
    if len(arrays) == 1 and len(output) == len(axes[0]) and out is None:
        return nests.unwrapped(Array(arrays[0].place.along([axes[0][label] for label in output])))
    terms: list[Term] = []
    for array, own in zip(arrays, axes, strict=True):
        shape = tuple(
            views.broadcast_shape(*((other[label][0],) for other in axes if label in other))[0]
            for label in own
        )
        terms.append((Array(array.place.along([*own.values()]).stretched(shape)), [*own]))
    if dtype is None and out is not None:
        dtype = np.result_type(out.dtype, *(each.dtype for each in arrays))
    return into(out, contract(terms, output, dtype), casting=casting)


def _from_sublists(operands: Sequence[Any]) -> list[Any]:
    def text(labels: Sequence[Any]) -> str:
        letters = string.ascii_uppercase + string.ascii_lowercase
        return "".join("..." if each is Ellipsis else letters[each] for each in labels)

    output = f"->{text(operands[-1])}" if len(operands) % 2 else ""
    return [",".join(map(text, operands[1::2])) + output, *operands[:-1:2]]


def _by_label(array: Array, labels: Labels) -> dict[Hashable, tuple[Index, views.Shape]]:
    """Its axes. Those with one label become their diagonal."""
    axes: dict[Hashable, tuple[Index, views.Shape]] = {}
    for label, (length, step) in zip(labels, array.place.axes, strict=True):
        first, before = axes.get(label, array.place.still(length))
        check_equal(first, length, f"the axes labelled {label!r} in one operand differ in length")
        axes[label] = first, tuple(map(operator.add, before, step))
    return axes


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Operand], *, out: Any = None) -> Any:
    given = list(map(as_array, arrays))
    if len(given) < 3:
        first, second = given
        return _dot(-2, first, second, out)
    labels = [[place, place + 1] for place in range(len(given))]
    labels[0], labels[-1] = labels[0][-given[0].ndim :], labels[-1][: given[-1].ndim]
    if any(array.ndim != len(own) for array, own in zip(given, labels, strict=True)):
        raise np.linalg.LinAlgError("all but the first and the last array must be matrices")
    terms = list(zip(given, labels, strict=True))
    return into(out, contract(terms, [*labels[0][:-1], *labels[-1][1:]]), casting="no")


@implements(np.cross, np.linalg.cross)
def cross(
    a: Operand,
    b: Operand,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = _last(a, axisa), _last(b, axisb)
    why = "np.cross has another result for vectors of two components"
    sizes = [2 if is_length(each.lengths[-1], 2, why) else 3 for each in (u, v)]
    for each, size in zip((u, v), sizes, strict=True):
        check_equal(each.lengths[-1], index(size), "np.cross takes vectors of three components")
    if sizes[0] != sizes[1]:
        refuse("np.cross needs two vectors of one length here", "pad the shorter with a zero")

    def component(i: int, j: int) -> Any:
        return u[..., i] * v[..., j] - u[..., j] * v[..., i]

    if sizes[0] == 2:
        return as_array(component(0, 1))
    return np.stack([component(1, 2), component(2, 0), component(0, 1)], axisc)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Operand, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return np.linalg.norm(as_array(x), ord, (-2, -1), keepdims)


@compiled
def _horner(total: Any, x: Any, coefficients: Any) -> Any:
    for each in coefficients:
        total = total * x + each
    return total


def _polynomial(first: Any, x: Any, rest: Array) -> Any:
    """`first` has the result's dtype and shape. The coefficients come highest first."""
    count = rest.lengths[0].constant
    is_short = count is not None and count <= _MOST_UNROLLED
    return (inspect.unwrap(_horner) if is_short else _horner)(first, x, rest)


@implements(np.polyval)
def polyval(p: Operand, x: Operand) -> Any:
    p, x = as_array(p.coeffs if isinstance(p, np.poly1d) else p), as_array(x)
    zero = np.result_type(p.dtype, x.dtype).type(0)
    shape = views.broadcast_shape(p.lengths[1:], x.lengths)
    return _polynomial(each_of(shape, lambda *_: zero), x, p)


@implements(np.polynomial.polynomial.polyval)
def polyval_ascending(x: Operand, c: Operand, tensor: bool = True) -> Any:
    x, c = as_operand(x), as_array(c)
    c = c if is_float(c.dtype) else c.astype(np.float64)
    c = c if c.ndim else c[None]
    c = c[(..., *[None] * len(nests.lengths_of(x)))] if tensor and c.ndim > 1 else c
    return _polynomial(c[-1] + x * 0, x, c[:-1][::-1])
