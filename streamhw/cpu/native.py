"""Compiling a graph's C with the system's compiler, and calling it."""

import ctypes
import os
import platform
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.cache import cached_directory, digest
from streamhw.cpu.expressions import LIBRARY_FUNCTIONS, storage, values
from streamhw.cpu.program import LANES, Program, fixed_values, generate, held, is_filtered
from streamhw.errors import ResourceError, ToolError
from streamhw.graph import nodes as g
from streamhw.graph.graph import Graph, Result
from streamhw.operators.elementary import OPERANDS
from streamhw.programs import compiler_version, package_versions, run_program
from streamhw.scalars import Bits

#: Nothing here lets the compiler reorder or fuse arithmetic.
_FLAGS = "-O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -shared -fPIC -w".split()
#: Halves GCC's time on a long loop body.
_QUICKER = "--param=max-combine-insns=2"
#: Tried in turn: glibc's vectorised mathematics, the plain library, and any processor.
_PLATFORM_FLAGS = (
    f"{_QUICKER} -march=native -DVECTOR=__attribute__((simd)) -Wl,-z,defs -lmvec -lm",
    "-march=native -DVECTOR= -lm",
    "-DVECTOR= -lm",
)
_CACHE_LINE = 64


@cache
def processor_name() -> str:
    try:
        described = Path("/proc/cpuinfo").read_text().split("model name")[1]
        return described.splitlines()[0].strip(" \t:")
    except (OSError, IndexError):
        return platform.processor() or platform.machine()


@cache
def _instruction_set() -> str:
    """What `-march=native` sees. A hypervisor may give unlike processors one name."""
    try:
        described = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        described = ""
    facts = re.findall(r"(?m)^(?:cpu family|model|flags|Features|CPU part|isa)\s*:.*", described)
    return f"{processor_name()} {facts or np.show_config('dicts').get('SIMD Extensions')}"


def machine_key() -> str:
    """For timings. Differs between machines that share a home folder, even if they are alike."""
    try:
        installation = Path("/etc/machine-id").read_text()
    except OSError:
        installation = ""
    software = package_versions("numpy", "scipy")
    return digest(installation, platform.node(), platform.release(), _instruction_set(), software)


def compiler_command() -> list[str]:
    return os.environ.get("CC", "").split() or ["cc"]


def compiler_key() -> str:
    """Raises ToolError if there is no compiler."""
    command = compiler_command()
    return digest(*command, compiler_version(*command), *_FLAGS, *_PLATFORM_FLAGS)


def _library_source(program: Program) -> str:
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


def _compile(source: str, directory: Path) -> None:
    (directory / "kernel.c").write_text(source)
    command = [*compiler_command(), *_FLAGS, "kernel.c", "-o", "kernel.so"]
    for flags in _PLATFORM_FLAGS:
        try:
            run_program([*command, *flags.split()], directory)
            return
        except ToolError as error:
            # A lack of memory or disk must not leave slower code in the cache.
            if flags is _PLATFORM_FLAGS[-1] or isinstance(error, ResourceError):
                raise


class Native:
    """A graph as native code. Raises Unsupported, or ToolError if there is no compiler."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.program = generate(graph)
        source = _library_source(self.program)
        key = digest(source, compiler_key(), _instruction_set())
        directory = cached_directory("native", key, lambda entry: _compile(source, entry))
        self.repeat = ctypes.CDLL(str(directory / "kernel.so")).repeat


class Call:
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
        """The items of each stream result, then each sink, with a row for each item."""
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
        return found + [self._arrays[sink][:1] for sink in program.sinks]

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
