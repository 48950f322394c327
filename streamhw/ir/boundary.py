"""Between a call's NumPy arrays and a graph's bit patterns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw import operators
from streamhw.ir.graph import Check, Graph, LengthRule, Result
from streamhw.ir.nodes import LENGTH, Input
from streamhw.operators.scalars import Bits, ScalarType, from_bits, scalar_type, to_bits
from streamhw.runtime.calls import as_declared, common_length


def checked_arguments(graph: Graph, given: Sequence[Any]) -> tuple[list[NDArray[Any]], int]:
    """The arguments as arrays, and the stream's length. Nothing is cast to fit."""
    arrays = [as_declared(port, each) for port, each in zip(graph.ports, given, strict=True)]
    pairs = zip(graph.ports, arrays, strict=True)
    lengths = {port.name: len(array) for port, array in pairs if port.is_stream}
    length = common_length(lengths, graph.overhang)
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
