"""The ways to compute a job of a kernel: its own function, native code, or its graph's nodes."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np

from streamhw.cpu.expressions import Unsupported
from streamhw.cpu.function import NativeFunction
from streamhw.cpu.function.evaluator import Evaluator
from streamhw.errors import ToolError
from streamhw.frontend import Kernel
from streamhw.graph import nodes as g
from streamhw.graph.graph import Graph, Result, every_node
from streamhw.graph.interpret import interpret
from streamhw.graph.keys import graph_key
from streamhw.graph.samples import ordinary
from streamhw.runtime.jobs import Array, Function, Method, Routine, Unfit
from streamhw.runtime.kernels.analysis import scan_in
from streamhw.runtime.kernels.rebinding import on_cupy
from streamhw.runtime.kernels.split import Pass
from streamhw.scalars import BFLOAT16, FLOAT32, FloatType, IntType
from streamhw.verification.comparison import relative_error

#: A rehearsal on the GPU looks for a difference of meaning, not of rounding.
_REHEARSAL_ITEMS, _REHEARSAL_ERROR = 32, 1e-2


class KernelRoutine(Routine):
    def __init__(self, kernel: Kernel, whole: Graph, pass_: Pass) -> None:
        self._graph = pass_.graph
        self._source = None
        if pass_.picks is not None:
            self._source = _Source(kernel, whole, pass_.picks)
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
        if why := scan_in(self._graph):
            raise Unfit(why)
        if number not in self._made:
            self._made[number] = self._gpu_method(cupy)
        return self._made[number]

    @property
    def _calls_the_function(self) -> bool:
        """NumPy would run a scan as a loop in Python."""
        return bool(self._source) and not scan_in(self._graph)

    def _cpu_method(self, engine: str) -> Method:
        # Where the function cannot be called on a slice, native code beats a walk of the graph.
        if engine == "native" or (engine == "auto" and not self._calls_the_function):
            try:
                return Method("native code", NativeFunction(self._graph))
            except (Unsupported, ToolError, OSError) as error:
                if engine == "native":
                    raise Unfit(f"there is no native code: {error}") from None
        if self._source:
            return Method("NumPy", partial(self._source.call, self._source.function, np))
        if why := scan_in(self._graph):
            raise Unfit(f"{why}, and a part of such a stream needs native code")
        return Method("NumPy, from the graph", Evaluator(self._graph))

    def _gpu_method(self, cupy: ModuleType) -> Method:
        if (source := self._source) and not any(map(_differs_on_cuda, source.whole.nodes())):
            # CuPy wraps an index that is out of range, so the graph makes the checks.
            checks = Evaluator(replace(self._graph, results=()), cupy)
            function = on_cupy(source.function, cupy)

            def checked(arguments: Sequence[Array]) -> list[Array]:
                checks(arguments)
                return source.call(function, cupy, arguments)

            if self._rehearses(checked, cupy):
                return Method("CuPy", checked)
        return Method("CuPy, from the graph", Evaluator(self._graph, cupy))

    def _rehearses(self, function: Function, cupy: ModuleType) -> bool:
        """Whether the function runs on CuPy, which lacks part of NumPy, and means the same."""
        graph = self._graph
        arguments = ordinary(graph, _REHEARSAL_ITEMS + graph.lead, np.random.default_rng(0))
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = self.on_cpu("numpy").function(arguments)
                found = map(cupy.asnumpy, function([cupy.asarray(each) for each in arguments]))
                pairs = zip(found, expected, strict=True)
                return all(relative_error(*pair) <= _REHEARSAL_ERROR for pair in pairs)
        except Exception:
            return False


def _differs_on_cuda(node: g.Node) -> bool:
    """It flushes float32 subnormals, and saturates a float that an integer cannot hold."""
    if isinstance(node, g.Apply) and node.op == "convert" and isinstance(node.type, IntType):
        return isinstance(node.operands[0].type, FloatType)
    return node.type in (FLOAT32, BFLOAT16)


def _restored(_nodes: list[g.Node], graph: Graph, source: "_Source | None") -> KernelRoutine:
    routine = KernelRoutine.__new__(KernelRoutine)
    vars(routine).update(_graph=graph, _source=source, _made={})
    return routine


class _Source:
    """The user's function, giving its results in the form of a job's graph."""

    def __init__(self, kernel: Kernel, whole: Graph, picks: tuple[int, ...]) -> None:
        self.function, self.whole = kernel.function, whole
        self._signature, self._picks = kernel.signature, picks
        self._changed = {result.updates for result in whole.results}

    def call(
        self, function: Callable[..., Any], xp: ModuleType, arguments: Sequence[Array]
    ) -> list[Array]:
        call = self._signature.bind_partial()
        for port, array in zip(self.whole.ports, arguments, strict=True):
            call.arguments[port.name] = (array.copy() if port.name in self._changed else array)[()]
        # The ends of a slice may divide by zero, say, in rows that are then dropped.
        with np.errstate(all="ignore"):
            returned = function(*call.args, **call.kwargs)
        arrays = returned if self.whole.returns_tuple else [returned]
        picked = [(self.whole.results[number], arrays[number]) for number in self._picks]
        results = [_by_rows(result, xp.asarray(array, result.dtype)) for result, array in picked]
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
