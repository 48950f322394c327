"""Between a call's NumPy arrays and a graph's bit patterns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.ir.graph import Check, Graph, LengthRule, Port, Result
from streamhw.ir.nodes import LENGTH, MAX_POSITIONS, Input
from streamhw.operators.scalars import Bits, ScalarType, from_bits, scalar_type, to_bits
from streamhw.util.errors import InputError

_OWN_ARITHMETIC = (np.ma.MaskedArray, np.matrix)


def checked_arguments(graph: Graph, given: Sequence[Any]) -> tuple[list[NDArray[Any]], int]:
    """The arguments as arrays, and the stream's length. Nothing is cast to fit."""
    arrays = [as_declared(port, each) for port, each in zip(graph.ports, given, strict=True)]
    pairs = zip(graph.ports, arrays, strict=True)
    lengths = {port.name: len(array) for port, array in pairs if port.is_stream}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(f"the streams of one call must have one length, but {found}")
    length = max(lengths.values(), default=0)
    if length + graph.overhang >= MAX_POSITIONS:
        raise InputError(f"a call takes fewer than {MAX_POSITIONS:,} items: split the stream")
    for rule in graph.length_rules:
        if not rule.allows(length):
            raise failure(rule)
    return arrays, length


def encode_arguments(graph: Graph, arrays: Sequence[Any]) -> tuple[dict[str, Bits], int]:
    """Each argument's bits by name, and the stream's length."""
    arrays, length = checked_arguments(graph, arrays)
    bits = {
        port.name: _convert(to_bits(array), scalar_type(port.dtype), port.type)
        for port, array in zip(graph.ports, arrays, strict=True)
    }
    bits[LENGTH] = np.asarray(length, np.uint64)
    return bits, length


def decode_result(result: Result, bits: Bits, type_: ScalarType | None = None) -> NDArray[Any]:
    """The array that the kernel returns, from the bits of its elements in order.

    They have the type of the result's value, unless the hardware has narrowed it to `type_`.
    """
    shape = result.graph_shape if result.mask is None else (-1, *result.graph_shape)
    wide = _convert(bits.reshape(shape), type_ or result.value.type, scalar_type(result.dtype))
    return result.as_returned(from_bits(wide, result.dtype))


def failure(check: Check | LengthRule) -> Exception:
    return check.error(f"{check.source}: {check.message}" if check.source else check.message)


def by_step(node: Input, items: Bits, steps: int) -> Bits:
    """What an input holds at each step of each item, with shape (items, steps, node.size)."""
    flat = items.reshape(len(items), np.prod(items.shape[1:], dtype=int))
    if not node.serial:
        return np.broadcast_to(flat[:, None], (len(items), steps, node.size))
    padded = np.zeros((len(items), steps * node.size), np.uint64)
    padded[:, : flat.shape[1]] = flat
    return padded.reshape(len(items), steps, node.size)


def _convert(bits: Bits, source: ScalarType, target: ScalarType) -> Bits:
    return bits if source == target else operators.evaluate("convert", (source,), target, bits)


def as_declared(port: Port, given: Any) -> NDArray[Any]:
    if type(given) in (bool, int, float, complex) and not port.is_stream:
        given = _weak_scalar(port, given)
    if not isinstance(given, np.ndarray | np.generic) or isinstance(given, _OWN_ARITHMETIC):
        raise InputError(
            f"{port.name} is a {type(given).__name__}, but the kernel declares an array of "
            f"{port.dtype}: pass np.asarray({port.name}, np.{port.dtype})"
        )
    array = np.asarray(given)
    if array.dtype != port.dtype:
        raise InputError(
            f"{port.name} has dtype {array.dtype}, but the kernel declares {port.dtype}: "
            f"pass {port.name}.astype(np.{port.dtype}), or change the declaration"
        )
    if array.ndim < port.is_stream or array.shape[port.is_stream :] != port.shape:
        declared = str(("n", *port.shape) if port.is_stream else port.shape).replace("'", "")
        raise InputError(f"{port.name} has shape {array.shape}, but the kernel declares {declared}")
    return array


def _weak_scalar(port: Port, number: complex) -> NDArray[Any]:
    """A Python number has no dtype: as in NumPy it takes the declared one, if that is its kind."""
    real_float = port.dtype.kind in "fV" and not isinstance(number, complex)
    if real_float or np.result_type(port.dtype, number) == port.dtype:
        try:
            return np.asarray(number, port.dtype)
        except OverflowError:
            pass
    raise InputError(f"{port.name} is {number!r}, which is not a value of {port.dtype}")
