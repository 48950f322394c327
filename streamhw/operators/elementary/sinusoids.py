"""sin and cos of any finite number, by Payne and Hanek's reduction.

x is a whole number times a power of two, so only a window of the bits of 1/pi matters to x/pi
modulo 2: those before it add whole turns, and those after it add too little.
"""

from functools import cache

from streamhw.operators.base import NoHardware
from streamhw.operators.elementary.numbers import NEVER, Number, is_below, pack, unpack
from streamhw.operators.elementary.tables import Real, curve, mp
from streamhw.operators.elementary.words import Word, constant, lookup, normalised, select
from streamhw.operators.scalars import FloatType

#: The table holds a bit of 1/pi for each exponent.
_MOST_EXPONENT_BITS = 18
#: The search for the worst argument works on this many bits of each window.
_SEARCH_BITS = 256


@cache
def _inverse_pi(places: int) -> int:
    with mp.workprec(places + 64):
        return int(mp.ldexp(1 / mp.pi, places))


def _window(type_: FloatType, exponent: int, point: int, width: int) -> int:
    """The last place of a number with this exponent field, over pi: `width` bits up to `point`."""
    most = type_.bias + 2 * _SEARCH_BITS
    places = exponent - type_.bias - type_.fraction + point
    return _inverse_pi(most) >> most - places & (1 << width) - 1


def _nearest_miss(ratio: int, one: int, limit: int) -> int:
    """The least distance of `n * ratio` from a multiple of `one`, for n from 1 to below `limit`.

    It is a remainder of Euclid's algorithm (a convergent of the continued fraction).
    """
    earlier, n, wider, distance = 0, 1, one, ratio
    while (following := earlier + wider // distance * n) < limit:
        earlier, n, wider, distance = n, following, distance, wider % distance
    return distance


@cache
def _cancelled_bits(type_: FloatType) -> int:
    """From 1 up, no x/pi is nearer than 2 to minus this to a multiple of 1/2."""
    ratios = (
        _window(type_, exponent, _SEARCH_BITS + 1, _SEARCH_BITS)
        for exponent in range(type_.bias, 2 * type_.bias + 1)
    )
    least = min(_nearest_miss(ratio, 1 << _SEARCH_BITS, 2 << type_.fraction) for ratio in ratios)
    return _SEARCH_BITS + 2 - least.bit_length()


def _half_turns(x: Number, type_: FloatType, point: int) -> Word:
    """|x|/pi modulo 2, less up to two units of `2**-point`.

    The exponent's high bits pick a stretch of 1/pi, and its low bits shift the window out of that.
    """
    places = point + type_.fraction + 1
    fine = min(max(1, type_.exponent - 4), 5)
    spare = (1 << fine) - 1
    stretches = [
        _window(type_, exponent + spare, places, places + 1 + spare)
        for exponent in range(0, 1 << type_.exponent, 1 << fine)
    ]
    stretch = lookup(x.exponent.bits(fine, type_.exponent), stretches, places)
    window = (stretch >> (x.exponent.bits(0, fine) ^ spare)).wrapped(1)
    whole = x.significand.scaled(type_.fraction)
    if not type_.subnormals and type_.bias <= point:
        whole = select(x.zero, 0, whole)
    return whole.times_wrapped(window, 1).at(point)


def _slope(quarter_turns: Real) -> Real:
    return mp.sinpi(quarter_turns / 2) / quarter_turns if quarter_turns else mp.pi / 2


def sinusoid(a: Word, type_: FloatType, cosine: bool) -> Word:
    """The distance to the nearest zero, found to full relative accuracy, times a smooth factor."""
    if type_.exponent > _MOST_EXPONENT_BITS:
        raise NoHardware(
            f"sin and cos of {type_} would need too large a table",
            f"choose a format with at most {_MOST_EXPONENT_BITS} exponent bits",
        )
    x, point = unpack(a, type_), type_.fraction + 5
    # Below 2 to this power, sin(x) rounds to x.
    linear = -(type_.fraction // 2) - 1
    passes = not cosine and linear > 1 - type_.bias
    smallest = linear if passes else 0 if cosine else 1 - type_.bias - type_.fraction
    zeros = max(_cancelled_bits(type_), 2 - smallest)
    turns = _half_turns(x, type_, zeros + point - 1)
    if cosine:
        turns += constant(1, 1)
    beyond = turns.bits(turns.point - 1, turns.point)
    distance = turns.flipped_if(beyond).wrapped(-1).scaled(1)
    leading, count = normalised(distance.scaled(1), most=zeros - 2)
    size = leading.at(point - 1) * curve(_slope, distance.at(point), point)
    significand, short = normalised(size.scaled(-1), most=2)
    result = Number(
        sign=turns.bits(turns.point, turns.point + 1) ^ (0 if cosine else x.sign),
        exponent=constant(type_.bias) - count - short,
        significand=significand,
        zero=NEVER if cosine else x.zero,
        nan=x.nan | x.infinite,
    )
    if not passes:
        return pack(result, type_)
    is_linear = is_below(x, type_, linear)
    return select(is_linear if type_.subnormals else is_linear & ~x.zero, a, pack(result, type_))
