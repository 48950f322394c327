"""A chain before any design point is chosen: its kernels, and what tiling asks of each."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streamhw.compiler.interface.prototype import GraphPrototype, describe_kernel
from streamhw.compiler.loops.sizing import MOST_UNROLLED_ELEMENTS, is_large
from streamhw.compiler.lowering import split_epilogue
from streamhw.compiler.passes import run_passes
from streamhw.compiler.tiling import dependences
from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, in_order
from streamhw.ir.interpret import evaluate_node
from streamhw.operators.scalars import IntType, ScalarType, scalar_type
from streamhw.runtime.calls import Kind
from streamhw.util.errors import InputError, KernelError

#: Larger parameters do not travel with each call, but are loaded once for a job.
MOST_HELD_BYTES = 5120


@dataclass(frozen=True, eq=False)
class KernelSet:
    graphs: tuple[Graph, ...]
    #: For each kernel, any of `slots`, `narrowing`, `format`, `flush_subnormals` and `fuse`.
    defaults: tuple[dict[str, Any], ...]
    #: Results of one kind that the scratchpad holds at once.
    slots: int = 16
    #: By the name of an unsigned dtype, the bits that its buffers keep of each value.
    packed: dict[str, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """Of every kernel, since two chains may begin with the same one."""
        return "+".join(graph.name for graph in self.graphs)

    @cached_property
    def members(self) -> tuple["Member", ...]:
        return tuple(map(Member, self.graphs))

    def stored_type(self, kind: Kind) -> ScalarType:
        bits = self.packed.get(kind.dtype.name)
        return IntType(bits, signed=False) if bits else scalar_type(kind.dtype)

    def item_bits(self, kind: Kind) -> int:
        return kind.scalars * self.stored_type(kind).width


class Member(GraphPrototype):
    """One kernel of a chain."""

    def __init__(self, graph: Graph) -> None:
        self._simplified = run_passes(graph, "simplify")
        description = describe_kernel(graph)
        for entry, result in zip(description["results"], self._simplified.results, strict=True):
            if isinstance(mask := result.mask, g.Span):
                entry["span"] = [int(mask.start), int(mask.overhang), int(mask.step)]
        super().__init__(graph, description)
        #: The description alone says where each result's items lie.
        self.is_described = all("span" in e for e in description["results"] if e["is_stream"])
        self.param_bytes = sum(Kind.of(each).nbytes for each in self.params)
        #: Each result item depends on that item alone, so calls can follow each other freely.
        self.is_itemwise = _is_itemwise(self._simplified) and self.param_bytes <= MOST_HELD_BYTES
        self._refuse_what_cannot_be_tiled()

    def _masked_places(self, number: int, length: int) -> range:
        result = self._simplified.results[number]
        mask = result.mask
        assert mask is not None
        values = evaluate_node(self.graph, mask, {g.LENGTH: np.asarray(length, np.uint64)}, length)
        found = np.flatnonzero(values if mask.rate is g.Rate.STREAM else values.repeat(length))
        if not len(found):
            return range(0)
        even = range(found[0], found[-1] + 1, found[1] - found[0] if len(found) > 1 else 1)
        if not np.array_equal(found, even):
            raise InputError(
                f"{result.source}: with {length} items, this result's items do not come at even "
                f"intervals, which a chain needs: build {self.name} alone"
            )
        return even

    def _refuse_what_cannot_be_tiled(self) -> None:
        alone = f"build {self.name} alone with streamhw.build"
        graph = self._simplified
        for result in graph.results:
            if result.mask is None:
                continue
            if any(map(_is_argument, in_order([result.mask]))):
                raise KernelError(
                    "this result's length depends on the data, and a chain's buffers cannot",
                    result.source,
                    f"keep every item with np.where(mask, x, 0), or {alone}",
                )
            if result.flattened or result.axis:
                raise KernelError(
                    "a chain's buffers have one item for each row, and this result has not",
                    result.source,
                    "return it with the stream on axis 0, and reshape it after the chain",
                )
        kinds = [*self.stream_kinds, *filter(None, self.result_kinds)]
        too_wide = any(kind.scalars > MOST_UNROLLED_ELEMENTS for kind in kinds)
        if too_wide or (not self.is_itemwise and is_large(split_epilogue(graph)[0])):
            raise KernelError(
                f"{self.name} would be a loop over each item, and a chain takes an item at a time",
                graph.source,
                f"use items of at most {MOST_UNROLLED_ELEMENTS} elements, or {alone}",
            )


def _is_argument(node: g.Node) -> bool:
    return isinstance(node, g.Input) or (isinstance(node, g.Parameter) and node.name != g.LENGTH)


def _is_itemwise(graph: Graph) -> bool:
    def looks_further(node: g.Node) -> bool:
        match node:
            case g.Span():
                return (node.start, node.overhang, node.step) != (0, 0, 1)
            case g.Gather(operands=(table, _)):
                return table.rate is g.Rate.PARAMETER
        return False

    along = dependences(graph)
    if along.halo or along.accumulators or not along.is_local:
        return False
    whole = all(isinstance(result.mask, g.Span) for result in graph.results)
    return whole and not graph.checks and not any(map(looks_further, graph.nodes()))
