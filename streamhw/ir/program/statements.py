"""The statements of a program, and the arrays in memory that they work on.

A value is a graph of scalar nodes: `Elementwise` over the leaves `Constant`, `Variable`,
`IndexValue` and `Element`. It is worked out anew by each statement that holds it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamhw.ir.graph import Check, in_order, rewrite
from streamhw.ir.nodes import Constant, Node, Rate, integer, integer_value
from streamhw.ir.program.indices import ONE, ZERO, Index, Variable, index, product
from streamhw.ir.program.transfers import Transfers
from streamhw.operators.models.dot import MOST_TERMS
from streamhw.operators.scalars import BOOL, INT64, IntType, ScalarType
from streamhw.runtime.sizes import ADDRESS_BITS as ADDRESS_BITS
from streamhw.runtime.sizes import MAX_BYTES as MAX_BYTES
from streamhw.runtime.sizes import MAX_ELEMENTS as MAX_ELEMENTS
from streamhw.util.errors import SourceLine
from streamhw.util.integers import ceil_div

#: The terms of a matrix product that are summed at once.
GROUP = MOST_TERMS
_LAST_ADDRESS = index((1 << ADDRESS_BITS) - 1)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Pointer(Variable):
    """The address of some `Buffer`. It is a variable that is assigned where paths join."""

    #: What it is given on each path. The pointers of one `join` list their paths in one order.
    sources: list["Pointer | None"] = field(default_factory=list)
    join: object = None
    low: Index | None = ZERO
    high: Index | None = _LAST_ADDRESS

    @property
    def buffers(self) -> list["Buffer"]:
        """Those that it may point to."""
        found: list[Pointer] = [self]
        for pointer in found:
            found += [each for each in dict.fromkeys(pointer.sources) if each and each not in found]
        return [each for each in found if isinstance(each, Buffer)]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Buffer(Pointer):
    """A run of bytes in the device's memory, and as a variable, its address.

    The host places an argument or a constant. Any other is a temporary, placed by `Allocate`.
    """

    contents: NDArray[Any] | None = None


def may_alias(a: Pointer, b: Pointer, assumed: frozenset[Any] = frozenset()) -> bool:
    """Whether both may hold one address at once. The arguments that are written do not overlap."""
    if a is b:
        return True
    newer, older = (a, b) if a.serial > b.serial else (b, a)
    if isinstance(newer, Buffer) or (newer, older) in assumed:
        return False
    # By induction over a loop's trips, a pair that comes round again was apart.
    others = older.sources if older.join is newer.join else [older] * len(newer.sources)
    pairs = zip(newer.sources, others, strict=True)
    return any(x and y and may_alias(x, y, assumed | {(newer, older)}) for x, y in pairs)


@dataclass(frozen=True)
class Layout:
    """An array in a buffer. The offset and the strides are in bytes.

    Different indices within the shape name different elements.
    """

    root: Pointer
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    offset: Index = ZERO

    @staticmethod
    def dense(
        root: Pointer, shape: Iterable[Index], itemsize: int, offset: Index = ZERO
    ) -> "Layout":
        """In C order."""
        shape = tuple(shape)
        strides = tuple(product(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))
        return Layout(root, shape, strides, offset)

    @property
    def variables(self) -> frozenset[Variable]:
        """Those that its addresses depend on."""
        return self.root.variables.union(*(n.variables for n in (self.offset, *self.strides)))

    def mapped(self, change: Callable[[Index], Index]) -> "Layout":
        shape, strides = (tuple(map(change, each)) for each in (self.shape, self.strides))
        return Layout(self.root, shape, strides, change(self.offset))


def bytes_of(type_: ScalarType) -> int:
    return ceil_div(type_.width, 8)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class IndexValue(Node):
    """An index as data. Its value fits the type."""

    index: Index
    least_rate = Rate.PARAMETER

    @property
    def bounds(self) -> tuple[int, int]:
        assert isinstance(self.type, IntType)
        low, high = self.index.range
        return max(low, self.type.min), max(min(high, self.type.max), low, self.type.min)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Element(Node):
    """A scalar in memory: as an operand it is read, and as a target it is written.

    With no operands it lies within the array wherever its statement runs. Otherwise the first
    operand is a guard: where that is false there is no access, and a read gives 0. The others are
    integers that stand for the indices that are None.
    """

    layout: Layout
    indices: tuple[Index | None, ...]
    #: Bytes into the array's element, as for an imaginary part.
    part: int = 0
    least_rate = Rate.PARAMETER

    @property
    def offset(self) -> Index:
        """Bytes from the root, but for the indices that are operands."""
        return _offset(self.layout, self.indices, self.part)

    @property
    def computed(self) -> list[tuple[Node, Index]]:
        """Each index that is an operand, with its stride."""
        strides = [s for at, s in zip(self.indices, self.layout.strides, strict=True) if at is None]
        return list(zip(self.operands[1:], strides, strict=True))

    @property
    def guard(self) -> Node | None:
        return self.operands[0] if self.operands else None


@lru_cache(maxsize=1 << 14)
def _offset(layout: Layout, indices: tuple[Index | None, ...], part: int) -> Index:
    pairs = zip(indices, layout.strides, strict=True)
    return sum((at * by for at, by in pairs if at is not None), layout.offset + part)


def value_of(number: Index, type_: IntType = INT64) -> Node:
    if number.constant is not None:
        return integer(number.constant, type_)
    if isinstance(number.atom, Variable) and number.atom.type == type_:
        return number.atom
    return IndexValue(type=type_, index=number)


def index_of(node: Node) -> Index | None:
    """The inverse of `value_of`."""
    if not isinstance(node.type, IntType):
        return None
    if isinstance(node, Constant):
        return index(integer_value(int(node.bits), node.type))
    if isinstance(node, Variable):
        return index(node)
    return node.index if isinstance(node, IndexValue) else None


TRUE, FALSE = value_of(ONE, BOOL), value_of(ZERO, BOOL)


@dataclass(frozen=True, eq=False)
class Assign:
    """All the values are worked out before any target changes."""

    targets: tuple[Variable, ...]
    values: tuple[Node, ...]
    source: SourceLine | None = None


@dataclass(frozen=True, eq=False)
class Store:
    target: Element
    value: Node
    source: SourceLine | None = None


@dataclass(frozen=True, eq=False)
class Allocate:
    """Gives a temporary its address. Its contents are arbitrary.

    It takes no place that one of `keeps` points to: those carry an array of an earlier trip.
    """

    buffer: Buffer
    size: Index
    keeps: tuple[Pointer, ...] = ()
    source: SourceLine | None = None


class Axis(NamedTuple):
    """`variable` counts from 0 to `extent - 1`."""

    variable: Variable
    extent: Index

    @staticmethod
    def over(extent: Index, name: str = "i") -> "Axis":
        return Axis(Variable(name=name, low=ZERO, high=extent - 1, sweeps=True), extent)


Effect: TypeAlias = Store | Assign | Check


@dataclass(frozen=True, eq=False)
class Compute:
    """The effects at each point of a box, in row-major order. No extent is negative.

    A point reads all that it needs before it changes anything. No point reads memory that another
    writes. Where guarded stores meet, the last point wins; other stores never meet. An `Assign`
    carries a value to the next point.
    """

    axes: tuple[Axis, ...]
    effects: tuple[Effect, ...]
    source: SourceLine | None = None
    #: As traced: it fills a new array whose contents NumPy leaves open, as `np.empty` does.
    is_arbitrary: bool = False
    #: It stands in for a reduction that has no terms, and is not worth more than one FCA.
    is_rare: bool = False
    #: Only in a plan: a `For.is_sweep`, whose counter has become the last axis but one.
    is_sweep: bool = False


@dataclass(frozen=True, eq=False)
class Reduce:
    """Each term combined by `op` over the `reduced` axes, into its target at each `kept` point.

    The terms of the reduced box are taken in row-major order, and pair up as in `order.tree`. No
    terms give the identity. A float sum is never -0. No target is memory that a term reads.
    """

    kept: tuple[Axis, ...]
    reduced: tuple[Axis, ...]
    op: str
    terms: tuple[Node, ...]
    #: A variable, where there is no kept axis. An element has no guard.
    targets: tuple[Element | Variable, ...]
    checks: tuple[Check, ...] = ()
    source: SourceLine | None = None
    #: Why NumPy may give other bits.
    inexact: str = ""
    #: Its FCAs take neighbours along the last kept axis, and not along the last reduced one.
    is_across: bool = False
    #: Set for a matrix product of two `Element`s, whose rows and columns are the last kept axes. It
    #: is summed otherwise: `GROUP` terms at a time along the last reduced axis, with zeros to fill
    #: each row's last, by a dot product if "fused" and else by the tree. Each group is then added
    #: to the total in turn, from 0.
    grouping: Literal["", "fused", "rounded"] = ""

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (*self.kept, *self.reduced)


@dataclass(frozen=True, eq=False)
class For:
    """The extent is worked out once, and may be negative."""

    axis: Axis
    body: "Body"
    source: SourceLine | None = None
    #: Its body is one `Compute`, in which a point depends only on that point of earlier trips.
    is_sweep: bool = False


@dataclass(frozen=True, eq=False)
class Loop:
    """Repeats until an `Exit` leaves it."""

    body: "Body"
    source: SourceLine | None = None


@dataclass(frozen=True, eq=False)
class If:
    condition: Node
    then: "Body"
    otherwise: "Body" = ()
    source: SourceLine | None = None


@dataclass(frozen=True, eq=False)
class Label:
    name: str


@dataclass(frozen=True, eq=False)
class Block:
    """An `Exit` inside goes to its end. That serves for `break`, `continue` and `return`."""

    label: Label
    body: "Body"
    source: SourceLine | None = None


@dataclass(frozen=True, eq=False)
class Exit:
    label: Label
    source: SourceLine | None = None


Nest: TypeAlias = Compute | Reduce
Statement: TypeAlias = Effect | Allocate | Nest | For | Loop | If | Block | Exit
Body: TypeAlias = tuple[Statement, ...]
AnyStatement = TypeVar("AnyStatement", bound=Statement)


@dataclass(frozen=True, eq=False)
class ArrayData:
    """An array that is passed or returned."""

    dtype: np.dtype[Any]
    layout: Layout


@dataclass(frozen=True, eq=False)
class ScalarData:
    """A number that is passed or returned: one node, or for a complex number two."""

    dtype: np.dtype[Any]
    parts: tuple[Node, ...]
    #: A Python number, and not a NumPy scalar.
    is_python: bool


Data: TypeAlias = ArrayData | ScalarData


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    #: By name, as `weights[0]` for a part of one. An array is dense, and its lengths are variables.
    arguments: Mapping[str, Data]
    body: Body
    #: They are read when the body has ended.
    results: tuple[Data, ...]
    #: Tests of the arguments alone, which the host makes before it starts the device.
    preconditions: tuple[Check, ...] = ()
    #: What the hardware is built for that a call might have changed, such as "len(w) is 3".
    fixed: tuple[str, ...] = ()
    source: SourceLine | None = None
    #: The lengths and integers among the inputs that it is tuned for.
    examples: Mapping[Variable, int] = field(default_factory=dict)
    transfers: Transfers = field(default_factory=Transfers)
    #: As it was before passes added copies and idle points. The roofline counts that one's work.
    lean: "Program | None" = None

    @property
    def buffers(self) -> list[Buffer]:
        """The arrays among the arguments, and then every other buffer that is used."""
        arrays = [each for each in self.arguments.values() if isinstance(each, ArrayData)]
        used = {v for each in walk(self.body) for v in variables_read(each)} | self.returned
        used |= {each.buffer for each in walk(self.body) if isinstance(each, Allocate)}
        others = sorted((v for v in used if isinstance(v, Buffer)), key=lambda v: v.serial)
        return list(dict.fromkeys([*(each.layout.root.buffers[0] for each in arrays), *others]))

    @property
    def returned(self) -> set[Variable]:
        """The variables that the results read."""
        found: set[Variable] = set()
        for result in self.results:
            if isinstance(result, ScalarData):
                found |= variables_in(result.parts)
            else:
                layout = result.layout
                sizes = (layout.offset, *layout.shape, *layout.strides)
                found |= {layout.root}.union(*(each.variables for each in sizes))
        return found

    @property
    def written(self) -> set[Buffer]:
        targets = (target for each in walk(self.body) for target in elements_written(each))
        return {buffer for target in targets for buffer in target.layout.root.buffers}


# Walks. Those over one statement do not enter the bodies within it.


def bodies_of(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, For | Loop | Block) else ()


def with_bodies(statement: Statement, change: Callable[[Body], Iterable[Statement]]) -> Statement:
    if isinstance(statement, If):
        then, otherwise = tuple(change(statement.then)), tuple(change(statement.otherwise))
        return replace(statement, then=then, otherwise=otherwise)
    if isinstance(statement, For | Loop | Block):
        return replace(statement, body=tuple(change(statement.body)))
    return statement


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, each before those within it."""
    for statement in body:
        yield statement
        for inner in bodies_of(statement):
            yield from walk(inner)


