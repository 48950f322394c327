"""A digest of a graph, for the keys of results that depend on it."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from streamhw.cache import digest
from streamhw.graph.graph import Graph, every_node
from streamhw.graph.nodes import Node


def graph_key(graph: Graph) -> str:
    """Covers what the kernel computes, with its helpers and constants, but not where it stands."""
    numbers = {node: number for number, node in enumerate(every_node(graph))}
    return digest(*(_described(each, numbers) for each in (*numbers, graph)))


def _described(record: Any, numbers: Mapping[Node, int]) -> str:
    names = (field.name for field in fields(record) if field.name not in ("source", "allows"))
    values = ", ".join(_value(getattr(record, name), numbers) for name in names)
    return f"{type(record).__name__}({values})"


def _value(value: Any, numbers: Mapping[Node, int]) -> str:
    if isinstance(value, Node):
        return f"#{numbers[value]}"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, tuple):
        return f"({', '.join(_value(each, numbers) for each in value)})"
    if is_dataclass(value) and not isinstance(value, type):
        return _described(value, numbers)
    return repr(value)
