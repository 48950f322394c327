"""A kernel whose calls are shared among devices."""

from typing import Any, Literal

from streamhw.errors import InputError
from streamhw.frontend import Kernel
from streamhw.frontend.arguments import ArgumentCheck
from streamhw.runtime.devices.query import Wanted, query
from streamhw.runtime.execution import execute
from streamhw.runtime.history import History, history_path
from streamhw.runtime.kernels.splitter import Splitter
from streamhw.runtime.kernels.workload import KernelWorkload
from streamhw.runtime.running import Run, check_choices
from streamhw.system.host.calls import same_numbers
from streamhw.verification.guard import within_bounds


class Distributed:
    """Called like its kernel. `last_run` then has `seconds`, `jobs` by device, and `notes`."""

    def __init__(self, kernel: Kernel, wanted: Wanted, scheduler: str, timeout: float | None):
        self._splitter = Splitter(kernel, wanted.engine)
        self._arguments = ArgumentCheck(kernel, self._splitter.traced, same_numbers)
        self._wanted, self._scheduler, self._timeout = wanted, scheduler, timeout
        self.last_run: Run | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        graph, given = self._splitter.graph, self._arguments.bound(args, kwargs, within_bounds)
        workload = KernelWorkload(self._splitter, list(given.values()))
        history = History(history_path())
        with query(self._wanted) as found:
            results, self.last_run = execute(
                workload, found.devices, history, self._scheduler, self._timeout
            )
        returned = []
        for result, array in zip(graph.results, results, strict=True):
            if result.updates:
                given[result.updates][...] = array
            returned.append(given[result.updates] if result.updates else array[()])
        return tuple(returned) if graph.returns_tuple else returned[0]

    def __repr__(self) -> str:
        return f"<distributed {self._splitter.kernel.name}>"


def distribute(
    kernel: Kernel,
    *,
    workers: int | None = None,
    gpu: bool = True,
    fpga: bool | dict[str, Any] = False,
    dask: Any = None,
    scheduler: Literal["tuning", "fcfs", "exhaustive"] = "tuning",
    engine: Literal["auto", "numpy", "native"] = "auto",
    memory: float | None = None,
    timeout: float | None = None,
) -> Distributed:
    """The kernel, with each call split along its stream and shared among devices.

    They are `workers` CPU cores (by default all), every GPU that CuPy finds, and the workers of
    `dask`, a `Client` or a scheduler's address. With `fpga`, which may hold the keywords of
    `build`, simulated hardware takes one job. `memory` is the most bytes that a device may hold,
    and `timeout` the seconds after which one has hung.
    """
    if not isinstance(kernel, Kernel):
        raise InputError(
            f"{getattr(kernel, '__name__', kernel)!r} is not a kernel: declare its arguments "
            "with @streamhw.kernel(x=Stream(np.float32), ...)"
        )
    check_choices(scheduler, timeout)
    if not isinstance(fpga, bool | dict):
        raise InputError(f"fpga is {fpga!r}, but must be True, False or a dict of build options")
    options = None
    if fpga is not False:
        options = kernel.defaults | ({} if fpga is True else fpga)
    wanted = Wanted(workers, engine, gpu, options, dask=dask, memory=memory)
    return Distributed(kernel, wanted, scheduler, timeout)
