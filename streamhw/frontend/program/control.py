"""Branches, loops and early exits whose course is not known until the hardware runs.

Each traces its parts once, on the variables of the innermost call. A loop is traced again until
what it carries from trip to trip is settled.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

from streamhw.frontend import builder
from streamhw.frontend.context import refuse, user_line
from streamhw.frontend.program import scalars
from streamhw.frontend.program.either import NUMBERS, ONE_TYPE, Either, Kind, common_kinds, merged
from streamhw.frontend.program.joins import (
    UNBOUND,
    Join,
    MaybeBound,
    Mismatch,
    Number,
    Same,
    Slot,
    Unusable,
    assignment,
    slot_of,
)
from streamhw.frontend.program.objects import Snapshot
from streamhw.frontend.program.state import check, emit, note_write, recording, state
from streamhw.frontend.program.tracers import Scalar, as_index, integer, truth_node
from streamhw.ir import nodes as g
from streamhw.ir.graph import Check
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, Facts, Index, index, next_serial
from streamhw.operators.scalars import BOOL
from streamhw.util.errors import KernelError, LimitError

Variables = dict[str, Any]
#: Among the variables: what a function returns, or an expression gives.
RESULT = "the result"
_MOST_ROUNDS = 12
SETTLE_TYPE = (
    "give it one type before the loop or branch, as with np.float32(0), float(x) or astype, "
    "and keep a flag where you would use None"
)


class Retrace(BaseException):
    """The whole trace starts again, with one more variable `wanted`."""


@dataclass(frozen=True, eq=False)
class NotCarried:
    """In the place of a variable that a loop binds first, and that nothing has yet read later."""

    key: Hashable


@dataclass
class Path:
    """One way into a join."""

    variables: Variables
    facts: Facts
    #: Where its assignments go, once the join is known.
    ending: list[s.Statement]
    #: By `id`, the objects that have two names on it.
    shared: set[int]


def usable(name: str, thing: Any) -> Any:
    """What a variable holds, as it is read."""
    if id(thing) in state().frozen:
        refuse(
            f"{name} is an iterator or a generator, which cannot advance as the hardware runs",
            "put its values in an array beforehand, and index that",
        )
    if isinstance(thing, NotCarried):
        state().wanted.add(thing.key)
        raise Retrace
    if isinstance(thing, MaybeBound):
        check(g.apply("not", BOOL, thing.is_bound), UnboundLocalError, f"{name} has no value yet")
        return usable(name, thing.value)
    if isinstance(thing, Unusable):
        refuse(thing.problem, thing.instead)
    return thing


def _variables() -> Variables:
    return state().frames[-1]


def _set(variables: Variables) -> None:
    own, given = _variables(), dict(variables)
    own.clear()
    own.update({name: thing for name, thing in given.items() if thing is not UNBOUND})


def _path_here() -> Path:
    """Its ending stands in a block of its own, which is filled later."""
    ending: list[s.Statement] = []
    emit(s.Block(s.Label("join"), cast(s.Body, ending)))
    return Path(dict(_variables()), state().facts, ending, Snapshot.of(state().frames).shared)


def _widened(name: str, slot: Slot, path: Path, join: Join) -> Slot:
    thing = path.variables.get(name, UNBOUND)
    if isinstance(getattr(slot, "thing", None), NotCarried):
        return slot
    if isinstance(thing, NotCarried):
        return Same(thing)
    try:
        join.shared |= path.shared
        with recording([], path.facts):
            return slot.widened(thing, join)
    except Mismatch as mismatch:
        return Same(Unusable(f"{name} is {mismatch}", SETTLE_TYPE))


def _end(path: Path, slots: dict[str, Slot], join: Join) -> None:
    with recording(path.ending, path.facts):
        things = ((slot, path.variables.get(name, UNBOUND)) for name, slot in slots.items())
        nodes = [node for slot, thing in things for node in slot.nodes(thing)]
        if nodes:
            emit(assignment(join, nodes))


def _meet(paths: Sequence[Path], since: int, before: Facts) -> None:
    """Goes on from where the paths join."""
    active = state()
    active.is_reached = bool(paths)
    if len(paths) < 2:
        if paths:
            _set(paths[0].variables)
            active.facts = paths[0].facts
        return
    join, slots = Join(since, shared=set(paths[0].shared)), dict[str, Slot]()
    for name in dict.fromkeys(name for path in paths for name in path.variables):
        slots[name] = Same(paths[0].variables.get(name, UNBOUND))
        for path in paths[1:]:
            slots[name] = _widened(name, slots[name], path, join)
    _set({name: slot.made(name.replace(" ", "_"), join) for name, slot in slots.items()})
    active.conditions += 1
    for path in paths:
        _end(path, slots, join)
    active.conditions -= 1
    active.facts = before


@contextmanager
def _conditional() -> Iterator[None]:
    active, snapshot = state(), Snapshot.of(state().frames)
    frozen, active.frozen = active.frozen, active.frozen | snapshot.iterators
    active.conditions += 1
    try:
        yield
    finally:
        active.conditions -= 1
        active.frozen = frozen
    snapshot.require_unchanged()


def branch(condition: Any, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
    truth = scalars.truth(condition)
    if not isinstance(truth, Scalar):
        return then() if truth else otherwise()
    active, since, before, source = state(), next_serial(), dict(_variables()), user_line()
    bodies, paths = (list[s.Statement](), list[s.Statement]()), []
    for body, trace, holds in zip(bodies, (then, otherwise), (True, False), strict=True):
        known = active.facts
        if truth.index is not None:
            known = known.given_truth(truth.index if holds else 1 - truth.index)
        _set(before)
        active.is_reached = True
        with _conditional(), recording(body, known):
            trace()
            paths += [_path_here()] if active.is_reached else []
    if truth.index is not None and truth.index.is_static and not active.conditions:
        for body, is_taken in zip(bodies, (truth.index, 1 - truth.index), strict=True):
            _test_on_the_host(body, is_taken)
    emit(s.If(truth_node(truth), tuple(bodies[0]), tuple(bodies[1]), source))
    _meet(paths, since, active.facts)


def _test_on_the_host(body: list[s.Statement], is_taken: Index) -> None:
    """A branch that only raises must come before the preconditions that it guards."""
    active = state()
    if len(body) == 1 and isinstance(body[0], Check) and s.index_of(body[0].failed) == ONE:
        earlier = (each for one in s.walk(tuple(active.statements)) for each in s.effects_of(one))
        if not any(isinstance(each, Check) for each in earlier):
            active.preconditions.append(replace(body[0], failed=s.value_of(is_taken, BOOL)))
            body.clear()


def choose(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`if_true() if condition else if_false()`."""
    truth = scalars.truth(condition)
    if not isinstance(truth, Scalar):
        return if_true() if truth else if_false()
    active, found = state(), []
    if active.nest_checks is not None:
        return _selected(truth, if_true(), if_false())
    start, emitted, before = len(active.statements), active.emitted, dict(_variables())

    def side(value: Callable[[], Any]) -> Callable[[], None]:
        def trace() -> None:
            _variables()[RESULT] = value()
            found.append((_variables()[RESULT], active.emitted))

        return trace

    branch(truth, side(if_true), side(if_false))
    result = usable(RESULT, _variables().pop(RESULT, None))
    # With no statement on either side it is a multiplexer, and an index stays an index.
    is_pure = [count for _, count in found] == [emitted, emitted + 1]
    is_same = all(thing is before.get(name) for name, thing in _variables().items())
    if is_pure and is_same and isinstance(result, Scalar):
        del active.statements[start:]
        return _selected(truth, found[0][0], found[1][0])
    return result


