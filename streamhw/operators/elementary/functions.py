"""Each function's circuit."""

from collections.abc import Callable
from functools import cache, partial

from streamhw.operators.elementary import OPERANDS, binades, exponentials
from streamhw.operators.elementary.sinusoids import sinusoid
from streamhw.operators.elementary.words import Word
from streamhw.operators.scalars import FloatType, all_ones

_ALGORITHMS: dict[str, Callable[..., Word]] = {
    "exp": exponentials.exp,
    "exp2": partial(exponentials.exp, natural=False),
    "expm1": exponentials.expm1,
    "log": exponentials.log,
    "log2": partial(exponentials.log, natural=False),
    "log1p": exponentials.log1p,
    "power": exponentials.power,
    "tanh": binades.tanh,
    "arctan": binades.arctan,
    "sin": partial(sinusoid, cosine=False),
    "cos": partial(sinusoid, cosine=True),
}


@cache
def circuit(name: str, type_: FloatType) -> Word:
    """The result's bits, from the words whose operation is `operand` and whose detail is which."""
    operands = (Word("operand", (), 0, all_ones(type_), detail=n) for n in range(OPERANDS[name]))
    return _ALGORITHMS[name](*operands, type_)
