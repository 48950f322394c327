"""The fixed-point format that a user names, and those that a graph's ports then have."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.graph import Check, FixedPort, FixedResult, Graph
from streamhw.ir.interpret import encode_arguments, evaluate
from streamhw.util.errors import FixedPointOverflow

#: A product of two such words is the widest integer.
MOST_WORD_BITS = 32


@dataclass(frozen=True)
class FixedFormat:
    """`q1.15` has one integer bit, which is the sign, and 15 fraction bits."""

    integer: int
    fraction: int
    #: A value that does not fit saturates, and the call goes on.
    is_quiet: bool = False
    #: The arguments of a typical call, in port order, and their digest.
    inputs: tuple[NDArray[Any], ...] = field(default=(), repr=False, compare=False)
    inputs_key: str = ""

    @property
    def width(self) -> int:
        return self.integer + self.fraction

    def fitted_to(self, inputs: Sequence[NDArray[Any]]) -> "FixedFormat":
        return replace(self, inputs=tuple(map(np.array, inputs)), inputs_key=key_of(inputs))

    def __str__(self) -> str:
        return f"q{self.integer}.{self.fraction}{':saturate' * self.is_quiet}"


def key_of(arrays: Sequence[NDArray[Any]]) -> str:
    key = hashlib.sha256()
    for each in arrays:
        key.update(repr(each.shape).encode() + each.tobytes())
    return key.hexdigest()


def top_of(magnitude: float) -> int:
    """The exponent of the least power of two that is no smaller."""
    fraction, exponent = math.frexp(magnitude)
    return exponent - (fraction == 0.5)


def port_formats(graph: Graph) -> dict[str, str]:
    """Of each argument and result that is in fixed point."""
    results = ((f"result {number}", each) for number, each in enumerate(graph.results))
    return {
        name: str(each.format)
        for name, each in (*((port.name, port) for port in graph.ports), *results)
        if isinstance(each, FixedPort | FixedResult)
    }


def overflows(graph: Graph, arrays: Sequence[NDArray[Any]]) -> list[Check]:
    """All that a call meets, where `interpret` raises only the first."""
    checks = tuple(check for check in graph.checks if check.error is FixedPointOverflow)
    if not checks:
        return []
    bits, length = encode_arguments(graph, arrays)
    values = evaluate(replace(graph, checks=checks), bits, length)
    return [check for check in checks if values[check.failed].any()]


def saturating(graph: Graph) -> Graph:
    """Without its checks for overflow."""
    checks = tuple(check for check in graph.checks if check.error is not FixedPointOverflow)
    return replace(graph, checks=checks)
