"""Tuples, lists and dicts of arrays and numbers, taken apart and put together again."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from streamhw.runtime.calls import PYTHON_NUMBERS, dtype_of

#: `["leaf", name]`, `["fixed", thing]` for anything else, or a container's class and its entries.
Structure = list[Any]


def is_data(thing: Any) -> bool:
    is_array = hasattr(thing, "dtype") and hasattr(thing, "shape") and not isinstance(thing, type)
    return is_array or isinstance(thing, int | float | complex)


def flattened(
    tree: Any, is_leaf: Callable[[Any], bool] = is_data
) -> tuple[Structure, dict[str, Any]]:
    """The leaves are named as Python would reach them, such as `weights[0]`."""
    leaves: dict[str, Any] = {}

    def visit(thing: Any, name: str) -> Structure:
        if is_leaf(thing):
            leaves[name] = thing
            return ["leaf", name]
        if type(thing) is dict:
            names = (f"{name}[{key!r}]" if name or type(key) is not str else key for key in thing)
            return ["dict", [[k, visit(thing[k], n)] for k, n in zip(thing, names, strict=True)]]
        if isinstance(thing, tuple | list):
            plain = "tuple" if isinstance(thing, tuple) else "list"
            kind = type(thing) if hasattr(thing, "_make") else plain
            return [kind, [visit(each, f"{name}[{k}]") for k, each in enumerate(thing)]]
        return ["fixed", thing]

    return visit(tree, ""), leaves


def rebuilt(structure: Structure, leaves: Mapping[str, Any]) -> Any:
    kind, content = structure
    if kind in ("leaf", "fixed"):
        return leaves[content] if kind == "leaf" else content
    if kind == "dict":
        return {key: rebuilt(each, leaves) for key, each in content}
    make = {"tuple": tuple, "list": list}.get(kind) or kind._make
    return make(rebuilt(each, leaves) for each in content)


def parts(structure: Structure) -> list[Structure]:
    """Itself, and all that it holds."""
    kind, content = structure
    inner = () if kind in ("leaf", "fixed") else content
    held = (parts(each[1] if kind == "dict" else each) for each in inner)
    return [structure, *(part for each in held for part in each)]


def fixed_parts(structure: Structure) -> list[Any]:
    return [content for kind, content in parts(structure) if kind == "fixed"]


def portable(structure: Structure) -> Structure:
    """As JSON. A named tuple becomes a plain one, and what JSON lacks, `{"opaque": name}`."""

    def plain(thing: Any) -> Any:
        if thing is None or type(thing) in (str, int, bool):
            return thing
        name = str(thing) if isinstance(thing, np.dtype) else getattr(thing, "__name__", None)
        return {"opaque": name or f"a {type(thing).__name__}"}

    kind, content = structure
    if kind in ("leaf", "fixed"):
        return [kind, plain(content)]
    if kind == "dict":
        return [kind, [[plain(key), portable(each)] for key, each in content]]
    return ["list" if kind == "list" else "tuple", list(map(portable, content))]


def stored(tree: Any) -> dict[str, Any]:
    """With its arrays and numbers, as JSON."""

    def entry(leaf: Any) -> dict[str, Any]:
        array = np.asarray(leaf)
        form = "python" if type(leaf) in PYTHON_NUMBERS else "scalar"
        return {
            "form": "array" if isinstance(leaf, np.ndarray) else form,
            "dtype": array.dtype.name,
            "shape": list(array.shape),
            "bytes": array.tobytes().hex(),
        }

    structure, leaves = flattened(tree)
    return {"structure": portable(structure), "leaves": {n: entry(e) for n, e in leaves.items()}}


def restored(tree: Mapping[str, Any]) -> Any:
    def leaf(entry: Mapping[str, Any]) -> Any:
        array = np.frombuffer(bytearray.fromhex(entry["bytes"]), dtype_of(entry))
        array = array.reshape(entry["shape"])
        if entry["form"] == "array":
            return array
        return array.item() if entry["form"] == "python" else array[()]

    return rebuilt(tree["structure"], {name: leaf(each) for name, each in tree["leaves"].items()})
