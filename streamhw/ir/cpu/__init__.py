"""A graph as a function of arrays on the CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from streamhw.ir.cpu.evaluator import Array, Unsupported, whole_evaluator
from streamhw.ir.cpu.native import NativeFunction
from streamhw.ir.graph import Graph
from streamhw.ir.interpret import interpret
from streamhw.util.errors import ToolError

Engine: TypeAlias = Literal["native", "numpy", "interpreter"]
Function: TypeAlias = Callable[[Sequence[Array]], list[Array]]

#: The fastest first. Only the interpreter takes every graph, and always gives the hardware's bits.
_ENGINES: dict[Engine, Callable[[Graph], Function]] = {
    "native": NativeFunction,
    "numpy": whole_evaluator,
    "interpreter": lambda graph: partial(interpret, graph),
}


class CpuFunction(NamedTuple):
    #: From the arguments in port order to the results.
    function: Function
    engine: Engine
    #: Why the engines before that one do not serve.
    refusals: str


def compile_cpu(graph: Graph, engines: Sequence[Engine] = tuple(_ENGINES)) -> CpuFunction:
    """On the first of `engines` that takes the graph. Raises Unsupported if none does."""
    refusals: list[str] = []
    for engine in engines:
        try:
            return CpuFunction(_ENGINES[engine](graph), engine, "; ".join(refusals))
        except (Unsupported, ToolError, OSError) as reason:
            refusals.append(str(reason))
    raise Unsupported("; ".join(refusals))
