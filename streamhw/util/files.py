"""Writes into users' folders, and loses nothing of theirs.

Each folder's `RECORD` holds the hashes of what we wrote there. A file is ours to replace or remove
only while it has one of them. The record goes first, with the hashes of both the old and the new
content, so wherever a process dies, each file is whole and is still ours.
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TypeAlias

from streamhw.util import unrecorded
from streamhw.util.errors import InputError
from streamhw.util.formats import HASHES, convert
from streamhw.util.progress import log

RECORD = ".streamhw-files.json"
_STAGING = ".streamhw-partial-"

#: A path is a finished file on the same file system, which is moved into place.
Content: TypeAlias = str | bytes | Path
#: By a file's name, the hashes that it may have.
_Entries: TypeAlias = dict[str, list[str]]


def check_own_files(files: Iterable[Path] | Mapping[Path, str]) -> None:
    """Raises now, before long work, what `write_own_files` would raise after it."""
    for path in files:
        wanted = _sha256(files[path].encode()) if isinstance(files, Mapping) else None
        with _explained(path):
            _Folder(path.parent).claim(path.name, wanted)


def free_path(path: Path) -> Path:
    """`path`, or if a user's file is there, the first like it where none is."""
    for candidate in numbered(path):
        with suppress(_Refusal):
            check_own_files([candidate])
            break
    return candidate


def numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def write_own_files(files: Mapping[Path, Content], obsolete: Iterable[Path] = ()) -> None:
    """Writes all the files or none. Those of `obsolete` that are ours are removed."""
    contents = {p: each.encode() if isinstance(each, str) else each for p, each in files.items()}
    unwanted = [path for path in obsolete if path not in contents and path.parent.is_dir()]
    hashes = {}
    for path, content in contents.items():
        with _explained(path):
            hashes[path] = _sha256(content)
            _Folder(path.parent).claim(path.name, hashes[path])
    with ExitStack() as stack:
        real = {path: Path(os.path.realpath(path.parent)) for path in (*contents, *unwanted)}
        folders: dict[Path, _Folder] = {}
        # In one order everywhere, so that no two processes wait for each other.
        for path in sorted(real, key=real.__getitem__):
            if real[path] not in folders:
                with _explained(path):
                    folders[real[path]] = stack.enter_context(_Folder.locked(path.parent))
        for path, content in contents.items():
            with _explained(path):
                folders[real[path]].stage(path.name, content, hashes[path])
        for path in unwanted:
            with _explained(path), suppress(_Refusal):
                folders[real[path]].stage_removal(path.name)
        with ExitStack() as undo:
            for folder in folders.values():
                folder.commit(undo)
            undo.pop_all()
    if kept := [str(path) for folder in folders.values() for path in folder.kept]:
        log.info("No hash tells if the earlier files were edited, so they are kept as:")
        log.info("  %s", " ".join(kept))


class _Refusal(InputError):
    """A user's file is in the way."""


