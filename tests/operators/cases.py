"""Operands for operator tests: every combination, or random ones aimed at the hard places."""

import gmpy2
import numpy as np

from streamhw.operators import decode, encode, evaluate
from streamhw.operators.base import Signature
from streamhw.operators.scalars import BOOL, IntType, all_ones

#: MPFR has no word on a NaN's bits, which these operators keep.
MOVES = ("neg", "abs", "copysign", "signbit", "select")


def every(*types):
    """All combinations of bit patterns."""
    grids = np.meshgrid(*(np.arange(1 << type_.width, dtype=np.uint64) for type_ in types))
    return [grid.ravel() for grid in grids]


def _uniform(rng, width, count):
    return rng.integers(0, 1 << width, count, dtype=np.uint64)


def _mixed(rng, choices):
    return np.choose(rng.integers(len(choices), size=len(choices[0])), choices)


def _patterns(rng, width, count):
    """Random bits, and the long runs of zeros and ones that make ties and carries."""
    ones = np.uint64((1 << width) - 1)
    noise = _uniform(rng, width, count)
    high, low = rng.integers(0, width + 1, (2, count), dtype=np.uint64)
    run = ones >> high ^ ones >> low
    single = np.uint64(1) << low & ones
    ends = noise >> low << low
    shapes = [noise, ends, ends | ones >> high, noise >> high, run, run ^ single, single]
    return _mixed(rng, [noise, *shapes, noise & np.uint64(3), ones ^ noise & np.uint64(3)]) & ones


def _with_fields(rng, type_, exponent):
    count = len(exponent)
    field = np.clip(exponent, 0, 2 * type_.bias + 1).astype(np.uint64)
    sign = _uniform(rng, 1, count) << np.uint64(type_.width - 1)
    return sign | field << np.uint64(type_.fraction) | _patterns(rng, type_.fraction, count)


def _exponent(bits, type_):
    return ((bits & np.uint64(type_.infinity)) >> np.uint64(type_.fraction)).astype(np.int64)


def directed(rng, type_, count):
    """Values of one type: any, and those near zero, one, the integers' limits and infinity."""
    if isinstance(type_, IntType):
        bits = _patterns(rng, type_.width, count)
        small = rng.integers(-70, 70, count).astype(np.uint64)
        return _mixed(rng, [bits, bits, ~bits, small]) & np.uint64(all_ones(type_))
    top = 2 * type_.bias + 1
    near = rng.integers(0, 3, count)
    anywhere = rng.integers(0, top + 1, count)
    whole = type_.bias + rng.integers(-3, 66, count)
    middle = type_.bias + rng.integers(-type_.fraction - 3, type_.exponent + 2, count)
    exponent = _mixed(rng, [anywhere, anywhere, near, top - near, whole, middle, middle])
    return _with_fields(rng, type_, exponent)