def _selected(truth: Any, a: Any, b: Any) -> Any:
    if not (isinstance(a, NUMBERS) and isinstance(b, NUMBERS)):
        refuse(f"{RESULT} is {slot_of(a)} on one path and {slot_of(b)} on another", SETTLE_TYPE)
    return merged([(truth, a), (truth ^ True, b)])


def each_way(number: Any, work: Callable[[Any], Any]) -> Any:
    """`work(number)`, traced once for each type that the number may have."""
    if not isinstance(number, Either):
        return work(number)
    (holds, rare), *others = number.cases
    rest = Either(others, number.rare) if others[1:] else others[0][1]
    try:
        usual, usual_body = _aside(lambda: each_way(rest, work))
    except ArithmeticError as error:
        check(truth_node(holds ^ True), type(error), str(error))
        return work(rare)
    try:
        result, body = _aside(lambda: work(rare))
        Same(usual).widened(result, Join(0))
    except Exception as error:
        if isinstance(error, Mismatch | KernelError):
            message = f"{number.types}, and this is not built for {Kind.of(rare)}: {ONE_TYPE}"
            error = LimitError(message)
        check(truth_node(holds), type(error), str(error))
        return each_way(rest, work)
    are_checks = all(isinstance(each, Check) for each in (*body, *usual_body))
    if are_checks and isinstance(usual, NUMBERS):
        for truth, checks in ((holds, body), (holds ^ True, usual_body)):
            for each in checks:
                check(builder.both(truth_node(truth), each.failed), each.error, each.message)
        result = _selected(holds, result, usual)
    else:
        result = choose(holds, lambda: work(rare), lambda: each_way(rest, work))
    if not isinstance(result, Either):
        return result
    return Either(result.cases, {*map(Kind.of, result.numbers)} - common_kinds(usual))


