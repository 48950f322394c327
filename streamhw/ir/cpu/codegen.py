"""A graph as a C function, which takes the stream in blocks that stay in the cache.

For each block, a stage is a loop nest that stores some nodes, with their producers fused into it.
What must go in order (scans, filters and scatters) gets a loop of its own. The function ends with
the stream's results and its reductions: work that is done once a call, before or after the stream,
is left to the caller.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from streamhw.ir import nodes as g
from streamhw.ir.cpu.halves import HALVES, container, literal, prelude, storage, stored_type
from streamhw.ir.cpu.lowering import (
    MOST_UNROLLED_TERMS,
    Gemm,
    Schedule,
    costs_of,
    decimation,
    is_cheap,
    is_unrollable,
    lowered,
    scalars_in,
    shared_values,
)
from streamhw.ir.cpu.nests import (
    LANES,
    Buffer,
    Index,
    Layout,
    Memory,
    Nest,
    Window,
    indices,
    is_join,
    loop,
    parts_of,
)
from streamhw.ir.graph import Graph, Result, every_node, in_order, rewrite
from streamhw.ir.narrow import never_wrapping
from streamhw.operators import identity
from streamhw.operators.scalars import FLOAT32, FloatType
from streamhw.util.integers import ceil_div

#: Compilers load and store vectors across items of these sizes as they lie.
_INTERLEAVED = (1, 2, 3, 4, 8, 16, 32)
_BLOCK_BYTES = 16 << 10
#: A block of 16-bit floats is so short that its conversions overlap the next block's.
_PACKED_SCALARS = 256
#: BLAS packs the matrix at each call, so a block gives it this many rows.
_GEMM_ROWS = 512
#: An axis up to this long is unrolled, not vectorised.
_SHORT_AXIS = 4
#: Terms that a looped reduction adds to its running result at once.
_TERMS_AT_ONCE = 8
#: State up to this size is local to the function, where the compiler can keep it in registers.
_MOST_LOCAL = 1024
_POSITIONS = "for (int p = base; p < stop; p++)"
_UNROLL = "#pragma GCC unroll 4"

Lines = list[str]


@dataclass(frozen=True)
class CFunction:
    #: Defines `stream(n, kept, gemm, a0, a1, ...)`, which writes each filter's count into `kept`.
    source: str
    #: Its arrays, in order. Scratch memory has `Layout.ONCE` and holds nothing.
    arrays: tuple[Buffer, ...]
    results: tuple[tuple[Result, Buffer], ...]
    accumulators: dict[g.Node, Buffer]
    #: The functions that it calls.
    prelude: Lines


def generate(graph: Graph, schedule: Schedule) -> CFunction:
    """Raises Unsupported, with the reason."""
    return _Generator(graph, schedule).function()


def is_filtered(result: Result) -> bool:
    return not isinstance(result.mask, g.Span)


class _Style(NamedTuple):
    """Where a stage has its loop over the positions, if it has one, and whether it has others."""

    outermost: str = ""
    innermost: str = ""
    is_unrolled: bool = False


class _Generator:
    def __init__(self, graph: Graph, schedule: Schedule) -> None:
        self.graph, self.schedule = graph, schedule
        self.is_unrolled = schedule.across and is_unrollable(graph.nodes())
        self.new = lowered(graph.roots, schedule, self.is_unrolled)
        self.results = [result for result in graph.results if result.mask is not None]
        self.accumulators: list[g.Node] = [
            node for node in graph.nodes() if isinstance(node, g.Reduce | g.Scatter)
        ]
        ends = [end for result in self.results for end in (result.value, result.mask) if end]
        self.nodes = in_order(self.new[end] for end in ends + self.accumulators)
        for node in every_node(graph):
            storage(node.type)
        #: Beside floats, narrow integers fill no more lanes, and cost their packing.
        self.promotes = self.is_unrolled and any(isinstance(n.type, FloatType) for n in self.nodes)
        self.memory = Memory(never_wrapping(self.nodes), schedule.reorders)
        positions = {"innermost" if schedule.across else "outermost": _POSITIONS}
        self.style = _Style(**positions, is_unrolled=self.is_unrolled)
        self.block_layout = Layout.COLUMNS if schedule.across else Layout.ROWS
        #: Of the stage that is being written.
        self.is_interior = self.is_in_lanes = False
        #: The statements before the blocks, for each block, and after them.
        self.before: Lines = []
        self.body: Lines = []
        self.after: Lines = []
        self.stages = 0
        self.totals: dict[g.Node, Buffer] = {}

    # The plan

    def function(self) -> CFunction:
        memory = self.memory
        outputs: dict[g.Node, Buffer] = {}
        filters: dict[g.Node, dict[int, Buffer]] = defaultdict(dict)
        results = []
        for number, result in enumerate(self.results):
            assert result.mask is not None
            value = self.new[result.value]
            if is_filtered(result):
                buffer = memory.allocate(value.type, value.size, Layout.CALL, result)
                filters[self.new[result.mask]][number] = buffer
            elif value in outputs:
                buffer = outputs[value]
            else:
                buffer = outputs[value] = memory.allocate(
                    value.type, value.size, Layout.CALL, result
                )
            results.append((result, buffer))
        for node in self.nodes:
            if isinstance(node, g.Input):
                memory.stored[node] = memory.allocate(node.type, node.size, Layout.CALL, node)
                if memory.stored[node].is_packed:
                    rows = memory.allocate(node.type, node.size, Layout.ROWS)
                    self.convert("unpack", memory.stored[node], rows)
                    memory.stored[node] = rows
                if self.is_transposed(node):
                    columns = memory.allocate(node.type, node.size, Layout.COLUMNS)
                    self.copy(node, columns)
                    memory.stored[node] = columns
        packed = {node: buffer for node, buffer in outputs.items() if buffer.is_packed}
        outputs |= {node: memory.allocate(node.type, node.size, Layout.ROWS) for node in packed}
        memory.unrounded = set(filter(_is_arithmetic, packed)).difference(
            (operand for node in self.nodes for operand in node.operands),
            (self.new[result.value] for result in self.results if is_filtered(result)),
        )
        direct = {
            node: buffer
            for node, buffer in outputs.items()
            if (_is_computed(node) or isinstance(node, g.AssociativeScan))
            and not self.is_transposed(node)
        }
        if (span := decimation(self.graph)) and not self.schedule.blas:
            for node, buffer in direct.items():
                if buffer.layout is Layout.CALL and self.style_for(node) != self.style:
                    buffer.step = span.step
        filtered = [(self.new[self.results[n].value], m) for m in filters for n in filters[m]]
        for group in self.groups(outputs, [end for pair in filtered for end in pair]):
            self.stage(group, direct)
        for node, buffer in outputs.items():
            if memory.stored.get(node) is not buffer:
                self.copy(node, buffer)
        for node, buffer in packed.items():
            self.convert("pack", outputs[node], buffer)
        for mask, buffers in filters.items():
            self.before.append(f"int count{min(buffers)} = 0;")
            self.emit(partial(self.filter, mask, buffers))
            self.after += [f"kept[{number}] = count{min(buffers)};" for number in buffers]
        accumulators = {node: self.totals[self.new[node]] for node in self.accumulators}
        source, arrays = self.assembled({*accumulators.values(), *(b for _, b in results)})
        functions = prelude({node.type for node in every_node(self.graph)})
        return CFunction(source, arrays, tuple(results), accumulators, functions)

    def is_transposed(self, node: g.Node) -> bool:
        """Of an input or a result: whether its blocks are copied to or from columns."""
        as_it_lies = node.size <= 1 or (self.is_unrolled and node.size in _INTERLEAVED)
        return self.schedule.across and not as_it_lies

    def groups(self, outputs: Iterable[g.Node], filtered: Sequence[g.Node]) -> list[list[g.Node]]:
        """The nodes of each stage, in order."""
        nodes = self.nodes
        barriers = self.required(nodes, self.style)
        costs = costs_of(nodes, barriers)
        stored = {node for node in outputs if _is_computed(node)}
        roots: list[tuple[g.Node, Hashable]] = [(node, "filter") for node in filtered]
        for node in nodes:
            if isinstance(node, g.Delay) and not is_cheap(costs[node.operands[0]]):
                barriers.add(node.operands[0])
            elif _is_ordered(node):
                roots += [(operand, node) for operand in node.operands]
                barriers.update(_tables_of(node))
        # Only unrolled code can read through a join, and a stage that goes in order may have loops.
        joined: set[g.Node] = set()
        for node in nodes if self.is_unrolled else ():
            if is_join(node) or not joined.isdisjoint(node.operands):
                joined.add(node)
        stored |= barriers | {n for n, _ in roots if n in joined or not is_cheap(costs[n])}
        stored = set(filter(_is_computed, stored))
        levels: dict[g.Node, int] = {}
        for node in nodes:
            waits = (each in barriers or _is_ordered(each) for each in node.operands)
            after = (levels[each] + wait for each, wait in zip(node.operands, waits, strict=True))
            levels[node] = max(after, default=0)
        sums = [node for node in nodes if isinstance(node, g.Reduce) and not _is_ordered(node)]
        for node in sums:
            roots += [(each, levels[node] if self.is_unrolled else node) for each in node.operands]
        carried = [node for node in nodes if isinstance(node, g.Scan | g.State | g.AssociativeScan)]
        stored |= shared_values(
            [node for node in nodes if node not in carried],
            roots,
            stored | set(carried),
            levels if self.is_unrolled else None,
        )
        staged = [node for node in nodes if node in stored or node in sums or _is_ordered(node)]
        if not self.is_unrolled:
            return [[node] for node in staged]
        groups: dict[tuple[int, int], list[g.Node]] = defaultdict(list)
        for number, node in enumerate(staged, 1):
            groups[levels[node], number * _is_ordered(node)].append(node)
        return [groups[key] for key in sorted(groups)]

    def required(self, nodes: Sequence[g.Node], style: _Style) -> set[g.Node]:
        """The nodes that no nest can compute on its way to another."""
        found = set()
        for node in nodes:
            if isinstance(node, g.Gather | Gemm | Window):
                found.add(node.operands[0])
            is_own_loop = is_join(node) or self.is_looped(node, style) or isinstance(node, Gemm)
            if is_own_loop and not style.is_unrolled:
                found.add(node)
        return set(filter(_is_computed, found))

    def is_looped(self, node: g.Node, style: _Style) -> bool:
        """Whether it is a reduction within an item that has a loop over its terms."""
        if style.is_unrolled or not isinstance(node, g.ReduceAxis) or not _is_computed(node):
            return False
        most = MOST_UNROLLED_TERMS if style.innermost else _TERMS_AT_ONCE
        return self.memory.is_unordered(node) and node.operands[0].shape[-1] > most

    def stage(self, group: Sequence[g.Node], direct: dict[g.Node, Buffer]) -> None:
        first, allocate = group[0], self.memory.allocate
        if isinstance(first, g.Scan):
            self.scan(first)
        elif isinstance(first, g.Scatter):
            self.scatter(first)
        elif isinstance(first, g.AssociativeScan | g.Reduce) and self.runs_in_order(first):
            self.running(first, direct.get(first))
        else:
            targets = {
                node: self.partials(node)
                if isinstance(node, g.Reduce)
                else direct.get(node) or allocate(node.type, node.size, self.block_layout)
                for node in group
            }
            self.emit(partial(self.computed, targets, self.style_for(first)))
            self.memory.stored |= targets

    def style_for(self, node: g.Node) -> _Style:
        """What only decimated results need is computed only at their positions."""
        span = None if self.schedule.across else decimation(self.graph)
        if not span:
            return self.style
        kinds = g.Delay | Window | g.Scan | g.AssociativeScan | g.Reduce | g.Scatter
        if node in in_order(each for each in self.nodes if isinstance(each, kinds)):
            return self.style
        first = f"base + ({span.start % span.step + span.step}l - base % {span.step}) % {span.step}"
        return _Style(f"for (long p = {first}; p < stop; p += {span.step})")

    def runs_in_order(self, node: g.Node) -> bool:
        """A wide item fills the vectors itself, and needs no partial results."""
        return _is_ordered(node) or (not self.schedule.across and node.size > _SHORT_AXIS)

    def emit(self, write: Callable[[], Lines]) -> None:
        """A stage that reads a `Span` has a second form for the blocks that need not test it."""
        self.stages += 1
        lead, self.memory.lead = self.memory.lead, -1
        self.is_interior = self.is_in_lanes = False
        lines = write()
        if self.memory.lead >= 0 or self.is_in_lanes:
            self.is_interior = True
            lines = ["if (is_interior) {", *write(), "} else {", *lines, "}"]
        self.memory.lead = max(lead, self.memory.lead)
        self.body += lines

    # Stages that vectorise

    def nest(self, extents: tuple[int, ...] = ()) -> Nest:
        nest = Nest(self.memory, extents, self.is_interior)
        nest.promotes = self.promotes
        return nest

    def nests(
        self, work: Sequence[tuple[Index, Callable[[Nest, Index], None]]], style: _Style
    ) -> list[Nest]:
        """Does each job for a box of elements. Boxes of one shape share their loops."""
        boxes = [(np.squeeze(index), job) for index, job in work if index.size]
        for reshape in (_merged, _unrolled_last):
            nests: dict[tuple[int, ...], Nest] = {}
            for box, job in boxes:
                is_short = style.is_unrolled or box.size <= _SHORT_AXIS
                pieces = [box] if style.innermost or is_short else reshape(box)
                for piece in map(np.asarray, box.flat) if is_short else pieces:
                    job(nests.setdefault(piece.shape, self.nest(piece.shape)), piece)
            if not any(None in nest.strides for nest in nests.values()):
                break
        return list(nests.values())

    def looped(
        self, work: Sequence[tuple[Index, Callable[[Nest, Index], None]]], style: _Style
    ) -> Lines:
        nests = self.nests(work, style)
        lines = [line for nest in nests for line in nest.loops(innermost=style.innermost)]
        return [f"{style.outermost} {{", *lines, "}"]

    def computed(self, targets: dict[g.Node, Buffer], style: _Style) -> Lines:
        first = next(iter(targets))
        if isinstance(first, Gemm):
            return self.gemm(first, targets[first])
        if isinstance(first, g.ReduceAxis) and self.is_looped(first, style):
            return self.reduction(first, targets[first], style)
        work: list[tuple[Index, Callable[[Nest, Index], None]]] = []
        for node, buffer in targets.items():
            if isinstance(node, g.Reduce):
                work.append((indices(node.shape), partial(_accumulate, node, buffer)))
                style = self.in_lanes(style)
            else:
                boxes = parts_of(node) if is_join(node) and node.size else [indices(node.shape)]
                work += [(box, partial(_store, node, buffer)) for box in boxes]
        return self.looped(work, style)

    def copy(self, node: g.Node, buffer: Buffer) -> None:
        style = _Style(_POSITIONS, is_unrolled=self.schedule.across and node.size <= LANES)
        self.emit(
            partial(self.looped, [(indices(node.shape), partial(_store, node, buffer))], style)
        )

    def convert(self, verb: str, source: Buffer, target: Buffer) -> None:
        """A block of 16-bit floats, to or from floats."""
        self.stages += 1
        self.body.append(
            f"{{ const int p = base; {HALVES[source.type]}_{verb}(&{target.cell('0')},"
            f" &{source.cell('0')}, (long)(stop - base) * {source.size}); }}"
        )

    def in_lanes(self, style: _Style) -> _Style:
        if not style.innermost:
            return style._replace(
                outermost=f"for (int p = base, lane; lane = p % {LANES}, p < stop; p++)"
            )
        self.is_in_lanes = True
        # Many reductions hide each other's latency, and then fewer lanes fit the registers.
        few = sum(node.size for node in self.nodes if isinstance(node, g.Reduce)) > 4
        most = LANES // 4 if few else LANES
        lanes = most if self.is_interior else f"stop - q < {most} ? stop - q : {most}"
        return style._replace(
            innermost=f"for (int q = base; q < stop; q += {most})"
            + ' _Pragma("GCC unroll 1")' * few
            + f" for (int lane = 0, lanes = {lanes}, p = q; lane < lanes; lane++, p++)"
        )

    def partials(self, node: g.Reduce) -> Buffer:
        parts = self.memory.allocate(node.type, node.size * LANES, Layout.PARTIAL)
        total = self.totals[node] = self.memory.allocate(node.type, node.size, Layout.ONCE, node)
        self.before.append(_filled(parts, identity(node.op, node.type)))
        self.after.append(f"{loop('i', node.size)} {{")
        for half in (LANES >> step for step in range(1, LANES.bit_length())):
            nest, cell = self.nest(), parts.cell("i")
            nest.lines.append(f"{cell} = {nest.combined(node, cell, f'(&{cell})[{half}]')};")
            self.after += nest.loops(loop("lane", half))
        nest = self.nest()
        first = nest.wrapped(node, f"{parts.name}[i * {LANES}]")
        self.after += [*nest.lines, f"{total.name}[i] = {first};", "}"]
        return parts

    def reduction(self, node: g.ReduceAxis, buffer: Buffer, style: _Style) -> Lines:
        """Vectors run along the results where that reads memory in order, else along the terms."""
        if not node.size:
            return []
        terms = node.operands[0]
        whole = indices(terms.shape).reshape(*(n for n in node.shape if n > 1), -1)
        probe = self.nest(whole.shape)
        probe.value(terms, whole)

        def is_contiguous(axis: int) -> bool:
            return all(each is not None and abs(each[axis]) <= 1 for each in probe.strides)

        is_wide = whole.ndim > 1 and whole.shape[-2] >= 8
        if style.innermost or (is_wide and (is_contiguous(-2) or not is_contiguous(-1))):
            return self.along_results(node, buffer, whole, style)
        # A convolution reads its window backwards, and would turn each vector round.
        is_backwards = all(each is not None and each[-1] < 0 for each in probe.strides)
        return self.along_terms(node, buffer, whole[..., ::-1] if is_backwards else whole, style)

    def along_results(
        self, node: g.ReduceAxis, buffer: Buffer, whole: Index, style: _Style
    ) -> Lines:
        """The terms come a group at a time, and each group joins what is stored so far."""
        count = whole.shape[-1]
        size = count if count <= MOST_UNROLLED_TERMS else _TERMS_AT_ONCE
        first = count % size or size
        result, lines = whole[..., 0] // count, []
        place = max(result.ndim - (not style.innermost), 0)
        for start, groups in ((0, whole[..., None, :first]), (first, whole[..., first:])):
            if not groups.size:
                continue
            groups = np.moveaxis(
                groups.reshape(*result.shape, -1, size if start else first), -2, place
            )
            nest, index = self.nest(groups.shape[:-1]), np.expand_dims(result, place)
            terms = [nest.value(node.operands[0], each) for each in np.moveaxis(groups, -1, 0)]
            so_far = [nest.variable(node.type, nest.cell(buffer, index))] * bool(start)
            total = nest.reduced(node, terms)
            total = nest.combined(node, so_far[0], total) if so_far else total
            nest.store(buffer, index, nest.wrapped(node, total))
            lines += nest.loops(innermost=style.innermost)
        return [f"{style.outermost} {{", *lines, "}"]

    def along_terms(self, node: g.ReduceAxis, buffer: Buffer, whole: Index, style: _Style) -> Lines:
        inner, outer = self.nest(whole.shape), self.nest(whole.shape[:-1])
        inner.promotes = node.op == "add"
        term, total = inner.value(node.operands[0], whole), "total"
        clause = ""
        if isinstance(node.type, FloatType) and node.op in ("min", "max"):
            # OpenMP's minimum and maximum leave NaNs open, so these are counted apart.
            sign = "<" if node.op == "min" else ">"
            inner.lines.append(f"total = {term} {sign} total ? {term} : total;")
            inner.lines.append(f"any_nan |= {term} != {term};")
            clause, total = (
                f"{node.op}:total) reduction(|:any_nan",
                'any_nan ? __builtin_nan("") : total',
            )
        elif inner.holder(node) != container(node.type):
            inner.lines.append(f"total += {term};")
        else:
            inner.lines.append(f"total = {inner.combined(node, 'total', term)};")
            if isinstance(node.type, FloatType):
                clause = {"add": "+:total", "mul": "*:total"}.get(node.op, "")
        neutral = literal(identity(node.op, node.type), node.type)
        outer.lines += [
            f"{stored_type(inner.holder(node))} total = {neutral};",
            "int any_nan = 0;",
            f"#pragma omp simd reduction({clause})" * bool(clause),
            f"{loop(f'i{whole.ndim - 1}', whole.shape[-1])} {{",
            *inner.lines,
            "}",
        ]
        outer.store(buffer, whole[..., 0] // whole.shape[-1], outer.wrapped(node, total))
        return outer.loops(style.outermost)

    def gemm(self, node: Gemm, buffer: Buffer) -> Lines:
        rows, matrix = node.operands
        terms, columns = matrix.shape
        left, right = self.memory.stored[rows].cell("0"), self.memory.loaded(matrix).name
        return [
            f"{{ int p = base, m = (stop - base) * {node.size // columns};",
            f"int k = {terms}, columns = {columns}; {stored_type(node.type)} one = 1, zero = 0;",
            f'gemm[{int(node.type != FLOAT32)}]("N", "N", &columns, &m, &k, &one, {right},'
            f" &columns, &{left}, &k, &zero, &{buffer.cell('0')}, &columns); }}",
        ]

    # Stages that go in order

    def in_turn(self, *nodes: g.Node) -> _Style:
        """For work within one position."""
        return _Style(is_unrolled=all(node.size <= 2 * _SHORT_AXIS for node in nodes))

    def guarded(self, mask: g.Node, lines: Lines) -> Lines:
        nest = self.nest()
        counts = nest.value(mask)
        return [*nest.lines, f"if ({counts}) {{", *lines, "}"]

    def running(self, node: g.AssociativeScan | g.Reduce, output: Buffer | None) -> None:
        allocate = self.memory.allocate
        totals, is_scan = (
            allocate(node.type, node.size, Layout.ONCE),
            isinstance(node, g.AssociativeScan),
        )
        found = output or (
            allocate(node.type, node.size, self.block_layout)
            if is_scan
            else allocate(node.type, node.size, Layout.ONCE, node)
        )
        self.before.append(_filled(totals, identity(node.op, node.type)))

        def update(nest: Nest, index: Index) -> None:
            total, term = nest.cell(totals, index), nest.value(node.operands[0], index)
            is_record = isinstance(node.type, FloatType) and node.op in ("min", "max")
            # A new record is rare, and a branch that is foreseen adds no latency.
            if branches := is_record and not nest.extents:
                sign = ">=" if node.op == "min" else "<="
                nest.lines.append(f"if (__builtin_expect(!({term} {sign} {total}), 0)) {{")
            nest.lines.append(f"{total} = {nest.combined(node, total, term)};" + " }" * branches)
            if is_scan:
                keep(nest, index)

        def keep(nest: Nest, index: Index) -> None:
            nest.store(found, index, nest.wrapped(node, nest.cell(totals, index)))

        def write() -> Lines:
            lines = self.looped([(indices(node.shape), update)], self.in_turn(node))
            lines = lines if is_scan else self.guarded(node.operands[1], lines)
            return [_UNROLL * (node.size == 1), f"{_POSITIONS} {{", *lines, "}"]

        self.emit(write)
        if is_scan:
            self.memory.stored[node] = found
        else:
            self.after += self.looped([(indices(node.shape), keep)], _Style())
            self.totals[node] = found

    def scan(self, scan: g.Scan) -> None:
        memory, count = self.memory, len(scan.step)
        mask, *given = scan.operands
        passed: dict[g.Node, g.Node] = dict(zip(scan.arguments[count:], given[count:], strict=True))
        inner = rewrite(scan.step, lambda node: passed.get(node, node))
        steps, outer = [inner[step] for step in scan.step], set(self.nodes)
        memory.fitting |= never_wrapping(in_order(steps))
        nodes = [node for node in in_order(steps) if node not in outer]
        is_small = scalars_in(nodes) <= 256 and all(step.size <= 16 for step in steps)
        style = _Style(is_unrolled=is_small)
        stored = self.required(nodes, style) - outer
        if not is_small:
            stored |= shared_values(nodes, [(step, step) for step in steps], stored, None)

        def once(node: g.Node) -> Buffer:
            return memory.allocate(node.type, node.size, Layout.ONCE)

        def moved(pairs: Iterable[tuple[g.Node, Buffer]]) -> Lines:
            work = [(indices(node.shape), partial(_store, node, to)) for node, to in pairs]
            return self.looped(work, style)

        states = scan.arguments[:count]
        memory.stored |= {state: once(state) for state in states}
        for state, initial in zip(states, given, strict=False):
            self.before += moved([(initial, memory.stored[state])])
        seen = {
            node: memory.allocate(node.type, node.size, self.block_layout)
            for node in self.nodes
            if isinstance(node, g.State) and node.operands[0] is scan
        }
        between = {node: once(node) for node in nodes if node in stored}
        following = [once(step) for step in steps]

        def write() -> Lines:
            lines = []
            for node, buffer in between.items():
                memory.stored.pop(node, None)
                lines += self.computed({node: buffer}, style)
                memory.stored[node] = buffer
            lines += moved(zip(steps, following, strict=True))
            for state, buffer in zip(states, following, strict=True):
                now = memory.stored[state].cell("i")
                lines.append(f"{loop('i', state.size)} {now} = {buffer.cell('i')};")
            shown = moved((states[node.which], buffer) for node, buffer in seen.items())
            return [f"{_POSITIONS} {{", *shown, *self.guarded(mask, lines), "}"]

        self.emit(write)
        for node in between:
            del memory.stored[node]
        memory.stored |= seen.items()

    def scatter(self, node: g.Scatter) -> None:
        memory, seeds = self.memory, node.operands[3]
        bins = self.totals[node] = memory.allocate(node.type, node.size, Layout.ONCE, node)
        self.before.append(_filled(bins, node.empty))
        used = None
        if isinstance(node.type, FloatType) and g.uniform_bits(seeds) != node.empty:
            used = memory.allocate(node.operands[2].type, node.size, Layout.ONCE)
            self.before.append(_filled(used, 0))

        def update(nest: Nest, index: Index) -> None:
            at, term, counts, seed = (nest.value(each, index) for each in node.operands)
            nest.lines.append(f"if ({counts}) {{")
            old = f"{used.cell(at)} ? {bins.cell(at)} : {seed}" if used else bins.cell(at)
            total = nest.combined(node, nest.variable(node.type, old), term)
            nest.lines.append(f"{bins.cell(at)} = {nest.wrapped(node, total)};")
            nest.lines.append(f"{used.cell(at)} = 1; }}" if used else "}")

        def write() -> Lines:
            # One nest, with no axis unrolled out of its turn.
            whole = np.squeeze(indices(seeds.shape))
            nest = self.nest(whole.shape)
            if whole.size:
                update(nest, whole)
            return [_UNROLL * (whole.size == 1), *nest.loops(_POSITIONS)]

        self.emit(write)

    def filter(self, mask: g.Node, buffers: dict[int, Buffer]) -> Lines:
        """A narrow item is written whether it is kept or not, which needs no branch."""
        count = f"count{min(buffers)}"
        values = {buffer: self.new[self.results[n].value] for n, buffer in buffers.items()}

        def keep(buffer: Buffer, nest: Nest, index: Index) -> None:
            value = nest.value(values[buffer], index)
            value = f"{HALVES[buffer.type]}_bits({value})" if buffer.is_packed else value
            nest.lines.append(f"{{ const int p = {count}; {nest.cell(buffer, index)} = {value}; }}")

        style, nest = self.in_turn(*values.values()), self.nest()
        work = [(indices(node.shape), partial(keep, buffer)) for buffer, node in values.items()]
        lines = self.looped(work, style)
        if not style.is_unrolled:
            return [f"{_POSITIONS} {{", *self.guarded(mask, [*lines, f"{count}++;"]), "}"]
        counts = nest.value(mask)
        return [_UNROLL, f"{_POSITIONS} {{", *lines, *nest.lines, f"{count} += {counts};", "}"]

    # The function

    def block_length(self, buffers: Sequence[Buffer]) -> int:
        grain = LANES if self.schedule.across else 1
        moving = [b for b in buffers if b.layout not in (Layout.ONCE, Layout.PARTIAL)]
        if self.schedule.block:
            return ceil_div(self.schedule.block, grain) * grain
        scratch = [b for b in moving if b.layout is not Layout.CALL]
        if self.stages == 1 and not scratch:
            return 1 << 24
        length = _BLOCK_BYTES // max(1, sum(b.size * storage(b.type).itemsize for b in moving))
        if packed := [buffer.size for buffer in moving if buffer.is_packed]:
            length = min(length, _PACKED_SCALARS // max(1, *packed))
        for node in self.nodes:
            if isinstance(node, Gemm):
                length = max(length, _GEMM_ROWS * node.operands[1].shape[1] // node.size)
        # Each block moves its history, which must be short beside it.
        length = max(1, min(length, 1024), *(4 * buffer.history for buffer in scratch))
        return ceil_div(length, grain) * grain

    def assembled(self, wanted: set[Buffer]) -> tuple[str, tuple[Buffer, ...]]:
        names = set(re.findall(r"\ba\d+\b", "\n".join(self.before + self.body + self.after)))
        buffers = [each for each in self.memory.buffers if each.name in names or each in wanted]
        block, grain = self.block_length(buffers), LANES if self.schedule.across else 1
        arrays, declarations, carries = [], [], []
        for buffer in buffers:
            name, size = buffer.name, buffer.size
            if buffer.layout is Layout.COLUMNS:
                # Whole cache lines, and an odd number of them, so that columns share no set.
                history = ceil_div(buffer.history, 16) * 16
                pitch = (history + block) // 16 * 16 | 16
                declarations.append(
                    f"const long {name}_history = {history}, {name}_pitch = {pitch};"
                )
                move = _move(f"{name} + i * {pitch}", "stop - base", history)
                carries += [f"{loop('i', size)} {move}"] * bool(history)
                size *= pitch
            elif buffer.layout is Layout.ROWS:
                declarations.append(f"const long {name}_history = {buffer.history};")
                move = _move(name, f"(long)(stop - base) * {size}", buffer.history * size)
                carries += [move] * bool(buffer.history)
                size *= buffer.history + block
            elif buffer.holds is None and size <= _MOST_LOCAL:
                type_ = stored_type(buffer.type)
                declarations.append(f"{type_} {name}[{max(size, 1)}] __attribute__((aligned(64)));")
                continue
            arrays.append(buffer if buffer.holds else Buffer(name, buffer.type, size, Layout.ONCE))
        lead = ceil_div(max(self.memory.lead, 0), grain) * grain
        arguments = "".join(
            f", {'uint16_t' if each.is_packed else stored_type(each.type)} *restrict {each.name}"
            for each in arrays
        )
        lines = [
            f"void stream(int n, int *restrict kept, Gemm **gemm{arguments}) {{",
            *declarations,
            'uint32_t opaque_zero = 0; __asm__("" : "+r"(opaque_zero));',
            *self.before,
            f"const int end = n + {self.graph.overhang}, first = end < {lead} ? end : {lead};",
            f"const int last = n < first ? first : n - (n - first) % {grain};",
            "for (int base = 0, stop; base < end; base = stop) {",
            "const int is_interior = base >= first && base < last;",
            "stop = base < first ? first : base < last ? last : end;",
            f"if (stop - base > {block}) stop = base + {block};",
            *self.body,
            *carries,
            "}",
            *self.after,
            "}",
        ]
        return "\n".join(filter(None, lines)), tuple(arrays)


def _is_computed(node: g.Node) -> bool:
    """Whether it is work within a position, which a nest can do."""
    kinds = g.Input | g.Argument | g.State | g.Scan | g.AssociativeScan
    return node.rate is g.Rate.STREAM and not isinstance(node, kinds)


def _is_arithmetic(node: g.Node) -> bool:
    kinds = ("add", "sub", "mul", "div", "sqrt")
    return _is_computed(node) and isinstance(node, g.Elementwise) and node.op in kinds


def _is_ordered(node: g.Node) -> bool:
    is_sum_in_order = isinstance(node, g.Reduce) and node.in_order
    return is_sum_in_order or isinstance(node, g.Scan | g.AssociativeScan | g.Scatter)


def _tables_of(node: g.Node) -> list[g.Node]:
    """The operands of a scan that its step looks things up in."""
    if not isinstance(node, g.Scan):
        return []
    tables = {each.operands[0] for each in in_order(node.step) if isinstance(each, g.Gather)}
    pairs = zip(node.arguments, node.operands[1:], strict=True)
    return [operand for argument, operand in pairs if argument in tables]


def _store(node: g.Node, buffer: Buffer, nest: Nest, index: Index) -> None:
    nest.store(buffer, index, nest.value(node, index))


def _accumulate(node: g.Reduce, parts: Buffer, nest: Nest, index: Index) -> None:
    term, counts = nest.value(node.operands[0], index), nest.value(node.operands[1])
    neutral = literal(identity(node.op, node.type), node.type)
    term = nest.variable(node.type, f"{counts} ? {term} : {neutral}")
    nest.store(parts, index, nest.combined(node, nest.cell(parts, index), term))


def _merged(box: Index) -> list[Index]:
    """With its last axes as one, until that is long enough for vectors."""
    while box.ndim > 1 and box.shape[-1] < LANES:
        box = box.reshape(*box.shape[:-2], -1)
    return [box]


def _unrolled_last(box: Index) -> list[Index]:
    return list(np.moveaxis(box, -1, 0)) if box.shape[-1] <= _SHORT_AXIS and box.ndim > 1 else [box]


def _filled(buffer: Buffer, bits: int) -> str:
    return f"{loop('i', buffer.size)} {buffer.name}[i] = {literal(bits, buffer.type)};"


def _move(array: str, source: str, elements: int) -> str:
    return f"__builtin_memmove({array}, {array} + ({source}), {elements} * sizeof *({array}));"
