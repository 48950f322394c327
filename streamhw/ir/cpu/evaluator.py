"""Computes a graph node by node with NumPy or CuPy, at their speed and with their rounding.

As in the interpreter, every value has a first axis of positions, of length 1 if it is no stream.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import and_
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, Port, Result
from streamhw.ir.interpret import failure
from streamhw.ir.order import reduce_axis
from streamhw.operators import identity
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.scalars import (
    BOOL,
    FLOAT32,
    FLOAT64,
    FLOAT_FORMATS,
    Bits,
    FloatType,
    IntType,
    ScalarType,
    all_ones,
    from_bits,
    scalar_type,
    signed_values,
    to_bits,
    type_name,
)

Array: TypeAlias = NDArray[Any]

_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "neg": "negative"}
_LOGIC = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "invert"}
_COMPARISONS = {"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal"}
_EXTREMES = {"min": "minimum", "max": "maximum"}
_SAME_NAME = "abs sqrt fmin fmax floor ceil trunc rint isnan isinf isfinite".split()
_FLOAT = {"div": "divide", **_ARITHMETIC, **_COMPARISONS, **_EXTREMES}
_FLOAT |= {name: name for name in (*_SAME_NAME, *OPERANDS)}

#: The bits of 2 ** -103. Floats from there up are multiples of the least normal one.
_SMALL = int(np.float32(2.0**-103).view(np.int32))
#: With no small operand, a zero from these is exact.
_NEVER_UNDERFLOW = ("add", "sub", "floor", "ceil", "trunc", "rint")


class Unsupported(Exception):
    """Why an engine does not take a graph."""


def dtype_holding(type_: ScalarType) -> np.dtype[Any]:
    if isinstance(type_, FloatType) or type_ == BOOL:
        return np.dtype(type_name(type_))
    size = max(8, 1 << (type_.width - 1).bit_length()) // 8
    return np.dtype(f"{'i' if type_.signed else 'u'}{size}")


def unflushed(xp: ModuleType, op: str, function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(xp, *arrays)`, for the graph's operator `op`, with IEEE's subnormals.

    CuPy compiles every kernel with `-ftz=true`, which flushes float32 operands and results, and
    has no switch for it. An operation that this could have changed runs on the host.
    """
    if xp is np:
        return function(np, *arrays)
    if not any(map(_has_small_values, arrays)):
        result = function(xp, *arrays)
        if result.dtype != np.float32 or op in _NEVER_UNDERFLOW:
            return result
        if not reduce(and_, (array != 0 for array in arrays), result == 0).any():
            return result
    return xp.asarray(function(np, *map(xp.asnumpy, arrays)))


def _has_small_values(array: Array) -> bool:
    """By their bits, since a comparison of floats would flush them."""
    if array.dtype != np.float32:
        return False
    magnitudes = array.view(np.int32) & 0x7FFF_FFFF
    return bool(((magnitudes > 0) & (magnitudes < _SMALL)).any())


def on_host(array: Any) -> Array:
    return np.asarray(array.get() if hasattr(array, "get") else array)


def values(bits: Bits | int, type_: ScalarType) -> Array:
    """Bit patterns, as an array of `dtype_holding(type_)`."""
    bits = np.asarray(bits, np.uint64)
    true = signed_values(bits, type_) if isinstance(type_, IntType) else bits
    return from_bits(true, dtype_holding(type_))


def wrapped(array: Array, type_: ScalarType) -> Array:
    """Integers of any dtype, wrapped to the type."""
    if type_ == BOOL:
        return array if array.dtype == bool else (array & 1).astype(bool)
    array = array.astype(dtype_holding(type_), copy=False)
    spare = 8 * array.itemsize - type_.width
    return (array << spare) >> spare if spare else array


def ufunc_name(op: str, type_: ScalarType) -> str:
    """For an associative operator, on arrays whose result is then `wrapped`."""
    return "bitwise_xor" if (op, type_) == ("add", BOOL) else (_FLOAT | _LOGIC)[op]


def operate(
    xp: ModuleType, op: str, types: tuple[ScalarType, ...], result: ScalarType, *arrays: Array
) -> Array:
    """The library's own function for a common operator; else its bit-exact model, on the host."""
    floats = {type_ for type_ in (*types, result) if isinstance(type_, FloatType)}
    if op == "select":
        choices = arrays[1:] if floats else [wrapped(each, result) for each in arrays[1:]]
        return xp.where(arrays[0], *choices)
    if floats and floats <= {FLOAT32, FLOAT64}:
        if op in _FLOAT:
            return unflushed(xp, op, lambda on, *each: getattr(on, _FLOAT[op])(*each), *arrays)
        if op == "convert" and result in floats:
            return unflushed(xp, op, lambda _, each: each.astype(dtype_holding(result)), *arrays)
    if not floats and (found := _on_integers(xp, op, types, result, arrays)) is not None:
        return found
    masks = (np.uint64(all_ones(type_)) for type_ in types)
    bits = [to_bits(on_host(array)) & mask for array, mask in zip(arrays, masks, strict=True)]
    return xp.asarray(values(operators.evaluate(op, types, result, *bits), result))


