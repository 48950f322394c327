"""Finished results in an SQLite file, by the content that went into them."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streamhw.errors import InputError

_APPLICATION_ID = int.from_bytes(b"sthw")
_VERSION = 1
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, kind TEXT, json TEXT);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {_VERSION};
    COMMIT;
"""
_WAIT_FOR_LOCK_SECONDS = 60


class Store:
    """Each `put` is whole or absent, whenever the process dies. With no path, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        with self._explained():
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(path or ":memory:", timeout=_WAIT_FOR_LOCK_SECONDS)
            try:
                self._open()
            except BaseException:
                self.close()
                raise

    def get(self, keys: Iterable[str]) -> dict[str, Any]:
        query = "SELECT key, json FROM results WHERE key IN (SELECT value FROM json_each(?))"
        with self._explained():
            rows = self._database.execute(query, [json.dumps(list(keys))])
            return {key: json.loads(text) for key, text in rows}

    def put(self, kind: str, results: Mapping[str, Any]) -> None:
        rows = [(key, kind, json.dumps(value)) for key, value in results.items()]
        with self._explained(), self._database:
            self._database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()

    def _open(self) -> None:
        application, version, tables = self._database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or tables):
            self._database.executescript(_SCHEMA)
        elif application != _APPLICATION_ID:
            raise self._unusable("was not written by streamhw")
        elif version != _VERSION:
            raise self._unusable(f"is in format {version}, and this streamhw reads {_VERSION}")

    def _unusable(self, why: str) -> InputError:
        return InputError(f"{self._path} {why}: move it, or choose another folder with --out")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror}") from error
        except sqlite3.OperationalError as error:
            raise InputError(
                f"cannot write {self._path}: {error}. If the disk is full, make room and run the "
                "same command: it goes on from the results that are saved."
            ) from error
        except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
            raise self._unusable(f"is damaged, or is not a sweep's ({error})") from error
