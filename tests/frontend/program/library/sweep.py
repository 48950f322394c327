"""Holds lines of NumPy, each traced once, to NumPy's results and errors at several sizes."""

import ast
import copy
import math
import warnings

import numpy as np
import pytest

import streamhw
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program.interpret import interpret
from streamhw.ir.program.verifier import verify
from tests.frontend.program.harness import assert_runs_as, leaves_of

#: `n`, `m` and `k`. A line is traced for the first.
SIZES = [(4, 3, 2), (0, 2, 1), (1, 1, 0), (2, 5, -1), (3, 0, 3), (6, 6, -7), (9, 1, 4)]


def inputs(n, m, k):
    """What a line may name. Floats are eighths, so that their sums are exact in any order."""
    rng = np.random.default_rng([n, m])

    def floats(*shape, dtype=np.float32):
        return (rng.integers(-40, 40, shape) / 8).astype(dtype)

    return {
        **{"n": n, "m": m, "k": k, "f": 0.1 * k + 0.03},
        **{"a": floats(n, m), "b": floats(n, m), "t": floats(n, m, 2), "q": floats(n, n)},
        **{"x": floats(n), "y": floats(n, dtype=float), "v": floats(m)},
        "z": floats(n, m) + 1j * floats(n, m),
        "u": rng.integers(0, 256, (n, m), np.uint8),
        "i": rng.integers(-n, max(n, 1), m, np.int32),
        "c": rng.integers(0, 3, n, np.int16),
        "up": np.sort(floats(n) // 1),
    }


def lines(text):
    return pytest.mark.parametrize("line", [each.strip() for each in text.strip().splitlines()])


def function_of(line, inputs=inputs):
    """It gives the value of the line's last statement, if that has one."""
    tree = ast.parse(line)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    names = [name for name in inputs(0, 0, 0) if name in used]
    *first, last = map(ast.unparse, tree.body)
    last = f"return {last}" if isinstance(tree.body[-1], ast.Expr) else last
    scope = {"np": np, "la": np.linalg, "math": math, "streamhw": streamhw}
    scope |= {"nan": np.nan, "inf": np.inf}
    source = f"def line({', '.join(names)}): {'; '.join([*first, last])}"
    exec(compile(source, "line.py", "exec"), scope)
    return scope["line"], lambda size: [inputs(*size)[name] for name in names]


def traced(line, size=SIZES[0], inputs=inputs):
    function, arguments = function_of(line, inputs)
    return trace_program(function, arguments(size))


def run(line, size):
    trace = traced(line)
    return interpret(trace.program, leaves_of(trace, function_of(line)[1](size))).results


def sweep(line, sizes=SIZES, rtol=0, inputs=inputs):
    function, arguments = function_of(line, inputs)
    trace = trace_program(function, arguments(sizes[0]))
    verify(trace.program)
    assert not trace.program.fixed
    compared = 0
    for size in sizes:
        args = arguments(size)
        with warnings.catch_warnings(action="ignore"):
            try:
                function(*copy.deepcopy(args))
            except (ValueError, IndexError, ArithmeticError) as error:
                with pytest.raises(type(error), match=r"line\.py:1"):
                    interpret(trace.program, leaves_of(trace, args))
            else:
                assert_runs_as(function, trace, trace.program, args, rtol)
                compared += 1
    assert compared
