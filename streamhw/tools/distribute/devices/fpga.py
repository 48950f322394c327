"""The FPGA: generated hardware behind its generated driver, in simulation; and its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from streamhw.api.design import Design
from streamhw.compiler.options import Options
from streamhw.compiler.passes import run_passes
from streamhw.compiler.schedule.timing import call_cycles
from streamhw.devices import Board, board_for
from streamhw.estimate.time import KernelJob, Time, time_of
from streamhw.ir.graph import Graph
from streamhw.tools.distribute.devices.base import Session, Worker, WorkerModel
from streamhw.tools.distribute.history import Phases
from streamhw.tools.distribute.jobs import Array, Stage, Unfit
from streamhw.tools.distribute.slots import Limits
from streamhw.util.errors import KernelError, StreamhwError
from streamhw.util.wording import counted

if TYPE_CHECKING:
    from streamhw.rtl.shell.top import KernelSystem

#: Of the one job that it gets by default. More would keep the other devices waiting.
MOST_SIMULATED_CYCLES = 1_000_000
_DESIGNS_KEPT = 8


@dataclass(eq=False)
class FpgaWorker(Worker):
    """Simulation is slow, so in a real run it is dealt a fixed number of jobs."""

    #: The keywords of `streamhw.build`.
    options: dict[str, Any]
    #: Of each stage. With None, one small job of the last.
    jobs: int | None = None
    #: For the model. By default the part's usual one.
    board: Board | None = None

    kind = "fpga"

    def design(self, stage: Stage) -> Design:
        options = Options.of({"fold": "auto"}, self.options)
        try:
            return _design(stage.routine.hardware(), options)
        except KernelError as refusal:
            raise Unfit(f"its jobs cannot be built: {refusal.problem}") from None

    def limits(self, stage: Stage) -> Limits:
        if self.jobs == 0:
            raise Unfit("it was given no jobs")
        if self.jobs is None:
            if not stage.is_last:
                raise Unfit("by default it gets one job, of the last stage")
            plan, calls = self.design(stage).plan, stage.hardware_calls(1)
            cycles = sum(count * call_cycles(plan, length, 0) for count, length in calls)
            if cycles > MOST_SIMULATED_CYCLES:
                raise Unfit(
                    f"a job takes {cycles:,} cycles, which is slow to simulate. "
                    "Use smaller --blocks, or insist with --fpga-jobs 1"
                )
        return Limits.of(stage, self.memory, self.overlaps, reserved=self.jobs or 1)

    def open(self, stage: Stage) -> Session:
        """On a simulator of its own, since an interrupted call may still be using the last."""
        from streamhw.api.deployment import simulated

        design = self.design(stage)
        try:
            driver = simulated(_system(design))
        except StreamhwError as error:
            raise Unfit(str(error)) from None

        def hardware(arguments: Sequence[Array]) -> list[Array]:
            return [np.asarray(result) for result in driver(*arguments)]

        return Session("the generated driver, in simulation", stage.routine.on_fpga(hardware))

    def model(self, stage: Stage) -> WorkerModel:
        """By the estimator, with the driver's calls one after another in each phase."""
        design = self.design(stage)
        point = design.point
        if not point.fits:
            raise Unfit(f"by the model, the design does not fit {design.device.name}")
        board = self.board or board_for(design.device)
        origin = (
            f"the estimator: {counted(design.plan.fcas, 'FCA')} at {point.mhz:.0f} MHz on "
            f"{design.device.name}, {f'on {board.name}' if board else 'transfers free (no board)'}"
        )

        @cache
        def phases(jobs: int) -> Phases:
            calls = stage.hardware_calls(jobs)
            time = sum(
                (n * time_of(point, KernelJob(length), board) for n, length in calls), Time()
            )
            return time.link_in, time.execution, time.link_out

        return WorkerModel(phases, Limits.of(stage, self.memory, overlaps=True), origin=origin)


@lru_cache(_DESIGNS_KEPT)
def _design(graph: Graph, options: Options) -> Design:
    design = Design.of_graph(run_passes(graph, "order"), **vars(options))
    design.plan  # noqa: B018
    return design


@lru_cache(_DESIGNS_KEPT)
def _system(design: Design) -> "KernelSystem":
    from streamhw.api.deployment import system_of

    return system_of(design)
