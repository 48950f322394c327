"""Runs command lists on a chain's RTL in simulation, or as native code."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from streamhw.api.chain_calls import Buffer, Params, resolved
from streamhw.api.design import ChainDesign
from streamhw.compiler.chains import image
from streamhw.compiler.chains.graph import ZEROS, CommandList
from streamhw.compiler.chains.image import Bytes, Tiling
from streamhw.compiler.chains.plan import Op
from streamhw.compiler.chains.program import Instruction, Program, Usage, counts, programs_of
from streamhw.compiler.interface.registers import ERRORS
from streamhw.compiler.passes import run_passes
from streamhw.ir.cpu import Function, compile_cpu
from streamhw.ir.graph import Graph
from streamhw.sim.system import Dram, Ideal, SystemSimulator
from streamhw.sim.verilator import blocks_of
from streamhw.util.errors import StreamhwError
from streamhw.util.progress import log


class JobError(StreamhwError):
    """The hardware stopped a job."""


class _Space:
    """Some of the board's memory, which goes back to its pool when nothing refers to it."""

    def __init__(self, pool: list[Any], block: Any, size: int) -> None:
        self._pool, self._block, self._size = pool, block, size
        self.address: int = block.address

    def write(self, data: Bytes) -> None:
        self._block.write(data)

    def read(self) -> Bytes:
        data: Bytes = self._block.read(self._size)
        return data

    def __del__(self) -> None:
        self._pool.append(self._block)


class SimulatedBoard:
    """By default its memory is DRAM whose peak rate is that of the bus."""

    def __init__(self, design: ChainDesign, memory: Ideal | Dram | None = None, seed: int = 0):
        self._design, self._plan = design, design.plan
        self._registers = design.rtl.interface.registers
        self.system = self._connect(memory, seed)
        self.usage = Usage()
        self._pools: dict[int, list[Any]] = defaultdict(list)
        self._encoded = lru_cache(maxsize=4096)(partial(image.encoded, self._plan))
        self._counts = lru_cache(maxsize=4096)(partial(counts, self._plan))
        self._in_use: object = None
        self._write(global_interrupt_enable=1, interrupt_enable=1)

    def run(
        self, commands: CommandList, inputs: Sequence[Buffer], params: Params
    ) -> dict[int, Buffer]:
        """The kept values. Each goes to fresh memory, so a list that fails changes nothing."""
        self._come_to_rest()
        values = dict(enumerate(inputs))
        for program in programs_of(self._plan, commands):
            values |= self._run_job(program, values, params)
        self.usage += self._counts(commands)
        return {value: values[value] for value in commands.keep}

    def dry_run(self, commands: CommandList) -> Usage:
        """What a list takes, measured on zeros. Only ordered scatters' time depends on the data."""
        kernel_set = self._plan.kernel_set
        streams = commands.streams(kernel_set)
        inputs = [
            Buffer.of(np.zeros((length, *streams[at][0].shape), streams[at][0].dtype))
            for at, length in enumerate(commands.lengths)
        ]
        members = (kernel_set.members[step.kernel] for step in commands.steps)
        params = [[np.zeros(port.shape, port.dtype) for port in each.params] for each in members]
        before, self.usage = self.usage, Usage()
        with suppress(*(error for graph in kernel_set.graphs for error in graph.errors)):
            self.run(commands, inputs, params)
        usage, self.usage = self.usage, before + self.usage
        return usage

    def _connect(self, memory: Ideal | Dram | None, seed: int) -> SystemSimulator:
        design, rtl = self._design, self._design.rtl
        return SystemSimulator(
            rtl.verilog + rtl.models,
            rtl.interface,
            blocks=[block for core in rtl.cores for block in blocks_of(core)],
            memory=memory or Dram.matching(design.plan.bus.word_bytes, design.point.mhz),
            seed=seed,
        )

    def _run_job(
        self, program: Program, values: dict[int, Buffer], params: Params
    ) -> dict[int, Buffer]:
        template, gaps = self._encoded(program)
        text = bytearray(template)
        spaces = []
        for each, gap in zip(program.instructions, gaps, strict=True):
            unit, space = self._plan.units[each.call.step.kernel], None
            if each.op is Op.CALL:
                arrays = resolved(params[each.call.number], values)
                filling = image.held_values(unit, arrays, each.call.positions)
            else:
                space = self._space_for(program, each, values, params)
                filling = space.address.to_bytes(8, "little")
            text[gap : gap + len(filling)] = filling
            spaces.append(space)
        self._execute(program, self._uploaded(np.frombuffer(text, np.uint8)), len(text), spaces)
        made: dict[int, Buffer] = {}
        for each, space in zip(program.instructions, spaces, strict=True):
            if each.op is Op.STORE and space:
                made |= self._stored(program, each, space)
        return made

    def _space_for(
        self, program: Program, transfer: Instruction, values: dict[int, Buffer], params: Params
    ) -> _Space:
        call = transfer.call
        if transfer.value is None and transfer.op is Op.LOAD:
            unit, arrays = (
                self._plan.units[call.step.kernel],
                resolved(params[call.number], values),
            )
            return self._uploaded(image.parameter_writes(unit, arrays, len(call.positions)))
        if transfer.value is None:
            return self._allocated(transfer.size)
        tiling = self._tiling(program, transfer)
        if transfer.op is Op.STORE:
            return self._allocated(tiling.nbytes)
        buffer = values[transfer.value]
        if tiling not in buffer.copies:
            if len(buffer.copies) > 1:
                buffer.copies.popitem()
            buffer.copies[tiling] = self._uploaded(tiling.packed(buffer.array))
        space: _Space = buffer.copies[tiling]
        return space

    def _tiling(self, program: Program, transfer: Instruction) -> Tiling:
        instructions = self._plan.instructions
        if transfer.op is Op.LOAD:
            endpoint, positions = (
                instructions.destinations[transfer.endpoint],
                transfer.call.positions,
            )
        else:
            assert transfer.value is not None
            endpoint = instructions.sources[transfer.endpoint]
            positions = program.job.made[transfer.value] or range(0)
        return Tiling.of(self._plan, program, endpoint, positions)

    def _stored(self, program: Program, store: Instruction, space: _Space) -> dict[int, Buffer]:
        step = store.call.step
        if store.value is None:
            finals = image.final_results(self._plan.units[step.kernel], self._downloaded(space))
            return {step.results[at]: Buffer.of(array) for at, array in finals.items()}
        tiling = self._tiling(program, store)
        buffer = Buffer(
            tiling.kind, len(tiling.positions), lambda: tiling.unpacked(self._downloaded(space))
        )
        buffer.copies[tiling] = space
        return {store.value: buffer}

    def _execute(self, program: Program, text: _Space, size: int, used: object) -> None:
        before = self.system.traffic
        self.system.write_register(
            self._registers["program_address"].offset + 4, text.address >> 32
        )
        self._write(program_address=text.address & 0xFFFF_FFFF, program_size=size)
        # The hardware may write to these until it has stopped, even if we are interrupted.
        self._in_use = text, used
        self._write(tiles=program.tiles, last_row=program.rows - 1, control=1)
        errors = self._wait()
        after = self.system.traffic
        low, high = (
            self.system.read_register(self._registers["cycles"].offset + at) for at in (0, 4)
        )
        self.usage += Usage(
            cycles=high << 32 | low,
            bytes_read=after.bytes_read - before.bytes_read,
            bytes_written=after.bytes_written - before.bytes_written,
        )
        if reasons := [flag.summary for flag in ERRORS.flags if errors >> flag.bit & 1]:
            raise JobError(" ".join(["The job was stopped.", *reasons]))

    def _wait(self) -> int:
        self.system.wait()
        self._write(interrupt_status=1)
        self._in_use = None
        return self.system.read_register(self._registers["errors"].offset)

    def _come_to_rest(self) -> None:
        """After Ctrl-C, the job that was running is still there."""
        if self._in_use:
            self._write(control=1 << self._registers["control"].bit("abort"))
            self._wait()

    def _write(self, **values: int) -> None:
        for name, value in values.items():
            self.system.write_register(self._registers[name].offset, value)

    def _allocated(self, size: int) -> _Space:
        """In powers of two, so that blocks are used again."""
        room = max(self._plan.bus.word_bytes, 1 << (size - 1).bit_length())
        pool = self._pools[room]
        return _Space(pool, pool.pop() if pool else self.system.allocate(room), size)

    def _uploaded(self, data: Bytes) -> _Space:
        space = self._allocated(len(data))
        space.write(data)
        self.usage += Usage(link_bytes=len(data))
        return space

    def _downloaded(self, space: _Space) -> Bytes:
        data = space.read()
        self.usage += Usage(link_bytes=len(data))
        return data