def _aside(work: Callable[[], Any]) -> tuple[Any, list[Any]]:
    """Its result and its statements, which are not added to the program."""
    active, body = state(), list[Any]()
    outer = active.nest_checks, active.emitted
    active.nest_checks = None if outer[0] is None else body
    active.conditions += 1
    try:
        with recording(body, active.facts):
            return work(), body
    finally:
        active.conditions -= 1
        active.nest_checks, active.emitted = outer


@dataclass
class Target:
    """The end of a block, which `break`, `continue` or `return` goes to."""

    label: s.Label
    paths: list[Path] = field(default_factory=list)
    snapshot: Snapshot | None = None

    def leave(self) -> None:
        active = state()
        if not self.paths:
            active.conditions += 1
            self.snapshot = Snapshot.of(active.frames)
        self.paths.append(_path_here())
        emit(s.Exit(self.label, user_line()))
        active.is_reached = False


@contextmanager
def block(name: str) -> Iterator[Target]:
    active, target, since = state(), Target(s.Label(name)), next_serial()
    start, facts, memo = len(active.statements), active.facts, dict(active.memo)
    try:
        yield target
    finally:
        active.conditions -= bool(target.paths)
    if not target.paths:
        return
    paths = [*target.paths, *([_path_here()] if active.is_reached else [])]
    body = active.statements[start:]
    if len(paths) == 1 and isinstance(body[-1], s.Exit) and body[-1].label is target.label:
        del active.statements[-2:]
    else:
        assert target.snapshot is not None
        target.snapshot.require_unchanged()
        active.statements[start:] = [s.Block(target.label, tuple(body), user_line())]
        active.memo = {key: each for key, each in memo.items() if key in active.memo}
    _meet(paths, since, facts)


