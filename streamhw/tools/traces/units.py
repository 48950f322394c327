"""What a trace knows of its kernels. A unit is what becomes hardware: one kernel, or a chain."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from streamhw.compiler.options import Options
from streamhw.compiler.passes import run_passes
from streamhw.devices import board_names, device_names
from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, Port, Result, every_node, in_order
from streamhw.ir.storing import graph_as_data, graph_from_data
from streamhw.operators.scalars import type_name
from streamhw.runtime.calls import Kind

if TYPE_CHECKING:
    from streamhw.compiler.chains.graph import KernelSet


_PHASES = {g.Rate.PARAMETER: "setup", g.Rate.STREAM: "stream", g.Rate.FINAL: "finish"}


class Block(NamedTuple):
    """A "stream" block runs for each item. "setup" and "finish" run once in a call."""

    phase: str
    line: str
    #: By kind, such as "add float32": the operations of one execution.
    operations: dict[str, int]

    @property
    def size(self) -> int:
        return sum(self.operations.values())

    def executions(self, calls: int, items: int) -> int:
        return items if self.phase == "stream" else calls


def blocks_of(graph: Graph) -> tuple[Block, ...]:
    found: dict[tuple[g.Rate, str], Counter[str]] = defaultdict(Counter)
    for node in every_node(graph):
        rate = g.Rate.STREAM if isinstance(node, g.Reduce | g.Scatter) else node.rate
        source = node.source or graph.source
        for kind, count in _operations(node) if rate in _PHASES else ():
            found[rate, source.short if source else graph.name][kind] += count
    return tuple(
        Block(_PHASES[rate], line, dict(+counts))
        for (rate, line), counts in found.items()
        if counts.total()
    )


def _operations(node: g.Node) -> Iterator[tuple[str, int]]:
    match node:
        case g.Elementwise():
            widest = max((node, *node.operands), key=lambda each: each.type.width)
            yield f"{node.op} {type_name(widest.type)}", node.size
        case g.ReduceAxis():
            yield f"{node.op} {type_name(node.type)}", node.operands[0].size - node.size
        case g.AssociativeScan() | g.Reduce() | g.Scatter():
            yield f"{node.op} {type_name(node.type)}", node.operands[0].size
        case g.Gather():
            yield f"look-up {type_name(node.type)}", node.size


def bytes_of(declared: Port | Result) -> int:
    """Of one item, if it is a stream."""
    return Kind.of(declared).nbytes


class TracedKernel:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        #: Made unique within a trace.
        self.name = graph.name
        self.simplified = run_passes(graph, "simplify")
        self.streams = tuple(port for port in graph.ports if port.is_stream)
        self.params = tuple(port for port in graph.ports if not port.is_stream)
        self.item_bytes = sum(map(bytes_of, self.streams))
        self.param_bytes = sum(map(bytes_of, self.params))
        results = self.simplified.results
        self._masks = [each.mask for each in results if each.mask is not None]
        #: The size of its results does not follow from the length by a plain rule.
        self.filters = not all(isinstance(mask, g.Span) for mask in self._masks)
        #: It returns something that only the host can act on.
        self.reports = self.filters or len(self._masks) < len(results)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return blocks_of(self.simplified)

    @cached_property
    def operations(self) -> tuple[int, int]:
        """For each call, and for each item."""
        once = sum(block.size * block.executions(1, 0) for block in self.blocks)
        return once, sum(block.size for block in self.blocks) - once

    @cached_property
    def scatters(self) -> list[g.Scatter]:
        return [node for node in self.simplified.nodes() if isinstance(node, g.Scatter)]

    @cached_property
    def deciding(self) -> set[str]:
        """The arguments whose values can change a call's cycles: they choose bins or drop items."""
        roots = [*self._masks, *(each.operands[at] for each in self.scatters for at in (0, 2))]
        read = {n.name for n in in_order(roots) if isinstance(n, g.Input | g.Parameter)}
        return read - {g.LENGTH}

    def result_bytes(self, length: int) -> int:
        """Unless it `filters`."""
        total = 0
        for each in self.simplified.results:
            mask = each.mask
            places = range(1)
            if isinstance(mask, g.Span):
                places = range(mask.start, length + mask.overhang, mask.step)
            total += len(places) * bytes_of(each)
        return total


@dataclass(frozen=True, eq=False)
class TracedUnit:
    number: int
    kernels: tuple[TracedKernel, ...]
    #: The number, in the trace, of the first of them.
    first_kernel: int
    #: A lone kernel's own build options.
    defaults: dict[str, Any]
    kernel_set: "KernelSet | None"
    #: As 0.1.0 recorded it: its default fold, or else 1, counts the cycles of a beat, not an item.
    fold_is_by_beat: bool = False

    @property
    def name(self) -> str:
        return "+".join(kernel.name for kernel in self.kernels)

    @staticmethod
    def from_data(data: dict[str, Any], earlier: list["TracedUnit"]) -> "TracedUnit":
        graphs = tuple(map(graph_from_data, data["graphs"]))
        kernels = tuple(map(TracedKernel, graphs))
        taken = [kernel.name for unit in earlier for kernel in unit.kernels]
        first_kernel = len(taken)
        for kernel in kernels:
            if same := sum(name.partition("#")[0] == kernel.name for name in taken):
                kernel.name += f"#{same + 1}"
            taken.append(kernel.name)
        if "chain" not in data:
            defaults = _portable(data["defaults"])
            is_by_beat = not data.get("fold_is_by_item")
            return TracedUnit(len(earlier), kernels, first_kernel, defaults, None, is_by_beat)
        from streamhw.compiler.chains.graph import KernelSet

        chain = data["chain"]
        own = tuple(map(dict, chain["defaults"]))
        kernel_set = KernelSet(graphs, own, chain["slots"], dict(chain["packed"]))
        return TracedUnit(len(earlier), kernels, first_kernel, {}, kernel_set)


def kernel_as_data(graph: Graph, defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        "graphs": [graph_as_data(graph)],
        "defaults": _portable(defaults),
        "fold_is_by_item": True,
    }


def chain_as_data(kernel_set: "KernelSet") -> dict[str, Any]:
    chain = {name: getattr(kernel_set, name) for name in ("defaults", "slots", "packed")}
    return {"graphs": list(map(graph_as_data, kernel_set.graphs)), "chain": chain}


def _portable(defaults: dict[str, Any]) -> dict[str, Any]:
    """Checked, as plain values, and with no path that opening the trace would follow."""
    options = Options.of(defaults, {})
    plain = {name: getattr(options, name) for name in defaults}
    if options.format:
        plain["format"] = str(options.format)
    if options.mhz:
        plain["mhz"] = float(options.mhz)
    if options.device not in device_names():
        plain.pop("device", None)
    if options.board not in board_names():
        plain.pop("board", None)
    return plain
