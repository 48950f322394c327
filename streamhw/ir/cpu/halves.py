"""`expressions` with the 16-bit floats, which compilers do not vectorise.

Such a value is held in a float, and rounded after each operation. A float has over twice their
significant bits, so rounding twice changes no sum, product, quotient or root. Only the streams that
a call reads and writes are 16 bits wide, and they are converted a block at a time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamhw.ir.cpu import expressions
from streamhw.ir.cpu.evaluator import values
from streamhw.operators.scalars import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FloatType,
    IntType,
    ScalarType,
    to_bits,
)

#: What each one's functions in C start with.
HALVES: dict[ScalarType, str] = {FLOAT16: "half", BFLOAT16: "brain"}
#: These give a value of the format from values of it.
_EXACT = {
    *("select", "neg", "abs", "sign", "copysign", "min", "max", "fmin", "fmax"),
    *("floor", "ceil", "trunc", "rint", "fmod", "frexp_fraction"),
}

_COMMON = """#define CONVERSION static inline __attribute__((always_inline))
/* Rounds to odd, which a further rounding to fewer bits cannot tell from the exact value. */
CONVERSION float odd(double x) {
    float near = x;
    uint32_t cut = AS(uint32_t, near) - (__builtin_fabsf(near) > __builtin_fabs(x));
    return AS(float, cut | (near != x));
}"""
_FUNCTIONS = {
    FLOAT16: """/* The sum pushes out the spare bits, and the product overflows as float16 does. */
CONVERSION float half_rounded(float x) {
    int32_t scale = AS(int32_t, x) & 0x7f800000;
    scale = scale < 113 << 23 ? 113 << 23 : scale;
    scale = scale > 143 << 23 ? 143 << 23 : scale;
    float large = AS(float, scale + (27 << 22));
    float rounded = (x + large - large) * 0x1p112f * 0x1p-112f;
    return AS(float, AS(uint32_t, rounded) | AS(uint32_t, x) & 0x80000000);
}
CONVERSION float half_value(uint16_t bits) { return AS(_Float16, bits); }
CONVERSION uint16_t half_bits(float x) { return AS(uint16_t, (_Float16)x); }
#ifdef __F16C__
#include <immintrin.h>
#endif
CONVERSION void half_unpack(float *restrict to, const uint16_t *restrict from, long count) {
    long i = 0;
#ifdef __AVX512F__
    for (; i + 16 <= count; i += 16)
        _mm512_storeu_ps(to + i, _mm512_cvtph_ps(_mm256_loadu_si256((void *)(from + i))));
#elif defined __F16C__
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((void *)(from + i))));
#endif
    for (; i < count; i++) to[i] = half_value(from[i]);
}
CONVERSION void half_pack(uint16_t *restrict to, const float *restrict from, long count) {
    long i = 0;
#ifdef __AVX512F__
    for (; i + 16 <= count; i += 16)
        _mm256_storeu_si256((void *)(to + i), _mm512_cvtps_ph(_mm512_loadu_ps(from + i), 0));
#elif defined __F16C__
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(to + i), _mm256_cvtps_ph(_mm256_loadu_ps(from + i), 0));
#endif
    for (; i < count; i++) to[i] = half_bits(from[i]);
}""",
    BFLOAT16: """CONVERSION float brain_rounded(float x) {
    uint32_t bits = AS(uint32_t, x);
    return AS(float, (x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}
CONVERSION float brain_value(uint16_t bits) { return AS(float, (uint32_t)bits << 16); }
CONVERSION uint16_t brain_bits(float x) { return AS(uint32_t, x) >> 16; }
CONVERSION void brain_unpack(float *restrict to, const uint16_t *restrict from, long count) {
    for (long i = 0; i < count; i++) to[i] = brain_value(from[i]);
}
CONVERSION void brain_pack(uint16_t *restrict to, const float *restrict from, long count) {
    for (long i = 0; i < count; i++) to[i] = brain_bits(brain_rounded(from[i]));
}""",
}


def prelude(types: set[ScalarType]) -> list[str]:
    """What the C for values of these types needs, after that of `expressions`."""
    functions = [text for type_, text in _FUNCTIONS.items() if type_ in types]
    return [_COMMON, *functions] if functions else []


def held(type_: ScalarType) -> ScalarType:
    return FLOAT32 if type_ in HALVES else type_


def storage(type_: ScalarType) -> np.dtype[Any]:
    return expressions.storage(held(type_))


def container(type_: ScalarType) -> ScalarType:
    return type_ if type_ in HALVES else expressions.container(type_)


def stored_type(type_: ScalarType) -> str:
    return expressions.stored_type(held(type_))


def local_type(type_: ScalarType) -> str:
    return expressions.local_type(held(type_))


def literal(bits: int, type_: ScalarType) -> str:
    if type_ in HALVES:
        bits = int(to_bits(values(bits, type_).astype(np.float32)).item())
    return expressions.literal(bits, held(type_))


def expression(
    op: str, types: Sequence[ScalarType], result: ScalarType, operands: Sequence[str]
) -> str:
    source, name = types[0], HALVES.get(result)
    if op == "bitcast" and (name or source in HALVES):
        bits = f"{HALVES[source]}_bits({operands[0]})" if source in HALVES else operands[0]
        if name:
            return f"{name}_value({bits})"
        return expressions.expression("convert", [IntType(16, signed=False)], result, [bits])
    is_wide = source == FLOAT64 or (not isinstance(source, FloatType) and source.width > 24)
    if name and op == "convert" and is_wide:
        return f"{name}_rounded(odd({operands[0]}))"
    if name and op == "fma":
        return f"{name}_rounded(odd((double){operands[0]} * {operands[1]} + {operands[2]}))"
    value = expressions.expression(op, [*map(held, types)], held(result), operands)
    return f"{name}_rounded({value})" if name and op not in _EXACT else value