def effects_of(statement: Statement) -> tuple[Effect, ...]:
    if isinstance(statement, Compute):
        return statement.effects
    if isinstance(statement, Reduce):
        return statement.checks
    return (statement,) if isinstance(statement, Effect) else ()


def values_of(statement: Statement) -> list[Node]:
    """The roots of all that it works out."""
    values: list[Node] = []
    for effect in effects_of(statement):
        if isinstance(effect, Store):
            values += [effect.value, *effect.target.operands]
        else:
            values += effect.values if isinstance(effect, Assign) else [effect.failed]
    if isinstance(statement, Reduce):
        values += statement.terms
    return [statement.condition] if isinstance(statement, If) else values


def elements_read(statement: Statement) -> list[Element]:
    return [node for node in in_order(values_of(statement)) if isinstance(node, Element)]


def elements_written(statement: Statement) -> list[Element]:
    if isinstance(statement, Reduce):
        return [each for each in statement.targets if isinstance(each, Element)]
    return [effect.target for effect in effects_of(statement) if isinstance(effect, Store)]


def variables_written(statement: Statement) -> list[Variable]:
    if isinstance(statement, Reduce):
        return [each for each in statement.targets if isinstance(each, Variable)]
    if isinstance(statement, Allocate | For):
        return [statement.buffer if isinstance(statement, Allocate) else statement.axis.variable]
    return [v for each in effects_of(statement) if isinstance(each, Assign) for v in each.targets]


