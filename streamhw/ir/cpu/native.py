"""Compiles a graph's C, checks it, and calls it on arrays from any number of threads."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from streamhw.ir import nodes as g
from streamhw.ir.cpu.codegen import CFunction, generate
from streamhw.ir.cpu.evaluator import (
    Array,
    Evaluation,
    Evaluator,
    Unsupported,
    as_declared,
    dtype_holding,
    values,
)
from streamhw.ir.cpu.expressions import LIBRARY_FUNCTIONS, PRELUDE
from streamhw.ir.cpu.halves import HALVES, storage
from streamhw.ir.cpu.lowering import Schedule, schedules
from streamhw.ir.cpu.nests import Buffer, Layout
from streamhw.ir.graph import Graph, every_node, in_order
from streamhw.ir.interpret import evaluate, evaluate_node
from streamhw.ir.order import order_matters
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.scalars import Bits, FloatType
from streamhw.util.errors import InputError
from streamhw.util.machine import aligned_zeros, compiler_command, shared_library

#: Nothing here lets the compiler reorder arithmetic, except in a loop that the code marks.
_FLAGS = "-O3 -fno-math-errno -fno-trapping-math -fopenmp-simd -w"
#: The first halves GCC's time on a long loop body. The others keep it from turning choices into
#: branches that it then cannot vectorise.
_GCC = "--param=max-combine-insns=2 -fno-tree-pre -fno-tree-sink"
#: On most x86 processors, separate loads are quicker than the gather instructions.
_X86 = "-mtune-ctrl=^use_gather"
_VECTORS = {
    "widest": "-mprefer-vector-width=512",
    "usual": "",
    "none": "-fno-tree-vectorize",
}
_VECTOR_LIBRARY = "-DVECTOR=__attribute__((simd)) -Wl,-z,defs -lmvec -lm"
#: Tried in turn: the widest vectors, glibc's vectorised mathematics, the plain library, and any
#: processor.
_PLATFORM_FLAGS = (
    f"{_GCC} -march=native {_X86} {{}} {_VECTOR_LIBRARY}",
    f"{_GCC} -march=native {_VECTOR_LIBRARY}",
    "-march=native -DVECTOR= -lm",
    "-DVECTOR= -lm",
)
#: The C code counts positions in an int.
_MOST_POSITIONS = (1 << 31) - 128
#: Of the largest value, where native code may round differently.
_TOLERANCE = 1e-3
_HALF_STEPS = 4


def compiled_library(source: str, fuses: bool, vectors: str, more_flags: str = "") -> ctypes.CDLL:
    """Of C that uses `expressions`, and may call a `Gemm`. Raises ToolError with no compiler."""
    declarations = [
        f"VECTOR __attribute__((const)) {type_} {name}{suffix}"
        f"({', '.join([type_] * OPERANDS[op])});"
        for op, name in LIBRARY_FUNCTIONS.items()
        for type_, suffix in (("float", "f"), ("double", ""))
    ]
    gemm = f"typedef void Gemm({', '.join(['const void *'] * 13)});"
    sources = {"kernel.c": "\n".join([PRELUDE, gemm, *declarations, source])}
    common = f"{_FLAGS} -ffp-contract={'fast' if fuses else 'off'} {more_flags}"
    flags = (f"{common} {each.format(_VECTORS[vectors])}".split() for each in _PLATFORM_FLAGS)
    library = shared_library("native", "kernel.so", sources, compiler_command(), *flags)
    return ctypes.CDLL(str(library))


def _library_source(program: CFunction) -> str:
    arrays = "".join(f", arrays[{number}]" for number in range(len(program.arrays)))
    return "\n".join(
        [
            *program.prelude,
            f"static __attribute__((noinline)) {program.source}",
            "void repeat(int times, int n, int *kept, Gemm **gemm, void **arrays) {",
            "while (times--) {",
            f'stream(n, kept, gemm{arrays}); __asm__ volatile("" ::: "memory");',
            "}}",
        ]
    )


@cache
def gemm_addresses() -> tuple[int, int]:
    """Of sgemm and dgemm in SciPy's BLAS, which exports them for Cython."""
    from scipy.linalg import cython_blas

    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))
    address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))
    single, double = (cython_blas.__pyx_capi__[each] for each in ("sgemm", "dgemm"))
    if b"char *, int *" not in name(single):
        raise Unsupported("SciPy's BLAS does not count in ints")
    return address(single, name(single)), address(double, name(double))


