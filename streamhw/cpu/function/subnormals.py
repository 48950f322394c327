"""IEEE's subnormals on CuPy, which compiles every kernel with `-ftz=true` and has no switch for it.

That flushes float32 operands and results. An operation that it could have changed runs on the host.
"""

from collections.abc import Callable
from functools import reduce
from operator import and_
from types import ModuleType

import numpy as np

from streamhw.cpu.function.arrays import Array

#: The bits of 2 ** -103. Floats from there up are multiples of the least normal one.
_SMALL = int(np.float32(2.0**-103).view(np.int32))
#: With no small operand, a zero from these is exact.
_NEVER_UNDERFLOW = ("add", "sub", "floor", "ceil", "trunc", "rint")


def unflushed(xp: ModuleType, op: str, function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(xp, *arrays)`, for the graph's operator `op`."""
    if xp is np:
        return function(np, *arrays)
    if not any(map(_has_small_values, arrays)):
        result = function(xp, *arrays)
        if result.dtype != np.float32 or op in _NEVER_UNDERFLOW:
            return result
        if not reduce(and_, (array != 0 for array in arrays), result == 0).any():
            return result
    return xp.asarray(function(np, *map(xp.asnumpy, arrays)))


def _has_small_values(array: Array) -> bool:
    """By their bits, since a comparison of floats would flush them."""
    if array.dtype != np.float32:
        return False
    magnitudes = array.view(np.int32) & 0x7FFF_FFFF
    return bool(((magnitudes > 0) & (magnitudes < _SMALL)).any())
