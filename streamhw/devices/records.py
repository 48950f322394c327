"""Reading a flat, versioned TOML file into a dataclass, with errors that name the field."""

import difflib
import math
import os
import tomllib
from collections.abc import Iterable
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from streamhw.errors import InputError
from streamhw.text import read_text

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

VERSION = 1
_SIZE_LIMIT = 1 << 20

Record = TypeVar("Record", bound="DataclassInstance")


class Shelf(Generic[Record]):
    """The bundled files of one kind."""

    def __init__(self, record: type[Record], folder: str) -> None:
        self._record = record
        self._kind = record.__name__.lower()
        self._folder = Path(__file__).parent / folder

    def names(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("*.toml"))

    def load(self, name_or_path: str | os.PathLike[str]) -> Record:
        if not isinstance(name_or_path, str | os.PathLike):
            raise InputError(f"a {self._kind} is a name or a path, not {name_or_path!r}")
        path = self._find(os.fspath(name_or_path))
        is_ours = path.parent == self._folder
        text = path.read_text("utf-8") if is_ours else read_text(path, _SIZE_LIMIT)
        try:
            return self._parse(tomllib.loads(text), path)
        except (tomllib.TOMLDecodeError, InputError) as error:
            raise InputError(f"{self._kind} file {path}: {error}") from error

    def _find(self, given: str) -> Path:
        name = given.strip().lower()
        if name in self.names():
            return self._folder / f"{name}.toml"
        if name.endswith(".toml") or os.sep in given:
            return Path(given)
        raise InputError(
            f"unknown {self._kind} {given!r}.{_suggestion(name, self.names())}"
            f" Use one of {', '.join(self.names())}, or the path of your own .toml file."
        )

    def _parse(self, table: dict[str, Any], path: Path) -> Record:
        if table.pop("version", None) != VERSION:
            raise InputError(f"it must say version = {VERSION}")
        table.setdefault("name", path.stem)
        known = {field.name: field for field in fields(self._record)}
        for name, value in table.items():
            if name not in known:
                raise InputError(f"unknown field {name!r}.{_suggestion(name.lower(), known)}")
            _check_value(name, value, known[name].type)
        required = [name for name, field in known.items() if field.default is MISSING]
        if missing := [name for name in required if name not in table]:
            raise InputError(f"it lacks {', '.join(missing)}")
        if table.get("board", "").lower().endswith(".toml"):
            table["board"] = str(path.parent / table["board"])
        return self._record(**table)


def _check_value(name: str, value: object, expected: object) -> None:
    if expected is str:
        if not (isinstance(value, str) and value.isprintable()):
            raise InputError(f"{name} must be one line of text in quotes, not {value!r}")
        return
    whole = expected is int
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not (is_number and isinstance(value, int | float) and 0 <= value < math.inf):
        wanted = "a whole number" if whole else "a number"
        raise InputError(f"{name} must be {wanted}, 0 or more, not {value!r}")


def _suggestion(word: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {near[0]}?" if near else ""
