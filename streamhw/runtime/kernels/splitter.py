"""Chooses how a kernel's stream is cut, and how many items make a job."""

import math
from functools import cached_property

from streamhw.frontend import Kernel, trace
from streamhw.graph import nodes as g
from streamhw.graph.graph import Graph, Port, Result
from streamhw.graph.simplify import simplify
from streamhw.runtime.jobs import Unfit
from streamhw.runtime.kernels import analysis
from streamhw.runtime.kernels.routine import KernelRoutine
from streamhw.runtime.kernels.split import Pass, Split
from streamhw.runtime.kernels.windows import by_windows
from streamhw.verification.guard import guard

#: A job is as large as these allow: it stays in a core's cache, and is quick to simulate.
JOB_BYTES, _JOB_OPERATIONS = 1 << 20, 1 << 22
#: Hardware may take tens of cycles for each step of a scan.
_MOST_ITEMS_OF_A_SCAN = 1 << 14
#: A short stream is cut finer than that, so that every device can have a share.
_FEWEST_JOBS = 16
#: A job's own items outweigh its halo, and its totals, by this much.
_OVERHEAD_RATIO = 8


class Splitter:
    """What is known of a kernel before any call. `engine` is that of the CPU workers."""

    def __init__(self, kernel: Kernel, engine: str = "auto") -> None:
        self.kernel, self._engine = kernel, engine
        self.traced = trace(kernel)
        guard(kernel, self.traced)
        self.graph = simplify(self.traced)
        self._routines: dict[Pass, KernelRoutine] = {}

    @cached_property
    def whole(self) -> Split:
        return analysis.whole(self.graph)

    @cached_property
    def slices(self) -> Split | None:
        return analysis.by_slices(self.graph)

    @cached_property
    def windows(self) -> Split | None:
        """A CPU has only native code for a window of a scan."""
        split = by_windows(self.graph)
        if analysis.scan_in(self.graph):
            try:
                self.routine(split.passes[0]).on_cpu(self._engine)
            except Unfit:
                return None
        return split

    def routine(self, pass_: Pass) -> KernelRoutine:
        """Kept, with whatever it has compiled, for the next call."""
        if pass_ not in self._routines:
            self._routines[pass_] = KernelRoutine(self.kernel, self.graph, pass_)
        return self._routines[pass_]

    def cut(self, length: int, items: int | None) -> tuple[Split, int]:
        """The split of a stream of this length, and the items in a job."""
        if split := self.slices:
            size = _job_items(split, length, items)
            if length >= 2 * size and _takes_every_slice(split, length, size):
                return split, size
        if split := self.windows:
            size = _job_items(split, length, items)
            if length >= 2 * size:
                return split, size
        return self.whole, max(1, length)


def bytes_of(graph: Graph) -> tuple[int, int]:
    """Of arguments and results: for each item, and once for a call."""

    def size(array: Port | Result) -> int:
        return array.dtype.itemsize * math.prod(array.shape)

    per_item = sum(size(port) for port in graph.ports if port.is_stream)
    per_item += sum(size(result) for result in graph.results if result.mask)
    return per_item, sum(map(size, graph.ports)) + sum(map(size, graph.results)) - per_item


def _job_items(split: Split, length: int, items: int | None) -> int:
    graph, is_relay = split.passes[-1].graph, bool(split.passes[-1].handovers)
    if items is None:
        item_bytes, _ = bytes_of(graph)
        operations = sum(node.size for node in graph.nodes() if node.rate is g.Rate.STREAM)
        most = min(JOB_BYTES // item_bytes, _JOB_OPERATIONS // max(1, operations))
        most = min(most, _MOST_ITEMS_OF_A_SCAN) if is_relay else most
        total_bytes = sum(8 * total.node.size for each in split.passes for total in each.totals)
        least = _OVERHEAD_RATIO * max(split.halo, total_bytes // item_bytes)
        # A power of two, so that streams of like lengths share their history.
        share = 1 << max(0, (length // _FEWEST_JOBS).bit_length() - 1)
        items = max(min(most, share), min(least, length // 2))
    # A relay's first job hands on a running total from one item before the next job's halo.
    return analysis.rounded_up(max(1, items, split.halo + is_relay), split.period)


def _takes_every_slice(split: Split, length: int, size: int) -> bool:
    """The function may refuse some lengths, or treat them in another way."""
    rules = split.graph.length_rules
    multiples = range(size, length + 1, size) if rules else ()
    return all(
        rule.allows(items + halo + rest)
        for items in multiples
        for halo in {0, split.halo}
        for rest in {0, length % size}
        for rule in rules
    )
