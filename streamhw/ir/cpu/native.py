"""Compiles a graph's C, and calls it on arrays from any number of threads."""

import ctypes
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.ir import nodes as g
from streamhw.ir.cpu.codegen import (
    LANES,
    LIBRARY_FUNCTIONS,
    CFunction,
    fixed_values,
    generate,
    held,
    is_filtered,
    storage,
)
from streamhw.ir.cpu.evaluator import (
    Array,
    Evaluation,
    Evaluator,
    as_declared,
    dtype_holding,
    values,
)
from streamhw.ir.graph import Graph, Result
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.scalars import Bits
from streamhw.util.cache import digest
from streamhw.util.errors import InputError
from streamhw.util.machine import shared_library
from streamhw.util.programs import compiler_version

#: Nothing here lets the compiler reorder or fuse arithmetic.
_FLAGS = "-O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -w"
#: Halves GCC's time on a long loop body.
_QUICKER = "--param=max-combine-insns=2"
#: Tried in turn: glibc's vectorised mathematics, the plain library, and any processor.
_PLATFORM_FLAGS = (
    f"{_QUICKER} -march=native -DVECTOR=__attribute__((simd)) -Wl,-z,defs -lmvec -lm",
    "-march=native -DVECTOR= -lm",
    "-DVECTOR= -lm",
)
_CACHE_LINE = 64
#: The C code counts positions in an int.
_MOST_POSITIONS = (1 << 31) - 2 * LANES


def compiler_command() -> list[str]:
    return os.environ.get("CC", "").split() or ["cc"]


def compiler_key() -> str:
    """Raises ToolError if there is no compiler."""
    command = compiler_command()
    return digest(*command, compiler_version(*command), _FLAGS, *_PLATFORM_FLAGS)


def _library_source(program: CFunction) -> str:
    declarations = [
        f"VECTOR __attribute__((const)) {type_} {name}{suffix}"
        f"({', '.join([type_] * OPERANDS[op])});"
        for op, name in LIBRARY_FUNCTIONS.items()
        for type_, suffix in (("float", "f"), ("double", ""))
    ]
    arrays = "".join(f", arrays[{number}]" for number in range(len(program.arrays)))
    return "\n".join(
        [
            "#include <stdint.h>",
            *declarations,
            f"static __attribute__((noinline)) {program.source}",
            "void repeat(int times, int n, int *kept, void **arrays) {",
            f'while (times--) {{ stream(n, kept{arrays}); __asm__ volatile("" ::: "memory"); }}',
            "}",
        ]
    )


