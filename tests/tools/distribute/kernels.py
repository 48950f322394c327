"""Runs a kernel's jobs in random batches and order, and compares them with the interpreter."""

import warnings
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from streamhw.ir import nodes
from streamhw.ir.interpret import interpret
from streamhw.operators.scalars import FloatType
from streamhw.tools.distribute.jobs import Unfit
from streamhw.tools.distribute.kernels import KernelWorkload, Splitter
from streamhw.tools.distribute.splitting import by_windows
from tests.frontend.harness import assert_same, draw, is_exact


def language_examples():
    """Every one-line kernel that the front end's tests build."""
    root = Path(__file__).parents[3]
    for path in sorted((root / "tests" / "frontend").rglob("test_*.py")):
        module = import_module(".".join(path.relative_to(root).with_suffix("").parts))
        for test in vars(module).values():
            names = getattr(getattr(test, "__code__", None), "co_names", ())
            for mark in test.pytestmark if "assert_matches_numpy" in names and marked(test) else ():
                if mark.args[:1] == ("code",):
                    yield from mark.args[1]


def marked(test):
    return hasattr(test, "pytestmark")


def with_engine(engine):
    return lambda routine: routine.on_cpu(engine).function


def without_compiling(routine):
    """The interpreter stands in for the native code of a part of a scan."""
    try:
        return routine.on_cpu("numpy").function
    except Unfit:
        return partial(interpret, routine.hardware())


def shuffled_run(workload, rng, function_of):
    for stage in workload.stages:
        function = function_of(stage.routine)
        stage.begin()
        cuts = sorted({0, stage.count, *rng.integers(0, stage.count, stage.count // 2).tolist()})
        cuts = range(stage.count + 1) if stage.in_order else cuts
        for place in range(stage.count) if stage.in_order else rng.permutation(len(cuts) - 1):
            for call in stage.calls(range(cuts[place], cuts[place + 1])):
                call.apply(function(call.arguments))
    return workload.results()


def keeps_its_bits(graph):
    return is_exact(graph) and not any(
        isinstance(node, nodes.Scatter)
        and isinstance(node.type, FloatType)
        and node.op in ("add", "mul")
        for node in graph.nodes()
    )


def splitters_of(kernel):
    """As it would be split, and by windows if that is another way."""
    splitters = [Splitter(kernel), Splitter(kernel)]
    for splitter in splitters:
        splitter.windows = by_windows(splitter.graph)
    splitters[1].slices = None
    return splitters if splitters[0].slices else splitters[:1]


def assert_splits(kernel, function_of=without_compiling, cuts=((23, 1), (48, 5))):
    """For pairs of a length and the items in a job. Gives the most jobs that a call had."""
    splitters = splitters_of(kernel)
    graph, rng, most = splitters[0].graph, np.random.default_rng(2), 0
    for number, (length, items) in enumerate(cuts):
        special = number % 2 and keeps_its_bits(graph)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            arrays = [draw(each, length, rng, special) for each in kernel.arguments.values()]
            before = [array.tobytes() for array in arrays]
            for splitter in splitters:
                most = max(most, compare(splitter, arrays, items, rng, function_of))
        assert [array.tobytes() for array in arrays] == before
    return most


def compare(splitter, arrays, items, rng, function_of):
    graph = splitter.graph
    try:
        expected = interpret(graph, arrays)
    except graph.errors:
        with pytest.raises(graph.errors):
            shuffled_run(KernelWorkload(splitter, arrays, items), rng, function_of)
        return 0
    workload = KernelWorkload(splitter, arrays, items)
    for got, want in zip(shuffled_run(workload, rng, function_of), expected, strict=True):
        assert_same(got, want, exact=keeps_its_bits(graph), signed_zeros=False)
    return workload.count
