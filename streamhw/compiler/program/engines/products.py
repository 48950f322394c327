"""Chooses a systolic array's shape and its tile, for the FCAs, the board and the inputs' sizes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from streamhw.compiler.choices import Schedule
from streamhw.compiler.program.analysis.costs import typical
from streamhw.compiler.program.engines.planner import (
    LANES_BESIDE_AN_ENGINE,
    EnginePlanner,
    Resources,
)
from streamhw.compiler.program.engines.systolic import (
    LEFT,
    LOADING_SHARE,
    MATRICES,
    RIGHT,
    Side,
    SystolicArray,
    lanes_of,
    matrices_of,
    task_of,
)
from streamhw.compiler.program.plan import EngineTask
from streamhw.compiler.schedule.datapath import Datapath
from streamhw.compiler.schedule.selection import OperatorSelector
from streamhw.ir import nodes as g
from streamhw.ir.order import reduce_terms
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Variable
from streamhw.ir.program.statements import GROUP
from streamhw.operators.base import Signature
from streamhw.operators.models.dot import FactorType
from streamhw.operators.scalars import FloatType, ScalarType
from streamhw.util.errors import InputError
from streamhw.util.integers import ceil_div, power_of_two

#: A processing element has at least so many rows and columns of a tile, and at most so many.
_LEAST_SHARE, _MOST_SHARE = 16, 256
#: A block's rows are long enough for a burst, and to ask for the next. More would only start later.
_LEAST_ROW_BYTES, _BEATS_A_ROW, _MOST_BLOCK = 64, 8, 1024
_MOST_OBLONG, _LEAST_USED = 5, 0.85
#: In the inputs, a product with fewer steps says nothing of the shape that later calls will need.
_LEAST_TELLING = 1 << 16
#: Another shape than the squarest must take under this share of its time.
_WORTH_A_SHAPE, _MOST_OBLONG_TO_FIT = 0.8, 16
#: Rough cycles, only to compare shapes: for a row that moves alone, and between a total's groups.
_ROW, _ROUND = 5, 12
_USUAL_SHARE = 32
#: The most terms of a window that load at once, and the most factors in a line of windows.
_MOST_WINDOW, _MOST_LINE = 128, 4096


class _Sizes(NamedTuple):
    """Of a product, in the inputs."""

    rows: int
    columns: int
    terms: int
    laps: int
    stack: int
    #: For each matrix: whether its rows in memory are along the sum, and the elements between them.
    are_along: tuple[bool, ...]
    steps: tuple[int, ...]

    @staticmethod
    def of(product: s.Reduce, examples: Mapping[Variable, int]) -> "_Sizes":
        (*stack, rows, columns), (*laps, terms) = (
            [max(1, round(typical(axis.extent, examples))) for axis in axes]
            for axes in (product.kept, product.reduced)
        )
        matrices, size = matrices_of(product), s.bytes_of(product.terms[0].type)
        are_along = (*(not each.is_across for each in matrices[:2]), False)
        steps = tuple(round(typical(each.stride, examples)) // size for each in matrices)
        return _Sizes(rows, columns, terms, math.prod(laps), math.prod(stack), are_along, steps)

    @property
    def work(self) -> int:
        return self.rows * self.columns * self.terms * self.laps * self.stack

    def window(self, side: int) -> int:
        """The elements from one of a factor's windows to the next. 0 if they leave gaps."""
        is_line = self.are_along[side] and 0 < self.steps[side] <= min(
            self.terms, _MOST_WINDOW // 2
        )
        return self.steps[side] * is_line

    def tile_cycles(
        self, grid: Sequence[int], tile: Sequence[int], ii: int, joins: bool
    ) -> tuple[float, list[float]]:
        """Roughly, for one tile: the sums, and then the moves of each matrix."""
        own = [min(pair) for pair in zip((self.rows, self.columns), tile, strict=True)]
        totals = math.prod(map(ceil_div, own, grid))
        moves = []
        for number, side in enumerate((0, 1, 1)):
            lanes, step = lanes_of(grid[side]), self.steps[number]
            count, length = (own[0], own[1]) if number == 2 else (self.terms, own[side])
            if self.are_along[number]:
                count, length = length, count
                is_joined = bool(self.window(number))
            else:
                is_joined = step == length and not length % lanes
            cycles: float = count * max(_ROW, ceil_div(length, lanes))
            if joins and is_joined:
                cycles = ((count - 1) * step + length) / lanes
            moves.append(cycles * (1 if number == 2 else self.laps))
        return self.laps * ceil_div(self.terms, GROUP) * max(totals * ii, _ROUND), moves

    def cycles(self, grid: Sequence[int], ii: int) -> float:
        tile = [_USUAL_SHARE * each for each in grid]
        tiles = math.prod(max(1, n / most) for n, most in zip(self[:2], tile, strict=True))
        summing, moves = self.tile_cycles(grid, tile, ii, joins=True)
        return self.stack * tiles * max(summing, *moves)


def products_of(program: s.Program) -> list[s.Reduce]:
    return [each for each in s.walk(program.body) if isinstance(each, s.Reduce) and each.grouping]


