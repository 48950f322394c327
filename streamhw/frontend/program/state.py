"""The state of one trace of a program: its statements so far, and what is known where they end."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from streamhw.frontend.context import TraceContext, current, refuse, user_line
from streamhw.frontend.exceptions import may_raise, require_quiet_arithmetic
from streamhw.ir.graph import Check
from streamhw.ir.nodes import Node
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import ONE, ZERO, Facts, Index, Variable, sampled
from streamhw.operators.scalars import BOOL
from streamhw.util.errors import InputError, LimitError

MAX_STATEMENTS = 20_000
_GUESSED_LENGTH = 64


@dataclass
class ProgramContext(TraceContext):
    statements: list[s.Statement] = field(default_factory=list)
    emitted: int = 0
    facts: Facts = field(default_factory=Facts)
    #: False after a statement that leaves, until paths join.
    is_reached: bool = True
    #: The branches and loops of the hardware that are open, and the blocks that have been left.
    conditions: int = 0
    #: While the body of a nest is traced, its checks. No statement can be added then.
    nest_checks: list[Check] | None = None
    #: What was worked out on the way here, with the memory that it depends on.
    memo: dict[Hashable, tuple[Any, s.Pointer | None]] = field(default_factory=dict)
    #: The buffers whose contents are known.
    known: dict[s.Pointer, NDArray[Any]] = field(default_factory=dict)
    #: Copies that may be views in NumPy, by their source; and those whose source has changed.
    doubts: list[tuple[s.Pointer, s.Pointer]] = field(default_factory=list)
    #: For each of those copies, a truth that holds wherever NumPy would have made a view.
    views_if: dict[s.Pointer, Index] = field(default_factory=dict)
    stale: set[s.Pointer] = field(default_factory=set)
    #: Results whose axes NumPy may have laid out in another order than C's.
    unordered: set[s.Pointer] = field(default_factory=set)
    #: The library's calls that are under way.
    calls: int = 0
    writes: list[s.Pointer] = field(default_factory=list)
    #: Of a kernel's streams. Its declarations promise that this and every value may change.
    stream_length: Variable | None = None
    #: The integers among the inputs that it is built for.
    examples: dict[Variable, int] = field(default_factory=dict)
    preconditions: list[Check] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    #: Arguments that the preconditions make equal to something older.
    equal: dict[Variable, Index] = field(default_factory=dict)
    #: For each loop, the pointers that it carries.
    carried: dict[s.Statement, list[s.Pointer]] = field(default_factory=dict)
    #: The loops' variables that an earlier trace found to be read after their trip.
    wanted: set[Hashable] = field(default_factory=set)
    #: By `id`, the iterators that were made outside the innermost loop or branch.
    frozen: set[int] = field(default_factory=set)
    #: The variables of each call that is under way, the innermost last.
    frames: list[dict[str, Any]] = field(default_factory=list)
    #: In which the kernel language works on single elements.
    elements: TraceContext | None = None


def state() -> ProgramContext:
    active = current()
    assert isinstance(active, ProgramContext)
    return active


def facts() -> Facts:
    return state().facts


def require_outside_nest() -> None:
    if state().nest_checks is not None:
        refuse(
            "this works on whole arrays, or branches, where one element is being worked out",
            "use elementwise functions and np.where here, or write a loop",
        )


def emit(statement: s.Statement) -> None:
    require_outside_nest()
    active = state()
    if isinstance(statement, s.Reduce):
        require_quiet_arithmetic()
    active.emitted += 1
    if active.emitted > MAX_STATEMENTS:
        refuse(
            f"the program is past the limit of {MAX_STATEMENTS:,} statements",
            "loop over a range or an array, which stays a loop, and not over a list",
        )
    active.statements.append(statement)
    for target in s.elements_written(statement):
        note_write(target.layout.root)


def note_write(root: s.Pointer) -> None:
    active, changed = state(), {root, *root.buffers}
    active.writes.append(root)
    active.known = {each: data for each, data in active.known.items() if each not in changed}
    active.stale |= {copy for source, copy in active.doubts if changed & {*source.buffers}}
    active.memo = {
        key: (value, read)
        for key, (value, read) in active.memo.items()
        if read is None or not might_alias(read, root)
    }


def might_alias(a: s.Pointer, b: s.Pointer) -> bool:
    """While a loop is traced, not all that its pointers will be given is known."""
    newer = max(a, b, key=lambda pointer: pointer.serial)
    return a is b or not isinstance(newer, s.Buffer)


@contextmanager
def recording(statements: list[s.Statement], known: Facts) -> Iterator[None]:
    """Adds statements to another list. What is learnt there is forgotten afterwards."""
    active = state()
    outer = active.statements, active.facts, dict(active.memo)
    active.statements, active.facts = statements, known
    try:
        yield
    finally:
        memo = {key: each for key, each in outer[2].items() if key in active.memo}
        active.statements, active.facts, active.memo = outer[0], outer[1], memo


def check(failed: Index | Node, error: type[Exception], message: str) -> None:
    """Makes the call raise here if `failed` is true. As an index it is 0 or 1."""
    active = state()
    truth = failed if isinstance(failed, Index) else s.index_of(failed)
    if truth == ZERO:
        return
    if truth == ONE and not active.conditions and active.nest_checks is None:
        raise error(message)
    may_raise(error)
    node = s.value_of(failed, BOOL) if isinstance(failed, Index) else failed
    made = Check(node, error, message, user_line())
    if active.nest_checks is not None:
        active.nest_checks.append(made)
        return
    if truth is not None and truth.is_static and not active.conditions:
        active.preconditions.append(made)
    else:
        emit(made)
    if truth is not None:
        active.facts = active.facts.given_truth(1 - truth)


def check_equal(a: Index, b: Index, message: str, error: type[Exception] = ValueError) -> None:
    active = state()
    check(1 - active.facts.zero(a - b), error, message)
    if (a - b).is_static and not active.conditions and (a - b).atoms:
        difference = (a - b).substituted(active.equal)
        newest = difference.atoms[-1] if difference.atoms else None
        if isinstance(newest, Variable):
            slope, rest = difference.split(newest)
            if slope.constant in (1, -1) and (rest.atom or not rest.atoms or (-rest).atom):
                same = {newest: -rest * slope}
                active.equal = {k: v.substituted(same) for k, v in active.equal.items()} | same


def fixed(number: Index, why: str) -> int:
    """Its value for the inputs. The hardware is built for that, and any other is an error."""
    if number.constant is not None:
        return number.constant
    active = state()
    if not number.is_static or active.stream_length:
        refuse(
            f"{why}, but this value is not known until the hardware runs",
            "use it in NumPy's arithmetic, as an index, or in an if, for or while statement",
        )
    value: int = number.evaluated(active.examples)
    if note_fixed(f"{number} is {value}"):
        message = f"the hardware is built for {number} = {value}, since {why}: build it again"
        failed = s.value_of(1 - Facts().zero(number - value), BOOL)
        active.preconditions.append(Check(failed, InputError, message, user_line()))
    return value


def is_length(length: Index, value: int, why: str) -> bool:
    """Where NumPy's result has another form at one length. The build's inputs settle which."""
    if length.is_static and typical(length) == value:
        return fixed(length, why) == value
    check(facts().zero(length - value), LimitError, f"{why}: build it for such inputs")
    return False


def typical(length: Index, otherwise: int = _GUESSED_LENGTH) -> int:
    """For the build's inputs, or a guess if the data decide. It chooses between right ways."""
    return max(sampled(length, state().examples) or [otherwise])


def note_fixed(what: str) -> bool:
    """Lists it in the report. Says whether it is new."""
    is_new = not any(each.startswith(f"{what} (") for each in state().fixed)
    if is_new:
        state().fixed.append(f"{what} ({user_line().short})")
    return is_new
