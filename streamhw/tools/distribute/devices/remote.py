"""Dask workers, each a device of its own."""

import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from streamhw.tools.distribute.devices.base import Session, Worker
from streamhw.tools.distribute.jobs import Array, Method, Routine, Stage, Unfit
from streamhw.util.errors import ToolError
from streamhw.util.version import model_version

_CONNECT_SECONDS, _OPEN_SECONDS, _POLL_SECONDS = 15, 120, 0.5
#: The rest is for Dask's own copies, and for temporaries.
_SHARE_OF_MEMORY = 0.25
_MEMORY_IF_UNLIMITED = 4 << 30


@dataclass(eq=False)
class DaskWorker(Worker):
    client: Any
    address: str
    engine: str

    kind, overlaps = "dask", True

    def open(self, stage: Stage) -> Session:
        def on_worker(*task: Any) -> Any:
            # As a local function it is sent by value, so the scheduler needs no streamhw.

            return perform(*task)

        try:
            task = on_worker, model_version(), _pickled(stage.routine), self.engine
            method = self._waited(self._submit(*task), _OPEN_SECONDS).result()
        except Exception as error:
            raise Unfit(f"{type(error).__name__}: {error}") from error
        return Session(
            f"{method} on Dask",
            lambda held: self._waited(self._submit(*task, *held)),
            lambda arrays: self.client.scatter(arrays, workers=[self.address], hash=False),
            lambda future: future.result(),
        )

    def _submit(self, *task: Any) -> Any:
        return self.client.submit(*task, workers=[self.address], pure=False)

    def _waited(self, future: Any, seconds: float = float("inf")) -> Any:
        """Dask itself would wait for ever for a worker that has gone."""
        while seconds > 0:
            with suppress(TimeoutError):
                error = future.exception(timeout=_POLL_SECONDS)
                break
            if self.address not in self.client.nthreads():
                raise ConnectionError(f"the worker at {self.address} has gone")
            seconds -= _POLL_SECONDS
        else:
            raise TimeoutError(f"the worker at {self.address} does not answer")
        if error:
            raise error
        return future


@contextmanager
def dask_workers(cluster: Any, engine: str) -> Iterator[list[DaskWorker]]:
    """Those of a scheduler's address, or of the caller's own `Client`, which stays open."""
    try:
        from distributed import Client
    except ImportError:
        raise ToolError('Dask is not installed: pip install "streamhw[all]"') from None
    if isinstance(cluster, Client):
        yield _workers(cluster, engine)
        return
    try:
        client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ToolError(f"cannot reach a Dask scheduler at {cluster}: {error}") from None
    with client:
        yield _workers(client, engine)


def _workers(client: Any, engine: str) -> list[DaskWorker]:
    found = client.sync(client.scheduler.identity)["workers"]
    workers = []
    for number, (address, worker) in enumerate(sorted(found.items())):
        memory = int((worker["memory_limit"] or _MEMORY_IF_UNLIMITED) * _SHARE_OF_MEMORY)
        description = f"Dask worker on {worker['host']}"
        workers.append(DaskWorker(f"dask{number}", description, memory, client, address, engine))
    return workers


def _pickled(routine: Routine) -> bytes:
    """With the user's own module inside, since the worker may have no such file."""
    import cloudpickle

    module = sys.modules.get(routine.users_module)
    if module is None or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        return bytes(cloudpickle.dumps(routine))
    cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(routine))
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def perform(version: str, routine: bytes, engine: str, *arguments: Array) -> Sequence[Any]:
    """On a worker. With no arguments it compiles the routine, and gives its method's name."""
    if version != model_version():
        raise ToolError("the worker has another version of streamhw: install the same on all")
    method = _method(routine, engine)
    return method.function(arguments) if arguments else method.name


@lru_cache(maxsize=8)
def _method(routine: bytes, engine: str) -> Method:
    unpickled: Routine = pickle.loads(routine)
    return unpickled.on_cpu(engine)
