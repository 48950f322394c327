"""The Python objects that a program's variables reach. Hardware cannot change them as it runs."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from streamhw.frontend.context import refuse
from streamhw.frontend.program.tracers import Array, Traced
from streamhw.frontend.scope import is_random, is_users_class

_COLLECTIONS = (list, set, deque, bytearray)


def _attributes(thing: Any) -> dict[str, Any] | None:
    """Of an array, or of one of the user's objects or classes."""
    if isinstance(thing, type):
        is_own = is_users_class(thing)
        return {n: v for n, v in vars(thing).items() if not n.startswith("__")} if is_own else None
    if isinstance(thing, Array):
        return dict(vars(thing))
    is_ours = type(thing).__module__.startswith("streamhw.frontend")
    if is_ours or isinstance(thing, Traced | FunctionType | ModuleType):
        return None
    found = dict(getattr(thing, "__dict__", {}))
    for base in filter(is_users_class, type(thing).__mro__):
        for name, slot in vars(base).items():
            if isinstance(slot, MemberDescriptorType) and hasattr(thing, name):
                found[name] = getattr(thing, name)
    return found if hasattr(thing, "__dict__") or found else None


def _contents(thing: Any) -> list[Any] | None:
    """With its keys. None for what cannot change."""
    if isinstance(thing, _COLLECTIONS):
        return list(thing)
    entries = thing if isinstance(thing, dict) else _attributes(thing)
    return None if entries is None else [each for pair in entries.items() for each in pair]


class Snapshot:
    """Of what these things reach, apart from `own`, the variables of the innermost call."""

    def __init__(self, things: Iterable[Any], own: object = None) -> None:
        self._copies: dict[int, tuple[Any, list[Any]]] = {}
        #: By `id`. How far an iterator or a random generator has got cannot be seen.
        self.iterators: set[int] = set()
        names, pending = Counter[int](), list(things)
        while pending:
            thing = pending.pop()
            names[id(thing)] += 1
            if names[id(thing)] > 1 or thing is own or isinstance(thing, str | int | float):
                continue
            if isinstance(thing, Iterator) or is_random(thing):
                self.iterators.add(id(thing))
            elif isinstance(thing, tuple):
                pending += thing
            elif (contents := _contents(thing)) is not None:
                self._copies[id(thing)] = thing, contents
                pending += [] if isinstance(thing, Array) else [*contents, type(thing)]
        #: By `id`, those that can change and are reached twice.
        self.shared = {each for each in self._copies if names[each] > 1}

    @staticmethod
    def of(frames: Sequence[dict[str, Any]]) -> "Snapshot":
        return Snapshot([*frames[:-1], *frames[-1].values()], frames[-1])

    @property
    def has_changed(self) -> bool:
        pairs = ((_contents(thing) or [], copy) for thing, copy in self._copies.values())
        return any(list(map(id, now)) != list(map(id, then)) for now, then in pairs)

    def require_unchanged(self) -> None:
        if self.has_changed:
            refuse(
                "this loop or branch runs in hardware, but changes a Python list, dict or "
                "object, an array's shape, or a variable of another function",
                "store into an array that is made beforehand, or use a local variable",
            )

    def restore(self) -> None:
        for thing, copy in self._copies.values():
            if list(map(id, _contents(thing) or [])) == list(map(id, copy)):
                continue
            if isinstance(thing, _COLLECTIONS):
                thing.clear()
                (thing.update if isinstance(thing, set) else thing.extend)(copy)
                continue
            entries = dict(zip(copy[::2], copy[1::2], strict=True))
            if isinstance(thing, dict):
                thing.clear()
                thing.update(entries)
                continue
            for name in (_attributes(thing) or {}).keys() - entries.keys():
                delattr(thing, name)
            for name, value in entries.items():
                setattr(thing, name, value)
