"""The two ends of a call: rows go from the scratchpad to a kernel, and its results come back."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from streamhw.chains.hardware.job import Job
from streamhw.chains.hardware.socket import Socket
from streamhw.chains.instructions import Op
from streamhw.hardware.pieces import chosen, delayed
from streamhw.system.words import Stage, moves


class Issuer(wiring.Component):
    """Reads a row in every cycle, with no gap between one call and the next.

    A call may begin while the one that makes its operand is still running: each row waits only
    for the same row of that call.
    """

    def __init__(self, job: Job, sockets: Sequence[Socket]) -> None:
        self._job = job
        self._sockets = sockets
        super().__init__(
            {
                "calls": In(stream.Signature(job.call)),
                "held": In(stream.Signature(job.held_word)),
                "begun": Out(stream.Signature(job.results)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job, call = self._job, self.calls.p
        row = Signal.like(job.last_row, reset_less=False)
        lead = job.lead(Op.CALL, call.calls)
        may_read = Cat(
            self.calls.valid,
            job.has_done(Op.LOAD, call.loads),
            job.has_done(Op.STORE, call.stores),
            ~lead[-1] | lead.all() & (job.rows_written > row),
            self.begun.ready | row.any(),
        ).all()
        advances, reading = Signal(), Signal()
        m.d.comb += [
            reading.eq(may_read & advances),
            self.calls.ready.eq(reading & (row == job.last_row)),
            self.begun.valid.eq(reading & (row == 0)),
            *(self.begun.p[name].eq(call[name]) for name in job.results.members),
        ]
        with m.If(reading):
            m.d.sync += row.eq(Mux(self.calls.ready, 0, row + 1))

        def later(value: Value, stages: int, reset: bool = False) -> Value:
            with m.If(advances):
                return delayed(m, value, stages, reset=reset)

        operands = {}
        for number, port in enumerate(job.chain.scratchpad.ports):
            bank, slot = call[f"bank{number}"], call[f"operand{number}"]
            rows = [
                job.memories.read(m, each, reading & (bank == at), slot, row)
                for at, each in enumerate(port.banks, start=1)
            ]
            operands[port] = later(chosen(later(bank, 1), [Const(0, port.row_bits), *rows]), 1)
        valid, unit = later(reading, 2, reset=True), later(call.unit, 2)
        held, is_taken = self._gather_held(m), Signal()
        m.d.comb += [
            advances.eq(~valid | is_taken),
            held.ready.eq(is_taken & later(self.calls.ready, 2)),
        ]
        for number, socket in enumerate(self._sockets):
            ports = job.chain.scratchpad.ports_of[number]
            m.d.comb += [
                *map(Signal.eq, socket.operands, (operands[port] for port in ports)),
                socket.held.eq(held.p),
                socket.rows.valid.eq(valid & held.valid & (unit == number)),
            ]
        m.d.comb += is_taken.eq(Cat(moves(socket.rows) for socket in self._sockets).any())
        return m

    def _gather_held(self, m: Module) -> Any:
        """The next call's values are gathered while those of this one are in use."""
        count, word = max(self._job.chain.instructions.held_words), self.held.p
        words = [Signal.like(word.data, reset_less=True, name=f"held{at}") for at in range(count)]
        m.submodules.in_use = in_use = Stage(count * len(word.data))
        place = Signal(range(count))
        m.d.comb += [in_use.input.p.eq(Cat(words)), self.held.ready.eq(~in_use.input.valid)]
        with m.If(moves(in_use.input)):
            m.d.sync += in_use.input.valid.eq(0)
        with m.If(moves(self.held)):
            m.d.sync += [place.eq(Mux(word.last, 0, place + 1)), in_use.input.valid.eq(word.last)]
            for at, register in enumerate(words):
                with m.If(place == at):
                    m.d.sync += register.eq(word.data)
        return in_use.output


class Retirer(wiring.Component):
    """Writes results in the order of their calls. A kernel that is early waits with its own."""

    def __init__(self, job: Job, sockets: Sequence[Socket]) -> None:
        self._job = job
        self._sockets = sockets
        super().__init__({"begun": In(stream.Signature(job.results))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job, call, scratchpad = self._job, self.begun.p, self._job.chain.scratchpad
        for number, socket in enumerate(self._sockets):
            m.d.comb += socket.results.ready.eq(self.begun.valid & (call.unit == number))
        arrives = Cat(moves(socket.results) for socket in self._sockets).any()
        row = Signal.like(job.last_row, reset_less=False)
        m.d.comb += self.begun.ready.eq(arrives & (row == job.last_row))
        with m.If(arrives):
            m.d.sync += row.eq(Mux(self.begun.ready, 0, row + 1))

        # The write itself comes a cycle later, and the counts follow it.
        m.d.sync += job.rows_written.eq(row)
        ended = delayed(m, self.begun.ready, reset=True)
        m.d.sync += job.done[Op.CALL].eq(job.done[Op.CALL] + ended)
        for number, bank in enumerate(scratchpad.computed):
            writing: Value = Const(0)
            value: Value | None = None
            for unit, (socket, banks) in enumerate(
                zip(self._sockets, scratchpad.banks_of, strict=True)
            ):
                if bank in banks:
                    own = socket.results.p[f"result{banks.index(bank)}"]
                    value = own if value is None else Mux(call.unit == unit, own, value)
                    writing |= moves(socket.results)
            slot, data = delayed(m, call[f"result{number}"]), delayed(m, value)
            job.memories.write(
                m, bank, delayed(m, writing, reset=True), slot, job.rows_written, data
            )
        return m