class Native:
    """A graph as native code. Raises Unsupported, or ToolError if there is no compiler."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.program = generate(graph)
        sources = {"kernel.c": _library_source(self.program)}
        flags = (f"{_FLAGS} {each}".split() for each in _PLATFORM_FLAGS)
        library = shared_library("native", "kernel.so", sources, compiler_command(), *flags)
        self.repeat = ctypes.CDLL(str(library)).repeat


class BoundCall:
    """Native code with its arrays ready. Calls on other threads run at the same time."""

    def __init__(self, native: Native, bits: dict[str, Bits], length: int) -> None:
        self._native, self._length = native, length
        program = native.program
        self._arrays = {what: self._allocate(what, bits) for what in program.arrays}
        self._kept = (ctypes.c_int * len(program.results))()
        addresses = [array.ctypes.data for array in self._arrays.values()]
        self._addresses = (ctypes.c_void_p * len(addresses))(*addresses)

    def __call__(self, times: int = 1) -> None:
        self._native.repeat(times, self._length, self._kept, self._addresses)

    def outputs(self) -> list[NDArray[Any]]:
        """The items of each stream result, then each accumulator, with a row for each item."""
        program = self._native.program
        found = []
        for result, kept in zip(program.results, self._kept, strict=True):
            if is_filtered(result):
                found.append(self._arrays[result][:kept])
            else:
                span = result.mask
                assert isinstance(span, g.Span)
                positions = slice(span.start, self._length + span.overhang, span.step)
                found.append(self._arrays[result.value][positions])
        return found + [self._arrays[accumulator][:1] for accumulator in program.accumulators]

    def _allocate(self, what: g.Node | Result, bits: dict[str, Bits]) -> NDArray[Any]:
        node, graph = held(what), self._native.graph
        is_stream = node.rate is g.Rate.STREAM or any(
            node is result.value for result in self._native.program.results
        )
        rows = self._length + graph.overhang + LANES if is_stream else 1
        dtype = storage(node.type)
        row_bytes = node.size * dtype.itemsize
        before = self._native.program.history * row_bytes * is_stream
        raw = np.zeros(before + _CACHE_LINE + rows * row_bytes, np.uint8)
        start = before + -(raw.ctypes.data + before) % _CACHE_LINE
        array = raw[start : start + rows * row_bytes].view(dtype).reshape(rows, node.size)
        if isinstance(what, g.Input):
            array[: self._length] = values(bits[what.name], node.type).reshape(-1, node.size)
        elif node.rate < g.Rate.STREAM:
            array[:] = values(fixed_values(graph, [node], bits)[0], node.type).ravel()
        return array


class NativeFunction:
    """The code does the work along the stream, and the evaluator what comes before and after."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._native = Native(graph)
        self._program = self._native.program
        self._evaluator = Evaluator(graph)
        nodes = self._evaluator.nodes
        self._before = [node for node in nodes if node.rate < g.Rate.STREAM]
        self._after = [
            n for n in nodes if n.rate is g.Rate.FINAL and n not in self._program.accumulators
        ]
        self._rows = {result.value for result in self._program.results}
        self._kept = threading.local()

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        call, program = Evaluation(self._evaluator, arguments), self._program
        if call.length + self._graph.overhang > _MOST_POSITIONS:
            raise InputError(f"native code takes at most {_MOST_POSITIONS:,} items at once")
        for node in self._before:
            call.compute(node)
        arrays = self._arrays(call.length)
        for what, array in arrays.items():
            if isinstance(what, g.Input):
                array[: call.length] = call.arguments[what.name].reshape(-1, what.size)
            elif isinstance(what, g.Node) and what.rate < g.Rate.STREAM:
                array[:] = call.values[what].reshape(1, -1)
        counts = (ctypes.c_int * len(program.results))()
        addresses = (ctypes.c_void_p * len(arrays))(*(a.ctypes.data for a in arrays.values()))
        self._native.repeat(1, call.length, counts, addresses)
        for accumulator in program.accumulators:
            total = arrays[accumulator][:1].astype(dtype_holding(accumulator.type))
            call.values[accumulator] = total.reshape(1, *accumulator.shape)
        for node in self._after:
            call.compute(node)
        call.check()
        kept = iter(counts)
        return [
            self._stream(result, arrays, call.length, next(kept))
            if result.mask
            else call.result(result)
            for result in self._graph.results
        ]

    def _stream(
        self, result: Result, arrays: dict[g.Node | Result, Array], length: int, kept: int
    ) -> Array:
        if is_filtered(result):
            rows = arrays[result][:kept]
        else:
            span = result.mask
            assert isinstance(span, g.Span)
            rows = arrays[result.value][span.start : length + span.overhang : span.step]
        return as_declared(result, rows.copy())

    def _arrays(self, length: int) -> dict[g.Node | Result, Array]:
        """This thread's, kept from call to call since fresh memory is slow to touch."""
        if getattr(self._kept, "length", -1) < length:
            self._kept.arrays = {
                what: self._array(held(what), length) for what in self._program.arrays
            }
            self._kept.length = length
        arrays: dict[g.Node | Result, Array] = self._kept.arrays
        return arrays

    def _array(self, node: g.Node, length: int) -> Array:
        """The code may read rows before the first, and up to a round of lanes past the last."""
        if node.rate is not g.Rate.STREAM and node not in self._rows:
            return np.zeros((1, node.size), storage(node.type))
        before = self._program.history
        rows = before + length + self._graph.overhang + LANES
        return np.zeros((rows, node.size), storage(node.type))[before:]
