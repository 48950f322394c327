"""Runs a user's script in this process, as Python would, while it is recorded."""

import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, ModuleType

from streamhw.tools.traces.recording import RecordingSession
from streamhw.util.errors import InputError

_INTERRUPTED = 130


def run_recorded(
    script: Path, arguments: Sequence[str], trace: Path, all_data: bool
) -> tuple[int, Path | None]:
    """Gives the script's exit status, and the file with its calls, if there is one."""
    try:
        code = compile(script.read_bytes(), script.absolute(), "exec", dont_inherit=True)
    except (SyntaxError, ValueError, OSError) as error:
        raise InputError(f"{script} cannot be run: {error}") from None
    main = ModuleType("__main__")
    vars(main).update(__file__=code.co_filename, __cached__=None)
    before = sys.argv, sys.path[:], sys.modules["__main__"], Path.cwd()
    process, status = os.getpid(), 1
    recording = RecordingSession(trace, all_data)
    try:
        sys.argv, sys.modules["__main__"] = [str(script), *arguments], main
        sys.path.insert(0, str(script.resolve().parent))
        ours = {*threading.enumerate(), *multiprocessing.active_children()}
        status = _status_of(code, main)
        if os.getpid() != process:
            sys.exit(status)
        if status != _INTERRUPTED:
            _wait_for_all_but(ours)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    finally:
        kept = recording.end(has_succeeded=status == 0)
        sys.argv, sys.path[:], sys.modules["__main__"], folder = before
        os.chdir(folder)
    return status, kept


def _status_of(code: CodeType, main: ModuleType) -> int:
    try:
        exec(code, vars(main))
    except SystemExit as exit_:
        if not isinstance(exit_.code, int | None):
            print(exit_.code, file=sys.stderr)
        return exit_.code if isinstance(exit_.code, int) else int(exit_.code is not None)
    except Exception as error:
        frames = error.__traceback__
        traceback.print_exception(type(error), error, frames and frames.tb_next)
        return 1
    return 0


def _wait_for_all_but(ours: set[object]) -> None:
    """For the work that Python finishes before it exits."""
    for thread in threading.enumerate():
        # A pool's own threads wait for the interpreter's exit.
        if thread in ours or thread.daemon or thread.name.startswith("ThreadPoolExecutor"):
            continue
        if pool := getattr(thread, "executor_reference", lambda: None)():
            pool.shutdown()
        thread.join()
    for child in multiprocessing.active_children():
        if child not in ours and not child.daemon:
            child.join()
