"""Scalar operators as C expressions that a compiler can vectorise.

They give the operator models' bits, except where NumPy too leaves them to the platform: the sign of
a zero from min and max, and the transcendental functions.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamhw.ir.cpu.evaluator import Unsupported, dtype_holding, values
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.models.dot import grain, guard_bits
from streamhw.operators.models.exact import cast_width
from streamhw.operators.scalars import (
    BOOL,
    FLOAT32,
    FLOAT64,
    UINT64,
    FloatType,
    IntType,
    ScalarType,
    scalar_type,
)

#: The C library's name for each transcendental operator.
LIBRARY_FUNCTIONS = {op: op for op in OPERANDS} | {"arctan": "atan", "power": "pow"}

_INFIX = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
#: {0}, {1} and {2} are the operands, and {f} the suffix of a float32 function.
_FLOAT = {
    "div": "{0} / {1}",
    "neg": "-{0}",
    "abs": "__builtin_fabs{f}({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}",
    "min": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    "max": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    "fmin": "({0} < {1}) | ({1} != {1}) ? {0} : {1}",
    "fmax": "({0} > {1}) | ({1} != {1}) ? {0} : {1}",
    "fma": "__builtin_fma{f}({0}, {1}, {2})",
    "copysign": "__builtin_copysign{f}({0}, {1})",
    "fmod": "__builtin_fmod{f}({0}, {1})",
    "ldexp": "scaled({0}, CLAMPED({1}, 9999))",
    "frexp_fraction": "scaled({0}, -exponent_of({0}))",
    "frexp_exponent": "exponent_of({0})",
    "isnan": "{0} != {0}",
    "isinf": "__builtin_fabs{f}({0}) == __builtin_inf{f}()",
    "isfinite": "__builtin_fabs{f}({0}) < __builtin_inf{f}()",
    "signbit": "__builtin_copysign{f}(1, {0}) < 0",
    **{op: f"__builtin_{op}{{f}}({{0}})" for op in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{op: f"{name}{{f}}({{0}})" for op, name in LIBRARY_FUNCTIONS.items() if OPERANDS[op] == 1},
    "power": "pow{f}({0}, {1})",
}
#: Through a double, which holds every float's scaled value as a normal number: no library call.
_FLOAT32 = {
    "ldexp": "(float)({0} * AS(double, (uint64_t)(1023 + CLAMPED({1}, 300)) << 52))",
    "frexp_fraction": "({0} != 0) & (__builtin_fabsf({0}) < __builtin_inff()) ? (float)AS(double,"
    " AS(uint64_t, (double){0}) & ~(2047ull << 52) | 1022ull << 52) : {0}",
    "frexp_exponent": "({0} != 0) & (__builtin_fabsf({0}) < __builtin_inff())"
    " ? (int)(AS(uint64_t, (double){0}) >> 52 & 2047) - 1022 : 0",
}
#: What the expressions need before them. AS reads a value's bits as another type.
PRELUDE = """#include <stdint.h>
#define AS(type, value) (((union { __typeof__(value) from; type to; }){ value }).to)
#define CLAMPED(k, most) ((k) > most ? most : (int64_t)(k) < -most ? -most : (int)(k))
#define TWO_TO(k) AS(double, (uint64_t)(1023 + (k)) << 52)
#define INLINE static inline __attribute__((always_inline))
INLINE int64_t normal_exponent(int64_t k) { k = k < 1023 ? k : 1023; return k > -1022 ? k : -1022; }
/* As ldexp. The longest step is last, so an earlier one rounds only if the result is 0 anyway. */
INLINE double scaled(double x, int64_t k) {
    int64_t last = normal_exponent(k), middle = normal_exponent(k - last);
    return x * TWO_TO(normal_exponent(k - last - middle)) * TWO_TO(middle) * TWO_TO(last);
}
/* As frexp's, with masks for choices, since GCC would make branches of them. */
INLINE int64_t exponent_of(double x) {
    int64_t lift = (int64_t)((AS(uint64_t, x) >> 52 & 2047) - 1) >> 63 & 64;
    int64_t field = AS(uint64_t, x * TWO_TO(lift)) >> 52 & 2047;
    return (field - 1022 - lift) & (-field & (field - 2047)) >> 63;
}
/* The fused dot product of operators/models/dot.py. A double holds floats' terms and sums. */
INLINE int32_t rough_exponent(float x, int32_t grain) {
    int32_t zeros = 897 - (int32_t)(AS(uint64_t, (double)x) >> 52 & 2047);
    return -126 - (zeros > 0 ? zeros / grain * grain : zeros);
}
INLINE float dotf(int count, const float* x, int grain, int places) {
    int32_t scale = -126;
    double plain = 0, total = count == 4 ? -0.0 : 0;
    _Pragma("GCC unroll 8") for (int k = 0; k < count; k += 2) {
        int32_t own = rough_exponent(x[k], grain) + rough_exponent(x[k + 1], grain);
        scale = own > scale ? own : scale;
        plain += (double)x[k] * x[k + 1];
    }
    int64_t last = (scale < 300 ? scale : 300) - places;
    _Pragma("GCC unroll 8") for (int k = 0; k < count; k += 2)
        total += __builtin_trunc((double)x[k] * x[k + 1] * TWO_TO(-last));
    return __builtin_fabs(plain) < __builtin_inf() ? total * TWO_TO(last) : plain;
}
static inline double dot(int count, const double* x, int grain, int places) {
    int64_t scales[16], scale = -1022, total = 0;
    uint64_t significands[16];
    double special = 0;
    for (int k = 0; k < count; ++k) {
        int64_t zeros = -1021 - exponent_of(x[k]), lift = zeros > 0 ? zeros / grain * grain : zeros;
        int is_finite = __builtin_isfinite(x[k]);
        scales[k] = x[k] != 0 && is_finite ? -1022 - lift : -9999;
        significands[k] = is_finite ? scaled(__builtin_fabs(x[k]), 1074 + lift) : 0;
        if (!is_finite) special += x[k] * x[k ^ 1];
        if (k & 1 && scales[k - 1] + scales[k] > scale) scale = scales[k - 1] + scales[k];
    }
    for (int k = 0; k < count; k += 2) {
        int64_t cut = scale - scales[k] - scales[k + 1] + 104 - places;
        unsigned __int128 product = (unsigned __int128)significands[k] * significands[k + 1];
        int64_t term = cut < 128 ? product >> cut : 0;
        total += (x[k] < 0) != (x[k + 1] < 0) ? -term : term;
    }
    /* Rounded by hand, since a subnormal result would otherwise be rounded twice. */
    uint64_t size = total < 0 ? -total : total;
    int64_t last = scale - places, cut = 11 - __builtin_clzll(size | 1);
    if (cut < -1074 - last) cut = -1074 - last;
    if (cut > 0) size = (size + (1ull << (cut - 1)) - 1 + (size >> cut & 1)) >> cut, last += cut;
    int is_negative = total < 0 || (count == 4 && __builtin_signbit(x[0] * x[1])
                                    && __builtin_signbit(x[2] * x[3]));
    return special != 0 ? special : is_negative ? -scaled(size, last) : scaled(size, last);
}"""
#: The operands are in a type that holds them all, and {u} is an unsigned type of {w} bits.
_INTEGER = {
    "neg": "-({u}){0}",
    "not": "~({u}){0}",
    "abs": "{0} < 0 ? -({u}){0} : ({u}){0}",
    "sign": "({0} > 0) - ({0} < 0)",
    "popcount": "__builtin_popcountll({0} < 0 ? -(uint64_t){0} : (uint64_t){0})",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "shl": "({1} >= 0) & ({1} < {w}) ? ({u}){0} << ({1} & ({w} - 1)) : 0",
    "shr": "({1} >= 0) & ({1} < {w}) ? {0} >> ({1} & ({w} - 1)) : {0} < 0 ? -1 : 0",
    "floordiv": "{1} == 0 ? 0 : {1} < 0 && {1} == -1 ? -({u}){0}"
    " : ({u})({0} / {1} - ({0} % {1} != 0 && ({0} < 0) != ({1} < 0)))",
    "mod": "{1} == 0 || ({1} < 0 && {1} == -1) ? 0"
    " : {0} % {1} + ({0} % {1} != 0 && ({0} < 0) != ({1} < 0) ? {1} : 0)",
}


def storage(type_: ScalarType) -> np.dtype[Any]:
    """What holds a value in memory. A narrow integer is extended to fill it."""
    if isinstance(type_, FloatType) and type_ not in (FLOAT32, FLOAT64):
        raise Unsupported(f"C has no fast {type_.width}-bit float")
    return np.dtype(np.uint8) if type_ == BOOL else dtype_holding(type_)


def container(type_: ScalarType) -> ScalarType:
    """The type of C that holds it."""
    return type_ if type_ == BOOL else scalar_type(storage(type_))


def stored_type(type_: ScalarType) -> str:
    dtype = storage(type_)
    return {"float32": "float", "float64": "double"}.get(dtype.name, f"{dtype.name}_t")


def local_type(type_: ScalarType) -> str:
    return "_Bool" if type_ == BOOL else stored_type(type_)


def literal(bits: int, type_: ScalarType) -> str:
    value = values(bits, type_).item()
    if isinstance(type_, IntType):
        return f"(({local_type(type_)}){value % (1 << 64)}ull)"
    text = value.hex().replace("inf", "__builtin_inf()").replace("nan", '__builtin_nan("")')
    return f"(({local_type(type_)}){text})"


def expression(
    op: str, types: Sequence[ScalarType], result: ScalarType, operands: Sequence[str]
) -> str:
    """For assignment to a variable of `local_type(result)`."""
    if op == "select":
        condition, *choices = operands
        pairs = zip(choices, types[1:], strict=True)
        high, low = (each if type_ == result else _wrapped(each, result) for each, type_ in pairs)
        return f"{condition} ? {high} : {low}"
    if op == "dot":
        assert isinstance(result, FloatType)
        if result not in (FLOAT32, FLOAT64):
            raise Unsupported(f"C has no fused dot product of {result.width}-bit floats")
        factors = f"{len(operands)}, (const {stored_type(result)}[]){{{', '.join(operands)}}}"
        places = result.fraction + guard_bits(result)
        return f"dot{'f' * (result == FLOAT32)}({factors}, {grain(result)}, {places})"
    if op == "bitcast":
        return _wrapped(
            f"AS({stored_type(result)}, ({stored_type(types[0])}){operands[0]})", result
        )
    if op == "convert" and isinstance(types[0], FloatType) and isinstance(result, IntType):
        return _truncated(operands[0], types[0], result)
    if op == "convert":
        return _wrapped(operands[0], result)
    if isinstance(types[0], FloatType):
        infix = _INFIX.get(op) or _COMPARISONS.get(op)
        template = f"{{0}} {infix} {{1}}" if infix else _FLOAT[op]
        template = _FLOAT32.get(op, template) if types[0] == FLOAT32 else template
        return template.format(*operands, f="f" * (types[0] == FLOAT32))
    integers = [type_ for type_ in types if isinstance(type_, IntType)]
    return _integer_expression(op, integers, result, operands)


def _truncated(value: str, source: FloatType, result: IntType) -> str:
    """C leaves a cast that is out of range undefined, so no such value reaches one."""
    if result == BOOL:
        return f"{value} != 0"
    width, f = cast_width(result), "f" * (source == FLOAT32)
    limit = f"0x1p{width - 1}{f}"
    whole = f"(int{width}_t)(__builtin_fabs{f}({value}) < {limit} ? {value} : -{limit})"
    if result == UINT64:
        large = f"(uint64_t)({value} < 0x1p64{f} ? {value} : 0)"
        return f"{value} >= {limit} ? {large} : (uint64_t){whole}"
    return _wrapped(whole, result)


def _integer_expression(
    op: str, types: list[IntType], result: ScalarType, operands: Sequence[str]
) -> str:
    if all(type_ == BOOL for type_ in [*types, result]) and op in ("and", "or", "xor", "not"):
        return f"!{operands[0]}" if op == "not" else f" {_INFIX[op]} ".join(operands)
    common = IntType.holding(min(type_.min for type_ in types), max(type_.max for type_ in types))
    width = 32 if max(result.width, 0 if op in _INFIX else common.width) <= 32 else 64
    if op in ("add", "sub") and width == 32 and common.width <= 16:
        return _wrapped(f" {_INFIX[op]} ".join(f"(int32_t){each}" for each in operands), result)
    if op in _INFIX:
        wrapping = f" {_INFIX[op]} ".join(f"(uint{width}_t){each}" for each in operands)
        return _wrapped(wrapping, result)
    if common.width > 64:
        holder = "__int128"
    else:
        holder = stored_type(common)
    held = [f"({holder}){each}" for each in operands]
    if op in _COMPARISONS:
        return f" {_COMPARISONS[op]} ".join(held)
    if op == "abs" and common.width <= 16:
        return _wrapped(f"__builtin_abs({operands[0]})", result)
    if op in ("shl", "shr") and 0 == types[1].min <= types[1].max < width:
        shifted = f"(uint{width}_t){held[0]} <<" if op == "shl" else f"{held[0]} >>"
        return _wrapped(f"{shifted} ({held[1]} & {width - 1})", result)
    if op in ("floordiv", "mod") and not common.signed:
        sign = "/" if op == "floordiv" else "%"
        return _wrapped(f"{held[1]} ? ({holder})({held[0]} {sign} {held[1]}) : 0", result)
    return _wrapped(_INTEGER[op].format(*held, u=f"uint{width}_t", w=width), result)


def _wrapped(value: str, type_: ScalarType) -> str:
    held = stored_type(type_)
    spare = 8 * storage(type_).itemsize - type_.width
    if not spare:
        return f"({held})({value})"
    if isinstance(type_, IntType) and not type_.signed:
        return f"({held})(({held})({value}) & {type_.max}u)"
    return f"(({held})((uint{max(32, type_.width + spare)}_t)({value}) << {spare}) >> {spare})"
