from dataclasses import replace

import numpy as np
import pytest

from streamhw.api.design import Design
from streamhw.api.loading import load_kernel
from streamhw.compiler import passes
from streamhw.compiler.passes import PASSES, graphs_after
from streamhw.frontend import trace
from streamhw.ir.interpret import encode_arguments, evaluate
from streamhw.ir.samples import ordinary
from streamhw.ir.verifier import IllegalGraph
from tests.frontend.harness import kernel_of

#: What each pass calls, where that has another name.
FUNCTIONS = {
    "order": "order_large_sums",
    "format": "reformat",
    "tables": "gather_from_leaves",
    "loops": "roll",
    "optimise": "optimise_scalars",
}


@pytest.mark.parametrize("name", [p.name for p in PASSES if p.name not in ("trace", "epilogue")])
def test_a_pass_that_breaks_the_graph_is_named_with_the_node(monkeypatch, name):
    def rule(node):
        return replace(node, op="nonsense") if getattr(node, "op", "") == "sqrt" else node

    function = FUNCTIONS.get(name, name)
    right = getattr(passes, function)
    monkeypatch.setattr(passes, function, lambda *given: right(*given).rewritten(rule))
    monkeypatch.setattr(passes, "needs_loop", lambda _: True)
    with pytest.raises(IllegalGraph, match=rf'pass "{name}" .*\n +%\d+ = nonsense \(%\d+\)'):
        _ = Design(kernel_of("np.sqrt(x)")).plan


@pytest.mark.parametrize("name", ["fft16", "fir", "iir"])
def test_the_scalar_graph_gives_the_elements_of_the_arrays(name):
    after = graphs_after(trace(load_kernel(name)), "trace", "optimise")
    arrays = after["loops"][0]
    call = encode_arguments(arrays, ordinary(arrays, 40, np.random.default_rng(0)))
    whole = evaluate(arrays, *call)
    assert arrays.results
    for scalars in (after["scalarise"][0], after["optimise"][0]):
        values = evaluate(scalars, *call)
        for number, result in enumerate(arrays.results):
            kept = whole[result.mask].astype(bool)
            outputs = [e for e in scalars.results if (e.target, e.part) == (number, "value")]
            found = np.stack([values[each.value][kept] for each in outputs], axis=1)
            assert (found == whole[result.value][kept].reshape(found.shape)).all()
