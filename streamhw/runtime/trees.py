"""Tuples, lists and dicts of arrays and numbers, taken apart and put together again."""

from collections.abc import Callable, Mapping
from typing import Any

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
            names = (f"{name}[{key!r}]" if name else str(key) for key in thing)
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
