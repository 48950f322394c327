"""Random loops over scalars that start as Python's numbers and meet NumPy's."""

import random
import runpy

import numpy as np
import pytest

from streamhw.compiler.program.passes import run_passes
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program.interpret import interpret
from streamhw.util.errors import LimitError

STARTS = ["0", "1", "-1", "300", "0.0", "0.1", "1e8", "True"]
DTYPES = ["uint8", "int16", "int64", "float32", "float64"]
FORMS = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "max({}, {})",
    "min({}, {})",
    "({} if v > 3 else {})",
]


def source(rng):
    def term(depth):
        if not depth:
            return rng.choice(["a", "b", "v", "v", "2", "0.3"])
        return rng.choice(FORMS).format(term(depth - 1), term(0))

    return f"""
def function(x, out):
    a, b = {rng.choice(STARTS)}, {rng.choice(STARTS)}
    for i, v in enumerate(x):
        if v > {rng.randrange(6)}:
            a = {term(rng.randrange(2))}
        b = {term(rng.randrange(1, 3))}
        out[i] = float({term(1)})
    out[-1] = float(a) + float(b)
"""


def compared(seed, folder):
    """The number of calls whose results were compared."""
    rng, count = random.Random(seed), 0
    path = folder / f"program{seed}.py"
    path.write_text(source(rng))
    function, dtype = runpy.run_path(str(path))["function"], rng.choice(DTYPES)
    calls = [np.array(each, dtype) for each in ([7, 1, 4], [], [0, 0], [1, 100, 2, 9])]
    trace = trace_program(function, (calls[0], np.zeros(4)))
    program = run_passes(trace.program)
    for x in calls:
        wanted = np.zeros(len(x) + 1)
        leaves = trace.leaves(x, wanted.copy())
        try:
            with np.errstate(all="ignore"):
                function(x, wanted)
        except (OverflowError, TypeError):
            with pytest.raises((OverflowError, TypeError, LimitError)):
                interpret(program, leaves)
        else:
            np.testing.assert_array_equal(interpret(program, leaves).arguments["out"], wanted)
            count += 1
    return count


def test_a_few_agree_with_python(tmp_path):
    assert sum(compared(seed, tmp_path) for seed in [*range(12), 134, 353]) > 30


@pytest.mark.long
@pytest.mark.parametrize("first", range(0, 500, 100))
def test_many_agree_with_python(first, tmp_path):
    assert sum(compared(seed, tmp_path) for seed in range(first, first + 100)) > 300
