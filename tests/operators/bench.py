"""Many operators' Verilog in one compiled simulator, with whole arrays in and out.

    bench = Bench(operators)              # compiles once; later runs find it in the cache
    bench.run(operator, a, b)             # the RTL's results
    bench.check(operator, a, b)           # fails unless they equal the model's, bit for bit

Operands enter in consecutive cycles and each result is read exactly `latency` cycles later, so a
wrong latency shows as wrong results. Registers start with random bits.
"""

import ctypes
from pathlib import Path

import numpy as np

from streamhw.operators.base import PORTS
from streamhw.operators.primitives import simulation_models
from streamhw.rtl.verilog import to_verilog
from streamhw.util.cache import cached_directory, digest
from streamhw.util.programs import run_program

_HARNESS = """
#include "Vbench.h"
static const uint64_t* at(const uint64_t* operands, size_t count, size_t port, size_t item) {
    return operands + port * count + (item < count ? item : 0);
}
extern "C" void run(int which, size_t lag, size_t ports, size_t count, const uint64_t* operands,
                    uint64_t* y) {
    VerilatedContext context;
    context.threads(1);
    context.randReset(2);
    context.randSeed(1);
    Vbench bench{&context};
    CData* clocks[] = {CLOCKS};
    for (CData* clock : clocks) *clock = 0;
    for (size_t cycle = 0; cycle < count + lag; ++cycle) {
        QData* inputs[] = {INPUTS};
        for (size_t k = 0; k < ports; ++k) *inputs[k] = *at(operands, count, k, cycle);
        *clocks[which] = 0;
        bench.eval();
        *clocks[which] = 1;
        bench.eval();
        if (cycle >= lag) y[cycle - lag] = bench.y;
    }
}
"""
# Without the limit, a wide table's contents become so much C++ that it dominates the compile.
_VERILATOR = "verilator --cc --top-module bench --expand-limit 2 -Wno-fatal -Wno-lint -Wno-style"


def _top(operators):
    """Each operator has a clock of its own, so that the simulator leaves the others alone."""
    clocks = "".join(f"input clk{index}, " for index in range(len(operators)))
    lines = [f"module bench({clocks}input [63:0] {', '.join(PORTS)}, output reg [63:0] y);"]
    for index, operator in enumerate(operators):
        ports = [f".clk(clk{index})", ".rst(1'b0)"] if operator.latency else []
        for port, type_ in zip(PORTS, operator.signature.operands, strict=False):
            lines.append(f"reg [{type_.width - 1}:0] {port}{index};")
            lines.append(f"always @(posedge clk{index}) {port}{index} <= {port};")
            ports.append(f".{port}({port}{index})")
        lines.append(f"wire [{operator.signature.result.width - 1}:0] y{index};")
        lines.append(f"operator{index} unit{index}({', '.join(ports)}, .y(y{index}));")
        lines.append(f"always @(posedge clk{index}) y <= y{index};")
    return "\n".join([*lines, "endmodule\n"])


def _compiler():
    include = Path(run_program(["verilator", "--getenv", "VERILATOR_ROOT"]).strip(), "include")
    return ["g++", "-std=c++17", "-fPIC", "-w", f"-I{include}", f"-I{include / 'vltstd'}"]


def _compile(verilog, count, optimise):
    version = run_program(["verilator", "--version"])
    harness = _HARNESS.replace("CLOCKS", ", ".join(f"&bench.clk{i}" for i in range(count)))
    harness = harness.replace("INPUTS", ", ".join(f"&bench.{port}" for port in PORTS))

    def compile_runtime(directory):
        sources = "#include <verilated.cpp>\n#include <verilated_threads.cpp>\n"
        (directory / "runtime.cpp").write_text(sources)
        run_program([*_compiler(), "-c", "runtime.cpp"], directory)

    def compile_bench(directory):
        runtime = cached_directory("operator-bench", digest(version), compile_runtime)
        (directory / "bench.v").write_text(verilog)
        run_program(
            [*_VERILATOR.split(), "--Mdir", ".", "--prefix", "Vbench", "bench.v"], directory
        )
        sources = "".join(f'#include "{path.name}"\n' for path in sorted(directory.glob("*.cpp")))
        (directory / "all.cpp").write_text(sources + harness)
        flags = [optimise, "-shared", "-fvisibility-inlines-hidden", "-pthread", "-o", "bench.so"]
        run_program([*_compiler(), *flags, "all.cpp", runtime / "runtime.o"], directory)

    key = digest(version, verilog, harness, _VERILATOR, optimise)
    return ctypes.CDLL(str(cached_directory("operator-bench", key, compile_bench) / "bench.so"))


def assert_same(what, operands, actual, expected):
    wrong = np.flatnonzero(actual != expected)
    cases = [
        f"({', '.join(hex(operand[at]) for operand in operands)}) gave {actual[at]:#x}, "
        f"not {expected[at]:#x}"
        for at in wrong[:5]
    ]
    assert not wrong.size, f"{what}: {wrong.size} of {actual.size} wrong: {'; '.join(cases)}"


class Bench:
    def __init__(self, operators, *, optimise="-Og"):
        self._index = {operator: at for at, operator in enumerate(dict.fromkeys(operators))}
        modules = {f"operator{at}": operator.create() for operator, at in self._index.items()}
        verilog = _top(list(self._index)) + to_verilog(modules)
        self._library = _compile(verilog + simulation_models(verilog), len(modules), optimise)

    def run(self, operator, *operands):
        ports = np.array(operands, np.uint64, order="C")
        results = np.empty(ports.shape[1], np.uint64)
        self._library.run(
            self._index[operator],
            ctypes.c_size_t(operator.latency + 1),
            ctypes.c_size_t(len(ports)),
            ctypes.c_size_t(results.size),
            ctypes.c_void_p(ports.ctypes.data),
            ctypes.c_void_p(results.ctypes.data),
        )
        return results

    def check(self, operator, *operands):
        """Returns the results. Constant and repeated operands are put in as the signature says."""
        operands = as_declared(operator.signature, operands)
        results = self.run(operator, *operands)
        assert_same(operator.module_name, operands, results, operator.model(*operands))
        return results


def as_declared(signature, operands):
    operands = list(operands)
    for at, constant in enumerate(signature.constants):
        if constant is not None:
            operands[at] = np.full_like(operands[at], constant)
    if signature.square:
        operands[1::2] = operands[:-1:2]
    return operands
