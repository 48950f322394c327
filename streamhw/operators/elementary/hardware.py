"""A circuit as a datapath."""

from collections.abc import Sequence
from itertools import accumulate

from amaranth.hdl import Const, Mux, Shape, Value

from streamhw.operators.base import Signature
from streamhw.operators.blocks import (
    Unpacked,
    add,
    result_format,
    round_and_pack,
    shift_right,
    subtract,
    table,
)
from streamhw.operators.elementary import OPERANDS
from streamhw.operators.elementary.words import Word, in_order
from streamhw.operators.expressions import resize
from streamhw.operators.multiplier import multiply
from streamhw.operators.pipelining import Datapath, Pipeline


def _shaped(value: Value, word: Word) -> Value:
    bits = resize(value, word.width)
    return bits.as_signed() if word.type.signed else bits


def _lookups(p: Pipeline, address: Value, words: Sequence[Word]) -> dict[Word, Value]:
    """Tables with one address lie side by side, to share blocks of RAM."""
    *starts, width = accumulate((word.width for word in words), initial=0)
    columns = [
        [entry % (1 << word.width) << start for entry in word.detail]
        for word, start in zip(words, starts, strict=True)
    ]
    row = table(p, address, [sum(entries) for entries in zip(*columns, strict=True)], width)
    return {word: _shaped(row[start:], word) for word, start in zip(words, starts, strict=True)}


def _value(p: Pipeline, word: Word, operands: Sequence[Value]) -> Value:
    match word.operation, operands:
        case "shift", (a,):
            return a.shift_left(word.detail)
        case "wrap", (a,):
            return a
        case "add", (a, b):
            return add(p, a, b, width=word.width)
        case "subtract", (a, b):
            return subtract(p, a, b, word.width)
        case "multiply" | "low_product", (a, b):
            return multiply(p, a, b, word.width)
        case "shift_right", (a, b):
            return shift_right(p, a, b)
        case "and", (a, b):
            return p.step(a & b, "both")
        case "or", (a, b):
            return p.step(a | b, "either")
        case "xor", (a, b):
            return p.step(a ^ b, "flipped")
        case "equal", (a, b):
            return p.step(a == b, "equal")
        case "select", (flag, a, b):
            return p.step(Mux(flag, a, b), "chosen")
    return round_and_pack(p, word.detail, Unpacked(*operands))


def _datapath(p: Pipeline, *ports: Value) -> Value:
    # Imported here because they load mpmath, which most kernels do not need.
    from streamhw.operators.elementary.functions import circuit
    from streamhw.operators.elementary.model import value_of

    words = in_order(circuit(p.signature.name, result_format(p)))
    values = {word: ports[word.detail] for word in words if word.operation == "operand"}
    for word in words:
        if word in values:
            continue
        operands = [values[operand] for operand in word.operands]
        known = [operand.value for operand in operands if isinstance(operand, Const)]
        if len(known) == len(operands):
            # So a constant base needs no logarithm.
            values[word] = Const(value_of(word, known), Shape(word.width, word.type.signed))
        elif word.operation == "lookup":
            tables = [w for w in words if w.operation == "lookup" and w.operands == word.operands]
            values |= _lookups(p, operands[0], tables)
        else:
            values[word] = _shaped(_value(p, word, operands), word)
    return values[words[-1]]


def datapath_for(signature: Signature) -> Datapath | None:
    return _datapath if signature.name in OPERANDS else None
