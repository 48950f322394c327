"""Chooses the memory channels that a program's arrays are striped over."""

import math
from collections import defaultdict
from collections.abc import Iterator

from streamhw.compiler.choices import Room, Schedule
from streamhw.compiler.interface.bus import LEAST_PROGRAM_BITS, MOST_CHANNELS, WIDEST_WORD_BYTES
from streamhw.compiler.program.analysis.costs import Site, typical
from streamhw.compiler.program.plan import ProgramPlan
from streamhw.ir.program import statements as s
from streamhw.ir.program.indices import product
from streamhw.runtime.memory import STRIPING_SECONDS
from streamhw.util.errors import InputError

#: Twice the word doubles the movers, so it must gain more than this.
_WORTH = 1.15


def striping_of(plan: ProgramPlan, schedule: Schedule, room: Room) -> tuple[int, int]:
    """The channels, and the most bits of each one's port: the least that is nearly the fastest."""
    most = min(room.channels, MOST_CHANNELS)
    counts = [1 << power for power in range(most.bit_length())]
    if schedule.channels:
        counts, most = [*schedule.channels], most if room.link_bytes else MOST_CHANNELS
        if counts[0] > most or counts[0].bit_count() != 1:
            needs = f"needs a power of two up to {most}" + f" on {room.board}" * bool(room.board)
            needs = needs if most > 1 else f"{room.board} has one"
            raise InputError(f"the schedule has {counts[0]} channels, but {needs}")
    if counts == [1]:
        return 1, room.port_bits
    hertz, loads, moved = 1e6 * plan.target.mhz, list(_loads(plan)), _over_the_link(plan.program)
    rate = room.memory_bytes / room.channels / hertz

    def cycles(channels: int, bits: int) -> float:
        """Of the call. The host stripes what it sends, which only reuse on the board repays."""
        word, run = (channels * bits if channels > 1 else room.port_bits) / 8, 0.0
        for busy, widest, *ways in loads:
            # Unstriped, each stream can have a port of its own.
            through_a_port = max(widest, *ways) if channels > 1 else widest
            run += max(busy, through_a_port / word, sum(ways) / rate / channels)
        if schedule.channels or not room.link_bytes:
            return run
        each = hertz * (1 / room.link_bytes + STRIPING_SECONDS * (channels > 1))
        steps = run, *(size * each for size in moved)
        return max(steps) if plan.program.transfers.cut else sum(steps)

    times = {
        (channels, bits): cycles(channels, bits)
        for channels in counts
        for bits in (LEAST_PROGRAM_BITS << power for power in range(4))
        if bits <= max(room.port_bits, LEAST_PROGRAM_BITS)
        and channels * bits <= 8 * WIDEST_WORD_BYTES
    }
    good = (each for each, time in times.items() if time <= _WORTH * min(times.values()))
    channels, bits = min(good, key=lambda each: (each[0] > 1, math.prod(each), each[0]))
    return channels, bits if channels > 1 else room.port_bits


def _over_the_link(program: s.Program) -> tuple[float, float]:
    """The bytes that a call sends, and those that it fetches."""

    def size(array: s.ArrayData) -> float:
        return typical(product(array.layout.shape), program.examples) * array.dtype.itemsize

    given = [each for each in program.arguments.values() if isinstance(each, s.ArrayData)]
    back = [each for each in program.results if isinstance(each, s.ArrayData)]
    back += [each for each in given if each.layout.root in program.written]
    unsent = [program.arguments[name] for name in program.transfers.unsent]
    sent = sum(size(each) for each in given if each not in unsent)
    return sent, sum({each.layout.root: size(each) for each in back}.values())


def _loads(plan: ProgramPlan) -> Iterator[tuple[float, float, float, float]]:
    """For each task, its cycles if it never waited; the most bytes of any one stream or bank, which
    has the bus's word too; and the bytes that it reads from the board's memory, and writes there.
    """
    examples = plan.program.examples
    sites = dict(Site(examples).through(plan.program.body))

    def steps(statement: s.Statement) -> float:
        nests = (each for each in s.walk([statement]) if isinstance(each, s.Nest))
        return sum(sites[nest].total(*(n for _, n in nest.axes)) for nest in nests)

    for task in plan.own_tasks:
        row = typical(task.extents[0], examples)
        beats = steps(task.nest) / max(row, 1) * math.ceil(row / task.lanes)
        ports, ways = defaultdict[object, float](float), [0.0, 0.0]
        for stream in task.streams:
            is_write, banks = stream.mover.is_write, plan.banks_among(stream.buffers)
            # A reduction writes once for many beats.
            size = steps(task.nest) * stream.stride * (not (is_write and task.reduction))
            ports[(banks[0], is_write) if banks else stream.mover] += size
            ways[is_write] += size * (not banks)
        yield beats * task.ii, max(ports.values(), default=0), ways[0], ways[1]
    for run in plan.engine_tasks:
        engine, cycles = run.engine, steps(run.statement) / run.engine.steps_per_cycle
        movers = [[each for each in engine.beats if each.is_write == way] for way in (False, True)]
        read, written = (cycles * sum(map(engine.bytes_per_cycle, way)) for way in movers)
        yield cycles, cycles * max(map(engine.bytes_per_cycle, engine.beats)), read, written