def _on_integers(
    xp: ModuleType,
    op: str,
    types: tuple[ScalarType, ...],
    result: ScalarType,
    arrays: tuple[Array, ...],
) -> Array | None:
    if op == "convert":
        return wrapped(arrays[0], result)
    if op in _LOGIC or (op in _ARITHMETIC and result != BOOL):
        function = getattr(xp, (_LOGIC | _ARITHMETIC)[op])
        return wrapped(function(*(wrapped(array, result) for array in arrays)), result)
    # An int64 and a uint64 would meet as floats.
    if np.result_type(*(array.dtype for array in arrays)).kind == "f":
        return None
    if op in _COMPARISONS or op in _EXTREMES:
        return wrapped(getattr(xp, (_COMPARISONS | _EXTREMES)[op])(*arrays), result)
    if op == "abs" and types == (result,) == (scalar_type(arrays[0].dtype),):
        return xp.abs(arrays[0])
    return None


def whole_evaluator(graph: Graph, xp: ModuleType = np) -> "Evaluator":
    """For the whole of a graph. Raises Unsupported, with the reason."""
    for node in graph.nodes():
        if isinstance(node, g.Scan):
            where = node.source.short if node.source else graph.name
            raise Unsupported(f"{where} carries state from each item to the next")
        if isinstance(node.type, FloatType) and node.type not in FLOAT_FORMATS.values():
            raise Unsupported(f"NumPy has no {type_name(node.type)}")
    if any(port.type != scalar_type(port.dtype) for port in graph.ports):
        raise Unsupported("its arguments are not in their own formats")
    return Evaluator(graph, xp)


class Evaluator:
    """A graph as a function of arrays of `xp`, which is NumPy or CuPy."""

    def __init__(self, graph: Graph, xp: ModuleType = np) -> None:
        self.graph, self.xp = graph, xp
        self.nodes = graph.nodes()
        self.tables = {
            node: xp.asarray(table) for node in self.nodes if (table := _table(node)) is not None
        }
        self._readers = Counter(operand for node in self.nodes for operand in node.operands)
        self._readers.update(graph.roots)

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        """Raises what the kernel would."""
        call = Evaluation(self, arguments)
        readers = self._readers.copy()
        for node in self.nodes:
            call.compute(node)
            for operand in node.operands:
                readers[operand] -= 1
                if not readers[operand]:
                    del call.values[operand]
        call.check()
        return [call.result(result) for result in self.graph.results]


def _table(node: g.Node) -> Array | None:
    match node:
        case g.Constant():
            return values(node.bits, node.type).reshape(1, *node.shape)
        case g.Shuffle() if node.operands[0].size > 1 or len(node.operands) > 1:
            return node.index.ravel()
    return None


def as_graph_has_it(port: Port, array: Array) -> Array:
    """With a first axis, and complex numbers as pairs."""
    items = len(array) if port.is_stream else 1
    if port.dtype.kind == "c":
        array = array.ravel().view(np.finfo(port.dtype).dtype)
    return array.reshape(items, *port.graph_shape)


def as_declared(result: Result, rows: Array) -> Array:
    """The inverse, for a result."""
    if result.dtype.kind == "c":
        rows = rows.ravel().view(result.dtype)
    shape = result.shape if result.mask is None else (-1, *result.shape)
    return rows.astype(result.dtype, copy=False).reshape(shape)


