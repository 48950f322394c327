"""The body of one loop nest over an item's axes, with its producers fused into it.

Which element of a node each iteration needs is an array of indices, with an axis for each loop. A
`Shuffle` composes its own index with that. Where a value is read from memory the array becomes
C again: strides times the loop counters, or a table if no strides give it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import NamedTuple, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from streamhw.ir import nodes as g
from streamhw.ir.cpu.halves import HALVES, container, expression, held, literal, local_type
from streamhw.ir.graph import Result, in_order
from streamhw.ir.order import order_matters, reduce_terms
from streamhw.operators.scalars import BOOL, FloatType, IntType, ScalarType

Index: TypeAlias = NDArray[np.intp]

#: Partial results of a reduction of the stream, enough to hide an addition's latency.
LANES = 64
#: Terms that are combined one by one where the order is free, so that products fuse with sums.
_CHAIN = 8
INT32, UINT32 = IntType(32, signed=True), IntType(32, signed=False)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Window(g.Node):
    """A join of delays of its one scalar operand: each element lies so many positions `back`."""

    back: Index


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Spans(g.Node):
    """A join of spans that have no step."""

    starts: Index
    overhangs: Index
    least_rate = g.Rate.STREAM


class Layout(Enum):
    #: The same for every position.
    ONCE = auto()
    #: A row for each position of the call.
    CALL = auto()
    #: A row for each position of a block, after `history` rows from the block before.
    ROWS = auto()
    #: The same, with the positions along the last axis.
    COLUMNS = auto()
    #: `LANES` partial results for each element.
    PARTIAL = auto()


@dataclass(eq=False)
class Buffer:
    """An array of the C function."""

    name: str
    type: ScalarType
    size: int
    layout: Layout
    #: What the caller loads into it or takes from it. None for scratch memory.
    holds: g.Node | Result | None = None
    #: Which of that node's elements, in order, if not all.
    packing: Index | None = None
    #: The most positions that anything looks back.
    history: int = 0
    #: Of a decimated result that is computed only where it counts: the positions to a row.
    step: int = 1

    @property
    def is_packed(self) -> bool:
        """Whether it has 16-bit floats as they are, where other buffers hold them in floats."""
        return self.layout is Layout.CALL and self.type in HALVES

    def cell(self, element: str, delay: int = 0) -> str:
        self.history = max(self.history, delay)
        back = f" - {delay}" * bool(delay)
        position = f"(unsigned)p / {self.step}" if self.step > 1 else f"p{back}"
        row = f"(long)p - base{back} + {self.name}_history"
        offset = {
            Layout.ONCE: element,
            Layout.CALL: f"(long)({position}) * {self.size} + {element}",
            Layout.ROWS: f"({row}) * {self.size} + {element}",
            Layout.COLUMNS: f"({element}) * {self.name}_pitch + {row}",
            Layout.PARTIAL: f"({element}) * {LANES} + lane",
        }[self.layout]
        return f"{self.name}[{offset}]"


@dataclass
class Memory:
    """What the nests of one function share."""

    #: Integers that need no wrapping to their types.
    fitting: set[g.Node]
    #: Whether float sums and products within an item may take any order.
    reorders: bool
    buffers: list[Buffer] = field(default_factory=list)
    #: The nodes that can be read, rather than computed.
    stored: dict[g.Node, Buffer] = field(default_factory=dict)
    #: The position by which every `Span` that is read has started, or -1 if none is.
    lead: int = -1
    #: Results in 16-bit floats that nothing else reads, and so only their packing need round.
    unrounded: set[g.Node] = field(default_factory=set)
    _loaded: dict[tuple[g.Node, bytes], Buffer] = field(default_factory=dict)

    def allocate(
        self, type_: ScalarType, size: int, layout: Layout, holds: g.Node | Result | None = None
    ) -> Buffer:
        # A scalar's one column is its rows, in which a `Window` counts.
        layout = Layout.ROWS if layout is Layout.COLUMNS and size == 1 else layout
        self.buffers.append(Buffer(f"a{len(self.buffers)}", type_, size, layout, holds))
        return self.buffers[-1]

    def loaded(self, node: g.Node, packing: Index | None = None) -> Buffer:
        """For a node that is known before the stream."""
        key = node, b"" if packing is None else packing.tobytes()
        if key not in self._loaded:
            size = node.size if packing is None else packing.size
            self._loaded[key] = self.allocate(node.type, size, Layout.ONCE, node)
            self._loaded[key].packing = packing
        return self._loaded[key]

    def is_unordered(self, node: g.ReduceAxis) -> bool:
        """In 16 bits, another order would change more than the last digits."""
        is_free = self.reorders and node.type not in HALVES
        return is_free or not order_matters(node.op, node.type)


def indices(shape: tuple[int, ...]) -> Index:
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


def compact(index: Index) -> Index:
    """With each axis along which it is constant cut to one entry."""
    for axis, extent in enumerate(index.shape):
        if extent > 1 and (index == (first := index.take([0], axis))).all():
            index = first
    return index


def strides_of(index: Index) -> list[int] | None:
    """Those that give it from its first entry, if any do."""
    strides, rest = [], index - index.flat[0]
    for axis, counter in enumerate(np.ix_(*map(range, index.shape))):
        strides.append(int(rest.take(1, axis).flat[0]) if counter.size > 1 else 0)
        rest = rest - strides[-1] * counter
    return None if rest.any() else strides


def _at(table: Index, index: Index) -> Index:
    """`table.ravel()[index]`, with no copy of a broadcast table."""
    table = np.atleast_1d(table)
    return np.asarray(table[np.unravel_index(index, table.shape)])


def sources(node: g.Shuffle, index: Index) -> tuple[Index, Index]:
    """For these elements of a shuffle: which operand each comes from, and from where in it."""
    picked = _at(node.index, index)
    if len(node.operands) == 1:
        return np.zeros((1,) * picked.ndim, np.intp), picked
    starts = np.cumsum([0, *(operand.size for operand in node.operands)])
    operand = np.asarray(np.searchsorted(starts, picked, "right") - 1)
    return operand, picked - starts[operand]


def is_view(node: g.Node) -> TypeGuard[g.Shuffle]:
    return isinstance(node, g.Shuffle) and len(node.operands) == 1


def is_join(node: g.Node) -> TypeGuard[g.Shuffle]:
    """As from a stack or a concatenation."""
    return isinstance(node, g.Shuffle) and len(node.operands) > 1 and node.rate is g.Rate.STREAM


def through_views(node: g.Node, index: Index) -> tuple[g.Node, Index]:
    """The node whose elements these are, and which of them."""
    while is_view(node):
        index = compact(sources(node, index)[1])
        node = node.operands[0]
    return node, index


def parts_of(join: g.Shuffle) -> Iterator[Index]:
    """Boxes of its elements that each come from one operand."""
    whole = indices(join.shape)
    stack = [(whole, sources(join, whole)[0])]
    while stack:
        index, operand = stack.pop()
        varying = [axis for axis, extent in enumerate(compact(operand).shape) if extent > 1]
        if not varying:
            yield index
            continue
        others = tuple(axis for axis in range(index.ndim) if axis != varying[0])
        cuts = np.flatnonzero(np.diff(operand, axis=varying[0]).any(others)) + 1
        boxes = (np.split(each, cuts, varying[0]) for each in (index, operand))
        stack += reversed(list(zip(*boxes, strict=True)))


class _Use(NamedTuple):
    node: g.Node
    #: Its index's number in the nest.
    number: int
    delay: int


class Nest:
    """Statements for position `p` inside loops of these `extents`, with counters i0, i1, ...

    With `is_interior`, the position is past the start of every `Span`, and before the stream's end.
    """

    def __init__(
        self, memory: Memory, extents: tuple[int, ...] = (), is_interior: bool = False
    ) -> None:
        self.extents = extents
        self.lines: list[str] = []
        #: Of each array that varies with the position and is read here. None stands for a table.
        self.strides: list[list[int] | None] = []
        #: Whether narrow integers are ints, the form in which compilers know sums of their
        #: products and of their absolute differences.
        self.promotes = False
        self._memory, self._is_interior = memory, is_interior
        self._numbers = count()
        self._indices: list[Index] = []
        self._index_numbers: dict[tuple[tuple[int, ...], bytes], int] = {}
        self._known: dict[_Use, str] = {}

    def value(self, node: g.Node, index: Index | int = 0) -> str:
        """C for the node's element at `index`, which has an axis for each loop, or none."""
        root = _Use(node, self._number(index), 0)
        stack: list[tuple[_Use, list[_Use] | None]] = [(root, None)]
        while stack:
            use, needs = stack.pop()
            if use in self._known:
                continue
            if needs is not None:
                self._known[use] = self._computed(use, [self._known[each] for each in needs])
            elif (found := self._read(use)) is not None:
                self._known[use] = found
            else:
                needs = self._needs(use)
                stack += [(use, needs), *((each, None) for each in reversed(needs))]
        return self._known[root]

    def cell(self, buffer: Buffer, index: Index | int = 0, delay: int = 0) -> str:
        return buffer.cell(self._offset(self._indices[self._number(index)]), delay)

    def store(self, buffer: Buffer, index: Index | int, value: str) -> None:
        self.lines.append(f"{self.cell(buffer, index)} = {value};")

    def variable(self, type_: ScalarType, value: str) -> str:
        name = f"v{next(self._numbers)}"
        self.lines.append(f"const {local_type(type_)} {name} = {value};")
        return name

    def holder(self, node: g.Node) -> ScalarType:
        is_narrow = isinstance(node.type, IntType) and 1 < node.type.width < 32
        is_promoted = self.promotes and is_narrow and node in self._memory.fitting
        return INT32 if is_promoted else container(node.type)

    def combined(self, node: g.Combining, left: str, right: str) -> str:
        """Not yet wrapped to the node's type: see `wrapped`."""
        type_ = self.holder(node)
        return self.variable(type_, expression(node.op, [type_] * 2, type_, [left, right]))

    def reduced(self, node: g.ReduceAxis, terms: Sequence[str]) -> str:
        def combine(left: str, right: str) -> str:
            return self.combined(node, left, right)

        if not self._memory.is_unordered(node) or not order_matters(node.op, node.type):
            return reduce_terms(terms, combine)
        totals = list(terms[::_CHAIN])
        for place, term in enumerate(terms):
            if place % _CHAIN:
                totals[place // _CHAIN] = combine(totals[place // _CHAIN], term)
        return reduce_terms(totals, combine)

    def wrapped(self, node: g.Node, value: str) -> str:
        whole = container(node.type)
        if node in self._memory.fitting or whole == node.type:
            return value
        return self.variable(whole, expression("convert", [whole], node.type, [value]))

    def loops(self, outermost: str = "", innermost: str = "") -> list[str]:
        """The statements in their loops, between those further headers."""
        headers = [loop(f"i{axis}", extent) for axis, extent in enumerate(self.extents)]
        return [" ".join([outermost, *headers, innermost, "{"]).strip(), *self.lines, "}"]

    def _number(self, index: Index | int) -> int:
        index = np.asarray(index)
        index = compact(index) if index.ndim else index.reshape((1,) * len(self.extents))
        number = self._index_numbers.setdefault((index.shape, index.tobytes()), len(self._indices))
        if number == len(self._indices):
            self._indices.append(index)
        return number

    def _offset(self, index: Index) -> str:
        if (strides := strides_of(index)) is None:
            table = g.constant(index.ravel(), INT32, (index.size,))
            return self._memory.loaded(table).cell(self._offset(compact(indices(index.shape))))
        terms = [f"i{axis} * {stride}" for axis, stride in enumerate(strides) if stride]
        return " + ".join([*terms, str(index.flat[0])])

    def _read(self, use: _Use) -> str | None:
        """None for a value that must be computed from its operands."""
        node, index = use.node, self._indices[use.number]
        position = f"(p - {use.delay})"
        if buffer := self._memory.stored.get(node):
            self.strides.append(strides_of(index))
            return self.variable(node.type, buffer.cell(self._offset(index), use.delay))
        if isinstance(node, g.Span):
            self._memory.lead = max(self._memory.lead, node.start + use.delay)
            tests = [f"({position} >= {node.start})", f"({position} < n + {node.overhang})"]
            tests = [] if self._is_interior else tests
            tests += [f"(({position} - {node.start}) % {node.step} == 0)"] * (node.step > 1)
            return self.variable(BOOL, " & ".join(tests)) if tests else "1"
        if isinstance(node, Spans):
            self._memory.lead = max(self._memory.lead, int(node.starts.max()) + use.delay)
            if self._is_interior:
                return "1"
            start, overhang = (
                self._offset(compact(_at(each, index))) for each in (node.starts, node.overhangs)
            )
            tests = [f"({position} >= (int)({start}))", f"({position} - n < (int)({overhang}))"]
            return self.variable(BOOL, " & ".join(tests))
        if isinstance(node, Window):
            most = int(node.back.max())
            self.strides.append(strides_of(ahead := compact(most - _at(node.back, index))))
            buffer = self._memory.stored[node.operands[0]]
            return self.variable(node.type, buffer.cell(self._offset(ahead), use.delay + most))
        if isinstance(node, g.Position):
            return self.variable(node.type, expression("convert", [INT32], node.type, [position]))
        if node.rate is g.Rate.STREAM:
            return None
        if isinstance(node, g.Constant):
            bits = np.asarray(node.bits).reshape(-1)[index]
            if (bits == bits.flat[0]).all():
                return literal(int(bits.flat[0]), node.type)
        strides = strides_of(index)
        if strides is not None and (not strides or strides[-1] in (0, 1)):
            if is_view(node):
                return None
            return self.variable(node.type, self._memory.loaded(node).cell(self._offset(index)))
        # The caller lays the elements out in the order of the loops.
        node, index = through_views(node, index)
        packed = self._memory.loaded(node, index.ravel())
        return self.variable(node.type, self.cell(packed, indices(index.shape)))

    def _needs(self, use: _Use) -> list[_Use]:
        node, index = use.node, self._indices[use.number]
        match node:
            case g.Elementwise():
                return [use._replace(node=operand) for operand in node.operands]
            case g.Gather():
                return [use._replace(node=node.operands[1])]
            case g.Delay():
                return [_Use(node.operands[0], use.number, use.delay + node.items)]
            case g.Shuffle():
                operand, within = sources(node, index)
                assert compact(operand).size == 1, "a nest spans the parts of a join"
                return [_Use(node.operands[operand.flat[0]], self._number(within), use.delay)]
            case g.ReduceAxis(operands=(terms,)):
                numbers = (
                    self._number(index * terms.shape[-1] + k) for k in range(terms.shape[-1])
                )
                return [_Use(terms, number, use.delay) for number in numbers]
        raise TypeError(f"{node!r} is not work within a position")

    def _computed(self, use: _Use, operands: list[str]) -> str:
        node = use.node
        match node:
            case g.Elementwise():
                types = [operand.type for operand in node.operands]
                result = self.holder(node) if node in self._memory.fitting else node.type
                result = held(result) if node in self._memory.unrounded else result
                value = expression(node.op, types, result, operands)
                # GCC 12 fuses products with alternating sums and differences, whatever its flags.
                if node.op == "mul" and isinstance(result, FloatType) and not self._memory.reorders:
                    bits = f"AS(uint{held(result).width}_t, {value}) ^ opaque_zero"
                    value = f"AS({local_type(result)}, {bits})"
                return self.variable(result, value)
            case g.Gather(operands=(table, index)):
                last = f"{table.size - 1}u"
                is_stream = table.rate is g.Rate.STREAM
                array = self._memory.stored[table] if is_stream else self._memory.loaded(table)
                at = self.variable(UINT32, operands[0])
                at = (
                    f"{at} & {last}"
                    if table.size.bit_count() == 1
                    else f"{at} < {last} ? {at} : {last}"
                )
                # GCC 12 takes an index that it can trace to a comparison for that comparison's
                # mask, of -1. It cannot see through this zero.
                if any(each.type == BOOL for each in in_order([index])):
                    at = f"({at}) ^ opaque_zero"
                cell = array.cell(f"(int)({at})", use.delay * is_stream)
                return self.variable(node.type, cell)
            case g.ReduceAxis():
                return self.wrapped(node, self.reduced(node, operands))
        return operands[0]


def loop(counter: str, extent: int) -> str:
    return f"for (long {counter} = 0; {counter} < {extent}; {counter}++)"
