"""The ways to compute a job of a kernel: its own function, native code, or its graph's nodes."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial, reduce
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from streamhw.api.verification.verdict import relative_error
from streamhw.frontend import Kernel
from streamhw.ir import nodes as g
from streamhw.ir.cpu import NativeFunction
from streamhw.ir.cpu.evaluator import Evaluator
from streamhw.ir.cpu.expressions import Unsupported
from streamhw.ir.graph import Graph, Result, every_node
from streamhw.ir.interpret import interpret
from streamhw.ir.samples import ordinary
from streamhw.ir.storing import graph_key
from streamhw.operators.scalars import BFLOAT16, FLOAT32, FloatType, IntType
from streamhw.tools.distribute.jobs import Array, Function, Method, Routine, Unfit
from streamhw.tools.distribute.kernels.analysis import Pass, scan_in
from streamhw.util.errors import ToolError


def on_cupy(function: Callable[..., Any], cupy: ModuleType) -> Callable[..., Any]:
    """A copy in which `np` is CuPy and captured arrays are on the GPU, in its helpers too.

    NumPy's functions that were imported by name pass CuPy's arrays on to CuPy by themselves.
    """
    copies: dict[Any, Any] = {}

    def moved(value: Any) -> Any:
        match value:
            case ModuleType() if value.__name__.partition(".")[0] == "numpy":
                with suppress(AttributeError):
                    return reduce(getattr, value.__name__.split(".")[1:], cupy)
            case np.ndarray() if value.dtype.kind in "biufc":
                return cupy.asarray(value)
            case Kernel():
                return moved(value.function)
            case FunctionType() if not _is_of_a_library(value):
                return copies.get(value) or copy(value)
        return value

    def copy(old: FunctionType) -> FunctionType:
        scope, cells = dict(old.__globals__), tuple(CellType() for _ in old.__closure__ or ())
        new = copies[old] = FunctionType(old.__code__, scope, old.__name__, None, cells)
        scope |= {name: moved(scope[name]) for name in _names(old.__code__) if name in scope}
        for cell, captured in zip(cells, old.__closure__ or (), strict=True):
            with suppress(ValueError):
                cell.cell_contents = moved(captured.cell_contents)
        new.__defaults__ = tuple(map(moved, old.__defaults__ or ()))
        new.__kwdefaults__ = {k: moved(v) for k, v in (old.__kwdefaults__ or {}).items()}
        return new

    result: Callable[..., Any] = moved(function)
    return result


def _is_of_a_library(function: FunctionType) -> bool:
    return (function.__module__ or "").partition(".")[0] in ("numpy", "scipy")


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


#: A dry run on the GPU looks for a difference of meaning, not of rounding.
_DRY_RUN_ITEMS, _DRY_RUN_ERROR = 32, 1e-2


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

            if self._passes_dry_run(checked, cupy):
                return Method("CuPy", checked)
        return Method("CuPy, from the graph", Evaluator(self._graph, cupy))

    def _passes_dry_run(self, function: Function, cupy: ModuleType) -> bool:
        """Whether the function runs on CuPy, which lacks part of NumPy, and means the same."""
        graph = self._graph
        arguments = ordinary(graph, _DRY_RUN_ITEMS + graph.lead, np.random.default_rng(0))
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = self.on_cpu("numpy").function(arguments)
                found = map(cupy.asnumpy, function([cupy.asarray(each) for each in arguments]))
                pairs = zip(found, expected, strict=True)
                return all(relative_error(*pair) <= _DRY_RUN_ERROR for pair in pairs)
        except Exception:
            return False


def _differs_on_cuda(node: g.Node) -> bool:
    """It flushes float32 subnormals, and saturates a float that an integer cannot hold."""
    if isinstance(node, g.Elementwise) and node.op == "convert" and isinstance(node.type, IntType):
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
