"""Finds the arguments that a program overwrites before it reads them, which need not be sent.

It counts the bytes of stores that provably never meet. Whether those are all of the array depends
on the call's sizes, so the host compares the two.
"""

from collections.abc import Sequence
from typing import NamedTuple

from streamhw.compiler.program.analysis.dependence import first_facts, is_left, never_meet
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Facts, Index, Variable, product

#: Each store is compared with all before it.
_MOST_STORES = 16


class _Store(NamedTuple):
    target: s.Element
    #: Of its loops and its nest.
    axes: tuple[s.Axis, ...]

    def place_of(self, variable: Variable) -> int | None:
        """The first index that it stands in."""
        places = (k for k, at in enumerate(self.target.indices) if at and variable in at.variables)
        return next(places, None)


def overwritten(program: s.Program) -> dict[str, Index]:
    found, facts = {}, first_facts(program)
    accesses = {
        each: (s.elements_read(each), s.elements_written(each)) for each in s.walk(program.body)
    }
    touched = {
        b for pair in accesses.values() for e in pair[0] + pair[1] for b in e.layout.root.buffers
    }
    touched.update(*(each.buffers for each in program.returned if isinstance(each, s.Pointer)))
    for name, data in program.arguments.items():
        if not isinstance(data, s.ArrayData):
            continue
        if (root := data.layout.root) not in touched:
            found[name] = product(data.layout.shape) * data.dtype.itemsize
        elif stores := _Search(root, accesses).before_a_read(program.body, ()):
            found[name] = _bytes_of(stores[:_MOST_STORES], facts)
    return found


def _bytes_of(stores: Sequence[_Store], facts: Facts) -> Index:
    counted: list[_Store] = []
    for each in stores:
        if all(never_meet(each.target, o.target, (*each.axes, *o.axes), facts) for o in counted):
            counted.append(each)
    total = ZERO
    for each in counted:
        trips = ((facts.max(extent, 0), each.place_of(variable)) for variable, extent in each.axes)
        counts = (facts.min(count, ONE) if place is None else count for count, place in trips)
        total += product(counts) * s.bytes_of(each.target.type)
    return total


def _is_countable(store: _Store) -> bool:
    """Whether the host knows its points, and each of them has an element of its own."""
    target, own = store.target, {axis.variable for axis in store.axes}
    fixed = (target.layout.offset, *target.layout.strides, *(axis.extent for axis in store.axes))
    if target.operands or not all(each.is_static for each in fixed):
        return False
    for at in filter(None, target.indices):
        moving = at.variables & own
        line = at.affine(moving)
        if len(moving) > 1 or not line or not line[0].is_static:
            return False
        if not all(step.constant for step in line[1]):
            return False
    return True


class _Search:
    def __init__(
        self, root: s.Pointer, accesses: dict[s.Statement, tuple[list[s.Element], list[s.Element]]]
    ) -> None:
        self._root, self._accesses = root, accesses

    def before_a_read(self, body: s.Body, loops: tuple[s.Axis, ...]) -> list[_Store]:
        """The stores that are sure to take place, and to come first."""
        stores: list[_Store] = []
        for statement in body:
            reads = self._reads(statement)
            if isinstance(statement, s.Block):
                stores += self.before_a_read(statement.body, loops)
            elif is_left([statement]):
                break
            elif isinstance(statement, s.For):
                inner = self.before_a_read(statement.body, (*loops, statement.axis))
                stores += inner if _keeps_to_its_trip(statement, inner, reads) else []
            elif not reads:
                axes = statement.kept if isinstance(statement, s.Reduce) else ()
                axes = statement.axes if isinstance(statement, s.Compute) else axes
                own = (e for e in self._accesses[statement][1] if e.layout.root is self._root)
                stores += filter(_is_countable, (_Store(e, (*loops, *axes)) for e in own))
            if reads or is_left([statement]):
                break
        return stores

    def _reads(self, statement: s.Statement) -> list[s.Element]:
        read = (e for each in s.walk([statement]) for e in self._accesses[each][0])
        return [each for each in read if self._root in each.layout.root.buffers]


def _keeps_to_its_trip(loop: s.For, stores: Sequence[_Store], reads: Sequence[s.Element]) -> bool:
    """Whether no trip reads what only a later one stores."""
    places = {each.place_of(loop.axis.variable) for each in stores}
    if not reads or places <= {None}:
        return True
    if len(places) > 1 or (place := places.pop()) is None:
        return False
    elements = (*reads, *(each.target for each in stores))
    return len({(each.layout, each.indices[place]) for each in elements}) == 1
