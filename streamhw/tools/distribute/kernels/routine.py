"""The ways to compute a job of a kernel: its own function, native code, or its graph's nodes."""

from collections.abc import Sequence
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from streamhw.frontend import Kernel
from streamhw.ir import nodes as g
from streamhw.ir.cpu import Engine, compile_cpu
from streamhw.ir.cpu.evaluator import whole_evaluator
from streamhw.ir.cpu.expressions import Unsupported
from streamhw.ir.graph import Graph, Result, every_node
from streamhw.ir.interpret import interpret
from streamhw.ir.storing import graph_key
from streamhw.tools.distribute.jobs import Array, Method, Routine, Unfit
from streamhw.tools.distribute.kernels.analysis import StreamPass, recurrence_in

_METHOD_NAMES = {"native": "native code", "numpy": "NumPy, from the graph"}


class KernelRoutine(Routine):
    def __init__(self, kernel: Kernel, whole: Graph, pass_: StreamPass) -> None:
        self._graph = pass_.graph
        self._source = None
        if pass_.picks is not None:
            self._source = _UserFunction(kernel, whole, pass_.picks)
        self.users_module = getattr(kernel.function, "__module__", "")
        #: By a CPU's engine, or a GPU's number.
        self._made: dict[str | int, Method] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Listed first and in order, the nodes pickle without recursing down a long chain."""
        nodes = every_node(self._source.whole if self._source else self._graph)
        return _restored, (nodes, self._graph, self._source)

    @cached_property
    def key(self) -> str:
        return graph_key(self._graph)

    def hardware(self) -> Graph:
        return self._graph

    def on_cpu(self, engine: str) -> Method:
        if engine not in self._made:
            self._made[engine] = self._cpu_method(engine)
        return self._made[engine]

    def on_gpu(self, cupy: ModuleType, number: int) -> Method:
        if number not in self._made:
            try:
                evaluator = whole_evaluator(self._graph, cupy)
            except Unsupported as reason:
                raise Unfit(str(reason)) from None
            self._made[number] = Method("CuPy, from the graph", evaluator)
        return self._made[number]

    def _cpu_method(self, engine: str) -> Method:
        source = None if engine == "native" else self._source
        engines: list[Engine] = []
        # Native code beats a walk of the graph, and a scan that NumPy runs as a loop in Python.
        if engine != "numpy" and (not source or recurrence_in(self._graph)):
            engines.append("native")
        if engine != "native" and not source:
            engines.append("numpy")
        try:
            function, chosen, _ = compile_cpu(self._graph, engines)
        except Unsupported as reason:
            if source:
                return Method("NumPy", source)
            raise Unfit(f"there is no native code: {reason}") from None
        return Method(_METHOD_NAMES[chosen], function)


def _restored(_nodes: list[g.Node], graph: Graph, source: "_UserFunction | None") -> KernelRoutine:
    routine = KernelRoutine.__new__(KernelRoutine)
    vars(routine).update(_graph=graph, _source=source, _made={})
    return routine


class _UserFunction:
    """The user's function, giving its results in the form of a job's graph."""

    def __init__(self, kernel: Kernel, whole: Graph, picks: tuple[int, ...]) -> None:
        self.function, self.whole = kernel.function, whole
        self._signature, self._picks = kernel.signature, picks
        self._changed = {result.updates for result in whole.results}

    def __call__(self, arguments: Sequence[Array]) -> list[Array]:
        call = self._signature.bind_partial()
        for port, array in zip(self.whole.ports, arguments, strict=True):
            call.arguments[port.name] = (array.copy() if port.name in self._changed else array)[()]
        # The ends of a slice may divide by zero, say, in rows that are then dropped.
        with np.errstate(all="ignore"):
            returned = self.function(*call.args, **call.kwargs)
        arrays = returned if self.whole.returns_tuple else [returned]
        picked = [(self.whole.results[number], arrays[number]) for number in self._picks]
        results = [_by_rows(result, np.asarray(array, result.dtype)) for result, array in picked]
        for (result, _), array in zip(picked, results, strict=True):
            if array.shape[result.mask is not None :] != result.shape:
                # As when np.bincount adds bins. The graph has a check that says so.
                interpret(self.whole, arguments)
                raise ValueError(f"{self.whole.name} gave an array of shape {array.shape}")
        return results


def _by_rows(result: Result, array: Array) -> Array:
    if result.axis:
        array = np.moveaxis(array, result.axis, 0)
    return array.reshape(-1, *result.shape) if result.flattened else array