def loop(
    key: Hashable,
    assigned: Collection[str],
    trips: Index | None,
    trace: Callable[[Any], None],
    exits: Sequence[Target],
) -> None:
    """`trace(trip)` is the body, which may bind the `assigned` names and leave for the `exits`.

    With no `trips` it goes round until it leaves.
    """
    active, source, entry = state(), user_line(), _path_here()
    slots = {name: _first_slot(entry, key, name) for name in assigned}
    active.memo = {each: found for each, found in active.memo.items() if found[1] is None}
    left = [len(target.paths) for target in exits]
    for _ in range(_MOST_ROUNDS):
        join = Join(next_serial(), shared=set(entry.shared))
        header = entry.variables | {name: slot.made(name, join) for name, slot in slots.items()}
        axis = None if trips is None else s.Axis.over(trips, "trip")
        body, writes = list[s.Statement](), len(active.writes)
        assumed = {*active.known}, {*active.stale}
        _set(header)
        active.is_reached = True
        with _conditional(), recording(body, entry.facts.given(*[trips - 1] if trips else [])):
            trace(axis and integer(index(axis.variable)))
            ends = [_path_here()] if active.is_reached else []
        # A function that it calls may bind more of them, as `nonlocal`.
        bound = (n for p in ends for n, thing in p.variables.items() if thing is not header.get(n))
        wider = slots | {n: _first_slot(entry, key, n) for n in bound if n not in slots}
        for path in ends:
            wider = {name: _widened(name, slot, path, join) for name, slot in wider.items()}
        if all(name in slots and _is_settled(slots[name], wider[name]) for name in wider):
            entry.ending.clear()
            active.conditions += 1
            for path in (entry, *ends):
                _end(path, slots, join)
            active.conditions -= 1
            for root in dict.fromkeys(active.writes[writes:]):
                note_write(root)
            newly_stale = (each for each in active.stale - assumed[1] if each.serial < join.since)
            if assumed[0] <= active.known.keys() and not any(newly_stale):
                break
        slots = {name: _hoping(slots.get(name), slot) for name, slot in wider.items()}
        forget(exits, left)
    else:
        refuse("the types of this loop's variables do not settle", SETTLE_TYPE)
    made = s.For(axis, tuple(body), source) if axis else s.Loop(tuple(body), source)
    active.carried[made] = [each for each in join.variables if isinstance(each, s.Pointer)]
    emit(made)
    _set(header)
    active.is_reached = axis is not None


def repeat(count: Index, step: Callable[[Index], None]) -> None:
    """A loop for the library, which carries nothing from trip to trip but what is in memory."""
    frames = state().frames
    frames.append({})
    try:
        loop(step, (), count, lambda trip: step(as_index(trip)), ())
    finally:
        frames.pop()


def repeat_over(shape: Sequence[Index], step: Callable[..., None]) -> None:
    """`step(*indices)` in row-major order."""
    if not shape:
        return step()
    repeat(shape[0], lambda k: repeat_over(shape[1:], lambda *at: step(k, *at)))


def _first_slot(entry: Path, key: Hashable, name: str) -> Slot:
    """A number is taken to change from trip to trip, and anything else to stay as it is."""
    thing = entry.variables.get(name, UNBOUND)
    if (thing is UNBOUND or isinstance(thing, NotCarried)) and (key, name) not in state().wanted:
        return Same(NotCarried((key, name)))
    return Number.of(thing) if isinstance(thing, NUMBERS) else Same(thing)


def _hoping(old: Slot | None, new: Slot) -> Slot:
    """A constant that the loop turns out to replace with another type is tried as a constant."""
    if not (isinstance(old, Number) and isinstance(new, Number)) or old.kinds[1:]:
        return new
    pairs = zip(new.kinds, new.constants, strict=True)
    return replace(
        new, constants=tuple(old.constants[0] if k in old.kinds else c for k, c in pairs)
    )


def _is_settled(old: Slot, new: Slot) -> bool:
    return old == new and (not isinstance(old, Same) or old.thing is cast(Same, new).thing)


def forget(exits: Sequence[Target], counts: Sequence[int]) -> None:
    """Drops the paths of a trace that is not kept."""
    for target, count in zip(exits, counts, strict=True):
        state().conditions -= bool(target.paths) and not count
        del target.paths[count:]
