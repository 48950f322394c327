"""Sweeps on operands that show rounding, NaNs and ties, for the functions that sum and sort."""

import numpy as np
import pytest

from streamhw.ir.program.interpret import interpret
from streamhw.util.errors import KernelError
from tests.frontend.program.harness import leaves_of
from tests.frontend.program.library import sweep as plain

#: `n` and `m`. A line is traced for the first.
SIZES = [(5, 4), (0, 3), (3, 0), (1, 1), (2, 7)]
SPECIAL = [0.0, np.inf, -np.inf, np.nan, np.nan, 1.0, 1.0, -2.5]


def inputs(n, m, seed=1):
    """What a line may name."""
    rng = np.random.default_rng(seed)

    def real(*shape):
        return rng.uniform(-4, 4, shape)

    def both(*shape):
        return real(*shape) + 1j * real(*shape)

    return {
        **{"n": n, "m": m, "x": real(n), "y": real(n), "v": real(m), "z": both(n)},
        **{"a": real(n, m), "b": real(m, n), "t": real(2, n, m), "c": both(n, m)},
        **{"sq": real(n, n), "sqs": real(m, n, n), "csq": both(n, n), "u": real(n, 3)},
        "f": real(n, m).astype(np.float32),
        "half": real(n, m).astype(np.float16),
        "odd": rng.choice(SPECIAL, (n, m)),
        "k": rng.integers(-128, 128, (n, m), np.int8),
        "i": rng.integers(0, max(m, 1), n),
        "flag": rng.random((n, m)) < 0.5,
    }


def traced(line):
    return plain.traced(line, SIZES[0], inputs)


def sweep(line, rtol=0, sizes=SIZES):
    plain.sweep(line, sizes, rtol, inputs)


def assert_raises(line, error, match, size=SIZES[0]):
    """At a call of this size, where NumPy may not."""
    trace, arguments = traced(line), plain.function_of(line, inputs)[1]
    with pytest.raises(error, match=rf"line\.py:1.*{match}"):
        interpret(trace.program, leaves_of(trace, arguments(size)))


def assert_refused(line, match):
    with pytest.raises(KernelError, match=rf"line\.py:1.*{match}") as caught:
        traced(line)
    assert caught.value.instead
