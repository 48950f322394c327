"""A graph as text, and as a Graphviz drawing."""

import re
from collections.abc import Iterator
from dataclasses import fields

from streamhw import operators
from streamhw.ir.graph import Graph, ScalarOutput, in_order
from streamhw.ir.nodes import Constant, Elementwise, Input, Node, Parameter, Scan, uniform_bits
from streamhw.operators.scalars import type_name

_COMMON = {field.name for field in fields(Node)}


def as_text(graph: Graph) -> str:
    names: dict[Node, str] = {}
    lines = list(_statements(graph.nodes(), names, ""))
    for action, value, mask in _ends(graph):
        lines.append(f"{action} {names[value]}{f' where {names[mask]}' if mask else ''}")
    if graph.trip_count > 1:
        lines.append(f"an item takes {graph.trip_count} beats")
    return "\n".join(lines)


def statement(graph: Graph, node: Node) -> str:
    """The node's line in `as_text`."""
    names: dict[Node, str] = {}
    lines = _statements(graph.nodes(), names, "")
    return " ".join(next(line for line in lines if node in names).split())


def as_dot(graph: Graph) -> str:
    names = {node: f"n{number}" for number, node in enumerate(graph.nodes())}
    lines = ["digraph {", '  node [fontname="sans-serif", fontsize=11, shape=box, style=rounded];']
    for node, name in names.items():
        label = [
            _described(node),
            _typed(node),
            *([node.source.short] if node.source and node.operands else []),
        ]
        shape = ", shape=ellipse" if isinstance(node, Input | Parameter) else ""
        lines.append(f"  {name} [label={quoted(*label)}{shape}];")
        lines += [f"  {names[operand]} -> {name};" for operand in node.operands]
    for number, (title, value, mask) in enumerate(_ends(graph, numbered=True)):
        lines.append(f"  end{number} [label={quoted(title)}, shape=ellipse, style=bold];")
        lines.append(f"  {names[value]} -> end{number};")
        lines += [f"  {names[mask]} -> end{number} [style=dashed];"] if mask else []
    return "\n".join([*lines, "}", ""])


def quoted(*lines: str) -> str:
    """A label in the DOT language."""
    escaped = (
        line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines
    )
    return '"' + "\\n".join(escaped) + '"'


def _ends(graph: Graph, numbered: bool = False) -> Iterator[tuple[str, Node, Node | None]]:
    """What becomes of each root, and its mask."""
    for number, result in enumerate(graph.results):
        title = f"result {number}" if numbered else "return"
        if isinstance(result, ScalarOutput):
            plane = f" in plane {result.plane}" if result.plane else ""
            kind = "result" if isinstance(result.target, int) else "accumulator"
            title = f"{result.part} of {kind} {result.target}{plane}:"
        yield title, result.value, result.mask
    for check in graph.checks:
        yield f"raise {check.error.__name__} if", check.failed, None
    for name, accumulator in graph.accumulators:
        yield f"accumulator {name}:", accumulator, None


def _statements(nodes: list[Node], names: dict[Node, str], indent: str) -> Iterator[str]:
    for node in nodes:
        names[node] = f"%{len(names)}"
        operands = ", ".join(names[operand] for operand in node.operands)
        statement = (
            f"{indent}{names[node]} = {_described(node)}{f' ({operands})' if operands else ''}"
        )
        notes = [node.label, node.source.short if node.source and node.operands else ""]
        yield f"{statement:52} {_typed(node):16} {' '.join(filter(None, notes))}".rstrip()
        if isinstance(node, Scan):
            yield from _statements(in_order([*node.arguments, *node.step]), names, f"{indent}    ")
            yield f"{indent}    next {', '.join(names[state] for state in node.step)}"


def _described(node: Node) -> str:
    if isinstance(node, Elementwise):
        return node.op
    if isinstance(node, Constant) and uniform_bits(node) is not None:
        return f"constant {float(operators.decode(node.bits.reshape(-1)[:1], node.type)[0]):.9g}"
    settings = [
        value if isinstance(value, str) else f"{field.name}={value}"
        for field in fields(node)
        if field.name not in _COMMON
        and isinstance(value := getattr(node, field.name), str | int)
        and value != field.default
    ]
    kind = re.sub(r"\B([A-Z])", r"_\1", type(node).__name__).lower()
    return " ".join([kind, *settings])


def _typed(node: Node) -> str:
    return (
        ""
        if isinstance(node, Scan)
        else f"{type_name(node.type)}{list(node.shape) if node.shape else ''}"
    )
