"""Runs a kernel's function on tracers, and collects the graph."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from streamhw.frontend import builder, context, dry_run, exceptions, layout, library, scope
from streamhw.frontend.context import USER_CODE, Site, TraceContext, current, refuse
from streamhw.frontend.declarations import Declaration, Kernel, Stream
from streamhw.frontend.domains import Domain
from streamhw.frontend.lengths import N, length
from streamhw.frontend.tracer import Tracer, value_of
from streamhw.frontend.values import Value
from streamhw.frontend.views import changing_an_argument
from streamhw.ir import nodes
from streamhw.ir.graph import Graph, Port, Result
from streamhw.ir.nodes import Node
from streamhw.operators.scalars import scalar_type
from streamhw.util import hooks
from streamhw.util.errors import KernelError, SourceLine


@contextmanager
def _watching() -> Iterator[None]:
    """Follows the user's lines, for their variables' names, their exceptions and their time."""
    active = current()
    deadline = time.thread_time() + context.MAX_SECONDS

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        exceptions.note(active.raised, frame, event, argument)
        for name, thing in frame.f_locals.items():
            if type(thing) is Tracer and not thing.views and name.isidentifier():
                _label(thing.storage.value, name)
        if event == "return" and not context.user_frame(frame.f_back):
            active.kernel_source = SourceLine(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and time.thread_time() > deadline:
            refuse(
                f"the kernel is past the limit of {context.MAX_SECONDS} seconds of tracing",
                "write long Python loops as operations on whole arrays, and compute tables outside",
                is_final=True,
            )
        return on_line

    outer = sys.gettrace()
    sys.settrace(lambda frame, event, argument: on_line if USER_CODE in frame.f_globals else None)
    try:
        yield
    finally:
        sys.settrace(outer)


def _label(value: Value, name: str) -> None:
    for node in value.content if isinstance(value.content, tuple) else ():
        if isinstance(node, nodes.Shuffle) and len(node.operands) == 1:
            node = node.operands[0]
        if node.operands:
            current().labels.setdefault(node, name)


def _labelled(graph: Graph) -> Graph:
    labels, new = current().labels, dict[Node, Node]()
    for node in graph.nodes():
        operands = tuple(new[operand] for operand in node.operands)
        new[node] = replace(node, operands=operands, label=labels.get(node, node.label))
    return graph.with_nodes(new.__getitem__)


def trace(kernel: Kernel, *, compare_values: bool = True) -> Graph:
    """The kernel's graph. Raises `KernelError` for a kernel that cannot be built right.

    Leave out the comparison of values with NumPy's only for a graph whose results nobody uses.
    """
    if not isinstance(kernel, Kernel):
        raise KernelError(
            f"{getattr(kernel, '__name__', kernel)!r} is not a kernel",
            context.first_line(kernel),
            "declare its arguments with @streamhw.kernel(x=Stream(np.float32), ...)",
        )
    with _new_context(kernel) as active:
        graph, values = _traced(kernel, _arguments(kernel))
        exceptions.require_uncaught(active, partial(_run_failing_at, kernel))
        dry_run.settle_branches(kernel, values)
        graph = replace(graph, length_rules=tuple(active.rules))
        dry_run.compare_paths(kernel, graph, values)
        graph = _labelled(graph)
    if compare_values:
        dry_run.compare_values(kernel, graph)
    return graph


def variant(
    kernel: Kernel, change: Callable[[dict[str, Tracer]], dict[str, Any]]
) -> tuple[Graph, TraceContext]:
    """A trace to compare with another, in which `change` replaces some of the arguments."""
    with _new_context(kernel) as active:
        arguments = _arguments(kernel)
        return _traced(kernel, arguments | change(arguments))[0], active


@contextmanager
def _new_context(kernel: Kernel) -> Iterator[TraceContext]:
    library.load()
    active = TraceContext(kernel.source)
    with context.activated(active), hooks.pause_recording(), exceptions.quiet_arithmetic():
        try:
            yield active
        except KernelError as error:
            raise as_refusal(error) from None


def _traced(kernel: Kernel, arguments: dict[str, Any]) -> tuple[Graph, list[Value]]:
    active = current()
    try:
        returned = _run(kernel, arguments)
    except Exception as error:
        raise active.refusal or as_refusal(error) from None
    if active.refusal is not None:
        raise active.refusal
    several = isinstance(returned, tuple | list)
    arrays = list(returned) if several and returned else [returned]
    values = list(map(_returned_value, arrays))
    results = tuple(map(_result, values, _updates(arguments, arrays)))
    checks, rules = tuple(active.checks), tuple(active.rules)
    return Graph(
        kernel.name, _ports(kernel), results, several, checks, rules, kernel.source
    ), values


def _run_failing_at(kernel: Kernel, site: Site) -> bool:
    with _new_context(kernel) as active:
        return exceptions.is_caught(active, site, lambda: _run(kernel, _arguments(kernel)))


def _ports(kernel: Kernel) -> tuple[Port, ...]:
    return tuple(_port(name, declared) for name, declared in kernel.arguments.items())


def _arguments(kernel: Kernel) -> dict[str, Tracer]:
    stream = Domain(length(0), N)
    return {port.name: _argument(port, stream) for port in _ports(kernel)}


def _port(name: str, declared: Declaration) -> Port:
    type_ = scalar_type(declared.dtype)
    is_stream = isinstance(declared, Stream)
    return Port(
        name, is_stream, declared.dtype, declared.shape, type_, declared.spread, declared.sample
    )


def _argument(port: Port, stream: Domain) -> Tracer:
    if port.name == nodes.LENGTH:
        refuse(f"an argument cannot be called {port.name}", "give it another name")
    kind = nodes.Input if port.is_stream else nodes.Parameter
    node = builder.make(kind, type=port.type, shape=port.graph_shape, name=port.name)
    shape = (1, *port.shape) if port.is_stream else port.shape
    index = np.moveaxis(np.arange(node.size).reshape(*shape, -1), -1, 0)
    value = Value(port.dtype, tuple(builder.shuffle([node], part) for part in index))
    array = Tracer(
        value.along(0, stream) if port.is_stream else value, scalar=not shape, contiguous=True
    )
    array.storage.argument = port.name
    return array


def _run(kernel: Kernel, arguments: dict[str, Any]) -> Any:
    call, active = kernel.bound(list(arguments.values())), current()
    args, kwargs = scope.adopt(call.args), scope.adopt(call.kwargs)
    active.caller = sys._getframe()
    try:
        # Whatever error settings the kernel leaves behind end here.
        with exceptions.quiet_arithmetic(), _watching():
            return scope.adopt(kernel.function)(*args, **kwargs)
    finally:
        active.caller = None


def as_refusal(error: Exception) -> KernelError:
    source, entry = current().kernel_source, error.__traceback__
    while entry is not None:
        if USER_CODE in entry.tb_frame.f_globals:
            source = SourceLine(entry.tb_frame.f_code.co_filename, entry.tb_lineno)
        entry = entry.tb_next
    if isinstance(error, KernelError):
        return error if error.source else KernelError(error.problem, source, error.instead)
    refusal = KernelError(
        f"{type(error).__name__}: {error}",
        source,
        "check that this line runs as plain NumPy on arrays of the declared shapes, "
        "and uses only the supported NumPy (docs/language.md)",
    )
    refusal.__traceback__ = error.__traceback__
    return refusal


def _returned_value(returned: Any) -> Value:
    if not isinstance(returned, Tracer | np.ndarray | np.generic | int | float | complex):
        kind = "nothing" if returned is None else f"a {type(returned).__name__}"
        refuse(f"the kernel returns {kind}", "return an array, or a flat tuple of arrays")
    return value_of(returned)


def _updates(arguments: dict[str, Any], returned: list[Any]) -> list[str]:
    """For each result, the argument that it is, if the kernel changed that in place."""
    changed = {
        id(array): array.storage.argument or name
        for name, array in arguments.items()
        if isinstance(array, Tracer) and array.storage.first_change
    }
    for name in changed.values():
        if not any(result is arguments[name] for result in returned):
            problem, instead = changing_an_argument(name)
            raise KernelError(problem, arguments[name].storage.first_change, instead)
    return [changed.get(id(result), "") for result in returned]


def _result(value: Value, updates: str) -> Result:
    domain, axis = value.domain, value.axis or 0
    if 0 in value.shape:
        refuse(f"a result of shape {value.describe()} is empty", "leave it out")
    if value.element_mask() is not None:
        refuse(
            "this result keeps some elements of an item and drops others",
            "return np.where(mask, x, fill), or the array and its mask, and filter after the call",
        )
    value = layout.rearranged(value, lambda array: np.moveaxis(array, axis, 0) if axis else array)
    flattened = domain is not None and domain.group > 1
    shape = value.shape[1:] if domain and not flattened else value.shape
    node = builder.reshape(value.parts[0], shape)
    if value.is_complex:
        halves = [value.holding(part, dtype=np.finfo(value.dtype).dtype) for part in value.parts]
        node = builder.reshape(layout.stacked(halves, -1).node, (*shape, 2))
    mask, source = domain.mask() if domain else None, current().kernel_source
    return Result(node, mask, value.dtype, shape, source, flattened, axis, updates)
