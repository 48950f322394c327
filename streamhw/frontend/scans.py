"""`scan`: state carried along the stream, in plain Python and in a trace."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from streamhw.frontend import alignment, builder, context, items, layout, lengths, views
from streamhw.frontend.context import current, is_tracing, refuse
from streamhw.frontend.domains import Domain, check, length_node, require_length
from streamhw.frontend.tracer import Tracer, call, value_of, wrap
from streamhw.frontend.values import Value, cast
from streamhw.ir.nodes import Node, Rate
from streamhw.util.errors import KernelError

StepFunction = Callable[[Any, Any], tuple[Any, Any]]
Tree = Any

#: Rounds in which the state's dtypes may widen to what the step makes of them.
SETTLING_ROUNDS = 4
UNSTEADY = (
    "a scan's step changes the shape or dtype of its state",
    "return a state like the one that it was given, and start from one, such as np.float32(0)",
)


def scan(step: StepFunction, initial: Tree, x: Tree) -> tuple[Tree, Tree]:
    """Runs `state, y = step(state, item)` over the items of `x`; gives the last state and the ys.

    The state, `x` and `y` may each be an array or a tuple, list or dict of them, and `y` may be
    None. The initial state takes the dtype and shape that the step gives it, so `0.0` suits a
    stream of float32 vectors.

    >>> import numpy as np, streamhw
    >>> def smooth(level, item):
    ...     level = (level + item) / 2
    ...     return level, level
    >>> last, levels = streamhw.scan(smooth, 0.0, np.float32([8, 8, 0]))
    >>> float(last), levels.tolist()
    (3.0, [4.0, 6.0, 3.0])
    """
    if is_tracing():
        dialect = current().dialect
        return (dialect.scan if dialect else _scan_in_trace)(step, initial, x)
    return _looped(step, initial, x, np.array)


def _branches(tree: Tree) -> list[Tree] | None:
    if isinstance(tree, dict):
        return [tree[key] for key in sorted(tree)]
    if isinstance(tree, tuple | list):
        return list(tree)
    return [] if tree is None else None


def leaves(tree: Tree) -> list[Any]:
    branches = _branches(tree)
    return [tree] if branches is None else [leaf for each in branches for leaf in leaves(each)]


def shaped_like(tree: Tree, new: Iterable[Any]) -> Tree:
    """The tree, with other leaves."""
    remaining = iter(new)
    branches = _branches(tree)
    if branches is None:
        return next(remaining)
    rebuilt = [shaped_like(branch, remaining) for branch in branches]
    if isinstance(tree, dict):
        return dict(zip(sorted(tree), rebuilt, strict=True))
    return None if tree is None else getattr(type(tree), "_make", type(tree))(rebuilt)


def _outline(tree: Tree) -> Any:
    branches = _branches(tree)
    return None if branches is None else list(map(_outline, branches))


def misuse(step: StepFunction, problem: str, instead: str) -> KernelError:
    return KernelError(problem, context.first_line(step), instead)


def stepped(step: StepFunction, state: Tree, item: Tree) -> tuple[list[Any], Tree]:
    """One step: the next state's leaves, and the output."""
    result = step(state, item)
    if not isinstance(result, tuple) or len(result) != 2:
        raise misuse(
            step,
            "a scan's step must return a pair",
            "return (state, y); to output the state itself, return state, state",
        )
    if _outline(result[0]) != _outline(state):
        raise misuse(
            step,
            "a scan's step returns a state of another form than it was given",
            "return (state, y), with the state first and in the form of the initial state",
        )
    return leaves(result[0]), result[1]


def first_state(step: StepFunction, initial: Tree, item: Tree) -> list[Any]:
    """The leaves on which the step is first tried. A Python float takes the item's precision."""
    try:
        inspect.signature(step).bind(initial, item)
    except TypeError:
        raise misuse(step, "a scan's step takes two arguments", "write step(state, item)") from None
    floats = [leaf.dtype for leaf in leaves(item) if leaf.dtype.kind in "fV"]
    return [
        np.result_type(*floats).type(leaf) if floats and type(leaf) is float else leaf
        for leaf in leaves(initial)
    ]


def _settled(step: StepFunction, initial: Tree, item: Tree, array: Any, trial: Any) -> list[Any]:
    """The initial state's leaves, in the dtypes and shapes that the step keeps.

    `array` is `np.array`, and `trial` makes a state to try the step on.
    """
    state = first_state(step, initial, item)
    for _ in range(SETTLING_ROUNDS):
        following, _ = stepped(step, shaped_like(initial, [trial(leaf) for leaf in state]), item)
        pairs = list(zip(state, following, strict=True))
        forms = [(np.result_type(old, new), np.shape(new)) for old, new in pairs]
        if forms == [hasattr(old, "dtype") and (old.dtype, old.shape) for old in state]:
            return state
        try:
            state = [
                array(np.broadcast_to(array(start, dtype), shape))[()]
                for start, (dtype, shape) in zip(leaves(initial), forms, strict=True)
            ]
        except ValueError:
            break
    raise misuse(step, *UNSTEADY)


