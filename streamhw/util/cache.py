"""Results of slow tools and of timings, kept by the content that went into them.

Every entry carries checksums, which are compared at each use. One that fails them is made again.
"""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from streamhw.util.errors import ResourceError
from streamhw.util.programs import DISK_ERRORS

_MANIFEST = ".checksums"


def cache_root() -> Path:
    return Path(os.environ.get("STREAMHW_CACHE") or user_cache_path("streamhw")).absolute()


def digest(*content: str) -> str:
    hashed = hashlib.sha256()
    for part in content:
        data = part.encode(errors="surrogatepass")
        hashed.update(len(data).to_bytes(8, "little") + data)
    return hashed.hexdigest()[:24]


def cached_directory(kind: str, key: str, fill: Callable[[Path], None]) -> Path:
    """The entry for `key`, which `fill` makes if there is none, or only a damaged one."""
    entry = cache_root() / kind / key
    if is_intact(entry):
        return entry
    with ExitStack() as stack:
        with _writing():
            stack.enter_context(locked(entry))
            if is_intact(entry):
                return entry
            partial = stack.enter_context(_replacing(entry))
            partial.mkdir()
        try:
            fill(partial)
        except OSError as error:
            if error.errno in DISK_ERRORS:
                raise ResourceError(
                    f"out of disk space while making {entry}: {error.strerror}"
                ) from error
            raise
        with _writing():
            files = (path for path in partial.rglob("*") if path.is_file())
            checksums = {str(path.relative_to(partial)): _checksum(path) for path in files}
            (partial / _MANIFEST).write_text(_sealed(key, checksums))
            stack.close()
    return entry


def is_intact(entry: Path) -> bool:
    checksums = _unsealed(entry.name, entry / _MANIFEST)
    try:
        return checksums is not None and all(
            (entry / name).is_file() and _checksum(entry / name) == checksum
            for name, checksum in checksums.items()
        )
    except OSError:
        return False


def load_record(kind: str, key: str) -> Any:
    """What `store_record` kept, or None if that is missing or damaged."""
    return _unsealed(key, cache_root() / kind / f"{key}.json")


def store_record(kind: str, key: str, record: Any) -> None:
    """Keeps JSON's types. Unlike a directory, a record may be replaced while others read it."""
    path = cache_root() / kind / f"{key}.json"
    with _writing(), locked(path):
        replace_file(path, _sealed(key, record))


def locked(entry: Path) -> FileLock:
    """The lock to hold while writing an entry. Makes the entry's folder."""
    folder, lock = entry.parent, Path(f"{entry}.lock")
    if os.path.lexists(folder) and not folder.is_dir():
        # Not deleted: $STREAMHW_CACHE may be a folder in which the user keeps files too. A link
        # cannot be made to a directory, so one that another process has just made stays.
        aside = folder.with_name(f"{folder.name}.stray-{uuid.uuid4().hex[:8]}")
        with suppress(OSError):
            os.link(folder, aside, follow_symlinks=False)
            folder.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    if lock.is_dir():
        shutil.rmtree(lock, ignore_errors=True)
    return FileLock(lock)


def replace_file(path: Path, text: str) -> None:
    """Atomic, for a file of the cache whose lock is held."""
    with _replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A place to make a file or a folder, which takes that of `path` if the block succeeds."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix="partial-") as scratch:
        yield (partial := Path(scratch, "entry"))
        # Where locks do not reach across machines, another process may have been quicker.
        if partial.is_dir() and is_intact(path):
            return
        if partial.is_dir() or path.is_dir():
            with suppress(FileNotFoundError):
                path.rename(Path(scratch, "damaged"))
        partial.replace(path)


def _checksum(path: Path) -> str:
    """A program that has lost its permission to run is damaged too."""
    with path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    return content + ("*" if os.access(path, os.X_OK) else "")


def _sealed(key: str, content: Any) -> str:
    return json.dumps({"checksum": digest(key, json.dumps(content)), "content": content})


def _unsealed(key: str, path: Path) -> Any:
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        if path.is_file():
            stored = json.loads(path.read_bytes())
            if stored["checksum"] == digest(key, json.dumps(stored["content"])):
                return stored["content"]
    return None


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Make room" if error.errno in DISK_ERRORS else "Make it a writable folder"
        raise ResourceError(
            f"cannot write to the cache in {cache_root()}: {error.strerror}. "
            f"{remedy}, or set STREAMHW_CACHE to another"
        ) from error
