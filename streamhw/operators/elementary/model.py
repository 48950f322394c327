"""A circuit on NumPy arrays: of int64 where a word fits, else of Python's integers."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw.operators.elementary.functions import circuit
from streamhw.operators.elementary.words import Word, in_order
from streamhw.operators.scalars import Bits, FloatType, Parts, pack, with_sign

Array: TypeAlias = NDArray[Any]

_PLAIN: dict[str, Callable[..., Array]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "equal": operator.eq,
    "select": np.where,
    "shift_right": operator.rshift,
    "operand": np.asarray,
}


def _dtype(*words: Word) -> type:
    return np.int64 if all(word.width < 64 for word in words) else object


def _pack(type_: FloatType, *fields: Array) -> Bits:
    sign, exponent, significand, zero, infinite, nan = fields
    negative = sign != 0
    scale = exponent.astype(np.int64) - (type_.bias + type_.fraction + 2)
    bits = pack(Parts(negative, significand.astype(np.uint64), scale), type_)
    bits = np.where(zero, with_sign(negative, np.uint64(0), type_), bits)
    bits = np.where(infinite, with_sign(negative, np.uint64(type_.infinity), type_), bits)
    return np.where(nan, np.uint64(type_.nan), bits)


def _function(word: Word) -> Callable[..., Array]:
    low, mask, detail = word.low, word.high - word.low, word.detail
    match word.operation:
        case "constant":
            value: Array = np.array([low], _dtype(word))
            return lambda: value
        case "shift":
            return (lambda x: x << detail) if detail > 0 else (lambda x: x >> -detail)
        case "wrap":
            return (lambda x: (x - low & mask) + low) if low else (lambda x: x & mask)
        case "low_product":
            return lambda x, y: x * y & mask
        case "lookup":
            return np.array(detail, _dtype(word)).take
        case "pack":
            return lambda *fields: _pack(detail, *fields)
    return _PLAIN[word.operation]


def _step(word: Word) -> Callable[..., Array]:
    function, kept = _function(word), _dtype(word)
    widened = word.operation not in ("lookup", "pack") and _dtype(word, *word.operands) is object
    if widened:
        return lambda *xs: function(*(x.astype(object, copy=False) for x in xs)).astype(kept)
    return lambda *xs: function(*xs).astype(kept, copy=False)


def value_of(word: Word, operands: Sequence[int]) -> int:
    pairs = zip(operands, word.operands, strict=True)
    return int(_step(word)(*(np.array([value], _dtype(each)) for value, each in pairs))[0])


@cache
def model(name: str, type_: FloatType) -> Callable[..., Bits]:
    words = in_order(circuit(name, type_))
    last_reader = {operand: word for word in words for operand in word.operands}
    program = [
        (word, _step(word), {x for x in word.operands if last_reader[x] is word}) for word in words
    ]

    def run(*bits: Bits) -> Bits:
        values: dict[Word, Array] = {}
        for word, step, finished in program:
            given = [bits[word.detail]] if word.operation == "operand" else []
            values[word] = step(*given, *(values[x] for x in word.operands))
            for operand in finished:
                del values[operand]
        return values[words[-1]].astype(np.uint64)

    return run
