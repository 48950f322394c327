"""Exponentials, logarithms and powers."""

from dataclasses import replace

from streamhw.operators.elementary.numbers import (
    NEVER,
    Number,
    is_below,
    pack,
    passing_subnormals,
    to_fixed,
    unpack,
    unpack_normalised,
)
from streamhw.operators.elementary.tables import Real, curve, line, mp, reduced
from streamhw.operators.elementary.words import Word, constant, normalised, positive_part, select
from streamhw.operators.scalars import FloatType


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
