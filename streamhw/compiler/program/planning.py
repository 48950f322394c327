"""Plans a program for so many FCAs: its engines, its tasks and its memory."""

from dataclasses import replace

from streamhw.compiler.choices import Room, Schedule
from streamhw.compiler.program.banks import banks_of
from streamhw.compiler.program.engines import dataflow, stencils
from streamhw.compiler.program.engines.products import product_tasks
from streamhw.compiler.program.engines.transposer import Transposing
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

#: Other work reuses nothing, so a port's word is as much as it can take in a cycle.
_MOST_LANES_BESIDE_AN_ENGINE = 16
MOST_LANES = 128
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
    pipelines = stencils.pipelines_of(program, fcas, fold, target, schedule, room)
    has_engine = pipelines or products_of(program)
    lanes = min(fcas, _MOST_LANES_BESIDE_AN_ENGINE if has_engine else MOST_LANES)
    narrower = stencils.standby_lanes(pipelines)
    rows = dataflow.row_pipelines_of(program, narrower, fcas, fold, target, schedule, room)
    narrower |= dataflow.standby_lanes(rows)
    ordinary = set(s.walk(program.body)) - narrower.keys()
    program, counters = stencils.blocked(program, pipelines)
    program, once = dataflow.with_pipelines(program, rows)
    program = merge_tasks(program, ordinary, fcas, schedule)
    transposing = Transposing(program.examples, lanes, schedule)
    program = sweeps.swept(transposing.with_copies(program), lanes, narrower, schedule)
    beats = sweeps.beats_of(schedule)
    program = nests.tile(program, lanes, beats)
    verify(program)
    engine_tasks = [
        *product_tasks(products_of(program), program.examples, fcas, fold, target, schedule, room),
        *stencils.stencil_tasks(program, counters),
        *dataflow.row_tasks(program, once),
        *transposing.tasks(program, target.mhz, room),
    ]
    banks = banks_of(program, [each.statement for each in engine_tasks], lanes, schedule, room)
    plan = Sequencer(program, lanes, fold, target, engine_tasks, narrower, banks).plan()
    channels, port_bits = striping_of(plan, schedule, room)
    return replace(plan, fcas=fcas, channels=channels, port_bits=port_bits, sweep_beats=beats)


def products_of(program: s.Program) -> list[s.Reduce]:
    return [each for each in s.walk(program.body) if isinstance(each, s.Reduce) and each.grouping]