def variables_in(values: Iterable[Node]) -> set[Variable]:
    found: set[Variable] = set()
    for node in in_order(values):
        if isinstance(node, Variable):
            found.add(node)
        elif isinstance(node, IndexValue):
            found |= node.index.variables
        elif isinstance(node, Element):
            found |= {node.layout.root, *node.offset.variables}
            found.update(*(stride.variables for _, stride in node.computed))
    return found


def variables_read(statement: Statement) -> set[Variable]:
    """But for its own axes."""
    found = variables_in([*values_of(statement), *elements_written(statement)])
    if isinstance(statement, Allocate):
        return {*statement.size.variables, *statement.keeps}
    if isinstance(statement, For):
        return set(statement.axis.extent.variables)
    if isinstance(statement, Nest):
        found.update(*(axis.extent.variables for axis in statement.axes))
        found -= {axis.variable for axis in statement.axes}
    return found


class Rewriter:
    """Changes the nodes that a statement reads by `rule`, and every index in it by `change`."""

    def __init__(
        self,
        rule: Callable[[Node], Node] = lambda node: node,
        change: Callable[[Index], Index] = lambda number: number,
        keeps_layouts: bool = False,
    ) -> None:
        self._rule, self._change, self._keeps_layouts = rule, change, keeps_layouts

    @staticmethod
    def substituting(values: Mapping[Variable, Index]) -> "Rewriter":
        return Rewriter(change=lambda number: number.substituted(values))

    def nodes(self, roots: Iterable[Node]) -> dict[Node, Node]:
        return rewrite(roots, lambda node: self._rule(self._indexed(node)))

    def node(self, root: Node) -> Node:
        return self.nodes([root])[root]

    def statement(self, statement: AnyStatement) -> AnyStatement:
        changed: AnyStatement = self._with(statement, self.nodes(values_of(statement)))
        return changed

    def body(self, body: Body) -> Body:
        """All the statements, those within others too."""
        return tuple(with_bodies(self.statement(each), self.body) for each in body)

    def data(self, data: Data) -> Data:
        if isinstance(data, ArrayData):
            return replace(data, layout=self._layout(data.layout))
        new = self.nodes(data.parts)
        return replace(data, parts=tuple(new[part] for part in data.parts))

    def _layout(self, layout: Layout) -> Layout:
        if self._keeps_layouts:
            return layout
        root = self._change(index(layout.root)).atom
        assert isinstance(root, Pointer)
        return replace(layout.mapped(self._change), root=root)

    def _indexed(self, node: Node) -> Node:
        if isinstance(node, Element):
            indices = tuple(None if each is None else self._change(each) for each in node.indices)
            layout = self._layout(node.layout)
            is_same = indices == node.indices and layout == node.layout
            return node if is_same else replace(node, layout=layout, indices=indices)
        if isinstance(node, Variable | IndexValue) and isinstance(node.type, IntType):
            old = index_of(node)
            assert old is not None
            return node if (new := self._change(old)) == old else value_of(new, node.type)
        return node

    def target(self, target: Element, new: Mapping[Node, Node]) -> Element:
        moved = self._indexed(replace(target, operands=tuple(new[n] for n in target.operands)))
        assert isinstance(moved, Element)
        return moved

    def _axes(self, axes: Iterable[Axis]) -> tuple[Axis, ...]:
        return tuple(Axis(axis.variable, self._change(axis.extent)) for axis in axes)

    def _with(self, s: Any, new: Mapping[Node, Node]) -> Any:
        match s:
            case Assign():
                return replace(s, values=tuple(new[value] for value in s.values))
            case Store():
                return replace(s, target=self.target(s.target, new), value=new[s.value])
            case Check():
                return replace(s, failed=new[s.failed])
            case Allocate():
                return replace(s, size=self._change(s.size))
            case Compute():
                effects = tuple(self._with(effect, new) for effect in s.effects)
                return replace(s, axes=self._axes(s.axes), effects=effects)
            case Reduce():
                targets = (self.target(t, new) if isinstance(t, Element) else t for t in s.targets)
                return replace(
                    s,
                    kept=self._axes(s.kept),
                    reduced=self._axes(s.reduced),
                    terms=tuple(new[term] for term in s.terms),
                    targets=tuple(targets),
                    checks=tuple(self._with(check, new) for check in s.checks),
                )
            case For():
                return replace(s, axis=self._axes([s.axis])[0])
            case If():
                return replace(s, condition=new[s.condition])
        return s
