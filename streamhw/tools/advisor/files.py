"""Signatures and profiles as versioned JSON. Reading one checks its types, and runs nothing."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from streamhw.util.formats import load_json

Record = TypeVar("Record")

VERSION = 1
_MOST_BYTES = 256 << 20


def as_text(record: Any) -> str:
    data = {"format": _format_of(type(record)), "version": VERSION, **asdict(record)}
    return json.dumps(data) + "\n"


def load(kind: type[Record], path: Path) -> Record:
    return load_json(kind, path, _format_of(kind), VERSION, _MOST_BYTES)


def _format_of(kind: type) -> str:
    return f"streamhw-{getattr(kind, 'FORMAT', kind.__name__.lower())}"