class Native:
    """A graph as native code. Raises Unsupported, or ToolError if there is no compiler."""

    def __init__(self, graph: Graph, schedule: Schedule | None = None) -> None:
        self.graph, self.schedule = graph, schedule or schedules(graph)[0]
        self.program = generate(graph, self.schedule)
        self.gemm = (ctypes.c_void_p * 2)(*gemm_addresses() if self.schedule.blas else ())
        source, schedule = _library_source(self.program), self.schedule
        self.library = compiled_library(source, schedule.reorders, schedule.vectors)
        self.repeat = self.library.repeat

    @property
    def fixed(self) -> list[g.Node]:
        """What the code takes that is known before the stream."""
        held = (buffer.holds for buffer in self.program.arrays)
        return [node for node in held if isinstance(node, g.Node) and node.rate < g.Rate.STREAM]


class Workspace:
    """The arrays that native code reads and writes, for streams of up to `capacity` items.

    Calls on other workspaces can run on other threads at the same time.
    """

    def __init__(self, native: Native, capacity: int) -> None:
        self.native, self.capacity = native, capacity
        #: The items in a call. It may be set to fewer than were loaded.
        self.length = 0
        program = native.program
        self.arrays = {buffer: self._array(buffer) for buffer in program.arrays}
        self._kept = (ctypes.c_int * len(program.results))()
        addresses = [array.ctypes.data for array in self.arrays.values()]
        self._addresses = (ctypes.c_void_p * len(addresses))(*addresses)

    def _array(self, buffer: Buffer) -> Array:
        """The code may read rows before the first."""
        rows = self.capacity + self.native.graph.overhang if buffer.layout is Layout.CALL else 1
        is_input = isinstance(buffer.holds, g.Input)
        dtype = dtype_holding(buffer.type) if buffer.is_packed else storage(buffer.type)
        return aligned_zeros((rows, buffer.size), dtype, is_input, buffer.history)

    def load(self, length: int, inputs: Mapping[str, Array], fixed: Mapping[g.Node, Array]) -> None:
        """An input of fewer items than `length` is repeated."""
        self.length = length
        for buffer, array in self.arrays.items():
            if isinstance(node := buffer.holds, g.Input):
                items = inputs[node.name]
                for start in range(0, length, len(items) or 1):
                    count = min(len(items), length - start)
                    array[start : start + count] = items[:count].reshape(count, node.size)
            elif isinstance(node, g.Node) and node.rate < g.Rate.STREAM:
                elements = fixed[node].ravel()
                array[0] = elements if buffer.packing is None else elements[buffer.packing]

    def __call__(self, times: int = 1) -> None:
        self.native.repeat(times, self.length, self._kept, self.native.gemm, self._addresses)

    def outputs(self) -> list[Array]:
        """The items of each stream result, then each accumulator, with a row for each item."""
        program, found = self.native.program, []
        for (result, buffer), kept in zip(program.results, self._kept, strict=True):
            if isinstance(span := result.mask, g.Span):
                count = len(range(span.start, self.length + span.overhang, span.step))
                rows = self.arrays[buffer][span.start // buffer.step :: span.step // buffer.step]
                found.append(rows[:count])
            else:
                found.append(self.arrays[buffer][:kept])
        return found + [self.arrays[buffer] for buffer in program.accumulators.values()]


def _of_length(bits: Mapping[str, Bits], length: int) -> Mapping[str, Bits]:
    return {**bits, g.LENGTH: np.array(length, np.uint64)}


def loaded(native: Native, bits: Mapping[str, Bits], length: int) -> Workspace:
    """For arguments as the interpreter takes them. Streams are repeated up to `length`."""
    graph, workspace, bits = native.graph, Workspace(native, length), _of_length(bits, length)
    inputs = {p.name: values(bits[p.name], p.type) for p in graph.ports if p.is_stream}
    fixed = {node: values(evaluate_node(graph, node, bits), node.type) for node in native.fixed}
    workspace.load(length, inputs, fixed)
    return workspace


def is_exact(graph: Graph, reorders: bool = False) -> bool:
    """Native code takes its functions from the C library, and reorders float sums of a stream."""
    return not any(
        (isinstance(node, g.Elementwise) and node.op in LIBRARY_FUNCTIONS)
        or (isinstance(node, g.Reduce) and order_matters(node.op, node.type) and not node.in_order)
        or (reorders and isinstance(node.type, FloatType))
        for node in every_node(graph)
    )


def expected_outputs(graph: Graph, bits: Mapping[str, Bits], length: int) -> list[Array]:
    """What the interpreter gives for `Workspace.outputs`."""
    results = tuple(result for result in graph.results if result.mask)
    totals = [node for node in graph.nodes() if isinstance(node, g.Reduce | g.Scatter)]
    graph = replace(graph, results=results, checks=(), accumulators=tuple(("", n) for n in totals))
    found, positions = evaluate(graph, _of_length(bits, length), length), length + graph.overhang
    expected = []
    for result in results:
        assert result.mask is not None
        kept = np.broadcast_to(found[result.mask], positions).astype(bool)
        every = np.broadcast_to(found[result.value], (positions, *result.value.shape))
        expected.append(values(every[kept], result.value.type))
    return expected + [values(found[total], total.type) for total in totals]


def agrees(
    native: Native, bits: Mapping[str, Bits], length: int, expected: Sequence[Array] | None = None
) -> bool:
    """With the interpreter, whose outputs may be given."""
    call = loaded(native, bits, length)
    call()
    exact = is_exact(native.graph, native.schedule.reorders)
    expected = expected or expected_outputs(native.graph, bits, length)
    # One step of a 16-bit float is already more than the usual tolerance.
    halves = HALVES.keys() & {node.type for node in every_node(native.graph)}
    steps = (2.0**-each.fraction for each in halves if isinstance(each, FloatType))
    tolerance = max([_TOLERANCE, *(_HALF_STEPS * step for step in steps)])
    for ours, true in zip(call.outputs(), map(np.ravel, expected), strict=True):
        if ours.size != true.size:
            return False
        if true.dtype.name in ("float16", "bfloat16"):
            ours, true = ours.astype(np.float32), true.astype(np.float32)
        if not np.array_equal(ours.ravel(), true, equal_nan=True):
            scale = float(np.abs(true[np.isfinite(true)]).max(initial=0))
            if exact or not np.allclose(ours.ravel(), true, 0, tolerance * scale, equal_nan=True):
                return False
    return True


class NativeFunction:
    """The code does the work along the stream, and the evaluator what comes before and after."""

    def __init__(self, graph: Graph, schedule: Schedule | None = None) -> None:
        if any(node.type in HALVES for node in every_node(graph)):
            raise Unsupported("its C for 16-bit floats may round unlike the hardware")
        self._graph = graph
        self._native = Native(graph, schedule)
        fixed, totals = self._native.fixed, self._native.program.accumulators
        self._evaluator = Evaluator(replace(graph, accumulators=tuple(("", n) for n in fixed)))
        self._after = [n for n in graph.nodes() if n.rate is g.Rate.FINAL and n not in totals]
        ends = [result.value for result in graph.results if not result.mask]
        ends += [check.failed for check in graph.checks]
        ends += [operand for node in self._after for operand in node.operands]
        self._before = in_order(node for node in fixed + ends if node.rate < g.Rate.STREAM)
        self._thread = threading.local()

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        call, program = Evaluation(self._evaluator, arguments), self._native.program
        if call.length + self._graph.overhang > _MOST_POSITIONS:
            raise InputError(f"native code takes at most {_MOST_POSITIONS:,} items at once")
        for node in self._before:
            call.compute(node)
        run = self._workspace(call.length)
        run.load(call.length, call.arguments, call.values)
        run()
        for node, buffer in program.accumulators.items():
            total = run.arrays[buffer].astype(dtype_holding(node.type))
            call.values[node] = total.reshape(1, *node.shape)
        for node in self._after:
            call.compute(node)
        call.check()
        streams = iter(run.outputs())
        return [
            as_declared(result, next(streams).copy()) if result.mask else call.result(result)
            for result in self._graph.results
        ]

    def _workspace(self, length: int) -> Workspace:
        """This thread's, kept from call to call since fresh memory is slow to touch."""
        kept: Workspace | None = getattr(self._thread, "workspace", None)
        if kept is None or kept.capacity < length:
            kept = self._thread.workspace = Workspace(self._native, length)
        return kept
