"""Products of vectors and matrices."""

import string
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from streamhw.frontend import layout, lengths
from streamhw.frontend.context import inexact, refuse
from streamhw.frontend.domains import require_length
from streamhw.frontend.library.reductions import axes_of, reduced, squared
from streamhw.frontend.library.ufuncs import operator_of, without_negative_zero
from streamhw.frontend.registry import implements
from streamhw.frontend.scope import numpys_own
from streamhw.frontend.tracer import Operand, Tracer, as_array, value_of
from streamhw.frontend.values import Value, cast, is_float
from streamhw.ir.nodes import SUM_OF_PRODUCTS, Rate

Labels = Sequence[Hashable]
Term = tuple[Value, Labels]


def contracted(terms: Sequence[Term], output: Labels, dtype: DTypeLike | None = None) -> Value:
    """Multiplies the terms from left to right, summing over each label once it is done with."""
    dtype = np.dtype(dtype or np.result_type(*(value.dtype for value, _ in terms)))
    wide = np.float32 if is_float(dtype) and dtype.itemsize < 4 else dtype
    terms = [_without_repeats(cast(cast(value, dtype), wide), labels) for value, labels in terms]
    sums = any(
        label not in output and (value.shape[axis] > 1 or axis == value.axis)
        for value, labels in terms
        for axis, label in enumerate(labels)
    )
    multiplies = len(terms) > 1
    with inexact(SUM_OF_PRODUCTS if sums or len(terms) > 2 else ""):
        result = terms[0]
        for done, term in enumerate(terms[1:], 2):
            later = [label for _, labels in terms[done:] for label in labels]
            result = _summed(_product(result, term, [*output, *later]), [*output, *later])
        value = _arranged(_summed(result, output), output)
    if is_float(dtype) and (multiplies or sums) and (not sums or value.rate == Rate.FINAL):
        value = value.mapped(without_negative_zero)
    return cast(value, dtype)


def _without_repeats(value: Value, labels: Labels) -> Term:
    for label, count in Counter(labels).items():
        if count > 1:
            first, second = [axis for axis, each in enumerate(labels) if each == label][:2]
            rest = [each for axis, each in enumerate(labels) if axis not in (first, second)]
            return _without_repeats(
                value_of(np.diagonal(Tracer(value), 0, first, second)), [*rest, label]
            )
    return value, labels


def _arranged(term: Term, order: Labels) -> Value:
    value, labels = term
    value = layout.transposed(value, [labels.index(label) for label in order if label in labels])
    return layout.expanded(value, tuple(k for k, label in enumerate(order) if label not in labels))


def _product(left: Term, right: Term, kept: Labels) -> Term:
    present = [*left[1], *right[1]]
    order = list(dict.fromkeys([*(label for label in kept if label in present), *present]))
    factors: list[Any] = [Tracer(_arranged(term, order)) for term in (left, right)]
    return value_of(factors[0] * factors[1]), order


def _summed(term: Term, kept: Labels) -> Term:
    value, labels = term
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    if axes:
        value = reduced(operator_of(np.add, value.dtype), value, axes)
    return value, [label for label in labels if label in kept]


def _require_same_size(a: Value, a_axis: int, b: Value, b_axis: int) -> None:
    sizes = [
        value.domain.count * value.domain.group
        if value.domain and axis == value.axis
        else lengths.length(value.shape[axis])
        for value, axis in ((a, a_axis), (b, b_axis))
    ]
    gap = sizes[0] - sizes[1]
    if gap.rise or gap.eventual:
        raise ValueError(f"shapes {a.describe()} and {b.describe()} are not aligned")
    require_length(gap, "the operands of the product differ in length")


def _batch(count: int) -> list[int]:
    """Labels for axes that broadcast, counted from the right."""
    return list(range(-count, 0))


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Operand, x2: Operand, /, *, dtype: DTypeLike | None = None) -> Value:
    a, b = value_of(x1), value_of(x2)
    if a.ndim == 0 or b.ndim == 0:
        raise ValueError("matmul does not take scalars")
    _require_same_size(a, a.ndim - 1, b, max(0, b.ndim - 2))
    rows, columns = ["i"] * (a.ndim > 1), ["j"] * (b.ndim > 1)
    terms = [(a, [*_batch(a.ndim - 2), *rows, "k"]), (b, [*_batch(b.ndim - 2), "k", *columns])]
    dtype = dtype or np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1]
    return contracted(terms, [*_batch(max(a.ndim, b.ndim) - 2), *rows, *columns], dtype)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Value:
    left, right = value_of(a), value_of(b)
    if isinstance(axes, int):
        axes = range(-axes, 0), range(axes)
    ours, theirs = (
        normalize_axis_tuple(axes[0], left.ndim),
        normalize_axis_tuple(axes[1], right.ndim),
    )
    labels = list(range(left.ndim, left.ndim + right.ndim))
    for our, their in zip(ours, theirs, strict=True):
        _require_same_size(left, our, right, their)
        labels[their] = our
    output = [label for label in (*range(left.ndim), *labels) if label not in ours]
    return contracted([(left, range(left.ndim)), (right, labels)], output)


def _define_dot(second_axis: int, *names: Any) -> None:
    @implements(*names)
    def dot(a: Operand, b: Operand) -> Any:
        left, right = (cast(value, value.dtype) for value in map(value_of, (a, b)))
        if left.ndim and right.ndim:
            return tensordot(left, right, (-1, max(second_axis, -right.ndim)))
        with inexact(SUM_OF_PRODUCTS):
            return np.multiply(Tracer(left), Tracer(right))


