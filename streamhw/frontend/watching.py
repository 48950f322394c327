"""Following the user's lines as they run, to name nodes after variables and stop runaway loops."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any

from streamhw.errors import SourceLine
from streamhw.frontend import exceptions, recording
from streamhw.frontend.arrays import Array
from streamhw.frontend.recording import USER_CODE, current, refuse
from streamhw.frontend.values import Value
from streamhw.graph import nodes
from streamhw.graph.graph import Graph
from streamhw.graph.nodes import Node


@contextmanager
def watching() -> Iterator[None]:
    record = current()
    deadline = time.thread_time() + recording.MAX_SECONDS

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        exceptions.note(record.raised, frame, event, argument)
        for name, thing in frame.f_locals.items():
            if type(thing) is Array and not thing.chain and name.isidentifier():
                _label(thing.memory.value, name)
        if event == "return" and not _called_by_user(frame):
            record.kernel_source = SourceLine(frame.f_code.co_filename, frame.f_lineno)
        if event == "line" and time.thread_time() > deadline:
            refuse(
                f"the kernel is past the limit of {recording.MAX_SECONDS} seconds of tracing",
                "write long Python loops as operations on whole arrays, and compute tables outside",
            )
        return on_line

    outer = sys.gettrace()
    sys.settrace(lambda frame, event, argument: on_line if USER_CODE in frame.f_globals else None)
    try:
        yield
    finally:
        sys.settrace(outer)


def _called_by_user(frame: FrameType) -> bool:
    caller = frame.f_back
    while caller is not None and USER_CODE not in caller.f_globals:
        caller = caller.f_back
    return caller is not None


def _label(value: Value, name: str) -> None:
    for node in value.content if isinstance(value.content, tuple) else ():
        if isinstance(node, nodes.Arrange) and len(node.operands) == 1:
            node = node.operands[0]
        if node.operands:
            current().labels.setdefault(node, name)


def labelled(graph: Graph) -> Graph:
    labels, new = current().labels, dict[Node, Node]()
    for node in graph.nodes():
        operands = tuple(new[operand] for operand in node.operands)
        new[node] = replace(node, operands=operands, label=labels.get(node, node.label))
    return graph.with_nodes(new.__getitem__)
