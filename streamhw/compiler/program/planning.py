"""Plans a program for so many FCAs: its engines, its tasks and its memory."""

from dataclasses import replace

from streamhw.compiler.choices import Room, Schedule
from streamhw.compiler.program.banks import banks_of
from streamhw.compiler.program.engines.dataflow import RowPlanner
from streamhw.compiler.program.engines.planner import EnginePlanner, Resources
from streamhw.compiler.program.engines.products import ProductPlanner
from streamhw.compiler.program.engines.stencils import StencilPlanner
from streamhw.compiler.program.engines.transposer import TransposerPlanner
from streamhw.compiler.program.passes import nests
from streamhw.compiler.program.passes.loops import sweeps
from streamhw.compiler.program.passes.merging import merge_tasks
from streamhw.compiler.program.plan import (
    ProgramPlan,
)
from streamhw.compiler.program.sequencing import Sequencer
from streamhw.compiler.program.striping import striping_of
from streamhw.ir.program import statements as s
from streamhw.ir.program.verifier import verify
from streamhw.operators.base import Target

#: In the order of their claims on statements and on the block RAM.
ENGINES: tuple[type[EnginePlanner], ...] = (
    StencilPlanner,
    RowPlanner,
    ProductPlanner,
    TransposerPlanner,
)
_ANY_SCHEDULE, _SMALL_ROOM = Schedule(), Room()


def plan_of(
    program: s.Program,
    fcas: int,
    fold: int,
    target: Target,
    schedule: Schedule = _ANY_SCHEDULE,
    room: Room = _SMALL_ROOM,
) -> ProgramPlan:
    """For a program that has been through all the passes."""
    given = Resources(program, fcas, fold, target, schedule, room)
    planners = [kind(given) for kind in ENGINES]
    for planner in planners:
        program = planner.rewritten(program)
    program = merge_tasks(program, given.ordinary, fcas, schedule)
    program = sweeps.swept(program, given.lanes, given.standby, schedule)
    beats = sweeps.beats_of(schedule)
    program = nests.tile(program, given.lanes, beats)
    verify(program)
    on_engines = [task for planner in planners for task in planner.tasks(program)]
    banks = banks_of(program, on_engines, given)
    plan = Sequencer(program, given.lanes, fold, target, on_engines, given.standby, banks).plan()
    channels, port_bits = striping_of(plan, schedule, room)
    return replace(plan, fcas=fcas, channels=channels, port_bits=port_bits, sweep_beats=beats)
