"""`streamhw.scan`, as a loop of the hardware."""

from typing import Any

from streamhw.frontend import scans
from streamhw.frontend.program import control, nests, scalars, views
from streamhw.frontend.program.library.creation import array, dtype_of, full, result_type
from streamhw.frontend.program.nests import as_array, as_operand, lengths_of, unwrapped
from streamhw.frontend.program.state import check_equal, facts, recording, state
from streamhw.frontend.program.tracers import Array, as_index
from streamhw.frontend.program.views import Shape
from streamhw.frontend.scans import StepFunction, Tree, leaves, misuse, shaped_like
from streamhw.frontend.values import DType
from streamhw.ir.program.indices import ONE, ZERO, Index, index, next_serial
from streamhw.ir.program.statements import Axis

_Form = tuple[DType, Shape]


def scan(step: StepFunction, initial: Tree, x: Tree) -> tuple[Tree, Tree]:
    streams = list(map(as_array, leaves(x)))
    if not streams or not all(stream.ndim for stream in streams):
        raise misuse(step, "a scan needs arrays of one length to run over", "slice them to match")
    count = streams[0].lengths[0]
    for stream in streams[1:]:
        check_equal(count, stream.lengths[0], "a scan needs arrays of one length")

    def item(at: Index) -> Tree:
        rows = (Array(stream.place.moved(0, at, None)) for stream in streams)
        return shaped_like(x, [nests.copy(row) if row.ndim else row.at() for row in rows])

    forms, y, y_forms = _settled(step, initial, item, count)
    columns = [Array(views.allocate((count, *shape), dtype)) for dtype, shape in y_forms]
    variables = {"state": _started(initial, forms)}

    def trip(number: Any) -> None:
        at, current = as_index(number), control.usable("the state", variables["state"])
        following, y = scans.stepped(step, shaped_like(initial, current), item(at))
        for column, leaf in zip(columns, leaves(y), strict=True):
            nests.assign(Array(column.place.moved(0, at, None)), leaf)
        variables["state"] = tuple(map(_carried, following, forms))

    state().frames.append(variables)
    try:
        control.loop(scan, ["state"], count, trip, [])
    finally:
        state().frames.pop()
    last = control.usable("the state", variables["state"])
    return shaped_like(initial, last), shaped_like(y, columns)


def _started(initial: Tree, forms: list[_Form]) -> tuple[Any, ...]:
    pairs = zip(leaves(initial), forms, strict=True)
    return tuple(
        full(shape, leaf, dtype) if shape else _carried(leaf, (dtype, ()))
        for leaf, (dtype, shape) in pairs
    )


def _carried(leaf: Any, form: _Form) -> Any:
    leaf, (dtype, shape) = as_operand(leaf), form
    if not shape:
        return scalars.cast(unwrapped(leaf) if isinstance(leaf, Array) else leaf, dtype)
    for own, length in zip(lengths_of(leaf), shape, strict=True):
        check_equal(length, own, scans.UNSTEADY[0])
    return array(Array(leaf.place.stretched(shape)), dtype)


def _grown(old: Any, new: Any) -> Shape:
    """The state keeps its lengths, unless they are 1 or the step surely gives others."""
    own, found = lengths_of(old), lengths_of(new)
    pairs = zip((ONE,) * (len(found) - len(own)) + own, found, strict=True)
    return tuple(n if kept == ONE or facts().zero(n - kept) == ZERO else kept for kept, n in pairs)


def _settled(
    step: StepFunction, initial: Tree, item: Any, count: Index
) -> tuple[list[_Form], Tree, list[_Form]]:
    """The forms of the state, an output, and its forms. The trials add no statement."""
    active, since = state(), next_serial()
    active.conditions += 1
    try:
        with recording([], facts()):
            sample = item(index(Axis.over(count).variable))
            trial = tuple(map(as_operand, scans.first_state(step, initial, sample)))
            forms = None
            for _ in range(scans.SETTLING_ROUNDS):
                own = [nests.copy(each) if isinstance(each, Array) else each for each in trial]
                following, y = scans.stepped(step, shaped_like(initial, own), sample)
                pairs = list(zip(trial, map(as_operand, following), strict=True))
                if any(len(lengths_of(old)) > len(lengths_of(new)) for old, new in pairs):
                    break
                found = [(result_type(old, new), _grown(old, new)) for old, new in pairs]
                y_forms = [
                    (dtype_of(each), lengths_of(each)) for each in map(as_operand, leaves(y))
                ]
                lengths = (length for _, shape in (*found, *y_forms) for length in shape)
                if any(each.serial > since for n in lengths for each in n.variables):
                    break
                if found == forms:
                    return found, y, y_forms
                forms, trial = found, _started(initial, found)
    finally:
        active.conditions -= 1
    raise misuse(step, *scans.UNSTEADY)