class _Folder:
    _staging: Path

    def __init__(self, path: Path) -> None:
        _check_is_folder(path)
        self._path = path
        self._stored = _read_record(path / RECORD)
        self._entries = dict(self._stored or {})
        #: By name, what takes each file's place. None removes it.
        self._changes: dict[str, Path | None] = {}
        self._doubtful: set[str] = set()
        self.kept: list[Path] = []

    @staticmethod
    @contextmanager
    def locked(path: Path) -> Iterator["_Folder"]:
        path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            # Some network file systems cannot lock a folder.
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                for abandoned in path.glob(f"{_STAGING}*"):
                    shutil.rmtree(abandoned, ignore_errors=True)
            folder = _Folder(path)
            folder._staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=path))
            stack.callback(shutil.rmtree, folder._staging, ignore_errors=True)
            yield folder

    def claim(self, name: str, wanted: str | None = None) -> str | None:
        """The hash of the file that is there. Raises unless it is ours or has the `wanted` hash."""
        path = self._path / name
        if not os.path.lexists(path):
            return None
        found = None
        with suppress(OSError):
            found = _sha256(path) if path.is_file() else None
        known = self._entries.get(name)
        if found and found == wanted:
            return found
        if path.is_symlink():
            problem = "is a symbolic link"
        elif not path.is_file():
            problem = "is a folder" if path.is_dir() else "is not a plain file"
        elif not found:
            problem = "cannot be read, and may be yours"
        elif found in (known or ()) or not path.stat().st_size:
            return found
        elif found == (packaged := unrecorded.hash_in_package(path)):
            return found
        elif unrecorded.is_trace(path) or (
            not (known or packaged) and unrecorded.has_our_form(path)
        ):
            self._doubtful.add(name)
            return found
        elif known:
            problem = "was edited, or replaced by a file not written by streamhw"
        else:
            problem = "was not written by streamhw, or has been edited"
        raise _Refusal(
            f"{path} {problem}, so it is kept: move it, or choose another place to write"
        )

    def stage(self, name: str, content: bytes | Path, new: str) -> None:
        old, path = self.claim(name, new), self._path / name
        self._entries[name] = [old, new] if old and old != new else [new]
        if old == new and (isinstance(content, bytes) or content == path):
            return
        staged = content if isinstance(content, Path) else self._staged(content)
        if old:
            with suppress(OSError):
                shutil.copymode(path, staged)
        self._changes[name] = staged

    def stage_removal(self, name: str) -> None:
        if self.claim(name):
            self._changes[name] = None

    def commit(self, undo: ExitStack) -> None:
        """`undo` is given what puts each old file back."""
        with _explained(self._path / RECORD):
            self._write_record()
        for name, staged in self._changes.items():
            path = self._path / name
            with _explained(path):
                if not os.path.lexists(path):
                    undo.callback(path.unlink, missing_ok=True)
                elif name in self._doubtful:
                    self.kept.append(_duplicate(path, _spare(path)))
                    undo.callback(_restore, self.kept[-1], path)
                else:
                    undo.callback(_restore, _duplicate(path, self._staging / name), path)
                if staged:
                    staged.replace(path)
                else:
                    path.unlink()

    def _write_record(self) -> None:
        path = self._path / RECORD
        entries = {
            name: known
            for name, known in sorted(self._entries.items())
            if self._changes.get(name, os.path.lexists(self._path / name))
        }
        if not entries and not self._stored:
            return
        staged = self._staged(HASHES.dumps({"sha256": entries}, indent=1).encode())
        # In a shared folder the record may be another user's. Our files then go unrecorded.
        with suppress(PermissionError):
            if self._stored is None and os.path.lexists(path):
                path.rename(_spare(path))
            staged.replace(path)

    def _staged(self, content: bytes) -> Path:
        path = _first_unused(self._staging / ".new")
        with path.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        return path


def _read_record(path: Path) -> _Entries | None:
    """None if it is missing or damaged."""
    with suppress(OSError, InputError):
        if path.is_file():
            return convert(_Entries, HASHES.load(dict, path).get("sha256"))
    return None


def _check_is_folder(folder: Path) -> None:
    if file := next((each for each in (folder, *folder.parents) if each.is_file()), None):
        raise InputError(f"cannot write into {file}: it is a file, not a folder")


def _sha256(content: bytes | Path) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _first_unused(path: Path) -> Path:
    return next(each for each in numbered(path) if not os.path.lexists(each))


def _spare(path: Path) -> Path:
    return _first_unused(path.with_name(f"{path.name}.orig"))


def _duplicate(path: Path, copy: Path) -> Path:
    try:
        copy.hardlink_to(path)
    except OSError:
        shutil.copy2(path, copy)
    return copy


def _restore(copy: Path, path: Path) -> None:
    with suppress(OSError):
        copy.replace(path)
        # Renaming one link of a file to another leaves both.
        copy.unlink(missing_ok=True)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
