"""ECP5 cells that tuned operators instantiate, and our own models for simulating them."""

import re
from collections.abc import Callable, Sequence
from importlib.resources import files

from amaranth.hdl import Cat, ClockSignal, Const, Instance, Module, Shape, Signal, Value

from streamhw.operators.base import Cost
from streamhw.operators.expressions import resize
from streamhw.operators.pipelining import Pipeline

_CELLS = ("CCU2C", "MULT18X18D")
_PORT_BITS = 18
#: Routes to a DSP block are long. With them: into its input register, through the multiplier into
#: its output register, and out of that, each beyond what a fabric register costs.
_TO_INPUT_NS, _TO_OUTPUT_NS, _FROM_OUTPUT_NS = 0.9, 4.2, 0.6
#: (A & B) ^ (C & D). Its low four bits are also the carry that A & B generates.
_TWO_PRODUCTS = 0x7888
#: A ^ C: with one signal on both, nothing passes and that signal is the carry.
_CARRY_IN = 0x5A5A


def simulation_models(verilog: str) -> str:
    """Verilog for the primitives that `verilog` instantiates. Yosys reads only their ports."""
    used = [cell for cell in _CELLS if re.search(rf"^\s*{cell}\s*#\(", verilog, re.MULTILINE)]
    return "".join(map(_model, used))


def _model(cell: str) -> str:
    """Guarded, since each design in a simulation brings its own copy."""
    text = (files(__name__) / f"{cell}.v").read_text(encoding="utf-8")
    return f"`ifndef STREAMHW_{cell}\n`define STREAMHW_{cell}\n{text}`endif\n"


def available(p: Pipeline) -> bool:
    return p.target.primitives and p.target.family == "ecp5"


def registered_product(p: Pipeline, a: Value, b: Value) -> Value:
    """`a * b` from a MULT18X18D with its output register, and its input registers if needed."""
    is_direct = p.budget_ns >= (2 * _TO_OUTPUT_NS if p.products_wait else _TO_OUTPUT_NS)
    registers = ["OUTPUT"] if is_direct else ["INPUTA", "INPUTB", "OUTPUT"]

    def build(m: Module, a: Value, b: Value) -> Value:
        product = Signal(2 * _PORT_BITS, name="dsp")
        ports = {"CLK0": ClockSignal(), "CE0": Const(1), "RST0": Const(0)}
        for port, value in (("A", a), ("B", b)):
            ports |= {f"{port}{i}": bit for i, bit in enumerate(resize(value, _PORT_BITS))}
            ports |= {f"SIGNED{port}": Const(value.shape().signed), f"SOURCE{port}": Const(0)}
        ports |= {f"C{i}": Const(0) for i in range(_PORT_BITS)}
        m.submodules += Instance(
            "MULT18X18D",
            *(("p", f"REG_{register}_CLK", "CLK0") for register in registers),
            *(("i", port, value) for port, value in ports.items()),
            *(("o", f"P{i}", bit) for i, bit in enumerate(product)),
        )
        return product

    delay, cycles = (_TO_OUTPUT_NS, 1) if registers == ["OUTPUT"] else (_TO_INPUT_NS, 2)
    shape = (a * b).shape()
    return p.block("product", build, [a, b], shape, Cost(dsp=1), delay, cycles, _FROM_OUTPUT_NS)


def gated_sum(
    p: Pipeline, a: Value, gate: Callable[..., int], inputs: Sequence[Value], carry: Value
) -> Value:
    """`a + gate(*inputs) + carry`, in the width of `a`, with each bit's gate in the chain's LUT.

    The gate has three inputs, and gives 0 where the last two are 0: a LUT's lowest quarter is then
    `a`, which is the carry out wherever none passes.
    """
    table = sum((at & 1 ^ gate(at >> 1 & 1, at >> 2 & 1, at >> 3)) << at for at in range(16))

    def build(m: Module, carry: Value, *operands: Value) -> Value:
        # A place below bit 0 brings the carry in.
        first = (carry, Const(0), carry, Const(0))
        places = [(_CARRY_IN, first), *((table, bits) for bits in zip(*operands, strict=True))]
        return _chain(m, places)[1 : 1 + len(a)]

    width = len(a) + 2 - len(a) % 2
    delay = p.family.chain_ns(width) + p.family.fanout_ns
    return p.block("sum", build, [carry, a, *inputs], Shape(len(a)), Cost(lut=width), delay)


def _chain(m: Module, places: Sequence[tuple[int, Sequence[Value]]]) -> Value:
    """The sums of a carry chain, from each place's truth table and its four inputs."""
    places = [*places, places[-1]] if len(places) % 2 else places
    carry, sums = Const(0), []
    for low in range(0, len(places), 2):
        pair, carry_out = Signal(2, name="pair"), Signal(name="carry")
        ports = [("i", "CIN", carry), ("o", "COUT", carry_out)]
        for half, (table, inputs) in enumerate(places[low : low + 2]):
            ports += [("i", f"{pin}{half}", v) for pin, v in zip("ABCD", inputs, strict=True)]
            ports += [("o", f"S{half}", pair[half]), ("p", f"INJECT1_{half}", "NO")]
            ports += [("p", f"INIT{half}", Const(table, 16))]
        m.submodules += Instance("CCU2C", *ports)
        carry = carry_out
        sums.append(pair)
    return Cat(sums)


def two_rows(p: Pipeline, wide: Value, bits: Value) -> Value:
    """Unsigned `wide` times two `bits`, with both rows' AND gates inside one carry chain."""
    width = len(wide) + 2 + len(wide) % 2

    def build(m: Module, wide: Value, bits: Value) -> Value:
        single, double = resize(wide, width), resize(wide.shift_left(1), width)
        rows = zip(single, double, strict=True)
        return _chain(m, [(_TWO_PRODUCTS, (x, bits[0], y, bits[1])) for x, y in rows])

    delay = p.family.chain_ns(width) + p.family.lut_ns / 2
    return p.block("rows", build, [wide, bits], Shape(len(wide) + 2), Cost(lut=width), delay)
