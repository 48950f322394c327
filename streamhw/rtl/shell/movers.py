"""Data movers: what brings a job's bytes to the adapter, by DMA or by AXI4-Stream ports."""

from collections.abc import Mapping, Sequence
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Member, Out

from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.interface.layout import Array, Layout
from streamhw.compiler.interface.registers import ERRORS, UNTIL_LAST, Register
from streamhw.rtl.axi.masters import Reader, Writer
from streamhw.rtl.axi.sharing import ReadSharing, WriteSharing
from streamhw.rtl.axi.signatures import Axi, AxiStream, join
from streamhw.rtl.blocks import delayed, strobe_after
from streamhw.rtl.shell.control import Registers, flags_of
from streamhw.rtl.streams import Words, fire, log2, pipe, popcount, scaled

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

    The members in `ports` become ports of the top level, and `registers` join its map.
    """

    #: The end of the top module's name.
    suffix: str

    def __init__(
        self,
        layout: Layout,
        bus: BusOptions,
        ports: Mapping[str, Member],
        registers: Sequence[Register] = (),
    ) -> None:
        self.layout, self.bus, self.ports = layout, bus, ports
        counts = [
            Register(bytes_register(each), "report", f"Bytes of {each.name}.", bus.size_bits)
            for each in (*layout.inputs, *layout.outputs)
        ]
        self.own_registers = (*registers, *counts)
        super().__init__(
            {
                "job": Out(_JOB),
                "registers": In(Registers(self.own_registers)),
                "sources": Out(Words(bus.word_bytes)).array(len(layout.inputs)),
                "sinks": In(Words(bus.word_bytes)).array(len(layout.outputs)),
                **ports,
            }
        )

    def _register(self, name: str) -> Value:
        return getattr(self.registers, name)

    def _count_bytes(self, m: Module) -> None:
        """The counts are two cycles behind."""
        arrays = (*self.layout.inputs, *self.layout.outputs)
        for array, words in zip(arrays, (*self.sources, *self.sinks), strict=True):
            count = self._register(bytes_register(array))
            kept = Signal(self.bus.word_bytes, name=f"{array.label}_kept")
            m.d.sync += [
                kept.eq(Mux(fire(words), words.p.keep, 0)),
                count.eq(Mux(self.job.begin, 0, count + popcount(kept))),
            ]


def bytes_register(array: Array) -> str:
    return f"{array.label}_bytes"


# AXI4 masters that read the inputs from memory, and write the results there.


def address_register(array: Array) -> str:
    return f"{array.label}_address"


def capacity_register(array: Array) -> str:
    return f"{array.label}_capacity"


def buffer_registers(layout: Layout, bus: BusOptions) -> list[Register]:
    registers = []
    for array in (*layout.inputs, *layout.outputs):
        where = f"Where {array.name} lies: a multiple of {array.element_bytes}."
        registers.append(Register(address_register(array), "argument", where, bus.address_bits))
        if array in layout.outputs:
            room = f"The most bytes of {array.name} that may be written."
            registers.append(Register(capacity_register(array), "argument", room, bus.size_bits))
    return registers


def master_ports(layout: Layout, bus: BusOptions) -> list[str]:
    """Input k and output k use port k, counted round. There is no port that would go unused."""
    count = max(1, min(bus.masters, max(len(layout.inputs), len(layout.outputs))))
    return ["m_axi_gmem"] if count == 1 else [f"m_axi_gmem{k}" for k in range(count)]


class DmaMover(Mover):
    """After any error, no burst is begun and no more results are kept; those under way finish."""

    suffix = "dma"

    def __init__(self, layout: Layout, bus: BusOptions) -> None:
        ports = dict.fromkeys(master_ports(layout, bus), Out(Axi(bus)))
        super().__init__(layout, bus, ports, buffer_registers(layout, bus))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job, layout = self.job, self.layout
        self._count_bytes(m)
        readers = [Reader(self.bus, array.element_bytes) for array in layout.inputs]
        writers = [Writer(self.bus, array.element_bytes) for array in layout.outputs]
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
            size = self._latched(m, self._register(capacity_register(array)))
            unusable.append(self._command(m, array, writer.command, size))

        stop = Signal()
        m.d.sync += stop.eq(~job.begin & (stop | job.abort | job.errors.as_value().any()))
        units: list[Reader | Writer] = [*readers, *writers]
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

    def _command(self, m: Module, array: Array, command: stream.Interface, size: Value) -> Value:
        """Offers the job's one command, once there has been time to refuse it. Says whether to."""
        address = self._latched(m, self._register(address_register(array)))
        m.d.comb += [command.p.address.eq(address), command.p.size.eq(size)]
        is_due = strobe_after(m, self.job.begin, 2)
        m.d.sync += command.valid.eq(is_due | command.valid & ~fire(command))
        return address[: log2(array.element_bytes)].any() | size[self.bus.size_bits :].any()

    def _share_ports(self, m: Module, readers: list[Reader], writers: list[Writer]) -> None:
        ways: list[tuple[str, Any, list[Any]]] = [
            ("reads", ReadSharing, readers),
            ("writes", WriteSharing, writers),
        ]
        for number, name in enumerate(self.ports):
            for way, sharing, units in ways:
                if users := units[number :: len(self.ports)]:
                    m.submodules[f"{name}_{way}"] = shared = sharing(self.bus, len(users))
                    for user, port in zip(users, shared.ports, strict=True):
                        wiring.connect(m, user.axi, port)
                    join(m, getattr(self, name), shared.axi)


# An AXI4-Stream port for each input and each result.


#: From the engine's end until its counts have been compared.
_SETTLING = 3


def input_ports(layout: Layout) -> list[str]:
    return _named("s_axis", [each.label for each in layout.inputs])


def output_ports(layout: Layout) -> list[str]:
    return _named("m_axis", [each.label.removeprefix("result") for each in layout.outputs])


def _named(prefix: str, labels: Sequence[str]) -> list[str]:
    return [prefix] if len(labels) == 1 else [f"{prefix}_{label}" for label in labels]


class StreamMover(Mover):
    """TLAST frames the data, and `length` only checks it; but a job of length 0 takes no packets.

    An input's TKEEP must be all ones before TLAST, and there mark the lowest bytes, or none. Any
    other packet is still taken up to its TLAST, and flags the job. Outputs keep the same rule.
    """

    suffix = "axis"

    def __init__(self, layout: Layout, bus: BusOptions) -> None:
        signature = AxiStream(8 * bus.word_bytes)
        ports = dict.fromkeys(input_ports(layout), In(signature))
        ports |= dict.fromkeys(output_ports(layout), Out(signature))
        super().__init__(layout, bus, ports)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job = self.job
        self._count_bytes(m)
        unpacked = [
            self._admit(m, getattr(self, name), words)
            for name, words in zip(input_ports(self.layout), self.sources, strict=True)
        ]
        for name, words in zip(output_ports(self.layout), self.sinks, strict=True):
            port = getattr(self, name)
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

    def _misfits(self, m: Module, array: Array) -> Value:
        """Whether an input brought other bytes than those of the items that were worked on."""
        count = self._register(bytes_register(array))
        expected = delayed(m, scaled(self.job.items, array.item_bytes)[: len(count)])
        return delayed(m, count != expected)
