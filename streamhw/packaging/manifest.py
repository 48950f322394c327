"""A package's manifest, which lists its files and their hashes."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamhw.util.errors import InputError
from streamhw.util.formats import read_text

FORMAT = "streamhw-package"
VERSION = 1
_MOST_MANIFEST_BYTES = 64 << 20


def manifest_text(facts: Mapping[str, Any], files: Mapping[str, bytes]) -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    data = {"format": FORMAT, "version": VERSION, **facts, "sha256": hashes}
    return json.dumps(data, indent=2) + "\n"


def listed_files(manifest: Path) -> list[Path]:
    """Those beside it. One that is missing or damaged lists none."""
    with suppress(InputError):
        names = read_manifest(manifest)["sha256"] if manifest.is_file() else ()
        return [manifest.parent / name for name in names if Path(name).name == name]
    return []


def manifest_name(top: str) -> str:
    return f"{top}.manifest.json"


def read_manifest(path: Path) -> dict[str, Any]:
    text = read_text(path, _MOST_MANIFEST_BYTES)
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError):
        manifest = None
    match manifest:
        case {"format": name, "version": int(version)} if name == FORMAT and version > VERSION:
            raise InputError(
                f"{path} has version {version}, from a newer streamhw than this, "
                f"which reads {VERSION}"
            )
        case {"format": name, "sha256": dict()} if name == FORMAT:
            return manifest
    raise InputError(f"{path} is not a package's manifest")
