"""Which of NumPy's results agree with the interpreter's, for the arguments of one call."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.ir import nodes as g
from streamhw.ir.bounds.balls import Reals, allowed_ulps, largest, quantum
from streamhw.ir.bounds.propagation import Walk, error_bounds, exceeds
from streamhw.ir.graph import Graph, Result
from streamhw.ir.interpret import decode_result, interpret
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.scalars import (
    BOOL,
    Bits,
    FloatType,
    IntType,
    from_bits,
    scalar_type,
    to_bits,
)

Flags = NDArray[np.bool_]

_MOST = float(np.finfo(np.float64).max)


def agrees(graph: Graph, arrays: Sequence[Any], theirs: Sequence[NDArray[Any]]) -> bool:
    """Whether rounding can explain how NumPy's results differ from the interpreter's.

    Raises what the interpreter raises.
    """
    ours = interpret(graph, arrays)
    if len(ours) != len(theirs):
        return False
    pairs = [(a, as_if_weighted(b, a.dtype)) for a, b in zip(ours, theirs, strict=True)]
    if any((a.dtype, a.ndim) != (b.dtype, b.ndim) for a, b in pairs):
        return False
    if not any(exceeds(a, b, np.zeros(a.shape)).any() for a, b in pairs):
        return True
    tolerance = Tolerance(graph, arrays, extreme=True)
    return not any(tolerance.exceeded(number, *pair).any() for number, pair in enumerate(pairs))


def may_end_otherwise(graph: Graph, arrays: Sequence[Any], numpy: object) -> bool:
    """Whether values that NumPy leaves open, in an index say, explain its results or its error."""
    flags = tuple(Result(check.failed, None, np.dtype(bool), ()) for check in graph.checks)
    checks = replace(graph, results=flags, checks=())
    try:
        failed = interpret(checks, arrays)
    except graph.errors:
        return False
    is_open = [bool(bound.any()) for bound in error_bounds(checks, arrays)]
    found = list(zip(graph.checks, failed, is_open, strict=True))
    if isinstance(numpy, Exception):
        suspects = [(ours, open_) for check, ours, open_ in found if isinstance(numpy, check.error)]
        return any(is_open) and any(ours or open_ for ours, open_ in suspects)
    return any(is_open) and all(open_ for _, ours, open_ in found if ours)


def as_if_weighted(array: Any, traced: np.dtype[Any]) -> Any:
    """With weights but no items, np.bincount gives integer zeros. Ours are always floats."""
    is_quirk = array.dtype == np.int64 and traced == np.float64 and not array.any()
    return array.astype(traced) if is_quirk else array


class Tolerance:
    """The judge of one call's results. A NaN does not agree with a finite number.

    At a pole the bound is the whole range of the result's type, and only `wrong_operator` can fail.

    Arguments that are `extreme` are made to overflow and cancel. For those alone, NaN against a
    number passes where another order or rounding can cause it.
    """

    def __init__(self, graph: Graph, arrays: Sequence[Any], extreme: bool = False) -> None:
        self._results, self._extreme = graph.results, extreme
        with np.errstate(all="ignore"):
            self._any = self._numbers = Walk(graph, arrays)
            if any(np.isinf(self._any.balls[each.value].radius).any() for each in graph.results):
                self._numbers = self._any.among_numbers()

    def bound(self, number: int) -> Reals:
        """For each element of a result. An infinity counts as the number after the largest."""
        result = self._results[number]
        return _within_range(self._numbers.bound(result, as_kept=True), result)

    def unbounded(self, number: int) -> int:
        """How many elements have no bound but the whole range of their type."""
        return int(np.isinf(self._numbers.bound(self._results[number], as_kept=True)).sum())

    def exceeded(self, number: int, ours: NDArray[Any], theirs: NDArray[Any]) -> Flags:
        """Where the two disagree; one value if their elements cannot be paired."""
        result = self._results[number]
        if result.mask is not None and self._any.stream(result.mask).radius.any():
            if theirs.dtype == ours.dtype and self._filtered_alike(result, theirs):
                return np.zeros(ours.shape, bool)
            if theirs.shape != ours.shape:
                return np.asarray(True)
        may_be_nan = np.isinf(self._any.bound(result, as_kept=True))
        return self._apart(ours, theirs, self.bound(number), may_be_nan)

    def _apart(
        self, ours: NDArray[Any], theirs: NDArray[Any], bound: Reals, may_be_nan: Flags
    ) -> Flags:
        if ours.dtype.kind == "c" and (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape):
            real = self._apart(ours.real, theirs.real, bound, may_be_nan)
            return real | self._apart(ours.imag, theirs.imag, bound, may_be_nan)
        wrong = exceeds(ours, theirs, bound)
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return wrong
        type_ = scalar_type(ours.dtype)
        if not isinstance(type_, FloatType):
            return wrong & (bound < 2.0**type_.width)
        with np.errstate(all="ignore"):
            a, b = (each.astype(np.float64) for each in (ours, theirs))
            top = largest(type_)
            gap = np.minimum(np.abs(np.clip(a, -top, top) - np.clip(b, -top, top)), _MOST)
        overflows = (np.isinf(a) | np.isinf(b)) & (gap * (1 - 2.0**-19) < bound)
        nan = (np.isnan(a) | np.isnan(b)) & (self._extreme | np.isinf(a) | np.isinf(b))
        return wrong & ~(may_be_nan & (overflows | nan | (bound == _MOST) & ~np.isnan(gap)))

    def _filtered_alike(self, result: Result, theirs: NDArray[Any]) -> bool:
        """Whether they are our items in order, with or without each whose condition is unsure."""
        assert result.mask is not None
        mask, size = self._any.stream(result.mask), math.prod(result.shape)
        possible = (mask.bits != 0) | (mask.radius > 0)
        count = theirs.size // max(size, 1)
        if _places(result, count).shape != theirs.shape:
            return False
        value = self._any.stream(result.value)
        ours, theirs = (
            _items(result, decode_result(result, value.bits[possible])),
            _items(result, theirs),
        )
        wide, narrow = (
            _items(result, walk.radii_at(result, possible)) for walk in (self._any, self._numbers)
        )
        narrow = _within_range(narrow, result)

        def after(places: NDArray[np.intp], start: int, stop: int) -> NDArray[np.intp]:
            """How far into their items these of ours can lead, from each of `places`."""
            places = places[places + stop - start <= count]
            other = theirs[places[:, None] + np.arange(stop - start)]
            own = np.broadcast_to(ours[start:stop], other.shape)
            wrong = self._apart(own, other, narrow[start:stop], np.isinf(wide[start:stop]))
            return places[~wrong.any(axis=(1, 2))] + (stop - start)

        places, start = np.zeros(1, np.intp), 0
        for optional in np.flatnonzero(mask.radius[possible]).tolist():
            places, start = after(places, start, optional), optional + 1
            places = np.union1d(places, after(places, optional, start))
            places = places[count - places <= len(ours) - start]
        return count in after(places, start, len(ours))

    def wrong_operator(self) -> str:
        """A function or a cast to an integer that is not NumPy's on our own operands, if any.

        The other operators are IEEE 754's. So with none, even a result that has no useful bound
        comes from a valid evaluation.
        """
        for bits in (self._any.bits, *(step.bits for step in self._any.steps)):
            for node in bits:
                if not isinstance(node, g.Elementwise):
                    continue
                ours, *given = np.broadcast_arrays(*(bits[x] for x in (node, *node.operands)))
                with np.errstate(all="ignore"):
                    wrong, theirs = _by_numpy(node, given, ours)
                if wrong.any():
                    pairs = zip(given, node.operands, strict=True)
                    shown = (str(operators.decode(x[wrong][0], each.type)) for x, each in pairs)
                    return (
                        f"{node.op}({', '.join(shown)}) at {node.source} is "
                        f"{operators.decode(ours[wrong][0], node.type)} from the interpreter, "
                        f"but {theirs[wrong][0]} from NumPy"
                    )
        return ""


def _by_numpy(node: g.Elementwise, given: Sequence[Bits], ours: Bits) -> tuple[Flags, NDArray[Any]]:
    """Where one operator is wrong, and NumPy's values for it."""
    source, type_ = node.operands[0].type, node.type
    if node.op in OPERANDS and isinstance(type_, FloatType):
        # np.power has short cuts, and a signalling NaN special cases, that C's pow does not.
        function = np.float_power if node.op == "power" else getattr(np, node.op)
        theirs = function(*(operators.decode(bits, type_) * 1 for bits in given))
        top = largest(type_)
        a, b = (np.clip(each, -top, top) for each in (operators.decode(ours, type_), theirs))
        place = np.maximum(np.abs(b) * 2.0**-type_.fraction, quantum(type_))
        is_far = np.abs(a - b) > allowed_ulps(node.op, type_) * place
        return is_far | (np.isnan(a) != np.isnan(b)), theirs
    is_cast = node.op == "convert" and isinstance(source, FloatType) and type_ != BOOL
    if not (is_cast and isinstance(type_, IntType)):
        return np.zeros((), bool), ours
    floats = from_bits(given[0], np.dtype(f"float{source.width}"))
    theirs = floats.astype(f"{'int' if type_.signed else 'uint'}{type_.width}")
    # Out of range, NumPy's vector loops differ from its scalar ones.
    outside = ~(np.abs(floats.astype(np.float64)) < 2.0**31)
    distinct, places = np.unique(floats[outside], return_inverse=True)
    theirs[outside] = np.array([x.astype(theirs.dtype) for x in distinct], theirs.dtype)[places]
    return to_bits(theirs) != ours, theirs


def _within_range(radius: Reals, result: Result) -> Reals:
    type_ = scalar_type(result.dtype)
    whole = 2 * largest(type_) if isinstance(type_, FloatType) else 2.0**type_.width
    return np.minimum(radius, min(whole, _MOST))


def _places(result: Result, count: int) -> NDArray[np.intp]:
    """Where each element of a returned array lies among its `count` items."""
    size = count * math.prod(result.shape)
    return result.as_returned(np.arange(size).reshape(count, *result.shape))


def _items(result: Result, array: NDArray[Any]) -> NDArray[Any]:
    """A returned array, as one row for each item."""
    size = math.prod(result.shape)
    count = array.size // max(size, 1)
    return array.ravel()[np.argsort(_places(result, count).ravel())].reshape(count, size)
