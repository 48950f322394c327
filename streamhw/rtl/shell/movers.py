"""Data movers: what brings a job's bytes to the adapter, by DMA or by AXI4-Stream ports."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.interface.layout import ArrayLayout
from streamhw.compiler.interface.registers import ERRORS, UNTIL_LAST
from streamhw.compiler.interface.top import Interface
from streamhw.rtl.axi.masters import DmaReader, DmaWriter, ReadArbiter, WriteArbiter
from streamhw.rtl.axi.signatures import join, members_of
from streamhw.rtl.blocks import delayed, strobe_after
from streamhw.rtl.shell.control import Registers, flags_of
from streamhw.rtl.streams import Words, fire, log2, pipe, popcount, scaled

_ENGINE_REGISTERS = ("length", "input_stalls", "output_stalls", "failed_check")
#: Cycles from the engine's end until its counts have been compared.
_SETTLING = 3
_JOB = wiring.Signature(
    {
        # A pulse, in whose cycle `length` and the arguments in `registers` hold.
        "begin": In(1),
        "length": In(32),
        "abort": In(1),
        # The engine has passed every packet. It has then worked on `items`.
        "ended": In(1),
        "items": In(32),
        # A level, which must be low from the cycle after `begin` until the job is over.
        "finished": Out(1),
        "errors": Out(flags_of(ERRORS)),
    }
)


class Mover(wiring.Component):
    """Passes exactly one packet on each of `sources` and `sinks` in a job, even a failed one.

    It has the data buses of the `interface`, and in `registers` those that are not the engine's.
    """

    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        self.layout, self.bus = layout, bus = interface.layout, interface.options
        others = {*_ENGINE_REGISTERS, *(each.label for each in layout.results)}
        own = (each for each in interface.registers if each.name not in others)
        super().__init__(
            {
                "job": Out(_JOB),
                "registers": In(Registers(own)),
                "sources": Out(Words(bus.word_bytes)).array(len(layout.inputs)),
                "sinks": In(Words(bus.word_bytes)).array(len(layout.outputs)),
                **members_of(*interface.data_buses),
            }
        )

    def _register(self, name: str) -> Value:
        return getattr(self.registers, name)

    def _count_bytes(self, m: Module) -> None:
        """The counts are two cycles behind."""
        for array, words in zip(self.layout.moved, (*self.sources, *self.sinks), strict=True):
            count = self._register(array.bytes_register)
            kept = Signal(self.bus.word_bytes, name=f"{array.label}_kept")
            m.d.sync += [
                kept.eq(Mux(fire(words), words.p.keep, 0)),
                count.eq(Mux(self.job.begin, 0, count + popcount(kept))),
            ]


class DmaMover(Mover):
    """AXI4 masters that read the inputs from memory, and write the results there.

    After any error, no burst is begun and no more results are kept; those under way finish.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job, layout = self.job, self.layout
        self._count_bytes(m)
        readers = [DmaReader(self.bus, array.element_bytes) for array in layout.inputs]
        writers = [DmaWriter(self.bus, array.element_bytes) for array in layout.outputs]
        self._share_ports(m, readers, writers)

        length = self._latched(m, job.length)
        unusable = []
        for array, reader, words in zip(layout.inputs, readers, self.sources, strict=True):
            m.submodules[f"read_{array.label}"] = reader
            pipe(m, reader.data, words)
            size = delayed(m, scaled(length, array.item_bytes))
            unusable.append(self._command(m, array, reader.command, size))
        for array, writer, words in zip(layout.outputs, writers, self.sinks, strict=True):
            m.submodules[f"write_{array.label}"] = writer
            pipe(m, words, writer.data)
            size = self._latched(m, self._register(array.capacity_register))
            unusable.append(self._command(m, array, writer.command, size))

        stop = Signal()
        m.d.sync += stop.eq(~job.begin & (stop | job.abort | job.errors.as_value().any()))
        units: list[DmaReader | DmaWriter] = [*readers, *writers]
        m.d.comb += [each.stop.eq(stop) for each in units]
        m.d.comb += [
            job.errors.read.eq(Cat(reader.error for reader in readers).any()),
            job.errors.write.eq(Cat(writer.error for writer in writers).any()),
            job.errors.overflow.eq(Cat(writer.overflow for writer in writers).any()),
            job.errors.buffer.eq(strobe_after(m, job.begin, 2) & Cat(unusable).any()),
            job.finished.eq(job.ended & Cat(writer.idle for writer in writers).all()),
        ]
        return m

    def _latched(self, m: Module, argument: Value) -> Signal:
        copy = Signal(len(argument), name="latched", reset_less=True)
        with m.If(self.job.begin):
            m.d.sync += copy.eq(argument)
        return copy

    def _command(
        self, m: Module, array: ArrayLayout, command: stream.Interface, size: Value
    ) -> Value:
        """Offers the job's one command, once there has been time to refuse it. Says whether to."""
        address = self._latched(m, self._register(array.address_register))
        m.d.comb += [command.p.address.eq(address), command.p.size.eq(size)]
        is_due = strobe_after(m, self.job.begin, 2)
        m.d.sync += command.valid.eq(is_due | command.valid & ~fire(command))
        return address[: log2(array.element_bytes)].any() | size[self.bus.size_bits :].any()

    def _share_ports(self, m: Module, readers: list[DmaReader], writers: list[DmaWriter]) -> None:
        ways: list[tuple[str, Any, Sequence[ArrayLayout], list[Any]]] = [
            ("reads", ReadArbiter, self.layout.inputs, readers),
            ("writes", WriteArbiter, self.layout.outputs, writers),
        ]
        carriers = self.interface.carriers
        for master in self.interface.masters:
            for way, sharing, arrays, units in ways:
                pairs = zip(arrays, units, strict=True)
                if users := [unit for array, unit in pairs if carriers[array.label] is master]:
                    m.submodules[f"{master.name}_{way}"] = shared = sharing(self.bus, len(users))
                    for user, port in zip(users, shared.ports, strict=True):
                        wiring.connect(m, user.axi, port)
                    join(m, getattr(self, master.name), shared.axi)


