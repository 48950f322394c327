"""A chain's program, followed instruction by instruction through the sequencer's queues."""

from streamhw.compiler.chains.plan import QUEUE_DEPTH, ChainPlan
from streamhw.compiler.schedule.plan import Plan
from streamhw.compiler.schedule.timing import call_cycles
from streamhw.runtime.programs import ChainProgram, Instruction, Op
from streamhw.util.integers import ceil_div

#: Cycles that the RTL adds: through a reader, through a writer, from one transfer to the next,
#: and from the scratchpad to a kernel and back.
_READING, _WRITING = 14, 12
_BETWEEN_LOADS, _BETWEEN_STORES = 2, 5
_ROUND_TRIP = 5
_MODELLED_TILES = 4
#: A longer sum's tail grows only with its logarithm.
_LONGEST_SUM = 4096


def program_cycles(
    chain: ChainPlan, program: ChainProgram, bytes_per_cycle: float, latency: int
) -> tuple[int, int, float, int]:
    """Its cycles in all, those of the FCAs alone and of the memory alone, and the bytes moved.

    It follows the first tiles through the three queues, and takes the rest to be like the last.
    """
    queues = _Queues(chain, program, bytes_per_cycle, latency)
    ends = [queues.run_tile(tile) for tile in range(min(program.tiles, _MODELLED_TILES))]
    pipelined = ends[-1]
    if program.tiles > len(ends):
        pipelined += (program.tiles - len(ends)) * (ends[-1] - ends[-3]) / 2
    read, written = program.traffic
    moving = max(max(read, written) / chain.bus.word_bytes, (read + written) / bytes_per_cycle)
    units = [chain.units[call.step.kernel] for call in program.calls]
    computing = program.tiles * program.rows * sum(unit.cycles_per_row for unit in units)
    # Final results come after the last tile, from a second array that runs once.
    lengths = (len(call.positions) for call in program.calls)
    ending = max(map(_epilogue, (unit.plan for unit in units), lengths)) + latency + _WRITING
    starting = 2 * (latency + _READING)
    return round(max(pipelined, starting + moving) + ending), computing, moving, read + written


def _epilogue(plan: Plan, length: int) -> int:
    if not plan.epilogue:
        return 0
    length = min(length, _LONGEST_SUM)
    writes = sum(region.size for region in plan.parameters)
    return call_cycles(plan, length) - writes - plan.main.beats(length) * plan.main.ii


class _Queues:
    """When each instruction starts and ends."""

    def __init__(
        self, chain: ChainPlan, program: ChainProgram, bytes_per_cycle: float, latency: int
    ) -> None:
        self._chain = chain
        self._program = program
        self._word_cycles = max(1, chain.bus.word_bytes / bytes_per_cycle)
        self._latency = latency + _READING
        self._dispatched = float(self._latency)
        self._starts: dict[Op, list[float]] = {op: [] for op in Op}
        self._ends: dict[Op, list[float]] = {op: [] for op in Op}
        #: When each call writes its first row, and when the last one had read all of its own.
        self._first_rows: list[float] = []
        self._issued = 0.0

    def run_tile(self, tile: int) -> float:
        for each in self._program.instructions:
            self._dispatch(each)
            start, end = self._call(each) if each.op is Op.CALL else self._transfer(each, tile)
            self._starts[each.op].append(start)
            self._ends[each.op].append(end)
        return max(ends[-1] for ends in self._ends.values() if ends)

    def _dispatch(self, each: Instruction) -> None:
        instructions = self._chain.instructions
        words = 1 + (instructions.held_words[each.call.step.kernel] if each.op is Op.CALL else 0)
        cycles = max(1, instructions.word_bytes / self._chain.bus.word_bytes * self._word_cycles)
        room = _before(self._starts[each.op], QUEUE_DEPTH)
        self._dispatched = max(self._dispatched, room) + words * cycles

    def _call(self, each: Instruction) -> tuple[float, float]:
        unit, back = self._chain.units[each.call.step.kernel], each.back
        start = max(
            self._dispatched + 3,
            self._issued,
            _before(self._ends[Op.LOAD], back[Op.LOAD]),
            _before(self._ends[Op.STORE], back[Op.STORE]),
            _before(self._first_rows, back[Op.CALL]),
        )
        self._issued = max(
            start + self._program.rows * unit.cycles_per_row,
            _before(self._ends[Op.CALL], back[Op.CALL]),
        )
        # Results are written in the order of their calls, a row in each cycle.
        latency = unit.plan.main.latency + _ROUND_TRIP
        first = max(start + latency, _before(self._ends[Op.CALL], 0))
        self._first_rows.append(first)
        return start, max(self._issued + latency, first + self._program.rows)

    def _transfer(self, each: Instruction, tile: int) -> tuple[float, float]:
        ready = max(self._dispatched + 2, _before(self._ends[Op.CALL], each.back[Op.CALL]))
        words = ceil_div(each.size, self._chain.bus.word_bytes) * self._word_cycles
        cycles = max(words, self._program.rows)
        if each.once:
            cycles = each.size // 8 if each.op is Op.LOAD and tile == 0 else 0
        previous = _before(self._ends[each.op], 0)
        if each.op is Op.LOAD:
            return ready, max(ready + self._latency, previous) + cycles + _BETWEEN_LOADS
        return max(ready, previous), max(ready, previous) + cycles + _BETWEEN_STORES


def _before(times: list[float], back: int) -> float:
    return times[-1 - back] if back < len(times) else 0
