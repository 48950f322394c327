"""The bit-exact models: which operators exist, on which types, and what each gives."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw.operators import elementary
from streamhw.operators.models import dot, exact, integers
from streamhw.operators.models.arithmetic import ARITHMETIC
from streamhw.operators.scalars import (
    BOOL,
    FLOAT64,
    Bits,
    FloatType,
    IntType,
    ScalarType,
    signed_values,
)

Model: TypeAlias = Callable[..., NDArray[Any]]


def _elementary(name: str, type_: FloatType, *operands: Bits) -> Bits:
    # Imported here because it loads mpmath, which most kernels do not need.
    from streamhw.operators.elementary.model import model

    return model(name, type_)(*operands)


_ELEMENTARY = {name: partial(_elementary, name) for name in elementary.NAMES}

_FLOAT_TO_FLOAT: dict[int, dict[str, Model]] = {
    1: {"sqrt": ARITHMETIC["sqrt"], **exact.UNARY, **_ELEMENTARY},
    2: {
        **{name: ARITHMETIC[name] for name in ("add", "sub", "mul", "div")},
        **exact.BINARY,
        "power": partial(_elementary, "power"),
    },
    3: {"fma": ARITHMETIC["fma"]},
}
_FLOAT_TO_BOOL: dict[int, dict[str, Model]] = {1: exact.CLASSES, 2: exact.COMPARISONS}
_INTEGER: dict[int, dict[str, Model]] = {1: integers.UNARY, 2: integers.BINARY}

#: Elements worked on at a time, so that a model's temporaries stay in the processor's cache.
_BLOCK = 1 << 14


def _on_true_values(model: Model, operands: Sequence[IntType], result: IntType) -> Model:
    return lambda *bits: integers.wrapped(model(*map(signed_values, bits, operands)), result)


def _integer_model(name: str, operands: Sequence[IntType], result: IntType) -> Model | None:
    model = _INTEGER.get(len(operands), {}).get(name)
    if name in integers.COMPARISONS and len(operands) == 2 and result == BOOL:
        model = integers.COMPARISONS[name]
    if name == "quotient" and len(operands) == 2 and not result.signed:
        model = partial(integers.quotient, result)
    if name == "select" and len(operands) == 3 and operands[0] == BOOL:
        model = integers.select
    return model and _on_true_values(model, operands, result)


def _float_model(name: str, type_: FloatType, count: int, result: ScalarType) -> Model | None:
    table = {type_: _FLOAT_TO_FLOAT, BOOL: _FLOAT_TO_BOOL}.get(result, {})
    model = table.get(count, {}).get(name)
    return model and partial(model, type_)


def _is_format(type_: ScalarType) -> bool:
    usable = isinstance(type_, IntType) or (type_.exponent >= 2 and type_.fraction >= 1)
    return usable and 1 <= type_.width <= 64


@cache
def _model(name: str, operands: tuple[ScalarType, ...], result: ScalarType) -> Model | None:
    if not all(map(_is_format, (*operands, result))):
        return None
    match name, operands, result:
        case "convert", (source,), _:
            return partial(exact.convert, source, result)
        case "bitcast", (source,), _ if source.width == result.width:
            return np.asarray
        case "select", _, FloatType() if operands == (BOOL, result, result):
            return np.where
        case "ldexp", (FloatType() as type_, IntType() as count), _ if type_ == result:
            return partial(exact.ldexp, type_, count)
        case "fmod", _, FloatType() as type_ if operands == (type_, type_):
            fits = type_.exponent <= FLOAT64.exponent and type_.fraction <= FLOAT64.fraction
            return partial(exact.fmod, type_) if fits else None
        case "dot", _, FloatType() as type_ if set(operands) == {type_} and dot.has_dot(type_):
            terms, odd = divmod(len(operands), 2)
            return None if odd or terms > dot.MOST_TERMS else partial(dot.dot, type_)
        case "frexp_exponent", (FloatType() as type_,), IntType() as exponent:
            return partial(exact.frexp_exponent, type_, exponent)
        case _, (FloatType() as type_, *others), _ if all(other == type_ for other in others):
            return _float_model(name, type_, len(operands), result)
    whole = [operand for operand in operands if isinstance(operand, IntType)]
    if len(whole) == len(operands) and isinstance(result, IntType):
        return _integer_model(name, whole, result)
    return None


def supports(name: str, operands: Sequence[ScalarType], result: ScalarType) -> bool:
    return _model(name, tuple(operands), result) is not None


def describe(name: str, operands: Sequence[ScalarType], result: ScalarType) -> str:
    return f"{name}({', '.join(map(str, operands))}) -> {result}"


def evaluate(name: str, operands: Sequence[ScalarType], result: ScalarType, *bits: Bits) -> Bits:
    """The bits that the hardware gives. The operands broadcast against each other."""
    model = _model(name, tuple(operands), result)
    if model is None:
        raise NotImplementedError(f"there is no operator {describe(name, operands, result)}")
    arrays = [np.asarray(operand, np.uint64) for operand in bits]
    if any(array.shape != arrays[0].shape for array in arrays):
        arrays = list(np.broadcast_arrays(*arrays))
    flat = [array.reshape(-1) for array in arrays]
    results = np.empty(arrays[0].size, np.uint64)
    with np.errstate(all="ignore"):
        for start in range(0, results.size, _BLOCK):
            block = slice(start, start + _BLOCK)
            results[block] = model(*(operand[block] for operand in flat))
    return results.reshape(arrays[0].shape)