def _dot_operands(rng, type_, operands):
    """Terms of like size, from factors as unlike as subnormal and huge; and terms that cancel."""
    count, top = len(operands[0]), 2 * type_.bias
    near = rng.integers(-type_.fraction - 8, 4, count)
    scale = _mixed(
        rng, [rng.integers(0, top + 1, count), near, top + near // 4, 0 * near + type_.bias]
    )
    spread = _mixed(rng, [0 * near + 1, 0 * near + 3, 0 * near + type_.fraction + 9])
    is_aimed = rng.random(count) < 0.85
    for at in range(0, len(operands), 2):
        a = _mixed(rng, [*[directed(rng, type_, count)] * 3, _with_fields(rng, type_, 0 * near)])
        a = np.where(_exponent(a, type_) > top, np.uint64(type_.one), a)
        size = (
            np.frexp(decode(a, type_))[1] - 1
            if type_.exponent <= 11
            else _exponent(a, type_) - type_.bias
        )
        b = _with_fields(rng, type_, np.minimum(scale - size - rng.integers(0, spread), top))
        a, b = np.where(rng.random(count) < 0.5, (a, b), (b, a))
        if at:
            other, cancels = 2 * rng.integers(0, at // 2), rng.random(count) < 0.3
            nudged = operands[other + 1] ^ _uniform(rng, min(2, type_.fraction), count)
            a = np.where(cancels, operands[other] ^ np.uint64(type_.sign_bit), a)
            b = np.where(cancels, nudged, b)
        operands[at : at + 2] = np.where(is_aimed, (a, b), operands[at : at + 2])
    return operands


def directed_operands(rng, name, types, count):
    """Operands that also aim the result at ties, cancellation, underflow and overflow."""
    operands = [directed(rng, type_, count) for type_ in types]
    type_ = types[0]
    if name == "dot":
        return _dot_operands(rng, type_, operands)
    if len(types) == 1 or types[1] != type_:
        return operands

    def near(bits):
        nudged = bits + rng.integers(-2, 3, count).astype(np.uint64)
        flip = _uniform(rng, 1, count) << np.uint64(type_.width - 1)
        return (nudged ^ flip) & np.uint64(all_ones(type_))

    a, b = operands[:2]
    if isinstance(type_, IntType):
        operands[1] = _mixed(rng, [b, b, b, near(a)])
        return operands

    def overlapping(bits):
        reach = type_.fraction + 4
        return _with_fields(rng, type_, _exponent(bits, type_) + rng.integers(-reach, reach, count))

    if name in ("mul", "fma", "div"):
        # Choose the result first, and work back to an operand that lands on or beside it.
        tiny = rng.integers(-type_.fraction - 2, 3, count)
        huge = 2 * type_.bias + rng.integers(-1, 2, count)
        gap = _mixed(rng, [tiny, huge]) - _exponent(a, type_)
        border = _with_fields(rng, type_, type_.bias + (-gap if name == "div" else gap))
        wanted = directed(rng, type_, count)
        back = evaluate("div", types[:2], type_, *((a, wanted) if name == "div" else (wanted, a)))
        operands[1] = _mixed(rng, [b, b, border, near(back)])
    else:
        operands[1] = _mixed(rng, [b, near(a), overlapping(a), overlapping(a)])
    if name == "fma":
        product = evaluate("mul", types[:2], type_, *operands[:2])
        operands[2] = _mixed(rng, [operands[2], near(product), overlapping(product)])
    return operands


def operands_for(signature, count=4000, seed=0):
    """Every combination where there are at most 2**16, else `count` directed ones."""
    if sum(type_.width for type_ in signature.operands) <= 16:
        return every(*signature.operands)
    return directed_operands(np.random.default_rng(seed), signature.name, signature.operands, count)


def exact_signatures(type_):
    """Each floating-point operator that rounds nothing, and ldexp."""
    one, two, count = (type_,), (type_, type_), IntType(32 if type_.width > 8 else 8, signed=True)
    groups = [
        ("neg abs sign floor ceil trunc rint frexp_fraction", one, type_),
        ("isnan isinf isfinite signbit convert", one, BOOL),
        ("copysign min max fmin fmax", two, type_),
        ("lt le eq ne", two, BOOL),
        ("frexp_exponent", one, count),
        ("ldexp", (type_, count), type_),
        ("select", (BOOL, *two), type_),
    ]
    return [Signature(name, *types) for names, *types in groups for name in names.split()]


def arithmetic_signatures(type_):
    counts = {"add": 2, "sub": 2, "mul": 2, "div": 2, "sqrt": 1, "fma": 3}
    return [Signature(name, (type_,) * count, type_) for name, count in counts.items()]


def nearest_to_quarter_turns(type_, exponents):
    """In each of these binades, the numbers that come nearest to multiples of pi/2."""
    found = []
    for field in exponents:
        with gmpy2.context(precision=field - type_.bias + 400):
            rest = 2 / gmpy2.const_pi() * gmpy2.exp2(field - type_.bias - type_.fraction)
            earlier, n = 0, 1
            while n < 2 << type_.fraction:
                multiple = n * -(-(1 << type_.fraction) // n)
                found.append((field - 1 << type_.fraction) + multiple)
                rest = 1 / gmpy2.frac(rest)
                earlier, n = n, earlier + int(gmpy2.floor(rest)) * n
    return np.array(found, np.uint64)


def _power_operands(rng, type_, count):
    """Bases of any size and next to 1, with exponents that aim at every size of result."""
    if type_.width <= 8:
        return every(type_, type_)
    steps = np.rint(rng.uniform(-1, 1, count) * 2.0 ** rng.integers(0, type_.fraction + 1, count))
    near_one = ((type_.bias << type_.fraction) + steps.astype(np.int64)).astype(np.uint64)
    x = _mixed(rng, [directed(rng, type_, count), near_one, near_one | np.uint64(type_.sign_bit)])
    ends = rng.choice([type_.bias + 1, 1 - type_.bias, -type_.bias - type_.fraction], count)
    spread = rng.uniform(-1, 1, count)
    with np.errstate(all="ignore"):
        aimed = _mixed(rng, [ends, ends + spread, ends * spread]) / np.log2(abs(decode(x, type_)))
    choices = [encode(y, type_) for y in (aimed, aimed, np.rint(aimed))]
    return [x, _mixed(rng, [*choices, directed(rng, type_, count)])]


def elementary_operands(rng, name, type_, count):
    if name == "power":
        return _power_operands(rng, type_, count)
    operand = _elementary_operand(rng, name, type_, count)
    if name in ("sin", "cos") and type_.width > 16:
        fields = rng.permutation(np.arange(type_.bias, 2 * type_.bias + 1))[: count // 50]
        operand = np.concatenate([operand, nearest_to_quarter_turns(type_, fields.tolist())])
    return [operand]


def _elementary_operand(rng, name, type_, count):
    """Every pattern of a small format; else any, and those where the function is delicate."""
    if type_.width <= 16:
        return every(type_)[0]
    spread = rng.uniform(-1, 1, count)
    if name.startswith("exp"):
        delicate = spread * (type_.bias + type_.fraction + 2) * (1 if name == "exp2" else np.log(2))
    elif name.startswith("log"):
        offset = spread * 2.0 ** -rng.integers(0, type_.fraction + 1, count)
        delicate = offset + (-1 if name == "log1p" else 1)
    elif name in ("tanh", "arctan"):
        delicate = spread * type_.fraction / 2
    else:
        turns = np.rint(spread * 2.0 ** rng.integers(0, type_.fraction + 1, count))
        delicate = turns * (np.pi / 2)
    values = [encode(x, type_) for x in (delicate, spread * 2.0 ** rng.integers(-3, 3, count))]
    return _mixed(rng, [*values, directed(rng, type_, count)])
