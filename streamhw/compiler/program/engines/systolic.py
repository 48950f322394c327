"""The systolic array that runs a program's matrix products, and what each product tells it.

Each processing element keeps some of a tile's results, and adds a group of products to one of them
in each turn. Left factors pass along its row and right factors down its column, from feeders that
hold two blocks each, so that one loads while the other is read. Rows and columns of a tile are
dealt out in turn, so a tile that is cut short still keeps every element busy.

A block's rows in memory are asked for one by one, unless they are *joined* into one packet: those
that lie end to end, and a convolution's *windows*, which overlap. Every feeder then takes the whole
line of windows, and reads its own from that.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from streamhw.compiler.choices import Schedule
from streamhw.compiler.program.analysis.streams import has_unit_stride
from streamhw.compiler.program.plan import ADDRESS, Beat, Engine, EngineTask, Mover
from streamhw.compiler.schedule.datapath import Datapath
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Facts, Index, Variable, index
from streamhw.ir.program.statements import GROUP
from streamhw.operators.base import Operator
from streamhw.operators.scalars import BOOL, IntType, ScalarType, type_name

SIZE = IntType.holding(0, s.MAX_BYTES)
LEFT, RIGHT, RESULT = Mover(False, True, 0), Mover(False, True, 1), Mover(True, True, 0)
MATRICES = ("left", "right", "result")
#: Loading may take this share of the time, which leaves room for short tiles and a busy memory.
LOADING_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Side:
    """The feeders of one factor, along one edge of the array."""

    mover: Mover
    feeders: int
    #: The most rows of the tile, or columns, that each one holds.
    share: int
    #: For each product: whether its factor's neighbours in memory are not along the sum.
    orders: frozenset[bool]
    #: The most elements from one window to the next, or 0 if it takes no line of windows.
    window: int = 0

    @property
    def lanes(self) -> int:
        """The elements that it loads in a cycle."""
        return lanes_of(self.feeders)

    @property
    def tile(self) -> int:
        return self.feeders * self.share


@dataclass(frozen=True, eq=False)
class SystolicArray(Engine):
    type: ScalarType
    left: Side
    right: Side
    #: The terms that are loaded at once.
    block: int
    #: From a group's factors, left and right in turn, to their sum.
    group: Datapath
    adder: Operator
    #: If the factors are held unpacked.
    unpacker: Operator | None
    #: The most axes that a product has beyond its three: reduced ones, and kept ones.
    laps: int = 0
    stack: int = 0
    #: Of "left", "right" and "result", those whose rows it joins where they lie end to end.
    dense: frozenset[str] = frozenset()

    kind: ClassVar[str] = "systolic array"

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.left, self.right

    @property
    def most_steps(self) -> dict[str, int]:
        """For each matrix whose rows may be joined, the most elements from one to the next."""
        sides = zip(MATRICES, (*self.sides, replace(self.right, window=0)), strict=True)
        found = {name: max(side.window, side.tile * (name in self.dense)) for name, side in sides}
        return {name: most for name, most in found.items() if most}

    def capacity(self, side: Side) -> int:
        """The factors in each half of a feeder."""
        line = (side.tile - 1) * side.window + self.block
        return max(side.share * self.block, 1 << (line - 1).bit_length())

    @property
    def levels(self) -> list[str]:
        """The loops around its blocks, innermost first."""
        laps, stack = ([f"{name}_{k}" for k in range(n)] for name, n in self._depths)
        return ["terms", *laps, "columns", "rows", *stack]

    @property
    def _depths(self) -> list[tuple[str, int]]:
        return [("laps", self.laps), ("stack", self.stack)]

    @property
    def queued(self) -> int:
        """The blocks that may be asked for ahead. Short ones need more, to cover the latency."""
        return 16 if self.laps or self.stack or self.most_steps else 4

    @property
    def tiling(self) -> int:
        """The cycles to describe a block. Joined rows need a product."""
        return 5 if self.most_steps else 3

    @property
    def cuts(self) -> list[tuple[int, int]]:
        """For rows, columns and terms: the most in a block, and what a cut is a multiple of.

        The last two blocks along each are made alike, since a thin one would wait for its loads.
        """
        along = [(side.tile, side.feeders & -side.feeders) for side in self.sides]
        return [*along, (self.block, GROUP)]

    @property
    def elements(self) -> int:
        return self.left.feeders * self.right.feeders

    @property
    def steps_per_cycle(self) -> float:
        return self.elements * GROUP / self.group.ii

    @property
    def latency(self) -> int:
        return self.summing + self.adding + self.left.feeders + self.right.feeders

    @property
    def datapaths(self) -> Sequence[Datapath]:
        return [self.group]

    @property
    def summing(self) -> int:
        """From a group's factors to their sum, which leaves time to fetch the total so far."""
        return max(3, self.group.latency)

    @property
    def adding(self) -> int:
        return max(1, self.adder.latency)

    @property
    def unpacking(self) -> int:
        return max(1, self.unpacker.latency) if self.unpacker else 0

    @property
    def least_round(self) -> int:
        """The fewest cycles between two groups of one result."""
        return self.adding + 3

    @property
    def draining(self) -> int:
        """From asking for results to having them."""
        return self.left.feeders + self.right.feeders + 4

    @property
    def drained(self) -> int:
        """The beats of results that may be on their way to the writer."""
        return self.draining + 4

    @property
    def factor_bits(self) -> int:
        """An unpacked factor is never absent, so that flag is not held."""
        return self.unpacker.signature.result.width - 1 if self.unpacker else self.type.width

    @property
    def ram_bits(self) -> int:
        """Two tiles, and two blocks in each feeder."""
        held = sum(side.feeders * self.capacity(side) for side in self.sides)
        return 2 * (self.left.tile * self.right.tile * self.type.width + held * self.factor_bits)

    @property
    def element_bytes(self) -> int:
        return s.bytes_of(self.type)

    @cached_property
    def beats(self) -> Mapping[Mover, Beat]:
        lanes = {LEFT: self.left.lanes, RIGHT: self.right.lanes, RESULT: self.right.lanes}
        size = self.element_bytes
        return {mover: Beat(n, n * size, n * size) for mover, n in lanes.items()}

    @cached_property
    def registers(self) -> Mapping[str, Variable]:
        """A jump is from where a level's last lap or matrix began to where its next begins."""
        types: dict[str, ScalarType] = dict.fromkeys(self.levels, SIZE)
        for name in MATRICES:
            types |= {f"{name}_start": ADDRESS, f"{name}_stride": ADDRESS}
            for kind, depth in self._depths[name == "result" :]:
                types |= {f"{name}_{kind}_{k}_jump": ADDRESS for k in range(depth)}
        types |= {"left_columns_jump": ADDRESS} if self.laps else {}
        types |= {f"{name}_step": IntType.holding(0, n) for name, n in self.most_steps.items()}
        for name, side in zip(("left", "right"), self.sides, strict=True):
            types |= {f"{name}_is_across": BOOL} if len(side.orders) > 1 else {}
        return {name: Variable(name=f"product_{name}", type=each) for name, each in types.items()}

    def bytes_per_cycle(self, mover: Mover) -> float:
        other = self.right if mover == LEFT else self.left
        needed = self.steps_per_cycle / other.tile / LOADING_SHARE
        is_flat_out = mover == RESULT or self.most_steps
        return self.element_bytes * (self.beats[mover].lanes if is_flat_out else needed)

    def described(self) -> Iterator[str]:
        rows, columns = self.left.feeders, self.right.feeders
        chosen = Schedule((rows, columns), (self.left.tile, self.right.tile, self.block))
        every = f"every {self.group.ii} cycles" if self.group.ii > 1 else "a cycle"
        yield (
            f"{rows} x {columns} processing elements, each of which adds {GROUP} products of "
            f"{type_name(self.type)} {every}"
        )
        yield (
            f"tiles of up to {self.left.tile} x {self.right.tile} results stay on the chip, "
            f"while their factors load {self.block} terms at a time"
        )
        for name, side in zip(MATRICES, self.sides, strict=False):
            if side.window:
                yield f"{name} factors that are windows up to {side.window} apart load as one line"
        for name in sorted(self.dense):
            yield f"short rows of the {name} matrix move together, where they lie end to end"
        yield f"schedule: {chosen}"


