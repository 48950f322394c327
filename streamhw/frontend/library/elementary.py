"""Powers, and functions built from the transcendental operators."""

import math
from typing import Any

import numpy as np

from streamhw.frontend.context import inexact
from streamhw.frontend.library.arithmetic import in_float32, uniform
from streamhw.frontend.library.ufuncs import TRANSCENDENTAL, operate, ufunc
from streamhw.frontend.registry import implements
from streamhw.frontend.scope import numpys_own
from streamhw.frontend.tracer import Operand, as_array, require_never, value_of
from streamhw.frontend.values import is_float
from streamhw.ir.bounds.balls import POWER_OF_A_HALF

POWER = "a floating-point power"

#: Each product's rounding adds up to a place, so other whole exponents go to the power operator.
_MULTIPLIED_OUT = (-2, -1, 3, 4)
#: Of all the multiplied-out powers in NumPy's formats, only this one's cube is finite and yet
#: overflows, since its square is rounded up.
_LAST_CUBED = float(np.cbrt(np.float64(np.finfo(np.float32).max)).astype(np.float32))
#: Beside this 1 is nothing. In a narrow format it is infinite, and an overflow must tell instead.
_HUGE = 2.0**60
LN2 = math.log(2)


def whole_power(x: Any, exponent: int) -> Any:
    """By repeated squaring, for an exponent of at least 0."""
    if exponent < 2:
        return x if exponent else np.ones_like(x)
    root = whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _integer_power(x: Any, y: Any) -> Any:
    require_never(y < 0, "Integers to negative integer powers are not allowed.")
    if uniform(y) is not None:
        return whole_power(np.broadcast_arrays(x, y)[0], int(uniform(y)))
    if uniform(x) == 2:
        return np.ones_like(x) << y
    known = value_of(y).known
    result = np.ones_like(x)
    for bit in range(int(np.iinfo(y.dtype).max if known is None else known.max()).bit_length()):
        result, x = np.where(y >> bit & 1, result * x, result), x * x
    return result


@ufunc(np.power)
def power(x: Any, y: Any) -> Any:
    if not is_float(x.dtype):
        return _integer_power(x, y)
    if x.ndim and not y.ndim and uniform(y) == 0.5 and x.dtype in (np.float32, np.float64):
        with inexact(POWER_OF_A_HALF):
            return np.sqrt(x)
    return float_power(x, y)


@ufunc(np.float_power)
@in_float32
def float_power(x: Any, y: Any) -> Any:
    exponent, base = uniform(y), uniform(x)
    x, y = np.broadcast_arrays(x, y)
    if exponent in (0, 1, 2):
        return whole_power(x, int(exponent))
    with inexact(POWER):
        if exponent == 0.5:
            return np.where(x == -np.inf, np.inf, abs(np.sqrt(x)))
        if exponent == 3 and x.dtype == np.float32:
            last = np.copysign(np.float32(_LAST_CUBED**3), x)
            return np.where(abs(x) == _LAST_CUBED, last, x * x * x)
        if exponent in _MULTIPLIED_OUT:
            return whole_power(x if exponent > 0 else 1 / x, abs(int(exponent)))
        return np.exp2(y) if base == 2 else operate("power", x, y)


@ufunc(np.log10)
@in_float32
def log10(x: Any) -> Any:
    with inexact(TRANSCENDENTAL):
        return np.log2(x) * math.log10(2)


@ufunc(np.sinh)
@in_float32
def sinh(x: Any) -> Any:
    with inexact(TRANSCENDENTAL):
        # From half the argument, so that it does not overflow before the result does.
        rise = np.expm1(abs(x) / 2)
        root = rise + 1
        size = (rise + rise / root) * ((root + 1 / root) / 2)
    tiny_or_infinite = (abs(x) < np.finfo(x.dtype).eps) | np.isinf(root)
    return np.copysign(np.where(tiny_or_infinite, abs(x) * root, size), x)


@ufunc(np.cosh)
@in_float32
def cosh(x: Any) -> Any:
    with inexact(TRANSCENDENTAL):
        root = np.exp(abs(x) / 2)
        rising = root / 2 * root
        return rising + 0.25 / rising