# Runs command lists on the CPU: each kernel's graph as native code, on whole arrays.


class NativeBoard:
    """It counts lists and calls, and no cycles or bytes."""

    def __init__(self, design: ChainDesign) -> None:
        self._members = design.kernel_set.members
        self._functions = [
            _compiled(run_passes(member.graph, "format", "narrow", options))
            for member, options in zip(self._members, design.kernel_options, strict=True)
        ]
        self.usage = Usage()

    def run(
        self, commands: CommandList, inputs: Sequence[Buffer], params: Params
    ) -> dict[int, Buffer]:
        values = dict(enumerate(inputs))
        last_use = {v: step for step in commands.steps for v in (*step.streams, *step.totals)}
        for value in (ZEROS, *commands.keep):
            last_use.pop(value, None)
        for step, given in zip(commands.steps, params, strict=True):
            member, length = self._members[step.kernel], values[max(step.streams)].length or 0
            streams = (
                np.zeros((length, *kind.shape), kind.dtype) if at == ZEROS else values[at].array
                for at, kind in zip(step.streams, member.stream_kinds, strict=True)
            )
            constants = iter(resolved(given, values))
            arrays = [next(streams if port.is_stream else constants) for port in member.graph.ports]
            results = map(np.asarray, self._functions[step.kernel](arrays))
            values.update(zip(step.results, map(Buffer.of, results), strict=True))
            for value in (*step.streams, *step.totals):
                if last_use.get(value) is step:
                    values.pop(value, None)
        self.usage += Usage(lists=1, calls=len(commands.steps))
        return {value: values[value] for value in commands.keep}


def _compiled(graph: Graph) -> Function:
    # NumPy's own functions would round unlike the hardware.
    function, _, why = compile_cpu(graph, ("native", "interpreter"))
    if why:
        log.warning("%s runs in the interpreter, as it has no native code: %s", graph.name, why)
    return function
