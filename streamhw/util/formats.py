"""Reads the text, TOML and JSON that users write. A refusal names its cause."""

import difflib
import gzip
import json
import logging
import math
import re
import tomllib
import unicodedata
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from datetime import date, time
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from streamhw.util.errors import InputError

_GZIP = b"\x1f\x8b"
#: For a file with no byte order mark. Latin-1 takes any bytes, so nothing is left to statistics,
#: which misjudge short files, and no byte is replaced, which could make two names one.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]

# It warns of replaced characters in an empty file.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def read_text(path: Path, limit: int) -> str:
    """A file of at most `limit` bytes, gzipped or not, with every line ending made a newline."""
    from bs4.dammit import UnicodeDammit  # slow to import, and most commands read no user's file

    try:
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(_GZIP)
            data = (gzip.GzipFile(fileobj=file) if zipped else file).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {reason}") from error
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20} MB")
    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not a text file: it holds zero bytes. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


# TOML and JSON that users write. A refusal says what was found, and what is wanted.


Record = TypeVar("Record")

_LONGEST_SHOWN = 60
_WANTED = {str: "text in quotes", int: "a whole number", bool: "true or false"}


def require(name: str, value: Any, holds: bool, wanted: str) -> None:
    if not holds:
        raise InputError(f"{name} is {_shown(value)}, but must be {wanted}")


def require_version(found: Any, version: int) -> None:
    is_text = isinstance(found, str)
    wanted = f"the number {version}, without quotes" if is_text else str(version)
    if type(found) is int and found > version:
        wanted += ", the newest that this streamhw reads"
    require("version", found, found == version, wanted)


def suggestion(word: str, known: Iterable[str]) -> str:
    """For a name that is not known: the nearest that is, or else all of them."""
    names = list(known)
    near = difflib.get_close_matches(word.lower(), names, n=1)
    return f"Did you mean {near[0]}?" if near else f"They are {', '.join(names)}."


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("its lists or tables are nested too deeply") from None
    except ValueError as error:
        lines = text.rstrip().split("\n")
        place = re.search(r"at line (\d+), column (\d+)", str(error))
        number, column = map(int, place.groups()) if place else (len(lines), 1)
        line = lines[min(number, len(lines)) - 1]
        # A no-break space or a curly quote looks right in the line.
        odd = line[column - 1 : column]
        cause = "" if odd.isascii() else f" has a {unicodedata.name(odd, ascii(odd))} there"
        raise InputError(
            f"{error}: {_shortened(line.strip())!r}{cause}. Write each setting once, as"
            " name = value, with text in straight quotes and numbers such as 1000 or 2.5."
        ) from error


def load_json(
    kind: type[Record], path: Path, form: str, version: int, limit: int, least: float = 0
) -> Record:
    """A dataclass, checked against its annotations. No float may be below `least`."""
    text = read_text(path, limit)
    try:
        data = json.loads(text)
        require("it", data, isinstance(data, dict), f'an object with "format": "{form}"')
        for key, wanted in (("format", f'"{form}"'), ("version", version)):
            if key not in data:
                raise InputError(f'it lacks "{key}": {wanted}')
        require("format", data["format"], data.pop("format") == form, repr(form))
        require_version(data.pop("version"), version)
        record: Record = _value(kind, data, "", least)
    except json.JSONDecodeError as error:
        found = repr(text[error.pos :][:20]) if text[error.pos :].strip() else "the file's end"
        raise InputError(f"cannot use {path}: it is not JSON: {error}, at {found}") from None
    except (InputError, ValueError, RecursionError) as error:
        raise InputError(f"cannot use {path}: {error}") from None
    return record


def _value(hint: Any, data: Any, where: str, least: float) -> Any:
    origin, inner = get_origin(hint), get_args(hint)
    if hint is Any:
        return data
    if origin is UnionType and NoneType in inner:
        return None if data is None else _value(inner[0], data, where, least)
    if is_dataclass(hint) or origin is dict:
        require(where, data, isinstance(data, dict), "an object")
        if origin is not dict:
            return _record(hint, data, where, least)
        return {key: _value(inner[1], each, f"{where}.{key}", least) for key, each in data.items()}
    if origin in (list, tuple) or hasattr(hint, "_fields"):
        inner = inner or tuple(get_type_hints(hint).values())
        is_fixed = origin is not list and inner[-1] is not ...
        fits = isinstance(data, list) and (not is_fixed or len(data) == len(inner))
        require(where, data, fits, f"a list of {len(inner)} values" if is_fixed else "a list")
        values = [
            _value(inner[index if is_fixed else 0], each, f"{where}[{index}]", least)
            for index, each in enumerate(data)
        ]
        return origin(values) if origin else hint(*values)
    if hint is float:
        fits = type(data) in (int, float) and least <= data and abs(data) < math.inf
        require(
            where, data, fits, f"a number, {least} or more" if least > -math.inf else "a number"
        )
    else:
        require(where, data, type(data) is hint, _WANTED.get(hint, str(hint)))
    return data


def _record(kind: Any, data: dict[str, Any], where: str, least: float) -> Any:
    hints, known = get_type_hints(kind), {each.name: each for each in fields(kind)}
    for name in data:
        if name not in known:
            raise InputError(
                f"{where or 'it'} has {name!r}, which is none of its keys."
                f" {suggestion(name, known)}"
            )
    for name, each in known.items():
        if name not in data and each.default is MISSING and each.default_factory is MISSING:
            raise InputError(f"{where or 'it'} lacks {name!r}")
    prefix = f"{where}." if where else ""
    return kind(**{n: _value(hints[n], each, prefix + n, least) for n, each in data.items()})


def _shown(value: Any) -> str:
    """As TOML and JSON spell it, and with its type where that is easily missed."""
    if isinstance(value, str):
        return f"the text {_shortened(value)!r}"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, Mapping):
        return f"a table of {_shortened(', '.join(map(str, value))) or 'nothing'}"
    if isinstance(value, date | time):
        return f"the date {value}"
    return _shortened(f"the list {value}" if isinstance(value, list) else repr(value))


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."
