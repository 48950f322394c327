"""Quotients, roots and transcendental functions of fixed-point numbers.

Each gives `point` bits after the binary point. Its caller sees to the operand's domain.
"""

import math
from dataclasses import replace

from streamhw.ir.fixed_point.numbers import MOST_BITS, Fixed, where
from streamhw.operators.elementary.tables import Real, curve, line, mp
from streamhw.operators.elementary.words import Word, normalised

#: The tables' polynomials are evaluated within 64 bits up to this precision.
MOST_PLACES = 32
#: `curve` is within about four units, so these leave a quarter of the result's last place.
_GUARD = 4
#: Up to this many integer bits, the arctangent comes straight from a table.
_ARCTAN_TABLE_BITS = 3

_CURVES = {
    "exp2": lambda x: mp.power(2, x),
    "log": lambda x: mp.log1p(x),
    "log2": lambda x: mp.log1p(x) / mp.ln2,
    "sine": lambda x: mp.sinpi(x / 2),
    "tanh": lambda x: mp.tanh(x),
    "arctan": lambda x: mp.atan(x),
}


def _curve(x: Word, name: str, point: int) -> Word:
    return curve(_CURVES[name], x, point)


def _tabulated(x: Fixed, name: str, top: int, point: int) -> Fixed:
    """Of a number from 0 to below `2**top`, with guard bits."""
    x = x.at(max(1, min(x.point, point + _GUARD)))
    return x.low_bits(top + x.point).through(_curve, name, point + _GUARD)


def quotient(a: Fixed, b: Fixed, top: int, point: int) -> tuple[Fixed, Fixed]:
    """Up to `2**top`, and a flag that it saturated there. The divider has a row for each bit.

    It is rounded to nearest, and a tie away from zero. A zero divides as the least positive number.
    """
    dividend, divisor = abs(a).at(point + 1 + b.point), abs(b)
    if not divisor.low:
        divisor = a.made("or", 1, divisor.high | 1, b.point, divisor, b.equals(0))
    high, most = dividend.high // divisor.low, (1 << max(top + point + 1, 1)) - 1
    doubled = a.made("quotient", 0, min(high, most), point + 1, dividend, divisor)
    overflows = doubled.equals(a.constant(most, point + 1)) if high > most else a.constant(0)
    return _half_up(doubled).negated_if((a < 0).differs(b < 0)), overflows


def _half_up(x: Fixed) -> Fixed:
    return (x + x.constant(1, x.point)).at(x.point - 1)


def remainder(a: Fixed, b: Fixed) -> Fixed:
    """With the sign of `a`, as C's fmod. Both have one point."""
    dividend, divisor = abs(a), abs(b)
    high = max(0, min(dividend.high, divisor.high - 1))
    return a.made("mod", 0, high, a.point, dividend, divisor).negated_if(a < 0)


def square_root(x: Fixed, point: int) -> Fixed:
    """Correctly rounded."""
    x = x.at(2 * point + 2)
    return _half_up(x.made("isqrt", math.isqrt(x.low), math.isqrt(x.high), point + 1, x))


def to_integral(op: str, x: Fixed) -> Fixed:
    if x.point <= 0 or op == "rint":
        return x.rounded(0)
    if op == "floor":
        return x.at(0)
    is_between = ~x.low_bits(x.point).equals(0)
    return x.at(0) + (is_between if op == "ceil" else is_between & (x < 0))


def _normalised(x: Word, part: int) -> Word:
    return normalised(x.scaled(x.point + 1 - x.width), x.width - 1)[part]


def split(size: Fixed) -> tuple[Fixed, Fixed]:
    """`(m, e)` with `size = m * 2**e` and m from 1 to below 2. Zero gives m = 0."""
    size = replace(size, low=0)
    significand, count = (size.through(_normalised, part) for part in range(2))
    return significand, size.constant(size.width - 1 - size.point) - count


