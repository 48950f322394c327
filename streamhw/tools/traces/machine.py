"""A design point for a trace: hardware for each of its units, side by side on one device."""

import math
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from streamhw.api.design import ChainDesign, Design
from streamhw.compiler.chains.program import programs_of
from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.interface.top import kernel_interface
from streamhw.compiler.options import Options
from streamhw.compiler.schedule.timing import call_cycles
from streamhw.devices import Board, load_board, load_device
from streamhw.devices.dram import Dram
from streamhw.estimate import area, chain_time, resources
from streamhw.estimate.clock import clock_mhz
from streamhw.operators.base import Cost
from streamhw.tools.traces.reader import TracedJob
from streamhw.tools.traces.units import TracedUnit
from streamhw.util.errors import InputError, KernelError

if TYPE_CHECKING:
    from streamhw.api.chain_backends import SimulatedBoard
    from streamhw.runtime.driver import Driver

#: The driver's register accesses around a job, and the interfaces' own latency.
_DRIVER_CYCLES = 120
#: Beyond this many beats, only the beats add to a call's cycles.
_MODELLED_BEATS = 64
_WARM_UP_ITEMS = 4


class KernelReplayer:
    """One kernel behind the DMA shell. A job's cycles include the driver's register accesses."""

    def __init__(self, unit: TracedUnit, options: dict[str, Any]) -> None:
        self._kernel = unit.kernels[0]
        self._design = Design.of_graph(self._kernel.graph, **{**unit.defaults, **options})
        self._plan = plan = self._design.plan
        self.plans = [plan]
        self.fcas, self.fold = plan.fcas, plan.fold
        self.word_bytes = kernel_interface(plan, BusOptions()).options.word_bytes
        self._dram = Dram.matching(self.word_bytes, plan.target.mhz)
        self._call_cycles = lru_cache(maxsize=4096)(lambda length: call_cycles(plan, length))
        self._loaded: list[bytes] | None = None

    @property
    def cost(self) -> Cost:
        return resources(self._plan)

    def link_bytes(self, job: TracedJob) -> int:
        written = job.result_bytes
        if written is None:
            written = self._kernel.result_bytes(job.length)
        return self._kernel.item_bytes * job.length + written

    def modelled(self, job: TracedJob) -> float:
        """With its parameters loaded, and no stall but for the bus's peak rate."""
        main = self._plan.main
        short = min(job.length, _MODELLED_BEATS * main.lanes)
        loading = sum(region.size for region in self._plan.parameters)
        further = (main.beats(job.length) - main.beats(short)) * main.ii
        computing = self._call_cycles(short) - loading + further
        waiting = _DRIVER_CYCLES + 2 * self._dram.cycles(self._dram.t_latency)
        return waiting + max(computing, self.link_bytes(job) / self.word_bytes)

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
        from streamhw.api.deployment import simulated

        return simulated(self._design, memory=self._dram)


class ChainReplayer:
    """A chain, whose buffers stay in the board's memory and whose lists carry their parameters."""

    def __init__(self, unit: TracedUnit, options: dict[str, Any]) -> None:
        assert unit.kernel_set
        self._design = design = ChainDesign(unit.kernel_set, **options)
        self.plans = [each.plan for each in design.plan.units]
        self.fcas, self.fold = design.lanes, design.fold
        self.word_bytes = design.plan.bus.word_bytes
        dram = Dram.matching(self.word_bytes, design.mhz)
        memory = chain_time.Memory(self.word_bytes, math.ceil(dram.cycles(dram.t_latency)))
        self._modelled = lru_cache(maxsize=4096)(
            lambda each: chain_time.model(design.plan, each, memory)
        )

    @property
    def cost(self) -> Cost:
        return self._design.cost

    def link_bytes(self, job: TracedJob) -> int:
        assert job.call_list
        programs = programs_of(self._design.plan, job.call_list.commands)
        return sum(chain_time.program_bytes(self._design.plan, each) for each in programs)

    def modelled(self, job: TracedJob) -> float:
        assert job.call_list
        return float(self._modelled(job.call_list.commands).cycles)

    def simulated(self, job: TracedJob) -> int:
        assert job.call_list
        return self._board.dry_run(job.call_list.commands).cycles

    def warm_up(self, previous: TracedJob) -> int:
        """A list leaves nothing on the chip."""
        return 0

    @cached_property
    def _board(self) -> "SimulatedBoard":
        from streamhw.api.chain_backends import SimulatedBoard

        return SimulatedBoard(self._design)


Replayer = KernelReplayer | ChainReplayer


class Machine:
    """`options` are those of `streamhw.build`, and hold for every unit."""

    def __init__(self, units: list[TracedUnit], board: str | None = None, **options: Any) -> None:
        if not units:
            raise InputError("the trace has no kernel calls")
        wanted = [options.get("device"), *(unit.defaults.get("device") for unit in units)]
        options["device"] = next(filter(None, wanted), Options().device)
        self.device = load_device(options["device"])
        name = board or self.device.board
        self.board: Board | None = load_board(name) if name else None
        self.units = units
        self.replayers: dict[int, Replayer] = {}
        for unit in units:
            try:
                kind = ChainReplayer if unit.kernel_set else KernelReplayer
                self.replayers[unit.number] = kind(unit, options)
            except (InputError, KernelError) as error:
                raise InputError(f"{unit.name}: {error}") from error

    @cached_property
    def cost(self) -> Cost:
        return sum((replayer.cost for replayer in self.replayers.values()), Cost())

    @property
    def shares(self) -> dict[str, float]:
        return area.shares(self.cost, self.device)

    @property
    def fits(self) -> bool:
        return area.fits(self.cost, self.device)

    @cached_property
    def mhz(self) -> float:
        plans = (plan for replayer in self.replayers.values() for plan in replayer.plans)
        return min(clock_mhz(plan, self.cost, self.shares["lut"]) for plan in plans)

    def link_seconds(self, job: TracedJob) -> float:
        """There and back. With no board, data moves for free."""
        if not self.board:
            return 0.0
        size = self.replayers[job.unit.number].link_bytes(job)
        return 2e-6 * self.board.link_microseconds + size / (1e9 * self.board.link_gb_per_second)