_define_dot(-2, np.dot, np.ndarray.dot)
_define_dot(-1, np.inner)


def conjugated(x: Any) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x


@implements(np.vdot, shared=True)
def vdot(a: Operand, b: Operand, /) -> Any:
    return np.matmul(conjugated(as_array(a).ravel()), as_array(b).ravel())


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Any:
    a, b = (np.moveaxis(as_array(x), axis, -1) for x in (x1, x2))
    return Tracer(matmul(conjugated(a)[..., None, :], b[..., None]))[..., 0, 0][()]


def _matvec(x1: Operand, x2: Operand, /) -> Any:
    return Tracer(matmul(x1, as_array(x2)[..., None]))[..., 0]


def _vecmat(x1: Operand, x2: Operand, /) -> Any:
    return vecdot(as_array(x1)[..., None], x2, axis=-2)


if hasattr(np, "matvec"):
    implements(np.matvec)(_matvec)
    implements(np.vecmat)(_vecmat)


@implements(np.einsum)
def einsum(
    subscripts: Any, *operands: Operand, dtype: DTypeLike | None = None, optimize: Any = False
) -> Any:
    if not isinstance(subscripts, str):
        refuse("np.einsum needs its subscripts as a string here", "write them as 'ij,jk->ik'")
    values = [value_of(operand) for operand in operands]
    inputs, output = einsum_labels(subscripts, [value.ndim for value in values])
    value = contracted(list(zip(values, inputs, strict=True)), output, dtype)
    is_view = len(values) == 1 and len(output) == len(set(inputs[0]))
    return as_array(operands[0]).may_alias(value) if is_view else value


def einsum_labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Of each operand's axes, and of the result's."""
    texts, arrow, result = subscripts.replace(" ", "").partition("->")
    inputs = [_labels(text, ndim) for text, ndim in zip(texts.split(","), ranks, strict=True)]
    seen = Counter(label for labels in inputs for label in labels)
    batch = sum(isinstance(label, int) for label in seen)
    if not arrow:
        result = "..." + "".join(sorted(c for c in texts if seen[c] == 1))
    output = _labels(result, len(result.replace("...", "")) + batch * ("..." in result))
    if len(set(output)) < len(output) or not set(output) <= set(seen):
        raise ValueError(f"the output of {subscripts!r} repeats a label or has a new one")
    return inputs, output


def _labels(text: str, ndim: int) -> Labels:
    before, dots, after = text.partition("...")
    spare = ndim - len(before + after)
    if spare < 0 or (spare and not dots) or set(before + after) - set(string.ascii_letters):
        raise ValueError(f"the subscripts {text!r} do not suit an operand with {ndim} axes")
    return [*before, *_batch(spare), *after]


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Operand]) -> Value:
    result = value_of(arrays[0])
    for factor in arrays[1:]:
        result = matmul(result, factor)
    return result


@implements(np.linalg.matrix_power)
def matrix_power(a: Operand, n: int) -> Value:
    if n < 1:
        refuse("np.linalg.matrix_power needs an exponent of at least 1 here", "use np.eye for 0")
    return multi_dot([a] * n)


@implements(np.linalg.vector_norm, shared=True)
def vector_norm(x: Operand, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    a = _floats(x)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    if ord is None or ord == 2:
        with inexact(SUM_OF_PRODUCTS if axis is None or a.dtype.kind == "c" else ""):
            return np.sqrt(squared(a).sum(axis, keepdims=keepdims))
    if ord == 0:
        return (a != 0).sum(axis, a.real.dtype, keepdims=keepdims)
    if ord == np.inf:
        return abs(a).max(axis, keepdims=keepdims, initial=0)
    if ord in (1, -np.inf):
        return (np.sum if ord == 1 else np.min)(abs(a), axis, keepdims=keepdims)
    return (abs(a) ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / float(ord))


@implements(np.linalg.norm, shared=True)
def norm(x: Operand, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    a = _floats(x)
    axes = axes_of(axis, a.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(a, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    if ord in (None, "fro", "f"):
        return vector_norm(a, axis=axis, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        refuse(f"the matrix norm {ord!r} needs singular values", "use 'fro', or a power iteration")
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = abs(a).sum(axes[abs(ord) != 1], keepdims=True)
    return vector_norm(sums, axis=axes, keepdims=keepdims, ord=ord * np.inf)


def _floats(x: Operand) -> Any:
    a = as_array(x)
    return a if a.dtype.kind in "fc" else a.astype(np.float64)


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
    u, v = np.moveaxis(as_array(a), axisa, -1), np.moveaxis(as_array(b), axisb, -1)
    if u.shape[-1] == v.shape[-1] == 2:
        return u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0]
    if not u.shape[-1] == v.shape[-1] == 3:
        raise ValueError("np.cross needs two vectors of three components")
    ahead, behind = [1, 2, 0], [2, 0, 1]
    product = u[..., ahead] * v[..., behind] - u[..., behind] * v[..., ahead]
    return np.moveaxis(product, -1, normalize_axis_index(axisc, product.ndim))


@implements(np.outer, np.linalg.outer, shared=True)
def outer(a: Operand, b: Operand, out: Any = None) -> Any:
    return np.multiply(as_array(a).ravel()[:, None], as_array(b).ravel(), out=out)


for _function in (np.polyval, np.polyder, np.polynomial.polynomial.polyval):
    implements(_function, shared=_function is np.polyder, module=__name__)(numpys_own(_function))
