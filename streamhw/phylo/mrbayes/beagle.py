"""The real BEAGLE, to check the engine against.

It checks few of its arguments, so it runs in a process of its own, where a crash ends nothing else.
"""

import ctypes
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from streamhw.phylo.mrbayes.libraries import BEAGLE
from streamhw.phylo.mrbayes.wire import SUCCESS
from streamhw.util.errors import ToolError

DOUBLE = 1 << 1
_LOG_SCALERS, _ONE_THREAD = 1 << 10, 1 << 14
_DETAILS_BYTES = 64
_WORKER = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import work; work()"


class Beagle:
    """Its process starts when it is first asked something."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._queue: list[tuple[str, tuple[Any, ...]]] = []

    def create(self, *sizes: int) -> int:
        """The number of a new instance, in double precision on one core."""
        resources, details = np.zeros(1, np.int32), np.zeros(_DETAILS_BYTES, np.uint8)
        flags = ctypes.c_long(_ONE_THREAD), ctypes.c_long(DOUBLE | _LOG_SCALERS)
        number, _ = self.ask("CreateInstance", *sizes, resources, 1, *flags, details)
        if number < 0:
            raise ToolError(f"BEAGLE could not make an instance: error {number}")
        return number

    def tell(self, function: str, *arguments: Any) -> None:
        """Queues a call that must succeed, until the next `ask`."""
        self._queue.append((function, arguments))

    def ask(self, function: str, *arguments: Any, result: int = 0) -> tuple[int, Any]:
        """The status, and the argument at the index `result` as the function has left it."""
        calls, self._queue = [*self._queue, (function, arguments)], []
        self._process = process = self._process or subprocess.Popen(
            [sys.executable, "-c", _WORKER, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Ctrl-C is for streamhw, which then closes it.
            start_new_session=True,
        )
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump((calls, result), process.stdin)
            process.stdin.flush()
            statuses, value = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            code = process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"status {code}"
            raise ToolError(
                f"the real BEAGLE has ended ({cause}). Only --check needs it."
            ) from None
        for (name, _), status in zip(calls, statuses[:-1], strict=False):
            if status != SUCCESS:
                raise ToolError(f"beagle{name} failed with error {status}")
        return statuses[-1], value

    def close(self) -> None:
        self._queue = []
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()


def work() -> None:
    """The other end of `Beagle.ask`."""
    try:
        library = ctypes.CDLL(BEAGLE)
    except OSError as error:
        sys.exit(f"BEAGLE cannot be loaded: {error}")
    with suppress(EOFError, BrokenPipeError):
        while True:
            calls, result = pickle.load(sys.stdin.buffer)
            statuses = []
            for function, arguments in calls:
                passed = (a.ctypes if isinstance(a, np.ndarray) else a for a in arguments)
                statuses.append(getattr(library, f"beagle{function}")(*passed))
            pickle.dump((statuses, arguments[result]), sys.stdout.buffer)
            sys.stdout.buffer.flush()
