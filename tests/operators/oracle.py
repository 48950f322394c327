"""What each operator should give, from MPFR, NumPy and Python's integers. It shares no model."""

import math
import operator as python

import gmpy2
import numpy as np

from streamhw.operators.scalars import BOOL, IntType, all_ones

_INTEGER = {
    **{name: getattr(python, name) for name in "add sub mul neg abs xor lt le eq ne".split()},
    "and": python.and_,
    "or": python.or_,
    "not": python.invert,
    "min": min,
    "max": max,
    "sign": lambda a: (a > 0) - (a < 0),
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "shl": lambda a, b: a << b if 0 <= b < 64 else 0,
    "shr": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "popcount": int.bit_count,
    "select": lambda condition, a, b: a if condition else b,
    "convert": int,
    "bitcast": int,
}


def _in_order(choose, nan_wins):
    def extreme(a, b):
        numbers = [x for x in (a, b) if not gmpy2.is_nan(x)]
        if len(numbers) < 1 + nan_wins:
            return gmpy2.nan()
        return choose(numbers, key=lambda x: (x, not gmpy2.is_signed(x)))

    return extreme


def _frexp(x):
    return gmpy2.frexp(x) if gmpy2.is_regular(x) else (0, x)


def _ldexp(x, count):
    count = max(-(1 << 20), min(count, 1 << 20))
    return gmpy2.mul_2exp(x, count) if count >= 0 else gmpy2.div_2exp(x, -count)


_REAL = {
    **{name: getattr(gmpy2, name) for name in "add sub mul div fma sqrt".split()},
    **{name: getattr(gmpy2, name) for name in "exp exp2 expm1 log log2 log1p".split()},
    **{name: getattr(gmpy2, name) for name in ("tanh", "sin", "cos", "fmod")},
    "arctan": gmpy2.atan,
    "power": python.pow,
    **{name: getattr(gmpy2, f"rint_{name}") for name in ("floor", "ceil", "trunc")},
    **{name: getattr(python, name) for name in ("lt", "le", "eq", "ne")},
    "rint": gmpy2.context(precision=64).rint,
    "sign": lambda x: x if gmpy2.is_nan(x) else gmpy2.mpfr((x > 0) - (x < 0)),
    "min": _in_order(min, nan_wins=True),
    "max": _in_order(max, nan_wins=True),
    "fmin": _in_order(min, nan_wins=False),
    "fmax": _in_order(max, nan_wins=False),
    "isnan": gmpy2.is_nan,
    "isinf": gmpy2.is_infinite,
    "isfinite": gmpy2.is_finite,
    "frexp_fraction": lambda x: _frexp(x)[1],
    "frexp_exponent": lambda x: _frexp(x)[0],
    "ldexp": _ldexp,
    "convert": gmpy2.mpfr,
}


def _value(bits, type_):
    if isinstance(type_, IntType):
        return bits - (1 << type_.width) if bits > type_.max else bits
    exponent, fraction = divmod(bits % type_.sign_bit, 1 << type_.fraction)
    if exponent == 2 * type_.bias + 1:
        size = gmpy2.nan() if fraction else gmpy2.inf()
    else:
        whole = fraction + (1 << type_.fraction) if exponent else fraction * type_.subnormals
        size = _ldexp(gmpy2.mpfr(whole), max(exponent, 1) - type_.bias - type_.fraction)
    return -size if bits & type_.sign_bit else size


def _values(bits, type_):
    distinct, where = np.unique(bits, return_inverse=True)
    with gmpy2.context(precision=64):
        values = [_value(pattern, type_) for pattern in distinct.tolist()]
    return [values[at] for at in where.tolist()]


def _ordinal(x, type_):
    """Where a magnitude lies among the bit patterns; not a whole number if it is between two."""
    if not gmpy2.is_regular(x):
        return type_.infinity if x else 0
    binade = max(gmpy2.get_exp(x) - 1, 1 - type_.bias)
    below = (binade + type_.bias - 1) << type_.fraction
    return min(below + _ldexp(abs(x), type_.fraction - binade), type_.infinity)


def _results(name, types, operands, **context):
    values = list(map(_values, operands, types))
    with gmpy2.context(**context):
        return list(map(_REAL[name], *values))


