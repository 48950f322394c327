"""A design point for a trace: hardware for each of its units, side by side on one device."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from streamhw.api.design import ChainDesign, Design, GivenOptions
from streamhw.compiler.options import Options, overlaid
from streamhw.devices import Board, select
from streamhw.devices.dram import Dram
from streamhw.estimate.area import shares
from streamhw.estimate.point import Point
from streamhw.estimate.time import ChainJob, KernelJob, Time, time_of
from streamhw.operators.base import Cost
from streamhw.runtime.commands import BoundList
from streamhw.runtime.memory import DeviceArray
from streamhw.tools.traces.reader import TracedJob
from streamhw.tools.traces.units import TracedUnit
from streamhw.util.errors import InputError, KernelError

if TYPE_CHECKING:
    from streamhw.runtime.chain import ChainDriver
    from streamhw.runtime.driver import Driver

_WARM_UP_ITEMS = 4
_MOST_KEPT_INPUTS = 128


class _Modelled:
    """The time model of one unit, on the memory and at the clock that it is simulated with."""

    def __init__(self, point: Point, board: Board | None, word_bytes: int, mhz: float) -> None:
        self.point, self.word_bytes = point, word_bytes
        self._dram = dram = Dram.matching(word_bytes, mhz)
        clocked = replace(point, known_mhz=mhz)
        self._time = lru_cache(maxsize=4096)(lambda job: time_of(clocked, job, board, dram))


class KernelReplayer(_Modelled):
    """One kernel behind the DMA shell. A job's cycles include the driver's register accesses."""

    def __init__(self, unit: TracedUnit, board: Board | None, options: GivenOptions) -> None:
        self._kernel = unit.kernels[0]
        self._design = Design.of_graph(self._kernel.graph, **overlaid(unit.defaults, options))
        fold = unit.defaults.get("fold") or 1
        if unit.fold_is_by_beat and not options.get("fold") and isinstance(fold, int):
            beats = self._design.planner.usual_trip_count
            self._design = self._design.varied(
                fold=fold * beats if fold > 1 or beats == 1 else None
            )
        plan = self._design.plan
        word_bytes = self._design.point.bus.word_bytes
        super().__init__(self._design.point, board, word_bytes, plan.target.mhz)
        self._loaded: list[bytes] | None = None

    def modelled(self, job: TracedJob) -> Time:
        return self._time(KernelJob(job.length, job.result_bytes, loads_parameters=False))

    def simulated(self, job: TracedJob) -> int:
        simulator: Any = self._driver.backend
        before = simulator.cycles
        # A job whose check fails has still taken its time.
        self._driver.submit(*job.arguments()).counters  # noqa: B018
        self._loaded = self._parameters(job)
        return int(simulator.cycles - before)

    def warm_up(self, previous: TracedJob) -> int:
        """Leaves the parameters of the job before in the hardware. Gives the cycles spent."""
        if self._loaded == self._parameters(previous):
            return 0
        with suppress(ValueError, IndexError):  # The kernel refuses so short a stream.
            return self.simulated(previous._replace(length=min(previous.length, _WARM_UP_ITEMS)))
        return self.simulated(previous)

    def _parameters(self, job: TracedJob) -> list[bytes]:
        kept = zip(self._kernel.graph.ports, job.kept, strict=True)
        return [data for port, data in kept if not port.is_stream]

    @cached_property
    def _driver(self) -> "Driver":
        from streamhw.api.accelerator import simulated

        return simulated(self._design, memory=self._dram)


class ChainReplayer(_Modelled):
    """A chain, whose buffers stay in the board's memory and whose lists carry their parameters."""

    def __init__(self, unit: TracedUnit, board: Board | None, options: GivenOptions) -> None:
        assert unit.kernel_set
        self._design = design = ChainDesign(unit.kernel_set, **options)
        super().__init__(design.point, board, design.plan.bus.word_bytes, design.point.mhz)
        members = design.kernel_set.members
        self._params = [[np.zeros(each.shape, each.dtype) for each in m.params] for m in members]
        # They stay in the device's memory from list to list, each input in a place of its own.
        self._zeros = lru_cache(maxsize=_MOST_KEPT_INPUTS)(
            lambda _, kind, length: DeviceArray.of(np.zeros((length, *kind.shape), kind.dtype))
        )

    def modelled(self, job: TracedJob) -> Time:
        assert job.call_list
        return self._time(ChainJob(job.call_list.commands))

    def simulated(self, job: TracedJob) -> int:
        assert job.call_list
        # On zeros: only the time of ordered scatters depends on the data.
        commands, kernels = job.call_list.commands, self._design.kernel_set
        streams = commands.streams(kernels)
        inputs = [self._zeros(at, *streams[at]) for at in range(len(commands.lengths))]
        params = [self._params[step.kernel] for step in commands.steps]
        before = self._driver.usage.cycles
        with suppress(*(error for graph in kernels.graphs for error in graph.errors)):
            self._driver.execute(BoundList(commands, inputs, params))
        return self._driver.usage.cycles - before

    def warm_up(self, previous: TracedJob) -> int:
        """A list leaves nothing on the chip."""
        return 0

    @cached_property
    def _driver(self) -> "ChainDriver":
        from streamhw.api.chain import chain_driver
        from streamhw.sim.system import timing_simulator

        return chain_driver(self._design, timing_simulator(self._design.rtl, self._dram))


Replayer = KernelReplayer | ChainReplayer


class Machine:
    """`options` are those of `streamhw.build`, and hold for every unit."""

    def __init__(self, units: list[TracedUnit], **options: Unpack[GivenOptions]) -> None:
        if not units:
            raise InputError("the trace has no kernel calls")
        placed = (unit.defaults for unit in units if {"device", "board"} & set(unit.defaults))
        shared = Options.of(next(placed, {}), {**options})
        options["device"], options["board"] = shared.device, shared.board
        self.device, self.board = select(shared.device, shared.board)
        # Naming a usual board gives the simulated hardware the bus that is modelled.
        options["board"] = self.board
        self.units = units
        self.replayers: dict[int, Replayer] = {}
        for unit in units:
            try:
                kind = ChainReplayer if unit.kernel_set else KernelReplayer
                self.replayers[unit.number] = kind(unit, self.board, options)
            except (InputError, KernelError) as error:
                raise InputError(f"{unit.name}: {error}") from error
        points = [replayer.point for replayer in self.replayers.values()]
        self.cost = sum((point.cost for point in points), Cost())
        # Each unit's clock suffers from how full the whole device is.
        together = [replace(point, known_cost=self.cost) for point in points]
        self.mhz = min(point.mhz for point in together)
        # Each has its own shell, and they share the board's controller and platform.
        others = (each.system_parts[part] for each in points[1:] for part in ("core", "shell"))
        self.system = sum(others, points[0].system)
        self.fits = max(shares(self.system, self.device).values()) <= 1

    def modelled(self, job: TracedJob) -> Time:
        """Its cycles hold at any clock, and so does its time on the link."""
        return self.replayers[job.unit.number].modelled(job)
