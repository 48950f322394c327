"""Reading a flat, versioned TOML file into a dataclass, with errors that name the field."""

import difflib
import math
import os
import re
from dataclasses import MISSING, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from streamhw.util.errors import InputError
from streamhw.util.formats import parse_toml, read_text, require, require_version, suggestion

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

VERSION = 1
_SIZE_LIMIT = 1 << 20
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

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
            return self._parse(parse_toml(text), path)
        except InputError as error:
            raise InputError(f"{self._kind} file {path}: {error}") from error

    def _find(self, given: str) -> Path:
        name = given.strip().lower()
        if name in self.names():
            return self._folder / f"{name}.toml"
        if name.endswith(".toml") or os.sep in given:
            return Path(given)
        near = difflib.get_close_matches(name, self.names(), n=1)
        hint = f" Did you mean {near[0]}?" if near else ""
        raise InputError(
            f"unknown {self._kind} {given!r}.{hint}"
            f" Use one of {', '.join(self.names())}, or the path of your own .toml file."
        )

    def _parse(self, table: dict[str, Any], path: Path) -> Record:
        version = table.pop("version", None)
        if version is not None:
            require_version(version, VERSION)
        table.setdefault("name", path.stem)
        known = {field.name: field for field in fields(self._record)}
        for name, value in table.items():
            if name in known:
                _check_value(name, value, known[name].type)
            elif isinstance(value, dict):
                raise InputError(f"it has the table [{name}], but its fields must stand under none")
            else:
                hint = suggestion(name, ["version", *known])
                raise InputError(f"{name!r} is not a field of a {self._kind}. {hint}")
        if version is None:
            raise InputError(f"it has no version: add the line version = {VERSION}")
        required = [name for name, field in known.items() if field.default is MISSING]
        if missing := [name for name in required if name not in table]:
            raise InputError(f"it lacks {', '.join(missing)}")
        if table.get("board", "").lower().endswith(".toml"):
            table["board"] = str(path.parent / table["board"])
        return self._record(**table)


def _check_value(name: str, value: object, expected: object) -> None:
    if expected is str:
        is_line = isinstance(value, str) and not _CONTROL.search(value)
        require(name, value, is_line, "one line of text in quotes")
        return
    whole = expected is int
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    fits = is_number and isinstance(value, int | float) and 0 <= value < math.inf
    wanted = "a whole number" if whole else "a number"
    slip = {str: ", without quotes or a unit", float: ", without a decimal point" * whole}
    require(name, value, fits, f"{wanted}, 0 or more{slip.get(type(value), '')}")