class StreamMover(Mover):
    """An AXI4-Stream port for each input and each result.

    TLAST frames the data, and `length` only checks it; but a job of length 0 takes no packets.
    An input's TKEEP must be all ones before TLAST, and there mark the lowest bytes, or none. Any
    other packet is still taken up to its TLAST, and flags the job. Outputs keep the same rule.
    """

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job = self.job
        self._count_bytes(m)
        ports = {label: getattr(self, bus.name) for label, bus in self.interface.carriers.items()}
        unpacked = [
            self._admit(m, ports[array.label], words)
            for array, words in zip(self.layout.inputs, self.sources, strict=True)
        ]
        for array, words in zip(self.layout.outputs, self.sinks, strict=True):
            port = ports[array.label]
            m.d.comb += [port.tvalid.eq(words.valid), words.ready.eq(port.tready)]
            m.d.comb += Cat(port.tdata, port.tkeep, port.tlast).eq(words.p)

        length = Signal(32, reset_less=True)
        with m.If(job.begin):
            m.d.sync += length.eq(job.length)
        is_stated = (length != UNTIL_LAST) | self.layout.needs_length
        misfits = [delayed(m, is_stated & (length != job.items))]
        misfits += [self._misfits(m, array) for array in self.layout.inputs]
        settled = Signal(_SETTLING)
        m.d.sync += settled.eq(Mux(job.ended, Cat(1, settled), 0))
        m.d.comb += [
            job.finished.eq(job.ended & settled[-1]),
            job.errors.length.eq(Cat(unpacked).any() | job.finished & Cat(misfits).any()),
        ]
        return m

    def _admit(self, m: Module, port: Any, words: stream.Interface) -> Value:
        """Lets one packet in, and gives a strobe for each word that is not packed."""
        job = self.job
        is_open, is_cut = Signal(), Signal()
        m.d.comb += [
            port.tready.eq(is_open & ~is_cut & words.ready),
            words.valid.eq(is_open & (is_cut | port.tvalid)),
            words.p.data.eq(Mux(is_cut, 0, port.tdata)),
            words.p.keep.eq(Mux(is_cut, 0, port.tkeep)),
            words.p.last.eq(is_cut | port.tlast),
        ]
        with m.If(fire(words) & words.p.last):
            m.d.sync += is_open.eq(0)
        with m.If(job.abort):
            m.d.sync += is_cut.eq(1)
        with m.If(job.begin):
            m.d.sync += [is_open.eq(1), is_cut.eq(job.length == 0)]
        keep = words.p.keep
        has_gap = Mux(words.p.last, (keep[1:] & ~keep[:-1]).any(), ~keep.all())
        return delayed(m, fire(words) & has_gap, reset=True)

    def _misfits(self, m: Module, array: ArrayLayout) -> Value:
        """Whether an input brought other bytes than those of the items that were worked on."""
        count = self._register(array.bytes_register)
        expected = delayed(m, scaled(self.job.items, array.item_bytes)[: len(count)])
        return delayed(m, count != expected)
