"""Lets a recorder see every kernel call and chain job. With none, a call pays for one test."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol

_VARIABLE = "STREAMHW_RECORDING"


class Watcher(Protocol):
    def kernel_call(
        self, kernel: Any, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Returns `run(*args, **kwargs)`. `run` is the kernel's function, or a simulation of it."""

    def chain_job(
        self,
        chain: Any,
        job: Any,
        run: Callable[[], Any],
        simulated: bool,
        span: tuple[float, float] | None = None,
    ) -> Any:
        """Returns `run()`, which does the job, unless it was done elsewhere in `span`."""

    def synchronise(self) -> None: ...


class _Thread(threading.local):
    #: True within a watched call, and while we run a kernel for our own ends.
    is_hidden = False


current: Watcher | None = None
thread = _Thread()


@contextmanager
def pause_recording() -> Iterator[None]:
    """Leaves the calls that this thread makes inside it out of any trace.

    >>> import numpy as np, streamhw
    >>> double = streamhw.kernel(x=streamhw.Stream(np.int32))(lambda x: x + x)
    >>> with streamhw.record("job.trace"):
    ...     with streamhw.pause_recording():
    ...         warm_up = double(np.int32([1]))
    ...     result = double(np.int32([1, 2]))
    >>> [call.items for call in streamhw.Trace("job.trace")]
    [2]
    """
    outer, thread.is_hidden = thread.is_hidden, True
    try:
        yield
    finally:
        thread.is_hidden = outer


def synchronise() -> None:
    """Marks a point where the program waits for the results of its calls, if it is recorded.

    >>> import numpy as np, streamhw
    >>> double = streamhw.kernel(x=streamhw.Stream(np.int32))(lambda x: x + x)
    >>> with streamhw.record("job.trace"):
    ...     first = double(np.int32([1]))
    ...     streamhw.synchronise()
    ...     second = double(first)
    >>> [call.sync for call in streamhw.Trace("job.trace")]
    [0, 1]
    """
    if current is not None:
        current.synchronise()


class Inheritance(NamedTuple):
    """What a child process needs to add its calls to a recording."""

    #: The function, as "module:name", that makes the child's recorder from this.
    factory: str
    folder: str
    all_data: bool

    def __reduce__(self) -> tuple[Any, ...]:
        """A child of `multiprocessing` joins the recording as it unpickles this."""
        return _inherit, tuple(self)


def inheritance() -> Inheritance | None:
    value = os.environ.get(_VARIABLE)
    return Inheritance(*json.loads(value)) if value else None


def pass_on(given: Inheritance | None) -> None:
    """To the processes that start from now on."""
    from multiprocessing import current_process

    # A fork server keeps the environment that it started with, but is sent this for each child.
    sent = vars(current_process())["_config"]
    if given:
        _follow_forks()
        os.environ[_VARIABLE], sent[_VARIABLE] = json.dumps(given), given
    else:
        os.environ.pop(_VARIABLE, None)
        sent.pop(_VARIABLE, None)


class _Heir:
    """Stands for a child's recorder until its first call, so that other children pay nothing."""

    def __init__(self, given: Inheritance) -> None:
        self._given, self._lock = given, threading.Lock()

    def kernel_call(
        self, kernel: Any, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        recorder = self._recorder()
        return recorder.kernel_call(kernel, run, args, kwargs) if recorder else run(*args, **kwargs)

    def chain_job(
        self,
        chain: Any,
        job: Any,
        run: Callable[[], Any],
        simulated: bool,
        span: tuple[float, float] | None = None,
    ) -> Any:
        recorder = self._recorder()
        return recorder.chain_job(chain, job, run, simulated, span) if recorder else run()

    def synchronise(self) -> None:
        if recorder := self._recorder():
            recorder.synchronise()

    def _recorder(self) -> Watcher | None:
        global current
        if thread.is_hidden:
            return None
        with self._lock:
            if current is self:
                current = resolve_name(self._given.factory)(self._given)
        return current


def _inherit(factory: str, folder: str, all_data: bool) -> Inheritance:
    if (given := Inheritance(factory, folder, all_data)) != inheritance():
        pass_on(given)
        _start_as_child()
    return given


def _start_as_child() -> None:
    global current
    given = inheritance()
    current = _Heir(given) if given else None


@cache
def _follow_forks() -> None:
    """Once, since a fork hook cannot be taken away."""
    os.register_at_fork(after_in_child=_start_as_child)


if inheritance():
    _follow_forks()
    _start_as_child()
