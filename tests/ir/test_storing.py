import json

import ml_dtypes
import numpy as np
import pytest

import streamhw
from streamhw import InputError, Stream
from streamhw.api.design import Design
from streamhw.api.loading import bundled_names, load_kernel
from streamhw.ir.interpret import interpret
from streamhw.ir.samples import ordinary
from streamhw.ir.storing import graph_as_data, graph_from_data


def through_json(graph):
    return graph_from_data(json.loads(json.dumps(graph_as_data(graph))))


def stored(name):
    return graph_as_data(Design(load_kernel(name)).traced)


@pytest.mark.parametrize("name", bundled_names())
def test_a_stored_graph_computes_what_the_traced_one_does(name):
    graph = Design(load_kernel(name)).traced
    loaded = through_json(graph)
    arrays = ordinary(graph, 5, np.random.default_rng(0))
    for got, expected in zip(interpret(loaded, arrays), interpret(graph, arrays), strict=True):
        assert (got.dtype, got.tobytes()) == (expected.dtype, expected.tobytes())
    assert graph_as_data(loaded) == graph_as_data(graph)


def test_a_design_of_a_stored_graph_has_the_kernels_own_verilog():
    design = Design(load_kernel("saxpy"), fcas=2)
    assert Design.of_graph(through_json(design.traced), fcas=2).rtl.verilog == design.rtl.verilog


def test_rules_on_the_length_and_bfloat16_are_kept():
    @streamhw.kernel(x=Stream(ml_dtypes.bfloat16))
    def pairs(x):
        return x[0::2] + x[1::2]

    graph = Design(pairs).traced
    loaded = through_json(graph)

    def allowed(graph):
        return [n for n in range(12) if all(rule.allows(n) for rule in graph.length_rules)]

    assert allowed(loaded) == allowed(graph)
    assert 8 in allowed(loaded) and 7 not in allowed(loaded)
    assert loaded.ports[0].dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize(
    "field, value",
    [("label", "a; wire b"), ("kind", "Rate"), ("type", 32), ("shape", ["1"]), ("operands", [99])],
)
def test_a_malformed_node_is_refused(field, value):
    data = stored("saxpy")
    data["nodes"][-1][field] = value
    with pytest.raises(InputError, match="malformed"):
        graph_from_data(data)


def test_a_stored_graph_that_breaks_a_rule_is_refused():
    data = graph_as_data(Design(load_kernel("saxpy")).traced)
    next(node for node in data["nodes"] if node.get("op") == "add")["operands"].pop()
    with pytest.raises(InputError, match=r"malformed.*no such operator"):
        graph_from_data(data)