class ProductPlanner(EnginePlanner):
    ram_share = 0.5

    def __init__(self, given: Resources) -> None:
        super().__init__(given)
        if products_of(given.program):
            given.most_lanes = LANES_BESIDE_AN_ENGINE
        elif given.schedule.array or given.schedule.tile:
            raise InputError(
                "the schedule has an array or a tile, but no matrix product here suits a systolic "
                "array. Very thin ones, and small complex ones, do not: "
                "leave the array and tile out"
            )

    def tasks(self, program: s.Program) -> Iterator[EngineTask]:
        """The products of one type share an array."""
        alike: dict[object, list[s.Reduce]] = defaultdict(list)
        for each in products_of(program):
            alike[each.terms[0].type, each.grouping].append(each)
        ram_bits = self.given.ram_bits(self.ram_share)
        for same in alike.values():
            sizes = (_Sizes.of(each, program.examples) for each in same)
            telling = [each for each in sizes if each.work >= _LEAST_TELLING]
            array = _array(same, telling, self.given, ram_bits / len(alike))
            self.given.engines.add(array)
            yield from (task_of(each, array) for each in same)


def _array(
    products: Sequence[s.Reduce], sizes: Sequence[_Sizes], given: Resources, ram_bits: float
) -> SystolicArray:
    term, selector = products[0].terms[0], OperatorSelector(given.target, 1, {})
    type_, unpacker, fcas, schedule = term.type, None, given.fcas, given.schedule
    if products[0].grouping == "fused":
        assert isinstance(type_, FloatType)
        kind = FactorType.of(type_, type_)
        unpacker = selector.operator(Signature("factor", (type_,), kind), term)
    rows, columns, multipliers = _shape(fcas, schedule)
    ii = given.fold * GROUP // multipliers
    if sizes and not (schedule.array or schedule.tile):
        rows, columns = _fitted((rows, columns), fcas // multipliers, ii, sizes)
    orders = zip(*([m.is_across for m in matrices_of(each)[:2]] for each in products), strict=True)
    left, right = map(Side, (LEFT, RIGHT), (rows, columns), (1, 1), map(frozenset, orders))
    group = _group(term, unpacker.signature.result if unpacker else type_, selector, ii)
    adder = selector.operator(Signature("add", (type_, type_), type_), term)
    laps = max(len(each.reduced) - 1 for each in products)
    stack = max(len(each.kept) - 2 for each in products)
    array = SystolicArray(type_, left, right, GROUP, group, adder, unpacker, laps, stack)
    array = _with_tile(array, *(schedule.tile or _tile(array, sizes, given, ram_bits)))
    return _with_joined_rows(array, sizes)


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
    return max(grids, key=lambda grid: (math.prod(grid), min(map(lanes_of, grid)), -sum(grid)))


def _fitted(usual: tuple[int, int], most: int, ii: int, sizes: Sequence[_Sizes]) -> tuple[int, int]:
    """A grid of nearly as many elements that suits the inputs better, as where columns are few."""

    def cycles(grid: tuple[int, int]) -> float:
        return sum(each.cycles(grid, ii) for each in sizes)

    least = min(math.prod(usual), _LEAST_USED * (most + 1))
    grids = (
        (rows, columns)
        for rows in range(1, most + 1)
        for columns in range(math.ceil(least / rows), most // rows + 1)
        if max(rows, columns) <= _MOST_OBLONG_TO_FIT * min(rows, columns)
    )
    # A feeder is about a quarter of an element.
    best = min(grids, key=lambda grid: cycles(grid) * (4 * most + sum(grid)))
    return best if cycles(best) < _WORTH_A_SHAPE * cycles(usual) else usual


def _tile(
    array: SystolicArray, sizes: Sequence[_Sizes], given: Resources, ram_bits: float
) -> tuple[int, int, int]:
    """The least on which loading keeps well ahead, as far as the RAM allows."""
    size, room, mhz = array.element_bytes, given.room, given.target.mhz
    memory = min(room.port_bytes, room.memory_bytes / 2) / (1e6 * mhz * size)

    def share(side: Side, other: Side) -> int:
        """The other factor is loaded once for each tile along this side."""
        wanted = array.steps_per_cycle / (LOADING_SHARE * min(other.lanes, memory) * side.feeders)
        return min(max(_LEAST_SHARE, power_of_two(wanted)), _MOST_SHARE)

    shares = [share(*array.sides), share(*array.sides[::-1])]
    block = max(2 * GROUP, _LEAST_ROW_BYTES // size, _BEATS_A_ROW * array.right.lanes)
    for each in sizes if array.elements > 1 else ():
        # Each block of terms loads its line of windows again.
        if any(0 < each.window(side) < each.terms for side in range(2)):
            block = max(block, min(power_of_two(each.terms), _MOST_WINDOW))

    def tile() -> tuple[int, int, int]:
        return array.left.feeders * shares[0], array.right.feeders * shares[1], block

    while _with_tile(array, *tile()).ram_bits > ram_bits and max(shares) > _LEAST_SHARE // 2:
        shares[shares.index(max(shares))] //= 2
    return tile()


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


def _with_joined_rows(array: SystolicArray, sizes: Sequence[_Sizes]) -> SystolicArray:
    """For each matrix whose rows, one by one, would take too much of some product's time."""
    sides, dense = list(array.sides), set()
    grid, tile = [each.feeders for each in sides], [each.tile for each in sides]
    for each in sizes:
        summing, apart = each.tile_cycles(grid, tile, array.group.ii, joins=False)
        _, joined = each.tile_cycles(grid, tile, array.group.ii, joins=True)
        for number, name in enumerate(MATRICES):
            if apart[number] <= max(LOADING_SHARE * summing, joined[number]):
                continue
            if not each.are_along[number]:
                dense.add(name)
                continue
            side = sides[number]
            capacity = array.capacity(replace(side, window=max(side.window, each.window(number))))
            if capacity <= max(_MOST_LINE, side.share * array.block):
                window = (capacity - array.block) // (side.tile - 1)
                sides[number] = replace(side, window=min(window, _MOST_WINDOW // 2))
    return replace(array, left=sides[0], right=sides[1], dense=frozenset(dense))
