"""A package's manifest, which lists its files and their hashes."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamhw.util.errors import InputError
from streamhw.util.formats import PACKAGE, require


def manifest_text(facts: Mapping[str, Any], files: Mapping[str, bytes]) -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return PACKAGE.dumps({**facts, "sha256": hashes}, indent=2)


def listed_files(manifest: Path) -> list[Path]:
    """Those beside it. One that is missing or damaged lists none."""
    with suppress(InputError):
        names = read_manifest(manifest)["sha256"] if manifest.is_file() else ()
        return [manifest.parent / name for name in names if Path(name).name == name]
    return []


def manifest_name(top: str) -> str:
    return f"{top}.manifest.json"


def read_manifest(path: Path) -> dict[str, Any]:
    manifest = PACKAGE.load(dict, path)
    hashes = manifest.get("sha256")
    require(f"in {path}, sha256", hashes, isinstance(hashes, dict), "an object")
    return manifest
