"""Where paths meet: one Python value that stands for what a variable is on each of them.

A `Slot` says what the values have in common. Whatever differs gets a variable of the hardware,
which each path assigns: a number's bits, or an array's address, lengths and strides. So arrays
keep their identity, and `a, b = b, a` moves no data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from streamhw.frontend.program import scalars
from streamhw.frontend.program.either import (
    NUMBERS,
    Either,
    Kind,
    any_of,
    cases_of,
    common_kinds,
    is_same,
    ordered,
    picked,
)
from streamhw.frontend.program.state import facts
from streamhw.frontend.program.tracers import Array, Scalar, truth_node
from streamhw.frontend.program.views import View
from streamhw.frontend.values import DType, Value, type_of
from streamhw.ir.nodes import Node, constant
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import Index, Variable, index
from streamhw.operators.scalars import BOOL


class Unbound:
    """In the place of a variable that has no value."""


UNBOUND = Unbound()


@dataclass(frozen=True, eq=False)
class Unusable:
    """In the place of a variable whose values cannot be merged. Only reading it is a fault."""

    problem: str
    instead: str


@dataclass(frozen=True, eq=False)
class MaybeBound:
    value: Any
    is_bound: Node


class Mismatch(Exception):
    pass


@dataclass
class Join:
    """The variables of one meeting of paths, in the order in which the slots made them."""

    #: A variable with a lower serial has one value on all the paths.
    since: int
    variables: list[Variable] = field(default_factory=list)
    #: By `id`, the lists and dicts that have more than one name on some path.
    shared: set[int] = field(default_factory=set)

    def new(self, kind: type[Variable] = Variable, **fields: Any) -> Any:
        self.variables.append(kind(**fields))
        return self.variables[-1]

    def common(self, kept: Index | None, other: Index) -> Index | None:
        if kept is None or kept == other:
            return kept
        is_old = all(each.serial < self.since for each in kept.variables)
        return kept if is_old and facts().proves_equal(kept, other) else None


class Slot:
    def widened(self, thing: Any, join: Join) -> "Slot":
        """A slot that also holds `thing`, or else `Mismatch`."""
        raise NotImplementedError

    def made(self, name: str, join: Join) -> Any:
        """The value after the join."""
        raise NotImplementedError

    def nodes(self, thing: Any) -> Iterator[Node | None]:
        """For the variables that `made` adds. None for `UNBOUND`, whose value does not matter."""
        raise NotImplementedError


@dataclass(frozen=True)
class Same(Slot):
    """One object on every path."""

    thing: Any = field(compare=False)

    def widened(self, thing: Any, join: Join) -> Slot:
        own = self.thing
        is_plain = type(own) is type(thing) and isinstance(own, str | int | float | np.dtype)
        if thing is own or (is_plain and repr(thing) == repr(own)) or isinstance(own, Unusable):
            return self
        return slot_of(own).widened(thing, join)

    def made(self, name: str, join: Join) -> Any:
        return self.thing

    def nodes(self, thing: Any) -> Iterator[Node | None]:
        return iter(())


@dataclass(frozen=True)
class Number(Slot):
    """With its types, the usual one last. Types of one dtype share their variables."""

    kinds: tuple[Kind, ...]
    #: For each type, the one constant that it ever is, if so. A number of one type ignores it.
    constants: tuple[Any, ...]
    common: frozenset[Kind]

    @staticmethod
    def of(thing: Any) -> "Number":
        numbers = [number for _, number in cases_of(thing)]
        constants = tuple(None if isinstance(each, Scalar) else each for each in numbers)
        return Number(tuple(map(Kind.of, numbers)), constants, frozenset(common_kinds(thing)))

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Number) and self.kinds == other.kinds
        return is_alike and self._varying == cast(Number, other)._varying

    @property
    def _varying(self) -> list[Kind]:
        pairs = zip(self.kinds[:-1], self.constants, strict=False)
        return [*(kind for kind, constant in pairs if constant is None), self.kinds[-1]]

    @property
    def _dtypes(self) -> list[DType]:
        return list(dict.fromkeys(kind.dtype for kind in self._varying))

    def widened(self, thing: Any, join: Join) -> Slot:
        other = slot_of(thing)
        if not isinstance(other, Number):
            return _either(self, thing, join)
        found = dict(zip(self.kinds, self.constants, strict=True))
        for kind, number in zip(other.kinds, other.constants, strict=True):
            found[kind] = number if is_same(found.get(kind, number), number) else None
        common = self.common | other.common
        kinds = ordered(found, found.keys() - common)
        return Number(kinds, tuple(found[kind] for kind in kinds), common)

    def made(self, name: str, join: Join) -> Any:
        parts = {
            dtype: tuple(join.new(name=name, type=type_of(dtype)) for _ in range(_count(dtype)))
            for dtype in self._dtypes
        }
        numbers = dict(zip(self.kinds, self.constants, strict=True))
        for kind in self._varying:
            value = Value(kind.dtype, parts[kind.dtype], weak=kind.is_python and kind.dtype != bool)
            numbers[kind] = Scalar(value, is_python=kind.is_python)
        if len(numbers) == 1:
            return numbers[self.kinds[0]]
        nodes = [join.new(name=f"{name}_is_{kind.dtype}", type=BOOL) for kind in self.kinds[:-1]]
        flags = [Scalar(Value(np.dtype(bool), (node,)), is_python=True) for node in nodes]
        cases = zip([*flags, any_of(flags) ^ True], numbers.values(), strict=True)
        return Either(cases, numbers.keys() - self.common)

    def nodes(self, thing: Any) -> Iterator[Node | None]:
        cases = {} if thing is UNBOUND else {Kind.of(case[1]): case for case in cases_of(thing)}
        for dtype in self._dtypes:
            own = [cases[kind] for kind in self._varying if kind.dtype == dtype and kind in cases]
            given = [(holds, scalars.cast(number, dtype)) for holds, number in own]
            yield from scalars.nodes_of(picked(given)) if given else [None] * _count(dtype)
        for kind in self.kinds[:-1]:
            yield truth_node(cases[kind][0]) if kind in cases else s.FALSE

    def __str__(self) -> str:
        return " or ".join(map(str, self.kinds))


def _count(dtype: DType) -> int:
    return 2 if dtype.kind == "c" else 1


@dataclass(frozen=True)
class Place(Slot):
    """An array. None stands for what differs."""

    view: View
    #: The view is the same on every path.
    is_same: bool
    root: s.Pointer | None
    offset: Index | None
    shape: tuple[Index | None, ...]
    #: Left out while it is dense on every path.
    strides: tuple[Index | None, ...]
    is_dense: bool

    @staticmethod
    def of(view: View) -> "Place":
        return Place(view, True, view.root, view.offset, view.shape, view.strides, view.is_dense)

    def widened(self, thing: Any, join: Join) -> Slot:
        if not isinstance(thing, Array):
            return _either(self, thing, join)
        own, other = self.view, thing.place
        if (own.dtype, len(own.shape)) != (other.dtype, len(other.shape)):
            raise Mismatch(f"{self} on one path and {Place.of(other)} on another")
        return Place(
            replace(own, read_only=own.read_only or other.read_only),
            self.is_same and own == other,
            self.root if self.root is other.root else None,
            join.common(self.offset, other.offset),
            tuple(map(join.common, self.shape, other.shape)),
            tuple(map(join.common, self.strides, other.strides)),
            self.is_dense and other.is_dense,
        )

    def made(self, name: str, join: Join) -> Any:
        if self.is_same:
            return Array(self.view)

        def sized(kept: Index | None, what: str, low: int, high: int) -> Index:
            return kept or index(join.new(name=f"{name}_{what}", low=index(low), high=index(high)))

        root = self.root or join.new(s.Pointer, name=name, join=join)
        offset = sized(self.offset, "offset", -s.MAX_BYTES, s.MAX_BYTES)
        shape = tuple(sized(each, "length", 0, s.MAX_BYTES) for each in self.shape)
        layout = s.Layout.dense(root, shape, self.view.dtype.itemsize, offset)
        if not self.is_dense:
            strides = (sized(each, "stride", -s.MAX_BYTES, s.MAX_BYTES) for each in self.strides)
            layout = replace(layout, strides=tuple(strides))
        return Array(replace(View.of(layout, self.view.dtype), read_only=self.view.read_only))

    def nodes(self, thing: Any) -> Iterator[Node | None]:
        view = self.view if thing is UNBOUND else thing.place
        given = [index(view.root), view.offset, *view.shape, *view.strides]
        kept = [self.root, self.offset, *self.shape, *(() if self.is_dense else self.strides)]
        for own, number in zip(kept, given, strict=False):
            if own is None:
                yield None if thing is UNBOUND else s.value_of(number)

    def __str__(self) -> str:
        return f"a {len(self.shape)}-D array of {self.view.dtype}"


@dataclass(frozen=True)
class Tree(Slot):
    """A tuple, list or dict with the same keys on every path."""

    kind: type
    keys: tuple[Any, ...]
    slots: tuple[Slot, ...]
    #: The `id` of the one on the first path.
    first: int = field(compare=False)

    def widened(self, thing: Any, join: Join) -> Slot:
        is_alike = self.kind is type(thing)
        if not is_alike:
            return _either(self, thing, join)
        if not join.shared.isdisjoint((self.first, id(thing))):
            raise Mismatch(f"{self} that has another name too, and differs from path to path")
        if _keys(thing) != self.keys:
            raise Mismatch(f"{self} whose entries differ from one path to another")
        pairs = zip(self.slots, self.keys, strict=True)
        return replace(self, slots=tuple(slot.widened(thing[key], join) for slot, key in pairs))

    def made(self, name: str, join: Join) -> Any:
        entries = [slot.made(name, join) for slot in self.slots]
        if self.kind is dict:
            return dict(zip(self.keys, entries, strict=True))
        return getattr(self.kind, "_make", self.kind)(entries)

    def nodes(self, thing: Any) -> Iterator[Node | None]:
        for slot, key in zip(self.slots, self.keys, strict=True):
            yield from slot.nodes(thing if thing is UNBOUND else thing[key])

    def __str__(self) -> str:
        return f"a {self.kind.__name__}"


@dataclass(frozen=True)
class Maybe(Slot):
    """A variable that some path leaves with no value. `slot` is None until one gives it any."""

    slot: Slot | None

    def widened(self, thing: Any, join: Join) -> Slot:
        thing = thing.value if isinstance(thing, MaybeBound) else thing
        if thing is UNBOUND:
            return self
        # The paths with no value do not define what the others have in common.
        slot = _within(self.slot.widened(thing, join) if self.slot else slot_of(thing), join)
        return Maybe(slot)

    def made(self, name: str, join: Join) -> Any:
        if self.slot is None:
            return UNBOUND
        return MaybeBound(self.slot.made(name, join), join.new(name=f"has_{name}", type=BOOL))

    def nodes(self, thing: Any) -> Iterator[Node | None]:
        if self.slot is not None:
            is_maybe = isinstance(thing, MaybeBound)
            yield from self.slot.nodes(thing.value if is_maybe else thing)
            yield thing.is_bound if is_maybe else s.FALSE if thing is UNBOUND else s.TRUE


@dataclass(frozen=True)
class Other(Slot):
    """What hardware cannot hold, such as None, a string or a function."""

    thing: Any = field(compare=False)

    def widened(self, thing: Any, join: Join) -> Slot:
        return self if self.thing is thing else _either(self, thing, join)

    def made(self, name: str, join: Join) -> Any:
        return self.thing

    def nodes(self, thing: Any) -> Iterator[Node | None]:
        return iter(())

    def __str__(self) -> str:
        return "None" if self.thing is None else f"a {type(self.thing).__name__}"


def _keys(thing: Any) -> tuple[Any, ...]:
    return tuple(thing) if isinstance(thing, dict) else tuple(range(len(thing)))


def slot_of(thing: Any) -> Slot:
    """In which a number is a variable."""
    if isinstance(thing, NUMBERS):
        return Number.of(thing)
    if isinstance(thing, Array):
        return Place.of(thing.place)
    if isinstance(thing, tuple | list | dict):
        return Tree(
            type(thing), _keys(thing), tuple(Same(thing[key]) for key in _keys(thing)), id(thing)
        )
    if thing is UNBOUND or isinstance(thing, MaybeBound):
        return Maybe(slot_of(thing.value) if isinstance(thing, MaybeBound) else None)
    return Other(thing)


def _either(slot: Slot, thing: Any, join: Join) -> Slot:
    if thing is UNBOUND or isinstance(thing, MaybeBound):
        return Maybe(_within(slot, join)).widened(thing, join)
    if isinstance(thing, Unusable):
        return Same(thing)
    raise Mismatch(f"{slot} on one path and {slot_of(thing)} on another")


def _within(slot: Slot, join: Join) -> Slot:
    """The slot with a variable for all that was made on one path."""
    if isinstance(slot, Same) and not isinstance(slot.thing, Unusable):
        return _within(slot_of(slot.thing), join)
    if isinstance(slot, Tree):
        return replace(slot, slots=tuple(_within(each, join) for each in slot.slots))
    if not isinstance(slot, Place):
        return slot

    def old(number: Index | None) -> Index | None:
        return number if number and all(v.serial < join.since for v in number.variables) else None

    root = slot.root if slot.root and slot.root.serial < join.since else None
    shape, strides = tuple(map(old, slot.shape)), tuple(map(old, slot.strides))
    return Place(slot.view, False, root, old(slot.offset), shape, strides, slot.is_dense)


def assignment(join: Join, nodes: Sequence[Node | None]) -> s.Assign:
    """What one path ends with."""
    values = []
    for variable, node in zip(join.variables, nodes, strict=True):
        if isinstance(variable, s.Pointer):
            variable.sources.append(node if isinstance(node, s.Pointer) else None)
        values.append(node or constant(0, variable.type))
    return s.Assign(tuple(join.variables), tuple(values))
