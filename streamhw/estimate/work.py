"""The work that a kernel or a chain asks of any hardware: its operations and its bytes.

The graph is followed element by element, in each long stretch of the call. There the masks that the
position decides repeat, so a set of positions is a bit mask over one period, with one more bit for
stray positions such as the last. Equal values count once, and a value counts only where a result
needs it. Whatever is in doubt is left out.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import pairwise, starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.chains.graph import KernelSet, Member
from streamhw.compiler.chains.plan import ChainPlan, prepared
from streamhw.compiler.fusing import FusedGraph
from streamhw.compiler.options import Options
from streamhw.compiler.passes import run_passes
from streamhw.compiler.schedule.plan import Plan
from streamhw.estimate.roofline import Operation, Work
from streamhw.ir import nodes as g
from streamhw.ir.cpu.masks import (
    LONGEST_PERIOD,
    WINDOW,
    history,
    pattern_at,
    positional,
    positional_masks,
    runs,
)
from streamhw.ir.graph import Graph, Port, Result, every_node, in_order
from streamhw.ir.order import reduce_axis
from streamhw.ir.simplify import COMMUTATIVE
from streamhw.operators.scalars import BOOL, IntType, ScalarType
from streamhw.runtime.calls import Kind

_MOST_STRETCHES = 6
#: The low bits of a value's number hold its rate.
_RATE = np.uint64(3)

#: For each element: a hash of how it is computed, or a set of positions.
Numbers: TypeAlias = NDArray[np.uint64]
Positions: TypeAlias = NDArray[Any]


class _Value(NamedTuple):
    numbers: Numbers
    #: Where it may be other than zero, and where it may be zero. Stray, if the position decides.
    on: Positions
    off: Positions


class _Demand(NamedTuple):
    """Of one kernel, within one stretch of the stream."""

    once: Work
    per_period: Work
    period: int


def work_of(plan: Plan | ChainPlan, length: int) -> Work:
    """Of one call of each kernel. Nothing but the kernels and their formats enters into it."""
    if isinstance(plan, Plan):
        kernels = [_of_kernel(plan.graph)]
    else:
        kernels = [_of_member(plan.kernel_set, each.member, each.options) for each in plan.units]
    return sum((each.work(length) for each in kernels), Work())


class _Kernel:
    def __init__(
        self, graph: Graph, streams: Collection[str], kernel_set: KernelSet | None = None
    ) -> None:
        self._masks, self._history = positional_masks(graph), history(graph.nodes())

        @cache
        def demand(*patterns: bytes | None) -> _Demand:
            by_mask = dict(zip(self._masks, patterns, strict=True))
            return _Analysis(graph, streams, kernel_set, by_mask).demand()

        self._demand = demand

    def work(self, length: int) -> Work:
        """Of the longest stretches in which no mask starts or ends."""
        ends = {end for mask in self._masks for run in runs(mask, length) for end in run[:2]}
        bounds = [0, *sorted(end for end in ends if 0 < end < length), length]
        longest, *others = sorted(starmap(range, pairwise(bounds)), key=len, reverse=True)

        def within(stretch: range) -> _Demand:
            return self._demand(*(pattern_at(mask, length, stretch.start) for mask in self._masks))

        demand = within(longest)
        work = demand.once + demand.per_period * (len(longest) // demand.period)
        for stretch in others[: _MOST_STRETCHES - 1]:
            # What it reads through a delay may have been counted in its neighbour.
            if (own := len(stretch) - self._history) > WINDOW:
                demand = within(stretch)
                work += demand.per_period * (own // demand.period)
        return work


@lru_cache(maxsize=16)
def _of_kernel(graph: Graph) -> _Kernel:
    if isinstance(graph, FusedGraph):
        graph = run_passes(graph.unfused, "simplify", "narrow")
    return _Kernel(graph, [port.name for port in graph.ports if port.is_stream])


@lru_cache(maxsize=16)
def _of_member(kernel_set: KernelSet, member: Member, options: Options) -> _Kernel:
    """On values as the chain stores them, but under the kernel's own masks."""
    own = run_passes(member.graph, "simplify")
    graph = prepared(kernel_set, member, replace(options, fuse=False), (0,) * len(own.results))
    pairs = zip(graph.results, own.results, strict=True)
    graph = replace(graph, results=tuple(replace(new, mask=old.mask) for new, old in pairs))
    streams = [port.name for port in own.ports if port.is_stream]
    return _Kernel(graph, streams, kernel_set)