@dataclass(frozen=True)
class Matrix:
    """In memory. `stride` is from one row to the next, in bytes."""

    start: Index
    stride: Index
    #: Of a factor: its rows in memory are not along the sum.
    is_across: bool
    #: In bytes, innermost first.
    laps: tuple[Index, ...]
    stack: tuple[Index, ...]
    #: The elements in a row.
    length: Index


def matrices_of(product: s.Reduce) -> list[Matrix]:
    """The left and right factors, and the result."""
    (*stack, row, column), (*laps, term) = product.kept, product.reduced
    found = []
    elements = (*product.terms[0].operands, *product.targets)
    for element, pair in zip(elements, ((row, term), (column, term), (row, column)), strict=True):
        assert isinstance(element, s.Element)
        start, steps = element.offset.affine(axis.variable for axis in product.axes) or (None, ())
        assert start is not None
        along = dict(zip(product.axes, steps, strict=True))
        is_across = not has_unit_stride(element, pair[1])
        lapping, stacking = (
            tuple(along[axis] for axis in reversed(each)) for each in (laps, stack)
        )
        stride, length = along[pair[is_across]], pair[not is_across].extent
        found.append(
            Matrix(start + element.layout.root, stride, is_across, lapping, stacking, length)
        )
    return found


def lanes_of(feeders: int) -> int:
    return min(GROUP, feeders & -feeders)