def _rounded(name, types, result, operands):
    """MPFR rounds once, in the format's own precision and exponent range."""
    rounded = _results(
        name,
        types,
        operands,
        precision=result.fraction + 1,
        emin=2 - result.bias - result.fraction,
        emax=result.bias + 1,
        subnormalize=True,
    )
    with gmpy2.context(precision=128):
        if not result.subnormals:
            least = _ldexp(gmpy2.mpfr(1), 1 - result.bias)
            chopped = _results(name, types, operands, precision=128, round=gmpy2.RoundToZero)
            pairs = zip(rounded, chopped, strict=True)
            rounded = [x * 0 if abs(exact) < least else x for x, exact in pairs]
        return [
            result.nan
            if gmpy2.is_nan(x)
            else int(_ordinal(x, result)) + gmpy2.is_signed(x) * result.sign_bit
            for x in rounded
        ]


def _truncated(x, result):
    if result == BOOL:
        return x != 0
    if result == IntType(64, False) and x >= 2**63:
        return math.trunc(x) if x < 2**64 else 0
    limit = 2**31 if result.max < 2**31 else 2**63
    return math.trunc(x) if -limit < x < limit else -limit


def expected(signature, *operands):
    """The correctly rounded or exact result's bits."""
    name, types, result = signature.name, signature.operands, signature.result
    if not isinstance(result, IntType):
        return np.array(_rounded(name, types, result, operands), np.uint64)
    if isinstance(types[0], IntType):
        values = map(_INTEGER[name], *map(_values, operands, types))
    elif name == "convert":
        values = [_truncated(x, result) for x in _values(operands[0], types[0])]
    else:
        values = _results(name, types, operands, precision=64)
    return np.array([int(value) & all_ones(result) for value in values], np.uint64)


def dot_errors(type_, operands, actual):
    """Each error, over the bound that holds for rounded operations in any order.

    That is k u times the sum of the k products' magnitudes, and half the least subnormal number for
    each, plus the least normal one if the format flushes. A wrong infinity or NaN gives infinity.
    """
    terms, unit = len(operands) // 2, gmpy2.mpfr(2) ** -(type_.fraction + 1)
    least = gmpy2.mpfr(2) ** (1 - type_.bias)
    underflow = terms * least * unit + (0 if type_.subnormals else least)
    overflow = gmpy2.mpfr(2) ** (type_.bias + 1)
    errors = []
    with gmpy2.context(precision=8 * (type_.bias + type_.fraction) + 64):
        for got, *factors in zip(
            *(_values(bits, type_) for bits in (actual, *operands)), strict=True
        ):
            products = [a * b for a, b in zip(factors[::2], factors[1::2], strict=True)]
            exact, bound = sum(products), terms * unit * sum(map(abs, products)) + underflow
            if gmpy2.is_nan(got) or not gmpy2.is_finite(exact):
                errors.append(0 if str(got) == str(exact) else np.inf)
            elif gmpy2.is_infinite(got):
                errors.append(max(0, overflow - exact * gmpy2.sign(got)) / bound)
            else:
                errors.append(abs(got - exact) / bound)
    return np.array(errors, float)


def ulp_errors(name, type_, operands, actual):
    """Distances from MPFR's 128-bit results, in units of the true value's last place.

    Infinity counts as the number after the largest. A format that flushes may give zero for a
    result that is within the error of being subnormal. A wrong sign or NaN is infinitely far.
    """

    def error(true, bits):
        if gmpy2.is_nan(true) or bits & (type_.sign_bit - 1) > type_.infinity:
            return 0 if gmpy2.is_nan(true) and bits == type_.nan else math.inf
        negative, size = divmod(bits, type_.sign_bit)
        if negative != gmpy2.is_signed(true):
            return math.inf
        place = _ordinal(true, type_)
        if not type_.subnormals and size == 0:
            return max(0, place - (1 << type_.fraction))
        if not gmpy2.is_regular(true):
            return 0 if size == place else math.inf
        # Past a power of two the patterns' spacing changes, but the unit stays the true value's.
        low = max(int(place) >> type_.fraction, 1) << type_.fraction
        high = low + (1 << type_.fraction)
        if size > high:
            size = high + 2 * (size - high)
        return abs(size - place)

    trues = _results(name, [type_] * len(operands), operands, precision=128)
    with gmpy2.context(precision=128):
        return np.array([float(error(*pair)) for pair in zip(trues, actual.tolist(), strict=True)])
