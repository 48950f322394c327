"""A workload on real devices and in virtual time, and a kernel whose calls are shared so."""

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from threadpoolctl import threadpool_limits

from streamhw.api.design import GivenOptions
from streamhw.compiler.options import overlaid, parse_format
from streamhw.frontend import Kernel
from streamhw.frontend.arguments import ArgumentCheck
from streamhw.ir.fixed_point.formats import FixedFormat
from streamhw.tools.distribute.clocks import RealClock, VirtualClock
from streamhw.tools.distribute.devices import (
    DeviceRequest,
    FpgaWorker,
    Session,
    Worker,
    WorkerModel,
    query,
)
from streamhw.tools.distribute.history import History, Sample, fit, history_path
from streamhw.tools.distribute.jobs import Array, Stage, Unfit, Workload
from streamhw.tools.distribute.kernels import KernelWorkload, Splitter
from streamhw.tools.distribute.running import (
    NoDeviceFits,
    NoDeviceLeft,
    RunLog,
    check_choices,
    run_stages,
)
from streamhw.util.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

#: A device with no history is timed on batches that double until one takes this long.
_PROBE_SECONDS = 0.05


def execute(
    workload: Workload,
    devices: Sequence[Worker],
    history: History,
    scheduler: str = "tuning",
    timeout: float | None = None,
) -> tuple[list[Array], RunLog]:
    """Raises what the work itself would, once every device has."""
    clock = RealClock(devices)
    try:
        with _one_core_each():
            run = run_stages(workload.stages, clock, history, scheduler, timeout)
    except NoDeviceLeft:
        for error in clock.failures.values():
            if isinstance(error, workload.errors):
                raise error from None
        raise
    finally:
        history.save()
    started = time.perf_counter()
    results = workload.results()
    run.seconds += time.perf_counter() - started
    run.notes[:0] = workload.notes
    return results, run


@dataclass(frozen=True)
class ProjectedRun:
    run: RunLog
    #: The seconds that each device would take by itself, if it can run every stage.
    alone: dict[str, float]


def project(
    workload: Workload, devices: Sequence[Worker], history: History, scheduler: str = "tuning"
) -> ProjectedRun:
    """On models: the estimator's of the FPGA, and timings of the others."""
    by_name = {device.name: device for device in devices}

    @cache
    def model_of(name: str, stage: Stage) -> WorkerModel:
        device = by_name[name]
        return (
            device.model(stage)
            if isinstance(device, FpgaWorker)
            else _timed(device, stage, history)
        )

    def second_run(names: list[str], scheduler: str) -> RunLog:
        learned = History()
        for _ in range(1 if scheduler == "exhaustive" else 2):
            clock = VirtualClock(names, model_of)
            run = run_stages(workload.stages, clock, learned, scheduler, timeout=math.inf)
        return run

    with _one_core_each():
        run, alone = second_run(list(by_name), scheduler), {}
        for name in by_name:
            with suppress(NoDeviceFits):
                alone[name] = second_run([name], "tuning").seconds
    return ProjectedRun(run, alone)


def _one_core_each() -> AbstractContextManager[Any]:
    """The workers are the parallelism, so BLAS must start no threads of its own."""
    limits: AbstractContextManager[Any] = threadpool_limits(1)
    return limits


def _timed(device: Worker, stage: Stage, history: History) -> WorkerModel:
    limits, session = device.limits(stage), device.open(stage)
    record = history.record(device.identity, stage, session.method)
    try:
        record.samples = record.samples or _probed(session, stage, limits.jobs)
    except Exception as error:
        raise Unfit(f"timing it raised {type(error).__name__}: {error}") from error
    return WorkerModel(
        fit(record.samples).phases, limits, device.group, "its timings on this machine"
    )


def _probed(session: Session, stage: Stage, most: int) -> list[Sample]:
    samples: list[Sample] = []
    stage.begin()
    jobs = 1
    while True:
        held, phases = [call.arguments for call in stage.calls(range(jobs))], []
        for step in session.upload, session.compute, session.download:
            started = time.perf_counter()
            held = [step(each) for each in held]
            phases.append(time.perf_counter() - started)
        samples.append((jobs, tuple(phases)))
        if jobs == most or sum(phases) > _PROBE_SECONDS:
            return samples[-3:]
        jobs = min(2 * jobs, most)


class Distributed:
    """Called like its kernel. `last_run` then has `seconds`, `jobs` by device, and `notes`."""

    def __init__(
        self, kernel: Kernel, wanted: DeviceRequest, scheduler: str, timeout: float | None
    ):
        self._splitter = Splitter(kernel, wanted.engine)
        self._arguments = ArgumentCheck(kernel, self._splitter.traced)
        self._wanted, self._scheduler, self._timeout = wanted, scheduler, timeout
        self.last_run: RunLog | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        graph, given = self._splitter.graph, self._arguments.bound(args, kwargs)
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
    fpga: bool | GivenOptions = False,
    dask: "Client | str | None" = None,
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

    >>> import numpy as np, streamhw
    >>> total = streamhw.kernel(x=streamhw.Stream(np.int64))(lambda x: (x * x).sum())
    >>> shared = streamhw.distribute(total, workers=2, gpu=False, engine="numpy")
    >>> int(shared(np.arange(1000))), list(shared.last_run.jobs)
    (332833500, ['cpu0', 'cpu1'])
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
        options = overlaid(kernel.defaults, {} if fpga is True else fpga)
        if "format" in options and isinstance(parse_format(options["format"]), FixedFormat):
            raise InputError(
                "distribute splits a kernel, whose parts would not share their binary points: "
                "use a float format, or streamhw.build for fixed point"
            )
    wanted = DeviceRequest(workers, engine, gpu, options, dask=dask, memory=memory)
    return Distributed(kernel, wanted, scheduler, timeout)