def _numbered(salt: object, *operands: Numbers) -> Numbers:
    """Has the latest rate of its operands."""
    hashed = np.full(operands[0].shape, zlib.crc32(repr(salt).encode()), np.uint64)
    rate = np.zeros_like(hashed)
    for operand in operands:
        hashed ^= operand
        hashed *= np.uint64(0x9E3779B97F4A7C15)
        hashed ^= hashed >> np.uint64(29)
        np.maximum(rate, operand & _RATE, out=rate)
    return hashed & ~_RATE | rate


def _applied(op: str, type_: ScalarType, *operands: Numbers) -> Numbers:
    if op in COMMUTATIVE:
        operands = np.minimum(*operands), np.maximum(*operands)
    return _numbered((op, type_), *operands)


def narrowest(node: g.Node) -> ScalarType:
    """An integer's type before it was widened."""
    if isinstance(node, g.Elementwise) and node.op == "convert":
        types = node.type, narrowest(node.operands[0])
        if all(isinstance(each, IntType) for each in types):
            return min(types, key=lambda each: each.width)
    return node.type


class _Analysis:
    def __init__(
        self,
        graph: Graph,
        streams: Collection[str],
        kernel_set: KernelSet | None,
        patterns: Mapping[g.Node, bytes | None],
    ) -> None:
        self._graph, self._streams, self._kernel_set = graph, streams, kernel_set
        self._nodes = every_node(graph)
        self._patterns, self._period = patterns, 1
        for step in sorted({len(pattern) for pattern in patterns.values() if pattern}):
            if (period := math.lcm(self._period, step)) <= LONGEST_PERIOD:
                self._period = period
        self._stray = 1 << self._period
        self._all = np.array(2 * self._stray - 1, np.uint64 if self._period < 64 else object)
        self._by_position = positional(self._nodes)
        self._values: dict[g.Node, _Value] = {}
        for node in self._nodes:
            self._values[node] = self._value(node)
        self._needs = {node: np.zeros(node.shape, self._all.dtype) for node in self._nodes}
        for result in graph.results:
            positions = self._values[result.mask].on if result.mask else self._all
            for node in filter(None, (result.value, result.mask)):
                self._needs[node] |= positions
        for check in graph.checks:
            self._needs[check.failed] |= self._all
        self._propagate(graph.nodes())

    def demand(self) -> _Demand:
        once, each = Work(), Work(self._operations())
        for port in self._graph.ports:
            need = np.zeros(port.graph_shape, self._all.dtype)
            for node in self._nodes:
                if isinstance(node, g.Input | g.Parameter) and node.name == port.name:
                    need |= self._needs[node]
            size = self._scalar_bytes(port, port.name in self._streams)
            if port.name in self._streams:
                scalars = self._count(need)
                each += Work(
                    {Operation("read", (port.type,)): scalars},
                    sent=scalars * size,
                    memory=scalars * size,
                )
            else:
                once += Work(sent=int(np.count_nonzero(need)) * size)
        for result in self._graph.results:
            size = result.value.size * self._scalar_bytes(result, bool(result.mask))
            if result.mask:
                mask = self._values[result.mask]
                size *= self._count(mask.on & (self._all ^ mask.off))
                each += Work(fetched=size, memory=size)
            else:
                once += Work(fetched=size)
        return _Demand(once, each, self._period)

    def _scalar_bytes(self, array: Port | Result, is_stream: bool) -> float:
        kind = Kind.of(array)
        if self._kernel_set and is_stream:
            return self._kernel_set.stored_type(kind).width / 8
        return kind.dtype.itemsize / (2 if kind.dtype.kind == "c" else 1)

    # Forwards: which elements are equal, and where each is known to be zero or not.

    def _value(self, node: g.Node) -> _Value:
        operands = [self._values[operand] for operand in node.operands]
        on: Any = self._all
        off: Any = self._all
        if node in self._by_position and node.rate is g.Rate.STREAM and node.type == BOOL:
            on = off = self._stray
        match node:
            case g.Constant():
                numbers = _numbered(node.type, np.array(node.bits, ndmin=1)) & ~_RATE
                on = self._wherever(node.bits, self._all)
                off = self._all ^ on
            case g.Shuffle():
                fields = zip(*operands, strict=True)
                joined = (np.concatenate([each.ravel() for each in field]) for field in fields)
                numbers, on, off = (field[node.index] for field in joined)
            case g.Elementwise():
                numbers = _applied(node.op, node.type, *(each.numbers for each in operands))
                on, off = _known(node, operands) or (on, off)
            case g.ReduceAxis():
                numbers = reduce_axis(
                    operands[0].numbers, lambda a, b: _applied(node.op, node.type, a, b), -1
                )
            case g.Delay():
                numbers = _numbered(node.items, operands[0].numbers) | np.uint64(g.Rate.STREAM)
                on, off = (self._later(each, node.items) for each in operands[0][1:])
            case _:
                name = getattr(node, "name", None)
                places = np.arange(node.size, dtype=np.uint64) << np.uint64(2)
                rate = g.Rate.PARAMETER if name and name not in self._streams else node.rate
                if isinstance(node, g.Gather):
                    numbers = _numbered(id(node.operands[0]), operands[1].numbers)
                    table = (operands[0].numbers & _RATE).max()
                    numbers = numbers & ~_RATE | np.maximum(numbers & _RATE, table)
                else:
                    numbers = _numbered(name or id(node), places) | np.uint64(rate)
        if node in self._patterns:
            on, off = self._repeating(self._patterns[node])
        sets = (
            np.broadcast_to(np.asarray(each, self._all.dtype), node.shape) for each in (on, off)
        )
        return _Value(np.reshape(numbers, node.shape), *sets)

    def _repeating(self, pattern: bytes | None) -> tuple[Any, Any]:
        """A mask that does not repeat may keep anything, as a filter may."""
        if pattern is None:
            return self._all, self._all
        if self._period % len(pattern):
            return self._stray, self._stray
        bits = np.frombuffer(pattern * (self._period // len(pattern)), bool)
        on = int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little")
        return on | self._stray, int(self._all) ^ on

    def _later(self, positions: Positions, items: int) -> Positions:
        shift, period = items % self._period, positions & self._stray - 1
        turned = period << shift | period >> (self._period - shift)
        return turned & self._stray - 1 | positions & self._stray

    def _count(self, positions: Positions) -> float:
        in_period = np.array(positions, self._all.dtype, ndmin=1) & self._stray - 1
        return float(np.sum(np.bitwise_count(in_period)))

    # Backwards: where each element is needed.

    def _propagate(self, nodes: list[g.Node]) -> None:
        for node in reversed(nodes):
            if node not in self._patterns and self._needs[node].any():
                for operand, need in self._asked(node, self._needs[node]):
                    self._needs[operand] |= np.asarray(need, self._all.dtype)

    def _asked(self, node: g.Node, need: Positions) -> Iterator[tuple[g.Node, Positions]]:
        operands, values = node.operands, [self._values[each] for each in node.operands]
        match node:
            case g.Shuffle():
                ends = np.cumsum([operand.size for operand in operands])
                joined = np.zeros(ends[-1], need.dtype)
                np.bitwise_or.at(joined, node.index.ravel(), need.ravel())
                for operand, part in zip(operands, np.split(joined, ends[:-1]), strict=True):
                    yield operand, part.reshape(operand.shape)
            case g.Elementwise(op="select"):
                _, on, off = values[0]
                yield operands[0], need
                yield operands[1], need & (on | self._all ^ off)
                yield operands[2], need & (off | self._all ^ on)
            case g.Elementwise(op="mul" | "and", type=IntType()):
                yield operands[0], need & values[1].on
                yield operands[1], need & values[0].on
            case g.ReduceAxis():
                yield operands[0], need[..., None]
            case g.Delay():
                yield operands[0], self._later(need, -node.items)
            case g.Gather():
                yield operands[0], np.bitwise_or.reduce(need.ravel())
                yield operands[1], need
            case g.Reduce() | g.Scatter() | g.AssociativeScan():
                updates = self._updates(node)
                for operand in operands:
                    is_mask = operand.shape != updates.shape
                    yield operand, np.bitwise_or.reduce(updates.ravel()) if is_mask else updates
            case g.State(operands=(g.Scan() as scan,)):
                yield scan, self._all
                yield scan.step[node.which], self._wherever(need, self._values[scan.operands[0]].on)
            case g.Scan():
                yield from self._asked_by_scan(node)
            case _:
                yield from ((operand, need) for operand in operands)

    def _asked_by_scan(self, scan: g.Scan) -> Iterator[tuple[g.Node, Positions]]:
        """A state that a needed one reads is needed too."""
        states, steps = len(scan.step), in_order(scan.step)
        for _ in range(states + 1):
            self._propagate(steps)
            for argument, step in zip(scan.arguments, scan.step, strict=False):
                self._needs[step] |= self._needs[argument]
        yield scan.operands[0], self._values[scan.operands[0]].on
        for operand, argument in zip(scan.operands[1:], scan.arguments, strict=True):
            yield operand, self._needs[argument]

    def _updates(self, node: g.Node) -> Positions:
        """Where a reduction or a running total takes each of its terms."""
        need = self._needs[node]
        if isinstance(node, g.Scatter):
            return self._wherever(need.any(), self._values[node.operands[2]].on)
        mask = self._values[node.operands[1]].on if isinstance(node, g.Reduce) else self._all
        return self._wherever(need, mask)

    def _wherever(self, need: Any, positions: Positions) -> Positions:
        return np.where(need != 0, positions, np.zeros((), self._all.dtype))

    # The operations that are left.

    def _operations(self) -> dict[Operation, float]:
        found: dict[Operation, list[tuple[Numbers, Positions]]] = defaultdict(list)

        def note(node: Any, types: tuple[ScalarType, ...], need: Any, *terms: Numbers) -> Numbers:
            numbers = _applied(node.op, node.type, *terms)
            need = np.broadcast_to(need, numbers.shape)
            counts = (numbers & _RATE == g.Rate.STREAM) & (need != 0)
            constant = np.any([each & _RATE == g.Rate.CONSTANT for each in terms], axis=0)
            square = (terms[0] == terms[-1]) & (len(terms) == 2) & ~constant
            forms = {"constant": constant, "square": square, "": ~(constant | square)}
            for form, has_form in forms.items():
                if (chosen := counts & has_form).any():
                    operation = Operation(node.op, types, node.type, form)
                    found[operation].append((numbers[chosen], need[chosen]))
            return numbers

        for node, need in self._needs.items():
            if node in self._patterns:
                continue
            terms = [self._values[operand].numbers for operand in node.operands]
            types = tuple(map(narrowest, node.operands))
            if isinstance(node, g.Elementwise):
                note(node, types, need, *terms)
            elif isinstance(node, g.ReduceAxis):
                reduce_axis(terms[0], partial(note, node, types * 2, need[..., None]), -1)
            elif isinstance(node, g.Reduce | g.Scatter | g.AssociativeScan):
                place = int(isinstance(node, g.Scatter))
                total = _numbered("total", terms[0], terms[place])
                note(node, (types[place],) * 2, self._updates(node), total, terms[place])
        return {each: self._count(_distinct(parts)) for each, parts in found.items()}


def _known(node: g.Elementwise, operands: list[_Value]) -> tuple[Positions, Positions] | None:
    """Where the result may be other than zero, and may be zero, if its operands tell."""
    first, last = operands[0], operands[-1]
    if node.op in ("and", "mul") and isinstance(node.type, IntType):
        return first.on & last.on, first.off | last.off
    if node.type == BOOL and node.op == "or":
        return first.on | last.on, first.off & last.off
    if node.type == BOOL and node.op == "not":
        return first.off, first.on
    return None


def _distinct(parts: list[tuple[Numbers, Positions]]) -> Positions:
    """Where each is needed, with equal values merged."""
    numbers, needs = map(np.concatenate, zip(*parts, strict=True))
    distinct, which = np.unique(numbers, return_inverse=True)
    merged = np.zeros(len(distinct), needs.dtype)
    np.bitwise_or.at(merged, which, needs)
    return merged
