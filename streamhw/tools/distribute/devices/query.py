"""Finds the devices that a run may use."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from streamhw.compiler.options import Options
from streamhw.devices import Board, load_device
from streamhw.devices.gpus import find_gpus
from streamhw.tools.distribute.devices.base import ENGINES, CpuWorker, Worker
from streamhw.tools.distribute.devices.fpga import FpgaWorker
from streamhw.tools.distribute.devices.gpu import GpuWorker
from streamhw.tools.distribute.devices.remote import dask_workers
from streamhw.util.errors import InputError, ToolError
from streamhw.util.machine import core_count, processor_name
from streamhw.util.programs import find_program

MOST_WORKERS = 1024
#: Board files do not say how much memory a board has.
_FPGA_MEMORY = 256 << 20
#: The CPU workers' part of the host's memory. The rest is for the arrays and temporaries.
_SHARE_OF_HOST_MEMORY = 0.25


@dataclass(frozen=True)
class DeviceRequest:
    #: By default, one for each core.
    workers: int | None = None
    engine: str = "auto"
    gpu: bool = True
    #: The keywords of `streamhw.build`, or None for no FPGA.
    fpga: dict[str, Any] | None = None
    #: Of each stage. By default one small job in all, or every job if there is no other device.
    fpga_jobs: int | None = None
    board: Board | None = None
    #: A scheduler's address, or a `Client`.
    dask: Any = None
    #: A limit in bytes for every device, below its own.
    memory: float | None = None

    def __post_init__(self) -> None:
        workers, memory = 0 if self.workers is None else self.workers, self.memory
        if not isinstance(workers, Integral) or not 0 <= int(workers) <= MOST_WORKERS:
            raise InputError(f"workers is {workers!r}, but must be from 0 to {MOST_WORKERS:,}")
        if self.engine not in ENGINES:
            raise InputError(f"engine is {self.engine!r}: use one of {', '.join(ENGINES)}")
        if memory is not None and not (isinstance(memory, Real) and 0 < memory < math.inf):
            raise InputError(f"memory is {memory!r}, but must be a number above 0")


@dataclass
class Inventory:
    devices: list[Worker] = field(default_factory=list)
    #: For each kind that was wanted, why there is none.
    absent: dict[str, str] = field(default_factory=dict)


def host_memory() -> int:
    """A container may have less than its machine."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        return min(installed, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return installed


@contextmanager
def query(wanted: DeviceRequest) -> Iterator[Inventory]:
    found = Inventory()
    workers = core_count() if wanted.workers is None else wanted.workers
    for number in range(workers):
        memory = int(host_memory() * _SHARE_OF_HOST_MEMORY / workers)
        found.devices.append(CpuWorker(f"cpu{number}", processor_name(), memory, wanted.engine))
    if wanted.gpu:
        try:
            found.devices += map(GpuWorker.on, find_gpus())
        except ToolError as why:
            found.absent["gpu"] = str(why)
    with ExitStack() as stack:
        if wanted.dask is not None:
            remote = stack.enter_context(dask_workers(wanted.dask, wanted.engine))
            found.devices += remote
            found.absent |= {} if remote else {"dask": "the scheduler has no workers"}
        if wanted.fpga is not None:
            found.devices.append(_fpga(wanted, wanted.fpga, is_alone=not found.devices))
        for device in found.devices:
            device.memory = int(min(device.memory, wanted.memory or math.inf))
        yield found


def status_of(device: Worker) -> str:
    if not isinstance(device, FpgaWorker):
        return "ready"
    try:
        for program in "verilator", "make", "g++":
            find_program(program)
    except ToolError as error:
        return f"modelled only: {error}"
    return "ready"


def _fpga(wanted: DeviceRequest, options: dict[str, Any], is_alone: bool) -> FpgaWorker:
    part = load_device(Options.of({}, options).device)
    jobs = sys.maxsize if is_alone and wanted.fpga_jobs is None else wanted.fpga_jobs
    return FpgaWorker("fpga", f"simulated {part.name}", _FPGA_MEMORY, options, jobs, wanted.board)