def task_of(product: s.Reduce, array: SystolicArray) -> EngineTask:
    (*stack, row, column), (*laps, term) = product.kept, product.reduced
    values = {"rows": row.extent, "columns": column.extent, "terms": term.extent}
    for name, matrix in zip(MATRICES, matrices_of(product), strict=True):
        values |= {f"{name}_start": matrix.start, f"{name}_stride": matrix.stride}
        values[f"{name}_is_across"] = index(int(matrix.is_across))
        values[f"{name}_step"] = _step(array, name, matrix)
        for kind, axes, steps in (("stack", stack, matrix.stack), ("laps", laps, matrix.laps)):
            back = ZERO
            for level, (axis, step) in enumerate(zip(reversed(axes), steps, strict=True)):
                values[f"{kind}_{level}"] = axis.extent
                values[f"{name}_{kind}_{level}_jump"] = back + step
                back -= (axis.extent - 1) * step
        values[f"{name}_columns_jump"] = back
    parameters = {
        variable: s.value_of(values.get(name, ONE if name in array.levels else ZERO))
        for name, variable in array.registers.items()
    }
    return EngineTask(product, array, parameters)


def _step(array: SystolicArray, name: str, matrix: Matrix) -> Index:
    """The elements from one row to the next if they are joined, and else 0."""
    side, facts = array.left if name == "left" else array.right, Facts()
    if (step := matrix.stride.divided(index(array.element_bytes))) is None:
        return ZERO
    if name != "result" and not matrix.is_across:
        most = facts.min(matrix.length, side.window)
        return (
            step * facts.negative(-step) * facts.negative(step - most - 1) if side.window else ZERO
        )
    if name not in array.dense:
        return ZERO
    is_whole = facts.zero(facts.mod(step, side.lanes)) * facts.negative(step - side.tile - 1)
    return step * facts.zero(step - matrix.length) * is_whole