class Evaluation:
    """One call. Values that are computed elsewhere may be put into `values`."""

    def __init__(self, evaluator: Evaluator, arguments: Sequence[Array]) -> None:
        self._graph, self._xp, self._tables = evaluator.graph, evaluator.xp, evaluator.tables
        pairs = list(zip(self._graph.ports, arguments, strict=True))
        self.length = next(len(array) for port, array in pairs if port.is_stream)
        self.arguments: Mapping[str, Array] = {p.name: as_graph_has_it(p, a) for p, a in pairs}
        self._positions = self.length + self._graph.overhang
        self.values: dict[g.Node, Array] = {}

    def compute(self, node: g.Node) -> None:
        with np.errstate(all="ignore"):
            self.values[node] = self._value(node, *(self.values[each] for each in node.operands))

    def check(self) -> None:
        for check in self._graph.checks:
            if self.values[check.failed].any():
                raise failure(check)

    def result(self, result: Result) -> Array:
        rows, mask = self.values[result.value], result.mask
        if isinstance(mask, g.Span):
            rows = self._stream(rows)[mask.start : self.length + mask.overhang : mask.step]
        elif mask is not None:
            rows = self._stream(rows)[self._stream(self.values[mask])]
        return as_declared(result, rows)

    def _stream(self, value: Array) -> Array:
        return self._xp.broadcast_to(value, (self._positions, *value.shape[1:]))

    def _value(self, node: g.Node, *operands: Array) -> Array:
        xp, dtype = self._xp, dtype_holding(node.type)
        match node:
            case g.Constant():
                return self._tables[node]
            case g.Parameter(name=g.LENGTH):
                return xp.full(1, self.length, dtype)
            case g.Parameter():
                return self.arguments[node.name]
            case g.Input():
                items, extra = self.arguments[node.name], self._graph.overhang
                return (
                    xp.concatenate([items, xp.zeros((extra, *node.shape), dtype)])
                    if extra
                    else items
                )
            case g.Elementwise():
                types = tuple(operand.type for operand in node.operands)
                return operate(xp, node.op, types, node.type, *operands)
            case g.Shuffle():
                return self._shuffled(node, operands)
            case g.ReduceAxis():
                return reduce_axis(operands[0], partial(self._combined, node), -1, xp)
            case g.Gather():
                return self._gathered(node, *operands)
            case g.Span():
                inside = xp.zeros(self._positions, bool)
                inside[node.start : self.length + node.overhang : node.step] = True
                return inside
            case g.Position():
                return wrapped(xp.arange(self._positions, dtype=np.uint32), node.type)
            case g.Delay():
                before = xp.zeros((min(node.items, self._positions), *node.shape), dtype)
                return xp.concatenate([before, self._stream(operands[0])[: -node.items]])
            case g.Reduce():
                return self._reduced(node, *operands)
            case g.AssociativeScan() | g.Scatter():
                return xp.asarray(_in_order(node, *(on_host(self._stream(o)) for o in operands)))
        raise TypeError(f"{node!r} has no value here")

    def _shuffled(self, node: g.Shuffle, operands: Sequence[Array]) -> Array:
        xp, rows = self._xp, self._positions if node.rate is g.Rate.STREAM else 1
        flat = [
            xp.broadcast_to(value.reshape(len(value), operand.size), (rows, operand.size))
            for value, operand in zip(operands, node.operands, strict=True)
        ]
        if node not in self._tables:
            return xp.broadcast_to(
                flat[0].reshape(rows, *[1] * len(node.shape)), (rows, *node.shape)
            )
        joined = xp.concatenate(flat, axis=1) if len(flat) > 1 else flat[0]
        return joined.take(self._tables[node], axis=1).reshape(rows, *node.shape)

    def _gathered(self, node: g.Gather, table: Array, index: Array) -> Array:
        entries = node.operands[0].size
        rows = self._xp.arange(len(table)).reshape(-1, *[1] * len(node.shape))
        return table.reshape(len(table), entries)[rows, index.astype(np.intp).clip(0, entries - 1)]

    def _reduced(self, node: g.Reduce, value: Array, mask: Array) -> Array:
        """Half against half, which keeps to contiguous memory: not the hardware's order."""
        xp = self._xp
        bits = np.full((1, *node.shape), identity(node.op, node.type), np.uint64)
        total = xp.asarray(values(bits, node.type))
        counts = self._stream(mask).reshape(-1, *[1] * len(node.shape))
        terms = xp.where(counts, self._stream(value), total)
        while len(terms):
            half = len(terms) // 2
            if len(terms) % 2:
                total = self._combined(node, total, terms[-1:])
            terms = self._combined(node, terms[:half], terms[half : 2 * half])
        return total

    def _combined(self, node: g.ReduceAxis | g.Reduce, left: Array, right: Array) -> Array:
        return operate(self._xp, node.op, (node.type, node.type), node.type, left, right)


def _in_order(node: g.AssociativeScan | g.Scatter, *operands: Array) -> Array:
    """On the host, since CuPy has these for few operators and types."""
    function = getattr(np, ufunc_name(node.op, node.type))
    if isinstance(node, g.AssociativeScan):
        found = function.accumulate(operands[0], dtype=operands[0].dtype)
    else:
        index, value, _, seed = (each[operands[2]] for each in operands)
        index = index.astype(np.intp)
        found = values(np.full(node.size, node.empty, np.uint64), node.type)
        found[index[::-1]] = seed[::-1]
        function.at(found, index, value)
        found = found.reshape(1, *node.shape)
    return wrapped(found, node.type) if isinstance(node.type, IntType) else found