def _looped(step: StepFunction, initial: Tree, x: Tree, array: Any) -> tuple[Tree, Tree]:
    """The scan as a Python loop."""
    streams = [array(leaf) for leaf in leaves(x)]
    counts = {stream.shape[:1] for stream in streams}
    if len(counts) != 1 or () in counts:
        raise misuse(step, "a scan needs arrays of one length to run over", "slice them to match")
    (count,) = counts.pop()
    if count == 0:
        # One step on zeros shows the dtypes and shapes of the empty results.
        streams = [np.zeros((1, *stream.shape[1:]), stream.dtype) for stream in streams]

    def copy(leaf: Any) -> Any:
        return array(leaf) if np.ndim(leaf) else leaf

    def item(index: int) -> Tree:
        return shaped_like(x, [copy(stream[index]) for stream in streams])

    with np.errstate(all="ignore"):
        start = _settled(step, initial, item(0), array, copy)
    state, rows = list(map(copy, start)), []
    with np.errstate(all=None if count else "ignore"):
        for index in range(max(count, 1)):
            following, y = stepped(step, shaped_like(initial, state), item(index))
            if any(
                np.result_type(old, new) != old.dtype
                for old, new in zip(start, following, strict=True)
            ):
                raise misuse(step, *UNSTEADY)
            rows.append(list(map(copy, leaves(y))))
            state = [array(new, old.dtype)[()] for new, old in zip(following, start, strict=True)]
    columns = [array(column, _dtype_of(column))[:count] for column in zip(*rows, strict=True)]
    return shaped_like(initial, state if count else map(copy, start)), shaped_like(y, columns)


def _dtype_of(outputs: tuple[Any, ...]) -> np.dtype[Any]:
    """A Python number among a step's outputs takes the dtype of the others."""
    return np.result_type(*{getattr(y, "dtype", type(y)): y for y in outputs}.values())


def _array(*args: Any) -> Any:
    return call(np.array, args, {})


def _scan_in_trace(step: StepFunction, initial: Tree, x: Tree) -> tuple[Tree, Tree]:
    streams = [value_of(leaf) for leaf in leaves(x)]
    if all(stream.axis != 0 for stream in streams):
        return _looped(step, initial, x, _array)
    active = current()
    if any(stream.axis != 0 for stream in streams) or active.step_checks is not None:
        refuse(
            "a scan runs over streams alone, and not inside another scan's step",
            "let the step use parameters and constants directly, as a closure",
        )
    for stream in streams[1:]:
        gap = views.require_ungrouped(stream).count - views.require_ungrouped(streams[0]).count
        require_length(gap, "a scan needs arrays of one length")
    starts = [value_of(leaf) for leaf in leaves(initial)]
    streams = alignment.synchronised([*streams, *map(_off_stream, starts)])[: len(streams)]
    domain = views.require_ungrouped(streams[0])
    item = shaped_like(x, [_item(stream) for stream in streams])

    active.step_checks = []
    starts = [value_of(leaf) for leaf in _settled(step, initial, item, _array, _trial)]
    active.step_checks = []
    placeholders = [start.mapped(builder.placeholder) for start in starts]
    seeded = [_seeded(*pair, domain) for pair in zip(placeholders, starts, strict=True)]
    following, y = stepped(step, shaped_like(initial, [wrap(state) for state in seeded]), item)
    nexts = [cast(value_of(new), old.dtype) for new, old in zip(following, starts, strict=True)]
    ys = [value_of(leaf) for leaf in leaves(y)]
    checks, active.step_checks = active.step_checks, None
    if any(_off_stream(value).rate == Rate.FINAL for value in (*nexts, *ys)):
        context.refuse_whole_stream("using a result over the stream in a scan's step")

    wanted = [*_parts(placeholders), *_parts(ys), *(each.failed for each in checks)]
    first = _parts([_zero(start) if start.rate == Rate.FINAL else start for start in starts])
    closed = builder.carry(_parts(placeholders), first, _parts(nexts), domain.mask(), wanted)
    new = dict(zip(wanted, closed, strict=True))
    for each in checks:
        check(new[each.failed], domain, each.message, each.error, each.source)
    finals = [
        _final(state.mapped(new.__getitem__), start, domain)
        for state, start in zip(placeholders, starts, strict=True)
    ]
    outputs = [layout.expanded(y.mapped(new.__getitem__), 0).along(0, domain) for y in ys]
    return shaped_like(initial, list(map(wrap, finals))), shaped_like(y, list(map(wrap, outputs)))


def _parts(values: list[Value]) -> list[Any]:
    return [part for value in values for part in value.parts]


def _off_stream(value: Value) -> Value:
    if value.domain:
        refuse(
            "a scan's state or output is a whole stream",
            "pass every stream that the step needs in x, as a tuple, and use its item",
        )
    return value


def _item(stream: Value) -> Any:
    item = wrap(
        stream.mapped(lambda part: builder.reshape(part, stream.shape[1:])).along(None, None)
    )
    item.storage.read_only = ("this changes a scan's item in place", "work on item.copy()")
    return item


def _trial(leaf: Any) -> Any:
    value = value_of(leaf)
    unknown = Value(value.dtype, tuple(map(builder.placeholder, value.parts)), weak=value.weak)
    return Tracer(unknown, scalar=value.ndim == 0, contiguous=True)


def _zero(like: Value) -> Value:
    return Value(like.dtype, np.zeros(like.shape, like.dtype))


def _seeded(state: Value, start: Value, domain: Domain) -> Value:
    """An initial state such as `x[0]` is not known before the call: it joins at the first item."""
    if start.rate != Rate.FINAL:
        return state
    at_first = builder.apply("eq", builder.reshape(domain.index(), ()), builder.literal(0))
    return views.chosen(at_first, items.streamed(start, domain), state)


def _final(state: Value, start: Value, domain: Domain) -> Value:
    final = state.mapped(lambda part: items.only(part, items.after(domain)))
    if start.rate != Rate.FINAL:
        return final
    size = domain.size()
    count: Node = length_node(size) if isinstance(size, lengths.Length) else size
    return views.chosen(builder.apply("eq", count, builder.literal(0)), start, final)
