"""A chain before any design point is chosen: its kernels, and command lists over them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from streamhw.compiler.loops.sizing import MOST_UNROLLED_ELEMENTS, is_large
from streamhw.compiler.lowering.epilogue import split_epilogue
from streamhw.compiler.passes import run_passes
from streamhw.compiler.tiling import dependences
from streamhw.ir import nodes as g
from streamhw.ir.graph import Graph, Port, Result, in_order
from streamhw.ir.interpret import evaluate
from streamhw.operators.scalars import IntType, ScalarType, scalar_type
from streamhw.util.errors import InputError, KernelError
from streamhw.util.integers import ceil_div

#: Larger parameters do not travel with each call, but are loaded once for a job.
MOST_HELD_BYTES = 4096


class Kind(NamedTuple):
    """What one item of a buffer is."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @staticmethod
    def of(declared: Port | Result) -> "Kind":
        return Kind(declared.dtype, declared.shape)

    @property
    def scalars(self) -> int:
        return math.prod(self.shape) * (2 if self.dtype.kind == "c" else 1)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype} items of shape {self.shape}" if self.shape else f"{self.dtype} items"


@dataclass(frozen=True, eq=False)
class KernelSet:
    graphs: tuple[Graph, ...]
    #: For each kernel, any of `slots`, `narrowing`, `format` and `flush_subnormals`.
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


class Member:
    """One kernel of a chain."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.name = graph.name
        self.streams = tuple(port for port in graph.ports if port.is_stream)
        self.params = tuple(port for port in graph.ports if not port.is_stream)
        self.stream_kinds = tuple(map(Kind.of, self.streams))
        #: None for a result that is not a stream.
        self.result_kinds = tuple(Kind.of(each) if each.mask else None for each in graph.results)
        self.param_bytes = sum(Kind.of(port).nbytes for port in self.params)
        self._simplified = run_passes(graph, "simplify")
        #: Each result item depends on that item alone, so calls can follow each other freely.
        self.is_itemwise = _is_itemwise(self._simplified) and self.param_bytes <= MOST_HELD_BYTES
        self._refuse_what_cannot_be_tiled()
        self.places = lru_cache(maxsize=256)(self._places)

    def _places(self, length: int) -> tuple[range | None, ...]:
        """The positions at which each stream result has its items, in a call of this length."""
        results = self._simplified.results
        return tuple(self._positions(each, length) if each.mask else None for each in results)

    def _positions(self, result: Result, length: int) -> range:
        mask = result.mask
        assert mask is not None
        if isinstance(mask, g.Span):
            return range(mask.start, length + mask.overhang, mask.step) or range(0)
        alone = replace(self.graph, results=(), checks=(), accumulators=(("", mask),))
        values = evaluate(alone, {g.LENGTH: np.asarray(length, np.uint64)}, length)[mask]
        found = np.flatnonzero(np.broadcast_to(values, length + alone.overhang))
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


# A command list without its names and data: all that its program and its timing depend on.


#: Stands for a stream of zeros, which takes no memory.
ZEROS = -1


class Step(NamedTuple):
    """A call. Values are numbered: first the list's inputs, then each result as it is made."""

    kernel: int
    #: One for each `Stream` argument.
    streams: tuple[int, ...]
    #: Results of earlier steps that this one takes as `Param`s.
    totals: tuple[int, ...]
    results: tuple[int, ...]


class Work(NamedTuple):
    #: By the kernel's number.
    items: Counter[int]
    #: Of the inputs and of the kept streams, each counted once.
    bytes_read: int
    bytes_written: int


class CommandList(NamedTuple):
    steps: tuple[Step, ...]
    #: Of the inputs.
    lengths: tuple[int, ...]
    keep: tuple[int, ...]

    @staticmethod
    def from_lists(lists: Sequence[Any]) -> "CommandList":
        """From what JSON makes of one."""
        steps, lengths, keep = lists
        return CommandList(
            tuple(Step(kernel, *map(tuple, values)) for kernel, *values in steps),
            tuple(lengths),
            tuple(keep),
        )

    @staticmethod
    def each_once(kernel_set: KernelSet, length: int) -> "CommandList":
        """Calls each kernel on inputs of its own, and keeps every result."""
        inputs = sum(len(member.streams) for member in kernel_set.members)
        given, made = count(), count(inputs)
        steps = tuple(
            Step(
                at,
                tuple(islice(given, len(m.streams))),
                (),
                tuple(islice(made, len(m.graph.results))),
            )
            for at, m in enumerate(kernel_set.members)
        )
        return CommandList(steps, (length,) * inputs, tuple(range(inputs, next(made))))

    def streams(self, kernel_set: KernelSet) -> dict[int, tuple[Kind, int]]:
        """The kind and length of each value that is a stream."""
        found: dict[int, tuple[Kind, int]] = {}
        for step in self.steps:
            member = kernel_set.members[step.kernel]
            for value, kind in zip(step.streams, member.stream_kinds, strict=True):
                if 0 <= value < len(self.lengths):
                    found[value] = kind, self.lengths[value]
            places = member.places(found[max(step.streams)][1])
            for value, made, place in zip(step.results, member.result_kinds, places, strict=True):
                if made is not None and place is not None:
                    found[value] = made, len(place)
        return found

    def work(self, kernel_set: KernelSet) -> Work:
        streams = self.streams(kernel_set)
        items: Counter[int] = Counter()
        for step in self.steps:
            items[step.kernel] += streams[max(step.streams)][1]
        read = self.bytes_of(kernel_set, range(len(self.lengths)))
        return Work(items, read, self.bytes_of(kernel_set, self.keep))

    def bytes_of(self, kernel_set: KernelSet, values: Sequence[int]) -> int:
        """Of those values that are streams, as the board's memory holds them."""
        streams = self.streams(kernel_set)
        sized = (streams[value] for value in values if value in streams)
        return sum(ceil_div(kernel_set.item_bits(kind) * length, 8) for kind, length in sized)
