"""Accumulating into bins."""

import functools
import math
import operator
from typing import Any

import numpy as np

from streamhw import operators
from streamhw.frontend import alignment, builder, views
from streamhw.frontend.context import inexact, refuse
from streamhw.frontend.indexing import LookedUp
from streamhw.frontend.library.gathers import searchsorted
from streamhw.frontend.library.reductions import OPEN_ORDER
from streamhw.frontend.library.ufuncs import ASSOCIATIVE, operator_of
from streamhw.frontend.registry import implements, name_of
from streamhw.frontend.tracer import Operand, Tracer, as_array, require_never, value_of
from streamhw.frontend.values import Value, cast, constant, is_float
from streamhw.ir import nodes
from streamhw.ir.nodes import Node, Rate
from streamhw.operators.scalars import BOOL, FloatType, to_bits
from streamhw.util.errors import LimitError


def at(function: np.ufunc, a: Operand, indices: Any, b: Operand, /) -> None:
    if not isinstance(a, Tracer):
        refuse("these bins were made by code that cannot be traced", "make them with np.zeros")
    bins = a.value
    terms = _in_dtype_of(bins, function, value_of(b))
    if function is np.subtract:
        function, terms = np.add, value_of(np.negative(Tracer(terms)))
    *slices, view = a.views_for(indices)
    if slices:
        refuse(f"{name_of(function)}.at cannot slice the stream or take a mask", "use += instead")
    if isinstance(view, LookedUp):
        flat = view.flat_index(bins if bins.domain else constant(np.empty(bins.shape, bool)))[1]
    elif bins.domain is None and isinstance(view, views.Moved):
        flat = view.get(constant(builder.numbering(bins.shape)))
    else:
        refuse(f"{name_of(function)}.at needs integer indices here", "use += on the slice")
    flat, terms = alignment.fitted(flat, terms)
    if flat.domain and flat.domain.streaming and not bins.domain:
        a.store(scattered(function, bins, flat, terms))
    else:
        a.store(_one_by_one(function, bins, flat, terms))


def _in_dtype_of(bins: Value, function: np.ufunc, terms: Value) -> Value:
    """The terms in the bins' dtype, where that gives what NumPy's wider arithmetic does."""
    narrow = cast(cast(terms, terms.dtype), bins.dtype)
    wraps = function in (np.add, np.subtract, np.multiply) and bins.dtype.kind in "iu"
    if terms.known is not None and narrow.known is not None and (narrow.known == terms.known).all():
        return narrow
    if np.can_cast(terms.dtype, bins.dtype) or (
        wraps and np.result_type(terms.dtype, bins.dtype).kind in "iu"
    ):
        return narrow
    refuse(
        f"{name_of(function)}.at would round or wrap {terms.dtype} values into {bins.dtype} bins",
        f"convert the values with astype(np.{bins.dtype}), or widen the bins",
    )


def _one_by_one(function: np.ufunc, bins: Value, flat: Value, terms: Value) -> Value:
    """Updates within an item."""
    if flat.domain and flat.domain.keep is not (bins.domain and bins.domain.keep):
        refuse("these indices are filtered", "give the unwanted terms a weight of zero")
    bins, flat, terms = alignment.synchronised([bins, flat, terms])
    places = builder.constant(builder.numbering(bins.shape), flat.type)
    for element in np.arange(math.prod(flat.shape)):
        pick = functools.partial(builder.pick, index=element)
        term = terms.mapped(pick).along(None, None)
        updated = value_of(function(Tracer(bins), Tracer(term)))
        bins = views.chosen(builder.apply("eq", places, pick(flat.node)), updated, bins)
    return bins


