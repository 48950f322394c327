"""Each transcendental function, as a circuit of words."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from streamhw.operators.base import NoHardware
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.elementary.tables import Real, curve, line, mp, reduced
from streamhw.operators.elementary.words import (
    NEVER,
    Number,
    Word,
    constant,
    is_below,
    lookup,
    normalised,
    pack,
    passing_subnormals,
    positive_part,
    select,
    to_fixed,
    unpack,
    unpack_normalised,
)
from streamhw.operators.scalars import FloatType, all_ones

#: The table holds a bit of 1/pi for each exponent.
_MOST_EXPONENT_BITS = 18
#: The search for the worst argument works on this many bits of each window.
_SEARCH_BITS = 256


# Exponentials, logarithms and powers.


def _two_to(r: Real) -> Real:
    return mp.exp(r * mp.ln2) if r else mp.one


def _nearest_whole(x: Word) -> tuple[Word, Word]:
    """The nearest whole number, and the rest."""
    return x.at(0) + x.bits(x.point - 1, x.point), x.wrapped(0, signed=True)


def _split(x: Number, type_: FloatType, natural: bool, point: int) -> tuple[Word, Word, Word]:
    """`(k, r, huge)` with `base**x = 2**k * base**r` and r in [-1/2, 1/2), unless x is huge."""
    reach = (type_.bias + type_.fraction + 2) * (mp.ln2 if natural else 1)
    size, huge = to_fixed(x, type_, int(reach).bit_length(), point)
    fixed = size.negated_if(x.sign)
    k, r = reduced(fixed, mp.ln2, point) if natural else _nearest_whole(fixed)
    return k, r, huge | x.infinite


def exp(a: Word, type_: FloatType, natural: bool = True) -> Word:
    x, point = unpack(a, type_), type_.fraction + 3
    k, r, huge = _split(x, type_, natural, point + 1)
    significand, count = normalised(curve(mp.exp if natural else _two_to, r, point), most=1)
    exponent = k + type_.bias - count
    return pack(Number(NEVER, exponent, significand, huge & x.sign, huge & ~x.sign, x.nan), type_)


def _beside_one(word: Word, power: Word) -> tuple[Word, Word, Word]:
    """`word * 2**power` and 1 in units of the larger power of two, and that power."""
    up, down = positive_part(power), positive_part(constant(0) - power)
    return word >> down, constant(1 << word.point, word.point) >> up, up


def _expm1(a: Word, type_: FloatType) -> Word:
    """expm1(r) is r times a smooth factor. A small x, with all its bits, stands in for r."""
    x, point = unpack_normalised(a, type_), type_.fraction + 5
    k, r, huge = _split(x, type_, True, point)
    small = is_below(x, type_, -3) | x.zero
    factor = curve(lambda r: mp.expm1(r) / r if r else mp.one, r, point)
    rest = select(small, x.significand.scaled(-3), r.at(point)) * factor
    # A huge x gives -1 this way, if it is not positive.
    grown, one, power = _beside_one(
        (rest.at(point + 2) + 1).wrapped(1), select(huge, -2 * point, k)
    )
    significand, count = normalised((grown - one).flipped_if(x.sign & ~small), most=4)
    exponent = select(small, x.exponent + 3, power + type_.bias) - count
    return pack(Number(x.sign, exponent, significand, x.zero, huge & ~x.sign, x.nan), type_)


def expm1(a: Word, type_: FloatType) -> Word:
    return passing_subnormals(_expm1, a, type_, least=-type_.fraction - 6)


def _log_terms(
    x: Number, type_: FloatType, log_two: Real, extra_bits: int = 0
) -> tuple[Word, Word, Word]:
    """`(whole, z, factor)` with `log(x) = whole + z * factor`.

    With x = m * 2**e and m in [3/4, 3/2), z is m - 1 if that is positive, and twice as much if not.
    It is exact and the factor is smooth, so the product keeps its relative accuracy near 1.
    """

    def factor(z: Real) -> Real:
        return (mp.log1p(z if z > 0 else z / 2) / z if z else 1) * log_two / mp.ln2

    point = type_.fraction + 4 + extra_bits
    z = x.significand.wrapped(0, signed=True)
    e = x.exponent - type_.bias + z.is_negative()
    return e if log_two == 1 else line(e, log_two, 0, point + 1), z, curve(factor, z, point)


def _normalised_log(size: Word, type_: FloatType, log_two: Real, zeros: int) -> tuple[Word, Word]:
    """The significand and exponent of a logarithm that is at least `2**-zeros`."""
    top = max(1, int((type_.bias + type_.fraction + 1) * log_two).bit_length())
    significand, count = normalised(size.scaled(1 - top), most=top - 1 + zeros)
    return significand, constant(type_.bias + top - 1) - count


def log(a: Word, type_: FloatType, natural: bool = True) -> Word:
    x, log_two = unpack_normalised(a, type_), mp.ln2 if natural else 1
    whole, z, factor = _log_terms(x, type_, log_two)
    negative = is_below(x, type_, 0)
    size = (whole + z * factor).flipped_if(negative)
    significand, exponent = _normalised_log(size, type_, log_two, type_.fraction + 1 + natural)
    result = Number(
        sign=x.zero | negative,
        exponent=exponent,
        significand=significand,
        zero=x.exponent.equals(type_.bias) & z.equals(0),
        infinite=x.zero | x.infinite,
        nan=x.nan | x.sign & ~x.zero,
    )
    return pack(result, type_)


def _log1p(a: Word, type_: FloatType) -> Word:
    """The logarithm of 1 + x. A small x, with all its bits, stands in for z."""
    x = unpack_normalised(a, type_)
    term, one, power = _beside_one(x.significand.at(type_.fraction + 3), x.exponent - type_.bias)
    sum_, count = normalised((one + term.negated_if(x.sign)).scaled(-1), most=type_.fraction + 2)
    whole, z, factor = _log_terms(
        Number(NEVER, power + (type_.bias + 1) - count, sum_), type_, mp.ln2
    )
    small = is_below(x, type_, -2)
    size = (whole + select(small, x.significand.scaled(-2), z) * factor).flipped_if(x.sign & ~small)
    significand, exponent = _normalised_log(size, type_, mp.ln2, zeros=4)
    exponent += select(small, x.exponent + (2 - type_.bias) + z.is_negative(), 0)
    pole = x.sign & x.exponent.equals(type_.bias) & x.significand.wrapped(0).equals(0)
    nan = x.nan | x.sign & ~is_below(x, type_, 0) & ~pole
    infinite = x.infinite | pole
    return pack(
        replace(x, exponent=exponent, significand=significand, infinite=infinite, nan=nan), type_
    )


def log1p(a: Word, type_: FloatType) -> Word:
    return passing_subnormals(_log1p, a, type_, least=-type_.fraction - 4)


def _whole_and_odd(y: Number, type_: FloatType) -> tuple[Word, Word]:
    """Whether y, which is not zero, is a whole number, and whether an odd one."""
    places = y.exponent - type_.bias
    from_units = constant((2 << type_.fraction) - 1, type_.fraction) >> positive_part(places)
    below_units = from_units.scaled(-1).at(type_.fraction)
    whole = (y.significand & below_units).equals(0) & ~places.is_negative()
    return whole, whole & ~(y.significand & from_units).equals(0)


def power(a: Word, b: Word, type_: FloatType) -> Word:
    """2 to the `y * log2|x|`, with the special cases of C's pow.

    That product's whole part becomes the exponent, so the logarithm carries as many more bits. The
    error before rounding is under half a place: a result that the format holds comes out exactly.
    """
    x, y, point = unpack_normalised(a, type_), unpack(b, type_), type_.fraction + 5
    top = (type_.bias + type_.fraction + 2).bit_length()
    whole, z, factor = _log_terms(x, type_, 1, extra_bits=top + 1)
    below_one = is_below(x, type_, 0) | x.zero
    size = (whole + z * factor).flipped_if(below_one)
    logarithm, scale = _normalised_log(size, type_, 1, type_.fraction + 1)
    product = Number(
        sign=below_one ^ y.sign,
        exponent=scale + y.exponent - (type_.bias - 1),
        significand=(logarithm.at(point + top - 1) * y.significand).scaled(-1),
    )
    fixed, huge = to_fixed(product, type_, top + 1, point + 1)
    is_unit = x.exponent.equals(type_.bias) & z.equals(0)
    gives_one = is_unit | y.zero
    huge = (huge | x.zero | x.infinite | y.infinite) & ~gives_one
    k, r = _nearest_whole(select(gives_one, 0, fixed.negated_if(product.sign)))
    significand, count = normalised(curve(_two_to, r, point), most=1)
    is_whole, is_odd = _whole_and_odd(y, type_)
    is_complex = x.sign & ~x.zero & ~x.infinite & ~is_whole
    result = Number(
        sign=x.sign & is_odd,
        exponent=k + type_.bias - count,
        significand=significand,
        zero=huge & product.sign,
        infinite=huge & ~product.sign,
        nan=(x.nan | is_complex) & ~y.zero | y.nan & (x.sign | ~is_unit),
    )
    return pack(result, type_)


# tanh and arctan, from tables that are addressed by a float's own bits.


def _linear_binades(type_: FloatType) -> int:
    """Below 2 to minus this, both functions are within 4/3 of an ulp of x."""
    return type_.fraction // 2


def _by_binade(
    function: Callable[[Real], Real], x: Number, type_: FloatType, top: int, point: int
) -> Number:
    """An odd function that starts with slope 1 and stays above 1/2 from 1 to `2**top`.

    The exponent's low bits go into the table's address, so nothing is shifted. The table holds
    the function divided by the argument's power of two, or the function itself from 1 upwards.
    """
    lowest = -_linear_binades(type_) - 1

    def scaled(position: Real) -> Real:
        binade, significand = lowest + int(position), 1 + mp.frac(position)
        if not lowest < binade < top:
            return significand
        return mp.ldexp(function(mp.ldexp(significand, binade)), -min(binade, 0))

    slot = positive_part(x.exponent - (type_.bias + lowest)).wrapped(
        (top - lowest - 1).bit_length()
    )
    result = curve(scaled, slot | x.significand.wrapped(0), point)
    significand, count = normalised(result, most=1)
    exponent = select(is_below(x, type_, 0), x.exponent, type_.bias)
    return replace(x, exponent=exponent - count, significand=significand, infinite=NEVER)


def _saturating(function: Callable[[Real], Real], top: int, a: Word, type_: FloatType) -> Word:
    """For a function that has all but reached its limit at `2**top`."""
    point = type_.fraction + 3

    def algorithm(a: Word, type_: FloatType) -> Word:
        x = unpack_normalised(a, type_)
        y = _by_binade(function, x, type_, top, point)
        huge = ~is_below(x, type_, top) | x.infinite
        limit = constant(int(mp.ldexp(function(mp.inf), point)), point)
        exponent = select(huge, type_.bias, y.exponent)
        return pack(
            replace(y, exponent=exponent, significand=select(huge, limit, y.significand)), type_
        )

    return passing_subnormals(algorithm, a, type_, least=-_linear_binades(type_) - 1)


def tanh(a: Word, type_: FloatType) -> Word:
    return _saturating(mp.tanh, int((type_.fraction + 4) * mp.ln2 / 2).bit_length(), a, type_)


def arctan(a: Word, type_: FloatType) -> Word:
    return _saturating(mp.atan, min(type_.fraction + 2, type_.bias + 1), a, type_)


# sin and cos of any finite number, by Payne and Hanek's reduction. x is a whole number times a
# power of two, so only a window of the bits of 1/pi matters to x/pi modulo 2: those before it add
# whole turns, and those after it add too little.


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


_ALGORITHMS: dict[str, Callable[..., Word]] = {
    "exp": exp,
    "exp2": partial(exp, natural=False),
    "expm1": expm1,
    "log": log,
    "log2": partial(log, natural=False),
    "log1p": log1p,
    "power": power,
    "tanh": tanh,
    "arctan": arctan,
    "sin": partial(sinusoid, cosine=False),
    "cos": partial(sinusoid, cosine=True),
}


@cache
def circuit(name: str, type_: FloatType) -> Word:
    """The result's bits, from the words whose operation is `operand` and whose detail is which."""
    operands = (Word("operand", (), 0, all_ones(type_), detail=n) for n in range(OPERANDS[name]))
    return _ALGORITHMS[name](*operands, type_)
