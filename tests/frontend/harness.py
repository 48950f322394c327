"""Compares a kernel's traced graph, through the interpreter, with plain NumPy."""

import re
import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import streamhw
from streamhw import KernelError, Param, Stream
from streamhw.frontend import trace
from streamhw.ir import nodes
from streamhw.ir.graph import in_order
from streamhw.ir.interpret import interpret
from streamhw.ir.verifier import KERNEL, verify
from streamhw.operators.scalars import FloatType

LENGTHS = (0, 1, 2, 3, 4, 5, 6, 7, 12, 41)
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 0.5, 2.5, 1e-40, 3e38]

#: The arguments that an expression may name.
ARGUMENTS = {
    "x": Stream(np.float32),
    "y": Stream(np.float32),
    "d": Stream(np.float64),
    "half": Stream(np.float16, (3,)),
    "v": Stream(np.float32, (3,)),
    "u": Stream(np.float32, (3,)),
    "img": Stream(np.uint8, (6,)),
    "t": Stream(np.float32, (3, 4)),
    "z": Stream(np.complex64),
    "zs": Stream(np.complex64, (8,)),
    "i": Stream(np.int32, sample=(-8, 7)),
    "j": Stream(np.uint8, sample=(0, 2)),
    "cols": Stream(np.int16, (3,), sample=(0, 7)),
    "k": Stream(np.int32),
    "b": Stream(np.uint8),
    "s": Stream(np.int8),
    "big": Stream(np.uint64),
    "flag": Stream(np.bool_),
    "a": Param(np.float32),
    "w": Param(np.float32, (3,)),
    "h": Param(np.float32, (4,)),
    "m": Param(np.float32, (3, 3)),
    "table": Param(np.float32, (8,)),
    "rows": Param(np.int16, (8, 3)),
    "which": Param(np.int32, sample=(-3, 2)),
}


def kernel_of(code):
    """A kernel without a source file, from an expression or from statements joined by `;`."""
    names = [name for name in ARGUMENTS if re.search(rf"(?<![\w.'\"]){name}\b(?![=\'\"])", code)]
    if not any(isinstance(ARGUMENTS[name], Stream) for name in names):
        names.append("x")
    *statements, result = code.split("; ")
    body = "".join(f"    {line}\n" for line in [*statements, f"return {result}"])
    scope = {"np": np, "windows": sliding_window_view, "scan": streamhw.scan}
    exec(f"def example({', '.join(names)}):\n{body}", scope)
    return streamhw.kernel(**{name: ARGUMENTS[name] for name in names})(scope["example"])


def draw(declared, n, rng, special=False):
    shape = (n, *declared.shape) if isinstance(declared, Stream) else declared.shape
    dtype = declared.dtype
    if dtype.kind == "b":
        return (rng.random(shape) < 0.5)[()]
    if dtype.kind in "iu":
        low, high = declared.sample or (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return rng.integers(low, high, shape, dtype, endpoint=True)[()]
    data = rng.uniform(*(declared.sample or (-4, 4)), shape)
    if dtype.kind == "c":
        data = data + 1j * rng.uniform(-4, 4, shape)
    if special:
        data = np.where(rng.random(shape) < 0.4, rng.choice(SPECIAL, shape), data)
    return np.asarray(data).astype(dtype)[()]


def inexact_nodes(graph):
    found = graph.nodes()
    found += in_order(each for node in found if isinstance(node, nodes.Scan) for each in node.step)
    return [node for node in found if node.inexact]


def is_exact(graph):
    return not inexact_nodes(graph)


def coarsest_ulp(graph):
    """A float32 logarithm is no more precise for being summed in float64."""
    types = [node.type for node in inexact_nodes(graph)]
    return max((2.0**-each.fraction for each in types if isinstance(each, FloatType)), default=0)


def assert_same(got, expected, *, exact=True, signed_zeros=True, ulp=0):
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
        return
    wide = [array.astype(np.complex128) for array in (got, expected)]
    tolerance = 0 if exact else 64 * max(ulp, float(np.spacing(np.ones((), got.real.dtype))))
    np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance * 4)
    if exact and signed_zeros:
        zeros = wide[1].real == 0
        np.testing.assert_array_equal(*(np.signbit(array.real[zeros]) for array in wide))


def assert_matches_numpy(kernel, *, lengths=LENGTHS, exact=None, unsupported=()):
    """Same results and same errors. At the `unsupported` lengths, the call may raise instead."""
    kernel = kernel_of(kernel) if isinstance(kernel, str) else kernel
    graph = trace(kernel)
    assert exact in (None, is_exact(graph))
    assert_well_formed(graph)
    ops = {getattr(node, "op", "") for node in graph.nodes()}
    rng = np.random.default_rng(1)
    compared = 0
    for n in lengths:
        for special in {False, is_exact(graph)}:
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                arrays = [draw(each, n, rng, special) for each in kernel.arguments.values()]
                try:
                    call = kernel.bound([array.copy() for array in arrays])
                    expected = kernel(*call.args, **call.kwargs)
                except (ValueError, IndexError, ArithmeticError, AssertionError) as error:
                    with pytest.raises(type(error)):
                        interpret(graph, arrays)
                    continue
                if n in unsupported and not all(rule.allows(n) for rule in graph.length_rules):
                    continue
                expected = expected if graph.returns_tuple else [expected]
                for got, want in zip(interpret(graph, arrays), expected, strict=True):
                    signed = not ops & {"min", "max", "fmin", "fmax"}
                    assert_same(
                        got,
                        want,
                        exact=is_exact(graph),
                        signed_zeros=signed,
                        ulp=coarsest_ulp(graph),
                    )
                compared += 1
    assert compared


def assert_well_formed(graph):
    """Legal, and with nothing that a later pass must refuse."""
    verify(graph, KERNEL, "the tracer")
    for node in graph.nodes():
        assert node.size
        if isinstance(node, nodes.Reduce | nodes.Scatter):
            assert all(operand.rate is not nodes.Rate.FINAL for operand in node.operands)


def refusal_of(kernel):
    with pytest.raises(KernelError) as caught:
        trace(kernel_of(kernel) if isinstance(kernel, str) else kernel)
    assert caught.value.source
    assert caught.value.instead
    return caught.value


def cases(text):
    """One test for each line."""
    lines = [line.strip() for line in text.strip().splitlines() if line.strip()]
    return pytest.mark.parametrize("code", lines)