def scattered(function: np.ufunc, bins: Value, flat: Value, terms: Value) -> Value:
    """The bins after every item of the stream has updated them."""
    assert flat.domain
    op = operator_of(function, bins.dtype)
    if bins.is_complex and op != "add":
        refuse("complex bins can only be added to", "keep real bins for the two parts")
    shape = builder.squeezed(flat.shape)

    def spread(node: Node) -> Node:
        return builder.reshape(builder.broadcast(node, flat.shape), shape)

    index = spread(flat.node)
    inside = builder.both(
        builder.apply("le", builder.literal(0), flat.node),
        builder.apply("lt", flat.node, builder.literal(math.prod(bins.shape))),
    )
    mask = spread(builder.both(flat.element_mask(), builder.both(flat.domain.mask(), inside)))

    def scatter(op: str, term: Node, seed: Node, empty: int) -> Node:
        operands = index, spread(term), mask, spread(seed)
        return builder.make(
            nodes.Scatter, operands, type=term.type, shape=bins.shape, op=op, empty=empty
        )

    def updated(start: Node, term: Node, known: Any) -> Node:
        nothing = operators.identity(op, term.type)
        if not (isinstance(term.type, FloatType) and op in ("add", "mul")):
            total = scatter(op, term, builder.constant(nothing, term.type), nothing)
            return (
                total
                if known is not None and (known == nothing).all()
                else builder.apply(op, start, total)
            )
        if known is not None and (known == known.flat[0]).all():
            return scatter(op, term, builder.constant(known.flat[0], term.type), int(known.flat[0]))
        if start.rate == Rate.FINAL:
            refuse(
                "a second pass over floating-point bins adds its terms after all of the first's, "
                "which needs the whole stream first",
                "give each pass bins of its own and add them at the end, or make one pass with "
                "the indices and values stacked along axis 1",
            )
        touched = scatter("or", builder.literal(1, BOOL), builder.literal(0, BOOL), 0)
        return builder.select(
            touched, scatter(op, term, builder.gather(start, flat.node), nothing), start
        )

    starts = (
        [None] * 2 if bins.known is None else [to_bits(bins.known.real), to_bits(bins.known.imag)]
    )
    return bins.holding(*map(updated, bins.parts, terms.parts, starts))


for _function in (*ASSOCIATIVE, np.subtract):
    implements(_function.at, module=__name__)(functools.partial(at, _function))


def _counted(index: Any, weights: Any, size: int) -> Any:
    """`size` bins, which leave out an index that is outside."""
    bins = constant(np.zeros(size, np.intp if weights is None else np.float64))
    terms = cast(value_of(1 if weights is None else weights), bins.dtype)
    flat, terms = alignment.fitted(cast(value_of(index), np.intp), terms)
    along_stream = flat.domain and flat.domain.streaming
    return Tracer((scattered if along_stream else _one_by_one)(np.add, bins, flat, terms))


@implements(np.bincount)
def bincount(x: Operand, /, weights: Operand = None, minlength: int = 0) -> Any:
    index, size = as_array(x), operator.index(minlength)
    if size < 1:
        refuse(
            "without minlength, the number of bins depends on the data",
            "write np.bincount(i, minlength=k), with every index below k",
        )
    if index.ndim != 1 or is_float(index.dtype):
        raise TypeError("np.bincount takes a one-dimensional array of integers")
    require_never(index < 0, "'list' argument must have no negative elements")
    require_never(
        index >= size, f"np.bincount met an index past its {size} bins: raise minlength", LimitError
    )
    return _counted(index, weights, size)


@implements(np.histogram)
def histogram(
    a: Operand, bins: Any = 10, range: Any = None, density: bool = False, weights: Operand = None
) -> Any:
    x = as_array(a).ravel()
    even = not isinstance(bins, str) and np.ndim(bins) == 0
    if isinstance(bins, str) or (even and range is None):
        refuse(
            "choosing the bins from the data needs the whole stream first",
            "give the edges, or bins=k with range=(low, high)",
        )
    if weights is not None and not even:
        refuse("weights need bins=k and range=(low, high) here", "use np.digitize and np.bincount")
    if even:
        edges = as_array(
            np.histogram_bin_edges(
                np.zeros(0, x.dtype), operator.index(bins), np.asarray(range).tolist()
            )
        )
        x = x.astype(edges.dtype)
    else:
        edges = as_array(bins).copy()
    size = len(edges) - 1
    index = np.where(x == edges[-1], size, searchsorted(edges, x, "right")) - 1
    if weights is None:
        counts = _counted(index, None, size)
    else:
        with inexact(OPEN_ORDER):
            counts = _counted(index, as_array(weights).ravel(), size).astype(weights.dtype)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges
