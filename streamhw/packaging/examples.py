"""Calls of a design with their right results, which come from the interpreter, not the RTL."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.api.design import Design
from streamhw.compiler.schedule.plan import Bins, Plan
from streamhw.ir.interpret import interpret
from streamhw.ir.samples import Sampler
from streamhw.util.errors import InputError

#: A long call has about this many items, or this many bytes if that is fewer.
_ITEMS, _BYTES = 101, 2048


@dataclass(frozen=True)
class Example:
    length: int
    arguments: dict[str, NDArray[Any]]
    #: As the kernel returns them.
    results: list[NDArray[Any]]


def examples(design: Design) -> list[Example]:
    """A long call, a short one and an empty one, as far as the kernel takes them."""
    graph, lanes = design.reference, design.plan.main.lanes
    sampler = Sampler(design.traced, np.random.default_rng(0))
    item_bytes = sum(
        port.dtype.itemsize * int(np.prod(port.shape)) for port in graph.ports if port.is_stream
    )
    # Past the longest window, into every lane, and ending in a beat that is not full.
    long = graph.lead + max(lanes + 1, min(_ITEMS, _BYTES // max(1, item_bytes)))
    found = []
    for length in dict.fromkeys(map(sampler.allowed_length, (long, graph.lead + 1, 0))):
        arrays = sampler.ordinary(length)
        try:
            results = interpret(graph, arrays)
        except graph.errors:
            continue
        names = (port.name for port in graph.ports)
        found.append(Example(length, dict(zip(names, arrays, strict=True)), results))
    if not found:
        raise InputError(
            f"{graph.name} rejects every sample of its arguments, so no bench can be made: "
            "give them ranges with sample=(low, high)"
        )
    return found


def most_cycles(plan: Plan, calls: list[Example]) -> int:
    """Several times what working hardware takes over these calls, on buses that pause."""
    cycles = len(calls) * sum(region.size for region in plan.accumulators + plan.parameters)
    for call in calls:
        cycles += sum(array.nbytes for array in (*call.arguments.values(), *call.results))
        for array in plan.arrays:
            beats = array.beats(call.length) + array.flush_beats
            waits = [
                accumulator
                for accumulator in array.accumulators
                if isinstance(accumulator, Bins) and accumulator.in_order
            ]
            updates = sum(
                len(accumulator.updates) * accumulator.busy_cycles for accumulator in waits
            )
            cycles += 100 + array.latency + beats * (array.ii + updates * array.lanes)
    return 5000 + 16 * cycles


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.frombuffer(array.tobytes(), np.uint8)


def settled_bits(array: NDArray[Any]) -> NDArray[np.uint8]:
    """For each byte, the bits that must match: of a NaN, only those that make it one."""
    parts = np.ascontiguousarray(array).reshape(-1).view(array.real.dtype)
    mask = np.full((len(parts), parts.itemsize), 0xFF, np.uint8)
    if (is_nan := np.isnan(parts)).any():
        mask[is_nan] = as_bytes(np.array(np.nan, parts.dtype))
    return mask.ravel()


def agree(found: NDArray[Any], expected: NDArray[Any]) -> bool:
    return (found.shape, found.dtype) == (expected.shape, expected.dtype) and not np.any(
        (as_bytes(found) ^ as_bytes(expected)) & settled_bits(expected)
    )