@ufunc(np.tan)
@in_float32
def tan(x: Any) -> Any:
    with inexact(TRANSCENDENTAL):
        return np.sin(x) / np.cos(x)


@ufunc(np.arcsinh)
@in_float32
def arcsinh(x: Any) -> Any:
    size = abs(x)
    with inexact(TRANSCENDENTAL):
        square = size * size
        huge = (size > _HUGE) | np.isinf(square)
        excess = np.where(huge, size, size + square / (1 + np.sqrt(1 + square)))
    return np.copysign(_log1p_or_doubled(excess, huge), x)


@ufunc(np.arccosh)
@in_float32
def arccosh(x: Any) -> Any:
    above, huge = x - 1, (x > _HUGE) | np.isinf(x * 4)
    with inexact(TRANSCENDENTAL):
        excess = np.where(huge, x, above + np.sqrt(above) * np.sqrt(x + 1))
    return _log1p_or_doubled(excess, huge)


def _log1p_or_doubled(x: Any, doubled: Any) -> Any:
    logarithm = np.log1p(x)
    with inexact(TRANSCENDENTAL):
        return np.where(doubled, logarithm + LN2, logarithm)


@ufunc(np.arctanh)
@in_float32
def arctanh(x: Any) -> Any:
    size = abs(x)
    with inexact(TRANSCENDENTAL):
        return np.copysign(np.log1p(2 * size / (1 - size)) / 2, x)


@ufunc(np.arctan2)
@in_float32
def arctan2(y: Any, x: Any) -> Any:
    across, up = abs(x), abs(y)
    low, high = np.minimum(across, up), np.maximum(across, up)
    with inexact(TRANSCENDENTAL):
        angle = np.arctan(np.where(high == 0, 0, np.where(np.isinf(low), 1, low / high)))
        angle = np.where(up > across, math.pi / 2 - angle, angle)
        return np.copysign(np.where(np.signbit(x), math.pi - angle, angle), y)


def _other_leg(x: Any) -> Any:
    with inexact(TRANSCENDENTAL):
        return np.sqrt((1 - x) * (1 + x))


@ufunc(np.arcsin)
@in_float32
def arcsin(x: Any) -> Any:
    return arctan2(x, _other_leg(x))


@ufunc(np.arccos)
@in_float32
def arccos(x: Any) -> Any:
    return arctan2(_other_leg(x), x)


@ufunc(np.hypot)
@in_float32
def hypot(x: Any, y: Any) -> Any:
    larger = np.fmax(abs(x), abs(y))
    with inexact("a magnitude that NumPy computes another way"):
        _, scale = np.frexp(larger)
        a, b = np.ldexp(x, -scale), np.ldexp(y, -scale)
        length = np.ldexp(np.sqrt(a * a + b * b), scale)
    return np.where(np.isinf(larger), np.inf, length)


@ufunc(np.cbrt)
@in_float32
def cbrt(x: Any) -> Any:
    with inexact(TRANSCENDENTAL):
        third = np.frexp(x)[1] // 3
        root = np.exp2(np.log2(np.ldexp(abs(x), -3 * third)) * (1 / 3))
    return np.copysign(np.ldexp(root, third), x)


def _define_log_of_sum(function: np.ufunc, exponential: np.ufunc, log_of_base: float) -> None:
    @ufunc(function)
    @in_float32
    def log_of_sum(x: Any, y: Any) -> Any:
        excess = np.log1p(exponential(np.where(x == y, 0, -abs(x - y))))
        with inexact(TRANSCENDENTAL):
            return np.maximum(x, y) + excess * (1 / log_of_base)


_define_log_of_sum(np.logaddexp, np.exp, 1)
_define_log_of_sum(np.logaddexp2, np.exp2, LN2)

implements(np.sinc, module=__name__)(numpys_own(np.sinc))


@implements(np.angle)
def angle(z: Operand, deg: bool = False) -> Any:
    z = as_array(z)
    radians = np.arctan2(z.imag, z.real)
    return radians * (180 / math.pi) if deg else radians