def joined(significand: Fixed, exponent: Fixed, top: int, point: int) -> tuple[Fixed, Fixed]:
    """The inverse of `split`, below `2**top`, and a flag that it saturated there."""
    top = max(top, 1 - point)
    overflows = ~(exponent < top) & ~significand.equals(0)
    count = (exponent.constant(top - 1) - exponent).clamped(0, top + point + 1)
    largest = significand.scaled(top - 1).at(point + 1)
    size = _half_up(largest.made("shr", 0, largest.high, point + 1, largest, count))
    return where(overflows, size.constant(1 << top + point, point), size), overflows


def _times_log2_e(x: Word, point: int) -> Word:
    return line(x, 1 / mp.ln2, 0, point)


def exponential(
    x: Fixed, natural: bool, top: int, point: int, significant: int
) -> tuple[Fixed, Fixed]:
    """Below `2**top` and to at most so many `significant` bits, and a flag that it saturated."""
    log_two = math.log(2) if natural else 1.0
    places = max(1, min(top + point, significant, MOST_PLACES))
    x = x.at(max(0, min(x.point, places + _GUARD)))
    ends = (-(point + 3) * log_two, (top + 1) * log_two)
    x = x.clamped(*(math.floor(math.ldexp(end, x.point)) for end in ends))
    power = x.through(_times_log2_e, places + _GUARD) if natural else x.at(max(1, x.point))
    # The tables' own range is wider than what they give.
    most = math.floor(math.ldexp(x.high, -x.point) / log_two + 2**-4)
    exponent = power.at(0).within(power.low >> power.point, most)
    significand = _tabulated(power, "exp2", 0, places)
    significand = significand.clamped(1, (2 << significand.point) - 1)
    return joined(significand, exponent, min(top, most + 1), point)


def _times_log_two(x: Word, point: int) -> Word:
    return line(x, mp.ln2, 0, point)


def logarithm(size: Fixed, natural: bool, point: int) -> Fixed:
    point = min(point, MOST_PLACES)
    significand, exponent = split(size)
    whole = exponent.through(_times_log_two, point + _GUARD) if natural else exponent
    return (whole + _tabulated(significand, "log" if natural else "log2", 0, point)).rounded(point)


def _quarter_turns(x: Word, start: Real, point: int) -> Word:
    return line(x, 2 / mp.pi, start, point, top=2)


def sinusoid(x: Fixed, cosine: bool, point: int) -> Fixed:
    point = min(point, MOST_PLACES)
    x = x.at(min(x.point, point + _GUARD))
    turns = x.through(_quarter_turns, int(cosine), point + _GUARD)
    part = turns.low_bits(turns.point)
    mirrored = part.made("not", 0, part.high, part.point, part)
    size = _tabulated(where(turns.bit(turns.point), mirrored, part), "sine", 0, point)
    return size.rounded(point).within(0, 1 << point).negated_if(turns.bit(turns.point + 1))


def tanh(x: Fixed, point: int) -> Fixed:
    point = min(point, MOST_PLACES)
    flat = int((point + 3) * math.log(2) / 2).bit_length()
    size = _magnitude(x, flat, point + _GUARD)
    top = max(0, size.integer_bits - 1)
    return (
        _tabulated(size, "tanh", top, point).rounded(point).within(0, 1 << point).negated_if(x < 0)
    )


def arctan(x: Fixed, point: int) -> Fixed:
    point = min(point, MOST_PLACES)
    inner = min(point + 2, MOST_BITS // 2 - 2)
    size = _magnitude(x, MOST_BITS - 3 - inner, inner)
    if (top := max(0, size.integer_bits - 1)) <= _ARCTAN_TABLE_BITS:
        return _tabulated(size, "arctan", top, point).rounded(point).negated_if(x < 0)
    ratio, _ = quotient(size.minimum(1), size.maximum(1), 1, inner)
    angle = _tabulated(ratio, "arctan", 1, point)
    right = angle.constant(int(mp.nint(mp.ldexp(mp.pi, angle.point - 1))), angle.point)
    return where(size < 1, angle, right - angle).rounded(point).negated_if(x < 0)


def _magnitude(x: Fixed, top: int, point: int) -> Fixed:
    """Saturated below `2**top`, with from 1 to `point` bits after the binary point."""
    size = abs(x).rounded(point).saturated(top + 1)[0]
    return size.at(max(1, size.point))
