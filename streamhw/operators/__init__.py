"""The operator catalogue: every scalar operation's model, accuracy and hardware.

neg, abs, copysign, select and bitcast move bits untouched. Every other floating-point operator
gives `FloatType.nan` for a NaN. Integer operators take their operands' true values, whatever the
types, and wrap the exact result to the result's type; only quotient saturates.
"""

from functools import cache, partial

from streamhw.operators import elementary
from streamhw.operators.base import NoHardware, Operator, Signature, Target
from streamhw.operators.models import describe, evaluate, supports
from streamhw.operators.models.arithmetic import ARITHMETIC
from streamhw.operators.scalars import FloatType, IntType, ScalarType, all_ones, decode, encode

__all__ = ["decode", "encode", "error_ulps", "evaluate", "identity", "operator_for", "supports"]


def identity(name: str, type_: ScalarType) -> int:
    """The bits of the value that leaves the other operand as it is."""
    if isinstance(type_, FloatType):
        return {
            "add": type_.sign_bit,
            "mul": type_.one,
            "min": type_.infinity,
            "max": type_.sign_bit | type_.infinity,
            "fmin": type_.nan,
            "fmax": type_.nan,
        }[name]
    values = {"add": 0, "mul": 1, "min": type_.max, "max": type_.min, "and": -1, "or": 0, "xor": 0}
    return values[name] & all_ones(type_)


def error_ulps(name: str, type_: ScalarType) -> float:
    """The most that a result of this type is from the true value, in units of its last place."""
    if isinstance(type_, IntType):
        return 0.0
    if name in elementary.OPERANDS:
        return elementary.ERROR_ULPS
    return 0.5 if name in ARITHMETIC or name in ("convert", "ldexp") else 0.0


@cache
def operator_for(signature: Signature, target: Target) -> Operator:
    """The cheapest hardware that gives the model's bits. `NoHardware` if there is none."""
    # Imported here so that the models can be used without loading Amaranth.
    from streamhw.operators import arithmetic, dot, exact, integer
    from streamhw.operators.elementary import hardware
    from streamhw.operators.pipelining import PipelinedOperator

    kind = signature.name, signature.operands, signature.result
    if dot.datapath_for(signature) or supports(*kind):
        for group in (dot, integer, exact, arithmetic, hardware):
            if datapath := group.datapath_for(signature):
                return PipelinedOperator(signature, target, datapath, partial(evaluate, *kind))
    raise NoHardware(
        f"there is no hardware for {describe(*kind)}",
        "convert the values to another type with astype",
    )
