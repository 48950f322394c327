"""Proofs that the generated Verilog equals SMT-LIB's floating-point theory, for all operands."""

from dataclasses import replace

import numpy as np
import pytest

from streamhw.operators import operator_for
from streamhw.operators.base import Signature, Target
from streamhw.operators.scalars import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    IntType,
    all_ones,
)
from streamhw.rtl.verilog import to_verilog
from tests.operators.oracle import expected
from tests.operators.proving import counterexample

pytestmark = pytest.mark.long

TARGET = Target("ecp5", 200)
INTEGERS = [
    IntType(8, False),
    IntType(16, True),
    IntType(32, True),
    IntType(32, False),
    INT64,
    UINT64,
]
RELATIONS = {"lt": "fp.lt", "le": "fp.leq", "eq": "fp.eq", "ne": "fp.eq"}
CLASSES = {"isnan": "fp.isNaN", "isinf": "fp.isInfinite"}
INTEGRAL = {"floor": "RTN", "ceil": "RTP", "trunc": "RTZ", "rint": "RNE"}


def literal(bits, type_):
    return f"(_ bv{bits & all_ones(type_)} {type_.width})"


def to_fp(type_, operation="to_fp"):
    return f"(_ {operation} {type_.exponent} {type_.fraction + 1})"


def zeroed(condition, x, type_):
    zero = f"({to_fp(type_)} {literal(0, type_)})"
    return f"(ite {condition} (ite (fp.isNegative {x}) (fp.neg {zero}) {zero}) {x})"


def number(port, type_):
    x = f"({to_fp(type_)} {port})"
    return x if type_.subnormals else zeroed(f"(fp.isSubnormal {x})", x, type_)


def is_float(x, type_):
    """The theory has one NaN and no bits for it, so the claim adds that ours is the stated one."""
    return f"(ite (fp.isNaN {x}) (= y {literal(type_.nan, type_)}) (= ({to_fp(type_)} y) {x}))"


def is_rounded(operation, operands, type_):
    x = f"({operation} RNE {operands})"
    if not type_.subnormals:
        least = f"({to_fp(type_)} {literal(1 << type_.fraction, type_)})"
        x = zeroed(f"(fp.lt (fp.abs ({operation} RTZ {operands})) {least})", x, type_)
    return is_float(x, type_)


def is_truncated(x, source, result):
    """The theory leaves a value out of range open; we state x86-64's."""

    def number(n):
        return f"({to_fp(source)} RNE {literal(n, IntType(66, signed=True))})"

    width = 32 if result.max < 2**31 else 64
    limit = 2 ** (width - 1)
    wrapped = f"((_ extract {result.width - 1} 0) ((_ fp.to_sbv {width}) RTZ {x}))"
    y = f"(ite (fp.lt (fp.abs {x}) {number(limit)}) {wrapped} {literal(limit, result)})"
    if result == UINT64:
        large = f"(ite (fp.lt {x} {number(2**64)}) ((_ fp.to_ubv 64) RTZ {x}) {literal(0, result)})"
        y = f"(ite (fp.geq {x} {number(limit)}) {large} {y})"
    return f"(= y {y})"


def claim(signature):
    name, source, result = signature.name, signature.operands[0], signature.result
    if isinstance(source, IntType):
        return is_rounded(
            to_fp(result, "to_fp" if source.signed else "to_fp_unsigned"), "a", result
        )
    operands = " ".join(map(number, "abc", signature.operands))
    if name in ("add", "mul"):
        return is_rounded(f"fp.{name}", operands, result)
    if name in INTEGRAL:
        return is_float(f"(fp.roundToIntegral {INTEGRAL[name]} {operands})", result)
    if result == BOOL:
        return f"(= (= y #b{int(name != 'ne')}) ({(RELATIONS | CLASSES)[name]} {operands}))"
    if isinstance(result, IntType):
        return is_truncated(operands, source, result)
    return is_rounded(to_fp(result), operands, result)


def alignments(type_):
    """For a sum, each distance between the exponents at which the significands overlap."""
    a, b = (f"((_ extract {type_.width - 2} {type_.fraction}) {port})" for port in "ab")
    field, reach = IntType(type_.exponent, signed=False), type_.fraction + 3
    gaps = {gap: f"(= (bvsub {a} {b}) {literal(gap, field)})" for gap in range(-reach, reach + 1)}
    # Equal exponents take in all pairs of subnormals, and are split again by sign and order.
    level, sign = gaps.pop(0), literal(type_.sign_bit, type_)
    opposed, ordered = f"(bvuge (bvxor a b) {sign})", f"(bvult (bvor a {sign}) (bvor b {sign}))"
    splits = [f"(not {opposed})", f"{opposed} {ordered}", f"{opposed} (not {ordered})"]
    return [*gaps.values(), *(f"(and {level} {split})" for split in splits)]


def both_normal(type_):
    low, high = literal(1 << type_.fraction, type_), literal(type_.infinity, type_)
    sizes = [f"(bvand {port} {literal(type_.sign_bit - 1, type_)})" for port in "ab"]
    return [f"(and {' '.join(f'(bvuge {size} {low}) (bvult {size} {high})' for size in sizes)})"]


CASES = {"add": alignments, "mul": both_normal}


def uniform(name, type_):
    count = 1 if name in INTEGRAL | CLASSES else 2
    return Signature(name, (type_,) * count, BOOL if name in RELATIONS | CLASSES else type_)


SIGNATURES = [
    *(uniform(name, FLOAT32) for name in ("add", *RELATIONS, *CLASSES, *INTEGRAL)),
    *(uniform(name, replace(FLOAT32, subnormals=False)) for name in RELATIONS),
    *(Signature("convert", (FLOAT32,), other) for other in (FLOAT16, FLOAT64, *INTEGERS)),
    *(Signature("convert", (other,), FLOAT32) for other in (FLOAT16, FLOAT64, *INTEGERS)),
    uniform("mul", replace(FLOAT16, subnormals=False)),
]


def refuted(signature, mutate=lambda verilog: verilog):
    operator = operator_for(signature, TARGET)
    verilog = mutate(to_verilog({"unit": operator.create()}))
    cases = CASES[signature.name](signature.result) if signature.name in CASES else []
    return counterexample(verilog, operator.latency, claim(signature), cases)


@pytest.mark.parametrize(
    "signature", SIGNATURES, ids=lambda s: f"{s.name}-{s.operands[0]}-{s.result}"
)
def test_the_netlist_equals_the_theory(signature):
    assert refuted(signature) is None


def test_a_fault_in_one_result_of_four_billion_is_found():
    signature, spoiled = uniform("add", FLOAT32), 0x40490FDB

    def mutate(verilog):
        return f"""{verilog.replace("module unit(", "module sound(")}
            module unit(input clk, rst, input [31:0] a, b, output [31:0] y);
              wire [31:0] right;
              sound adder(.clk(clk), .rst(rst), .a(a), .b(b), .y(right));
              assign y = right ^ (right == {spoiled});
            endmodule"""

    operands = np.array(refuted(signature, mutate), np.uint64)[:, None]
    assert expected(signature, *operands) == spoiled


def test_an_adder_turned_into_a_subtractor_inside_the_netlist_is_found():
    assert refuted(uniform("add", FLOAT32), lambda text: " - ".join(text.rsplit(" + ", 1)))
