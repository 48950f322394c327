"""Compiles a graph's C, and calls it on arrays from any number of threads."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence

import numpy as np

from streamhw.ir import nodes as g
from streamhw.ir.cpu.codegen import LANES, LIBRARY_FUNCTIONS, CFunction, generate, held, storage
from streamhw.ir.cpu.evaluator import (
    Array,
    Evaluation,
    Evaluator,
    as_declared,
    dtype_holding,
    values,
)
from streamhw.ir.graph import Graph
from streamhw.ir.interpret import evaluate_node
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


class _Workspace:
    """The arrays that native code reads and writes, for streams of up to `capacity` items."""

    def __init__(self, native: Native, capacity: int) -> None:
        self.native, self.capacity, self._length = native, capacity, 0
        program = native.program
        self.arrays = {what: self._array(held(what)) for what in program.arrays}
        self._kept = (ctypes.c_int * len(program.results))()
        addresses = [array.ctypes.data for array in self.arrays.values()]
        self._addresses = (ctypes.c_void_p * len(addresses))(*addresses)

    def _array(self, node: g.Node) -> Array:
        """The code may read rows before the first, and up to a round of lanes past the last."""
        program, dtype = self.native.program, storage(node.type)
        is_stream = node.rate is g.Rate.STREAM or any(node is r.value for r in program.results)
        rows = self.capacity + self.native.graph.overhang + LANES if is_stream else 1
        row_bytes = node.size * dtype.itemsize
        before = program.history * row_bytes * is_stream
        raw = np.zeros(before + _CACHE_LINE + rows * row_bytes, np.uint8)
        start = before + -(raw.ctypes.data + before) % _CACHE_LINE
        return raw[start : start + rows * row_bytes].view(dtype).reshape(rows, node.size)

    def load(self, length: int, value: Callable[[g.Node], Array]) -> None:
        """`value` gives an input's items, or a node that is known before the stream."""
        self._length = length
        for what, array in self.arrays.items():
            if isinstance(what, g.Input):
                array[:length] = value(what).reshape(-1, what.size)
            elif isinstance(what, g.Node) and what.rate < g.Rate.STREAM:
                array[:] = value(what).reshape(1, -1)

    def __call__(self, times: int = 1) -> None:
        self.native.repeat(times, self._length, self._kept, self._addresses)

    def outputs(self) -> list[Array]:
        """The items of each stream result, then each accumulator, with a row for each item."""
        program, found = self.native.program, []
        for result, kept in zip(program.results, self._kept, strict=True):
            if isinstance(span := result.mask, g.Span):
                positions = slice(span.start, self._length + span.overhang, span.step)
                found.append(self.arrays[result.value][positions])
            else:
                found.append(self.arrays[result][:kept])
        return found + [self.arrays[accumulator][:1] for accumulator in program.accumulators]


class BoundCall(_Workspace):
    """Native code with its arguments loaded. Calls on other threads run at the same time."""

    def __init__(self, native: Native, bits: dict[str, Bits], length: int) -> None:
        def value(node: g.Node) -> Array:
            if isinstance(node, g.Input):
                return values(bits[node.name], node.type)
            return values(evaluate_node(native.graph, node, bits), node.type)

        super().__init__(native, length)
        self.load(length, value)


class NativeFunction:
    """The code does the work along the stream, and the evaluator what comes before and after."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._native = Native(graph)
        self._evaluator = Evaluator(graph)
        nodes, accumulators = self._evaluator.nodes, self._native.program.accumulators
        self._before = [node for node in nodes if node.rate < g.Rate.STREAM]
        self._after = [n for n in nodes if n.rate is g.Rate.FINAL and n not in accumulators]
        self._thread = threading.local()

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        call, program = Evaluation(self._evaluator, arguments), self._native.program
        if call.length + self._graph.overhang > _MOST_POSITIONS:
            raise InputError(f"native code takes at most {_MOST_POSITIONS:,} items at once")
        for node in self._before:
            call.compute(node)
        run = self._workspace(call.length)
        run.load(
            call.length,
            lambda node: (
                call.arguments[node.name] if isinstance(node, g.Input) else call.values[node]
            ),
        )
        run()
        for node in program.accumulators:
            total = run.arrays[node][:1].astype(dtype_holding(node.type))
            call.values[node] = total.reshape(1, *node.shape)
        for node in self._after:
            call.compute(node)
        call.check()
        streams = iter(run.outputs())
        return [
            as_declared(result, next(streams).copy()) if result.mask else call.result(result)
            for result in self._graph.results
        ]

    def _workspace(self, length: int) -> _Workspace:
        """This thread's, kept from call to call since fresh memory is slow to touch."""
        kept: _Workspace | None = getattr(self._thread, "workspace", None)
        if kept is None or kept.capacity < length:
            kept = self._thread.workspace = _Workspace(self._native, length)
        return kept
