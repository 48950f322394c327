import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamhw.api.loading import load_kernel
from streamhw.frontend import trace
from streamhw.ir.cpu import compile_cpu
from streamhw.ir.cpu.evaluator import Unsupported
from streamhw.ir.cpu.native import NativeFunction
from streamhw.ir.interpret import interpret
from streamhw.ir.narrow import narrow
from streamhw.ir.reformat import reformat
from streamhw.ir.samples import ordinary
from streamhw.ir.simplify import simplify
from streamhw.operators.scalars import FloatType
from tests.frontend.harness import assert_same, is_exact, kernel_of

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

DESIGNS = "saxpy fir histogram iir peaks plf_root crc32".split()
EXPRESSIONS = ["np.convolve(x, h)", "x.sum() / len(x), x[x > a]", "z * z", "np.cumsum(k)[1::3]"]
EXPRESSIONS += ["x % y, d // 0.3"]


@pytest.mark.parametrize("name", DESIGNS + EXPRESSIONS)
def test_calls_of_any_length_give_the_interpreters_results(name):
    graph = narrow(simplify(trace(load_kernel(name) if name in DESIGNS else kernel_of(name))))
    function, rng = NativeFunction(graph), np.random.default_rng(0)
    # A shorter call finds the last one's values in the arrays.
    for length in (70, 45, 131):
        arguments = ordinary(graph, length + graph.lead, rng)
        for got, expected in zip(function(arguments), interpret(graph, arguments), strict=True):
            assert_same(got, expected, exact=is_exact(graph))


def test_threads_do_not_disturb_each_other():
    function = NativeFunction(trace(kernel_of("k * k")))
    streams = [np.full(50_000, number, np.int32) for number in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: function([k])[0], streams))
    assert all((got == k * k).all() for got, k in zip(results, streams, strict=True))


def test_a_bad_index_raises_as_numpy_does():
    function = NativeFunction(trace(kernel_of("table[k]")))
    with pytest.raises(IndexError):
        function([np.array([1, 8], np.int32), np.zeros(8, np.float32)])


@pytest.mark.parametrize(
    ("expression", "format", "engine"),
    [
        ("x * x + x", None, "numpy"),
        ("np.cumsum(x)", None, "interpreter"),
        ("x * x + x", FloatType(6, 9), "interpreter"),
    ],
)
def test_with_no_compiler_the_next_engine_that_can_takes_over(
    monkeypatch, expression, format, engine
):
    graph = reformat(trace(kernel_of(expression)), format, flush=False)
    assert format or compile_cpu(graph).engine == "native"
    monkeypatch.setenv("CC", "no-such-compiler")
    compiled = compile_cpu(graph)
    arguments = ordinary(graph, 20, np.random.default_rng(0))
    assert compiled.engine == engine and compiled.refusals
    assert_same(*compiled.function(arguments), *interpret(graph, arguments), exact=True)
    with pytest.raises(Unsupported):
        compile_cpu(graph, ["native"])
