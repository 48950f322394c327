"""Plans the systolic array that runs a program's matrix products.

Each processing element keeps some of a tile's results, and adds a group of products to one of them
in each turn. Left factors pass along its row and right factors down its column, from feeders that
hold two blocks each, so that one loads while the other is read. Rows and columns of a tile are
dealt out in turn, so a tile that is cut short still keeps every element busy.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from streamhw.compiler.choices import Room, Schedule
from streamhw.compiler.program.contractions import has_unit_stride
from streamhw.compiler.program.plan import ADDRESS, Beat, Engine, EngineTask, Mover
from streamhw.compiler.schedule.datapath import Datapath
from streamhw.compiler.schedule.selection import OperatorSelector
from streamhw.ir import nodes as g
from streamhw.ir.order import reduce_terms
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Index, Variable, index
from streamhw.ir.program.statements import GROUP
from streamhw.operators.base import Operator, Signature, Target
from streamhw.operators.models.dot import FactorType
from streamhw.operators.scalars import BOOL, FloatType, IntType, ScalarType, type_name
from streamhw.util.errors import InputError

SIZE = IntType.holding(0, s.MAX_BYTES)
LEFT, RIGHT, RESULT = Mover(False, True, 0), Mover(False, True, 1), Mover(True, True, 0)
#: A processing element has at least so many rows and columns of a tile, and at most so many.
_LEAST_SHARE, _MOST_SHARE = 16, 256
#: Loading may take this share of the time, which leaves room for short tiles and a busy memory.
_LOADING_SHARE = 0.5
_SHARE_OF_RAM = 0.5
#: A block's rows are long enough for a burst, and to ask for the next. More would only start later.
_LEAST_ROW_BYTES, _BEATS_A_ROW, _MOST_BLOCK = 64, 8, 1024
_MOST_OBLONG, _LEAST_USED = 5, 0.85


@dataclass(frozen=True, eq=False)
class Side:
    """The feeders of one factor, along one edge of the array."""

    mover: Mover
    feeders: int
    #: The most rows of the tile, or columns, that each one holds.
    share: int
    #: For each product: whether its factor's neighbours in memory are not along the sum.
    orders: frozenset[bool]

    @property
    def lanes(self) -> int:
        """The elements that it loads in a cycle."""
        return _lanes(self.feeders)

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

    kind: ClassVar[str] = "systolic array"

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.left, self.right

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
    def factor_bits(self) -> int:
        """An unpacked factor is never absent, so that flag is not held."""
        return self.unpacker.signature.result.width - 1 if self.unpacker else self.type.width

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
        types: dict[str, ScalarType] = dict.fromkeys(("rows", "columns", "terms"), SIZE)
        for name in ("left", "right", "result"):
            types |= {f"{name}_start": ADDRESS, f"{name}_stride": ADDRESS}
        for name, side in zip(("left", "right"), self.sides, strict=True):
            types |= {f"{name}_is_across": BOOL} if len(side.orders) > 1 else {}
        return {name: Variable(name=f"product_{name}", type=each) for name, each in types.items()}

    def bytes_per_cycle(self, mover: Mover) -> float:
        other = self.right if mover == LEFT else self.left
        needed = self.steps_per_cycle / other.tile / _LOADING_SHARE
        return self.element_bytes * (self.right.lanes if mover == RESULT else needed)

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
        yield f"schedule: {chosen}"


@dataclass(frozen=True)
class Matrix:
    """In memory. `stride` is from one row to the next, in bytes."""

    start: Index
    stride: Index
    #: Of a factor: its rows in memory are not along the sum.
    is_across: bool


def matrices_of(product: s.Reduce) -> list[Matrix]:
    """The left and right factors, and the result."""
    (row, column), (term,) = product.kept, product.reduced
    found = []
    elements = (*product.terms[0].operands, *product.targets)
    for element, axes in zip(elements, ((row, term), (column, term), (row, column)), strict=True):
        assert isinstance(element, s.Element)
        start, steps = element.offset.affine(axis.variable for axis in axes) or (None, ())
        assert start is not None
        is_across = not has_unit_stride(element, axes[1])
        found.append(Matrix(start + element.layout.root, steps[is_across], is_across))
    return found


def product_tasks(
    products: Sequence[s.Reduce],
    fcas: int,
    fold: int,
    target: Target,
    schedule: Schedule,
    room: Room,
) -> Iterator[EngineTask]:
    """The products of one type share an array."""
    alike: dict[object, list[s.Reduce]] = defaultdict(list)
    for each in products:
        alike[each.terms[0].type, each.grouping].append(each)
    if not products and (schedule.array or schedule.tile):
        raise InputError(
            "the schedule has an array or a tile, but no matrix product here suits a systolic "
            "array. Complex products and very thin ones do not: leave the array and tile out"
        )
    for same in alike.values():
        room_for_one = replace(room, ram_bits=room.ram_bits // len(alike))
        array = _array(same, fcas, fold, target, schedule, room_for_one)
        yield from (_task(each, array) for each in same)


def _task(product: s.Reduce, array: SystolicArray) -> EngineTask:
    extents = (axis.extent for axis in product.axes)
    values = dict(zip(("rows", "columns", "terms"), extents, strict=True))
    for name, matrix in zip(("left", "right", "result"), matrices_of(product), strict=True):
        values |= {f"{name}_start": matrix.start, f"{name}_stride": matrix.stride}
        values[f"{name}_is_across"] = index(int(matrix.is_across))
    registers = array.registers.items()
    return EngineTask(product, array, {each: s.value_of(values[name]) for name, each in registers})


def _array(
    products: Sequence[s.Reduce],
    fcas: int,
    fold: int,
    target: Target,
    schedule: Schedule,
    room: Room,
) -> SystolicArray:
    term, selector = products[0].terms[0], OperatorSelector(target, 1, {})
    type_, unpacker = term.type, None
    if products[0].grouping == "fused":
        assert isinstance(type_, FloatType)
        kind = FactorType.of(type_, type_)
        unpacker = selector.operator(Signature("factor", (type_,), kind), term)
    rows, columns, multipliers = _shape(fcas, schedule)
    ii = fold * GROUP // multipliers
    orders = zip(*([m.is_across for m in matrices_of(each)[:2]] for each in products), strict=True)
    left, right = map(Side, (LEFT, RIGHT), (rows, columns), (1, 1), map(frozenset, orders))
    group = _group(term, unpacker.signature.result if unpacker else type_, selector, ii)
    adder = selector.operator(Signature("add", (type_, type_), type_), term)
    array = SystolicArray(type_, left, right, GROUP, group, adder, unpacker)
    return _with_tile(array, *(schedule.tile or _tile(array, room, target.mhz)))


def _group(term: g.Node, factor: ScalarType, selector: OperatorSelector, ii: int) -> Datapath:
    assert isinstance(term, g.Elementwise)
    given = g.Input(type=factor, shape=(2 * GROUP,), name="factor")
    factors = [g.Extract(type=factor, operands=(given,), index=at) for at in range(2 * GROUP)]
    if isinstance(factor, FactorType):
        total = replace(term, op="dot", operands=tuple(factors))
    else:
        products = [
            replace(term, operands=pair) for pair in zip(factors[::2], factors[1::2], strict=True)
        ]
        total = reduce_terms(products, lambda *pair: replace(term, op="add", operands=pair))
    datapath, items, _ = selector.datapath([total], ii)
    places = {leaf.index: wire for leaf, wire in zip(items, datapath.items, strict=True)}
    return replace(datapath, items=tuple(places[at] for at in sorted(places)))


def _lanes(feeders: int) -> int:
    return min(GROUP, feeders & -feeders)


def _shape(fcas: int, schedule: Schedule) -> tuple[int, int, int]:
    """Rows, columns, and the multipliers in each element: as many as leave few FCAs unused.

    An element with fewer is not much smaller, since it still adds whole groups.
    """
    if schedule.array:
        rows, columns = schedule.array
        if rows * columns > fcas:
            raise InputError(
                f"an array of {rows} x {columns} needs fcas={GROUP * rows * columns}, or "
                f"{rows * columns} with one multiplier in each element, not {fcas}"
            )
        return rows, columns, min(GROUP, 1 << (fcas // (rows * columns)).bit_length() - 1)
    shapes = [(*_grid(fcas // n), n) for n in (8, 4, 2, 1) if n <= fcas]
    return next((each for each in shapes if math.prod(each) >= _LEAST_USED * fcas), shapes[-1])


def _grid(most: int) -> tuple[int, int]:
    """With the most processing elements, and of those the widest loads and the shortest edges."""
    grids = [
        (rows, columns)
        for rows in range(1, math.isqrt(most) + 1)
        for columns in range(rows, min(most // rows, _MOST_OBLONG * rows) + 1)
    ]
    return max(grids, key=lambda grid: (math.prod(grid), min(map(_lanes, grid)), -sum(grid)))


def _tile(array: SystolicArray, room: Room, mhz: float) -> tuple[int, int, int]:
    """The least on which loading keeps well ahead, as far as the RAM allows."""
    size = array.element_bytes
    memory = min(room.port_bytes, room.memory_bytes / 2) / (1e6 * mhz * size)

    def share(side: Side, other: Side) -> int:
        """The other factor is loaded once for each tile along this side."""
        wanted = array.steps_per_cycle / (_LOADING_SHARE * min(other.lanes, memory) * side.feeders)
        return min(max(_LEAST_SHARE, _power_of_two(wanted)), _MOST_SHARE)

    shares = [share(*array.sides), share(*array.sides[::-1])]
    block = max(2 * GROUP, _LEAST_ROW_BYTES // size, _BEATS_A_ROW * array.right.lanes)

    def ram_bits() -> int:
        totals = 2 * array.elements * shares[0] * shares[1] * array.type.width
        held = sum(side.feeders * n for side, n in zip(array.sides, shares, strict=True))
        return totals + 2 * held * block * array.factor_bits

    while ram_bits() > _SHARE_OF_RAM * room.ram_bits and max(shares) > _LEAST_SHARE // 2:
        shares[shares.index(max(shares))] //= 2
    return array.left.feeders * shares[0], array.right.feeders * shares[1], block


def _with_tile(array: SystolicArray, rows: int, columns: int, block: int) -> SystolicArray:
    sides = []
    for side, extent, name in zip(array.sides, (rows, columns), ("rows", "columns"), strict=True):
        share, rest = divmod(extent, side.feeders)
        if rest or share.bit_count() != 1 or not 2 <= share <= _MOST_SHARE:
            raise InputError(
                f"the tile has {extent} {name}, but must have the array's {side.feeders} times "
                f"a power of two from 2 to {_MOST_SHARE}"
            )
        sides.append(replace(side, share=share))
    if block.bit_count() != 1 or not GROUP <= block <= _MOST_BLOCK:
        raise InputError(
            f"the tile has {block} terms, but needs a power of two from {GROUP} to {_MOST_BLOCK}"
        )
    return replace(array, left=sides[0], right=sides[1], block=block)


def _power_of_two(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()
