"""A call of any kernel as stages of primitive jobs: how each is computed, and totals merged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np

from streamhw import operators
from streamhw.compiler.passes import run_passes
from streamhw.frontend import Kernel, trace
from streamhw.ir import nodes as g
from streamhw.ir.cpu import Engine, compile_cpu
from streamhw.ir.cpu.evaluator import Unsupported, dtype_holding, whole_evaluator
from streamhw.ir.graph import Graph, Port, Result, every_node
from streamhw.ir.interpret import checked_arguments, decode_result, interpret
from streamhw.ir.nodes import constant
from streamhw.ir.order import reduce_axis
from streamhw.ir.storing import graph_key
from streamhw.operators.scalars import Bits, FloatType, all_ones, to_bits
from streamhw.runtime.calls import Kind
from streamhw.tools.distribute.jobs import Array, Method, Routine, Stage, Task, Unfit, Workload
from streamhw.tools.distribute.splitting import (
    BOUND_DTYPE,
    Decomposition,
    StreamPass,
    Total,
    as_result,
    by_slices,
    by_windows,
    rebuilt,
    recurrence_in,
    rounded_up,
    unsplit,
)
from streamhw.util.wording import counted

_METHOD_NAMES = {"native": "native code", "numpy": "NumPy, from the graph"}

#: A job is as large as these allow: it stays in a core's cache, and is quick to simulate.
JOB_BYTES, _JOB_OPERATIONS = 1 << 20, 1 << 22
#: Hardware may take tens of cycles for each step of a scan.
_MOST_ITEMS_OF_A_SCAN = 1 << 14
#: A short stream is cut finer than that, so that every device can have a share.
_FEWEST_JOBS = 16
#: A job's own items outweigh its halo, and its totals, by this much.
_OVERHEAD_RATIO = 8


class KernelRoutine(Routine):
    """Computes a job by the kernel's own function, by native code, or by its graph's nodes."""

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


class Splitter:
    """What is known of a kernel before any call. `engine` is that of the CPU workers."""

    def __init__(self, kernel: Kernel, engine: str = "auto") -> None:
        self.kernel, self._engine = kernel, engine
        self.traced = trace(kernel)
        self.graph = run_passes(self.traced, "simplify")
        self._routines: dict[StreamPass, KernelRoutine] = {}

    @cached_property
    def whole(self) -> Decomposition:
        return unsplit(self.graph)

    @cached_property
    def slices(self) -> Decomposition | None:
        return by_slices(self.graph)

    @cached_property
    def windows(self) -> Decomposition | None:
        """A CPU has only native code for a window of a scan."""
        split = by_windows(self.graph)
        if recurrence_in(self.graph):
            try:
                self.routine(split.passes[0]).on_cpu(self._engine)
            except Unfit:
                return None
        return split

    def routine(self, pass_: StreamPass) -> KernelRoutine:
        """Kept, with whatever it has compiled, for the next call."""
        if pass_ not in self._routines:
            self._routines[pass_] = KernelRoutine(self.kernel, self.graph, pass_)
        return self._routines[pass_]

    def cut(self, length: int, items: int | None) -> tuple[Decomposition, int]:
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
        return Kind.of(array).nbytes

    per_item = sum(size(port) for port in graph.ports if port.is_stream)
    per_item += sum(size(result) for result in graph.results if result.mask)
    return per_item, sum(map(size, graph.ports)) + sum(map(size, graph.results)) - per_item


def _job_items(split: Decomposition, length: int, items: int | None) -> int:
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
    return rounded_up(max(1, items, split.halo + is_relay), split.period)


def _takes_every_slice(split: Decomposition, length: int, size: int) -> bool:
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


def merged(total: Total, parts: Sequence[Array]) -> Bits:
    """By the interpreter's operators, in an order that depends on the jobs' numbers alone."""
    return reduce_axis(_bits(total, parts), partial(_combined, total))


def carries(total: Total, parts: Sequence[Array], jobs: int) -> list[Array]:
    """For each job, the total of those before it. Jobs past the parts count as empty."""
    assert total.op
    node = total.node
    running = np.full((jobs + 1, *node.shape), operators.identity(total.op, node.type), np.uint64)
    if parts:
        running[1 : len(parts) + 1] = _bits(total, parts)
    reach = 1
    while reach < jobs:
        running[reach:] = _combined(total, running[:-reach], running[reach:])
        reach *= 2
    return [decode_result(as_result(node), bits) for bits in running[:jobs]]


def finished(
    graph: Graph, known: Mapping[g.Node, Bits], arguments: Sequence[Array], length: int
) -> list[Array]:
    """The results that are not streams. Makes each check that the known nodes decide."""

    def rule(old: g.Node, node: g.Node) -> g.Node:
        if old in known:
            return constant(known[old], node.type, node.shape)
        is_length = isinstance(node, g.Parameter) and node.name == g.LENGTH
        return constant(length, node.type) if is_length else node

    finals = replace(graph, results=tuple(r for r in graph.results if r.mask is None))
    finals = finals.with_nodes(rebuilt(finals.roots, rule).__getitem__)
    checks = tuple(check for check in finals.checks if check.failed.rate < g.Rate.STREAM)
    finals = replace(finals, checks=checks, length_rules=())
    read = {node.name for node in finals.nodes() if isinstance(node, g.Parameter)}
    given = [pair for pair in zip(graph.ports, arguments, strict=True) if pair[0].name in read]
    finals = replace(finals, ports=tuple(port for port, _ in given))
    return interpret(finals, [array for _, array in given])


def _bits(total: Total, parts: Sequence[Array]) -> Bits:
    return to_bits(np.stack(parts)) & np.uint64(all_ones(total.node.type))


def _combined(total: Total, left: Bits, right: Bits) -> Bits:
    assert total.op
    type_ = total.node.type
    return operators.evaluate(total.op, (type_, type_), type_, left, right)


class KernelWorkload(Workload):
    """`items` is the least number in a job. The last job also takes those that are left over."""

    def __init__(self, splitter: Splitter, given: Sequence[Any], items: int | None = None) -> None:
        graph = splitter.graph
        self.name, self.errors = graph.name, graph.errors
        self.arguments, self.length = checked_arguments(graph, given)
        self.split, self.size = splitter.cut(self.length, items)
        self.count = max(1, self.length // self.size)
        self.stages: list[_PassStage] = [
            _PassStage(self, number, splitter.routine(pass_))
            for number, pass_ in enumerate(self.split.passes)
        ]
        self.notes = _notes(self)

    def results(self) -> list[Array]:
        graph, last = self.split.graph, self.stages[-1]
        known = {
            total.node: merged(total, last.parts(number))
            for number, total in enumerate(last.pass_.totals)
        }
        finals = iter(finished(graph, known, self.arguments, self.length))
        streams = iter(last.streams())
        return [
            next(finals) if result.mask is None else result.as_returned(next(streams))
            for result in graph.results
        ]

    def bounds(self, jobs: range) -> tuple[int, int, int]:
        """The first item that the jobs need, and the start and stop of their own positions."""
        start, is_last = jobs.start * self.size, jobs.stop == self.count
        stop = self.length + self.split.graph.overhang if is_last else jobs.stop * self.size
        return max(0, start - self.split.halo), start, stop


class _PassStage(Stage):
    """One pass over the stream."""

    routine: KernelRoutine

    def __init__(self, workload: KernelWorkload, number: int, routine: KernelRoutine) -> None:
        self._workload, self._number = workload, number
        self.routine, self.pass_ = routine, workload.split.passes[number]
        passes, graph = len(workload.split.passes), self.pass_.graph
        name = f"{graph.name}, pass {number + 1}" if passes > 1 else graph.name
        self._item_bytes, self._fixed_bytes = bytes_of(graph)
        job_bytes = workload.size * self._item_bytes
        cpu_batch = max(1, 4 * JOB_BYTES // max(1, job_bytes))
        key = f"{routine.key} {workload.size}"
        super().__init__(name, workload.count, key, cpu_batch=cpu_batch)
        self.errors = workload.errors
        streams = (node for node in graph.nodes() if node.rate is g.Rate.STREAM)
        item_bytes = sum(node.size * dtype_holding(node.type).itemsize for node in streams)
        self.working_bytes = workload.size * item_bytes
        self.in_order, self.is_last = bool(self.pass_.handovers), number == passes - 1
        # Totals are kept job by job, so that their bits do not depend on how jobs were batched.
        self._fuses = self.pass_.picks is not None and not self.pass_.totals
        self._results = [r for r in workload.split.graph.results if r.mask is not None]

    def footprint(self, jobs: range) -> int:
        workload, calls = self._workload, 1 if self._fuses else len(jobs)
        # As if it held the longer last job, so that no batch is larger than the first.
        items = workload.length - (self.count - len(jobs)) * workload.size
        return (items + calls * workload.split.halo) * self._item_bytes + calls * self._fixed_bytes

    def hardware_calls(self, jobs: int) -> list[tuple[int, int]]:
        size, halo = self._workload.size, self._workload.split.halo
        return [(1, jobs * size + halo)] if self._fuses else [(jobs, size + halo)]

    def begin(self) -> None:
        workload = self._workload
        self._carries = [
            carries(total, stage.parts(n) if stage._number < self._number else [], self.count)
            for stage in workload.stages[:-1]
            for n, total in enumerate(stage.pass_.totals)
        ]
        #: The states that the next job starts from. The first job makes no use of them.
        self._handed: dict[int, list[Array]] = {}
        self._totals: dict[int, list[Array]] = {}
        #: The rows under a span have known places. A filter's are kept by job, and joined later.
        self._rows: list[Array | dict[int, Array]] = [
            np.empty((len(self._positions(result)), *result.shape), result.dtype)
            if isinstance(result.mask, g.Span)
            else {}
            for result in self._results[: len(self.pass_.streams)]
        ]

    def parts(self, number: int) -> list[Array]:
        done = getattr(self, "_totals", {})
        return [done[job][number] for job in sorted(done)]

    def streams(self) -> list[Array]:
        return [
            np.concatenate([rows[job] for job in sorted(rows)]) if isinstance(rows, dict) else rows
            for rows in self._rows
        ]

    def calls(self, jobs: range) -> list[Task]:
        runs = [jobs] if self._fuses else [range(job, job + 1) for job in jobs]
        return [Task(self._arguments(run), partial(self._apply, run)) for run in runs]

    def _arguments(self, jobs: range) -> list[Array]:
        workload = self._workload
        first, start, stop = workload.bounds(jobs)
        pairs = zip(workload.split.graph.ports, workload.arguments, strict=True)
        arguments = [array[first:stop] if port.is_stream else array for port, array in pairs]
        if self.pass_.picks is None:
            arguments += [np.asarray(n, BOUND_DTYPE) for n in (first, start, stop, workload.length)]
            arguments += [by_job[jobs.start] for by_job in self._carries]
            arguments += self._handed.get(jobs.start) or [
                np.zeros(port.shape, port.dtype)
                for port in self.pass_.graph.ports[len(arguments) :]
            ]
        return arguments

    def _positions(self, result: Result) -> range:
        span = result.mask
        assert isinstance(span, g.Span)
        return range(span.start, self._workload.length + span.overhang, span.step)

    def _apply(self, jobs: range, results: list[Array]) -> None:
        first, start, stop = self._workload.bounds(jobs)
        for number, (rows, own) in enumerate(zip(self._rows, self.pass_.streams, strict=True)):
            if isinstance(rows, dict):
                rows[jobs.start] = results[number]
                continue
            assert isinstance(own.mask, g.Span)
            positions = self._positions(self._results[number])
            begin, end = (_count_below(bound, positions) for bound in (start, stop))
            skipped = begin + (positions.start - first - own.mask.start) // positions.step
            rows[begin:end] = results[number][skipped:][: end - begin]
        handovers = len(results) - self.pass_.handovers
        self._totals[jobs.start] = results[len(self._rows) : handovers]
        if self.in_order and jobs.stop < self.count:
            self._handed = {jobs.stop: [rows[0, ...] for rows in results[handovers:]]}


def _count_below(bound: int, positions: range) -> int:
    return len(range(positions.start, min(bound, positions.stop), positions.step))


def _notes(workload: KernelWorkload) -> list[str]:
    split = workload.split
    scan = recurrence_in(split.graph)
    if workload.count == 1:
        why = scan or f"{counted(workload.length, 'item')} cannot be cut in two"
        return [f"{workload.name} runs whole, on one device: {why}."]
    halo = f", with a halo of {split.halo:,}" if split.halo else ""
    notes = [f"A job is {counted(workload.size, 'item')}{halo}."]
    if scan:
        notes.append(f"Jobs run one after another, so more devices gain nothing: {scan}.")
    if len(split.passes) > 1:
        notes.append(f"Its running totals or extremes take {len(split.passes)} passes.")
    totals = split.passes[-1].totals
    if any(isinstance(t.node.type, FloatType) and t.op in ("add", "mul") for t in totals):
        notes.append("Floating-point totals are made job by job, and so round unlike NumPy's.")
    return notes
