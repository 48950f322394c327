"""A graph as JSON data and back, and its digest. Loading verifies it, and runs nothing."""

import base64
import hashlib
import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import PurePath
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from streamhw.ir import nodes
from streamhw.ir.graph import Graph, LengthTest, every_node
from streamhw.ir.nodes import Node
from streamhw.ir.verifier import KERNEL, IllegalGraph, verify
from streamhw.operators.scalars import FloatType, IntType, ScalarType, scalar_type
from streamhw.util.cache import digest
from streamhw.util.errors import InputError, LimitError

#: Where version 1 of the format has other names than the code.
_STORED_NAMES = {
    "Elementwise": "Apply",
    "Shuffle": "Arrange",
    "ReduceAxis": "Collapse",
    "AssociativeScan": "Prefix",
    "Memory": "Buffer",
    "accumulators": "sinks",
    "trip_count": "steps",
}
_KINDS = {
    _STORED_NAMES.get(name, name): kind
    for name, kind in vars(nodes).items()
    if isinstance(kind, type) and issubclass(kind, Node) and kind is not Node
}
_ERRORS = {
    error.__name__: error
    for error in (LimitError, IndexError, OverflowError, ZeroDivisionError, TypeError, ValueError)
}
#: These fields hold sentences. Any other text may end up in Verilog, so it must be a plain name.
_PROSE = ("message", "inexact")
_NOT_IN_A_NAME = re.compile(r"[^\w.]")
_MOST_ELEMENTS = 1 << 25


def graph_as_data(graph: Graph) -> dict[str, Any]:
    """Source files are named without their folders."""
    numbers = {node: number for number, node in enumerate(every_node(graph))}
    listed = [
        {"kind": _stored(type(node).__name__), **_record_as_data(node, numbers)} for node in numbers
    ]
    return {"nodes": listed, **_record_as_data(graph, numbers)}


def graph_from_data(data: Any) -> Graph:
    try:
        known: list[Node] = []
        for node in data["nodes"]:
            known.append(_record(_KINDS[node["kind"]], node, known))
        graph: Graph = _record(Graph, data, known)
        verify(graph, KERNEL, "its writer")
    except (LookupError, TypeError, ValueError, zlib.error, IllegalGraph) as error:
        raise InputError(f"a kernel's graph is malformed ({error!r})") from None
    return graph


def _stored(name: str) -> str:
    return _STORED_NAMES.get(name, name)


def _record_as_data(record: Any, numbers: dict[Node, int]) -> dict[str, Any]:
    data = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if isinstance(value, str) and field.name not in _PROSE:
            value = _NOT_IN_A_NAME.sub("_", PurePath(value).name)
        if field.init:
            data[_stored(field.name)] = _as_data(value, numbers)
    return data


def _as_data(value: Any, numbers: dict[Node, int]) -> Any:
    if isinstance(value, Node):
        return numbers[value]
    if isinstance(value, IntType | FloatType):
        return str(value)
    if isinstance(value, tuple | list):
        return [_as_data(each, numbers) for each in value]
    if isinstance(value, np.ndarray):
        packed = zlib.compress(value.astype("<u8").tobytes())
        return {"shape": list(value.shape), "words": base64.b64encode(packed).decode()}
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, type):
        known = (name for name, error in _ERRORS.items() if issubclass(value, error))
        return next(known, ValueError.__name__)
    if is_dataclass(value):
        return _record_as_data(value, numbers)
    return value.item() if isinstance(value, np.generic) else value


@cache
def _hints(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    stored = {field.name: hints[field.name] for field in fields(kind) if field.init}
    return stored | ({"allows": LengthTest} if "allows" in stored else {})


def _record(kind: type, data: Any, known: list[Node]) -> Any:
    values = {name: _value(hint, data[_stored(name)], known) for name, hint in _hints(kind).items()}
    for name, value in values.items():
        is_name = isinstance(value, str) and name not in _PROSE
        if is_name and _NOT_IN_A_NAME.search(value):
            raise ValueError(f"{value!r} is not a name")
    return kind(**values)


def _value(hint: Any, data: Any, known: list[Node]) -> Any:
    origin, inner = get_origin(hint), get_args(hint)
    if hint == ScalarType:
        return _scalar_type(data)
    if origin is UnionType:
        return None if data is None else _value(inner[0], data, known)
    if origin is tuple:
        hints = [inner[0]] * len(data) if inner[-1] is ... else inner
        return tuple(_value(h, each, known) for h, each in zip(hints, data, strict=True))
    if origin is np.ndarray:
        return _array(data, get_args(inner[1])[0])
    if origin is NDArray:  # Newer NumPy leaves the alias as it is written.
        return _array(data, inner[0])
    if origin is np.dtype:
        return _dtype(data)
    if origin is type:
        return _ERRORS[data]
    if issubclass(hint, Node):
        return known[data]
    if isinstance(hint, type) and is_dataclass(hint):
        return _record(hint, data, known)
    if not isinstance(data, (int, float) if hint is float else hint):
        raise TypeError(f"{data!r} is no {hint.__name__}")
    return " ".join(data.split()) if isinstance(data, str) else data


def _scalar_type(name: str) -> ScalarType:
    if match := re.fullmatch(r"([iu])(\d\d?)", name):
        return IntType(int(match[2]), signed=match[1] == "i")
    if match := re.fullmatch(r"e(\d\d?)m(\d\d?)(z?)", name):
        return FloatType(int(match[1]), int(match[2]), subnormals=not match[3])
    raise ValueError(f"{name!r} is not a number format")


def _dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    scalar_type(str(name))
    return np.dtype(name)


def _array(data: Any, dtype: type) -> np.ndarray:
    size = math.prod(map(int, data["shape"]))
    if not 0 <= size <= _MOST_ELEMENTS:
        raise ValueError(f"an array of shape {data['shape']}")
    words = zlib.decompressobj().decompress(base64.b64decode(data["words"]), 8 * size + 1)
    return np.frombuffer(words, "<u8").astype(dtype).reshape(data["shape"])


def graph_key(graph: Graph) -> str:
    """Covers what the kernel computes, with its helpers and constants, but not where it stands."""
    numbers = {node: number for number, node in enumerate(every_node(graph))}
    return digest(*(_described(each, numbers) for each in (*numbers, graph)))


def _described(record: Any, numbers: Mapping[Node, int]) -> str:
    names = (
        field.name
        for field in fields(record)
        if field.compare and field.name not in ("source", "allows")
    )
    values = ", ".join(_described_value(getattr(record, name), numbers) for name in names)
    return f"{_stored(type(record).__name__)}({values})"


def _described_value(value: Any, numbers: Mapping[Node, int]) -> str:
    if isinstance(value, Node):
        return f"#{numbers[value]}"
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, tuple):
        return f"({', '.join(_described_value(each, numbers) for each in value)})"
    if is_dataclass(value) and not isinstance(value, type):
        return _described(value, numbers)
    return repr(value)
