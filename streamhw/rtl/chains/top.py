"""A chain's top level: AXI4-Lite control, one AXI4 master, and the machine between them."""

from dataclasses import dataclass, replace
from typing import Any

from amaranth.hdl import (
    ClockDomain,
    ClockSignal,
    DomainRenamer,
    Elaboratable,
    Module,
    ResetSignal,
    Signal,
)
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from streamhw.compiler.chains.plan import QUEUE_DEPTH, ChainPlan, most_lanes
from streamhw.compiler.interface.registers import COMMON, Register, RegisterMap
from streamhw.estimate.area import held_queue_depth
from streamhw.operators.primitives import simulation_models
from streamhw.rtl.axi.masters import Reader, Writer
from streamhw.rtl.axi.sharing import ReadSharing
from streamhw.rtl.axi.signatures import Axi, AxiLite, join
from streamhw.rtl.chains.pipeline import Issuer, KernelAdapter, Retirer
from streamhw.rtl.chains.state import Job, bank_verilog
from streamhw.rtl.chains.transfers import Dispatcher, Loader, Storer
from streamhw.rtl.core import top as kernels
from streamhw.rtl.shell.control import Control
from streamhw.rtl.streams import Queue, pipe, through
from streamhw.rtl.verilog import flat_verilog
from streamhw.util.errors import InputError
from streamhw.util.names import design_name

REGISTERS = RegisterMap.of(
    (
        *COMMON,
        Register("program_address", "argument", "Aligned to the bus's words.", 64),
        Register("program_size", "argument", "In bytes."),
        Register("tiles", "argument", "How often the program runs."),
        Register("last_row", "argument", "One less than the rows in a tile."),
    )
)


@dataclass(frozen=True)
class ChainRtl:
    top: str
    verilog: str
    cores: tuple[kernels.Rtl, ...]

    @property
    def models(self) -> str:
        return simulation_models(self.verilog)


def generate(chain: ChainPlan) -> ChainRtl:
    if chain.lanes > (most := most_lanes(chain.kernel_set)):
        raise InputError(f"the RTL of this chain can have at most {most} FCAs")
    top = f"{design_name(chain.kernel_set.name)}_chain"
    cores = tuple(
        kernels.generate(replace(plan, graph=replace(plan.graph, name=f"{top}_core{at}")))
        for at, plan in enumerate(unit.plan for unit in chain.units)
    )
    shell = flat_verilog(top, _Top(Job(chain, f"{top}_bank"), cores))
    texts = [*(core.verilog for core in cores), bank_verilog(f"{top}_bank"), shell]
    return ChainRtl(top, "\n".join(texts), cores)


class _Top(wiring.Component):
    """The machine is held in reset except while a job runs, so each starts afresh.

    A bus error or an abort resets it at once. The job ends when the bus has come to rest.
    """

    def __init__(self, job: Job, cores: tuple[kernels.Rtl, ...]) -> None:
        self._job = job
        self._cores = cores
        super().__init__(
            {
                "interrupt": Out(1),
                "s_axi_control": In(AxiLite(REGISTERS.address_bits)),
                "m_axi_gmem": Out(Axi(job.chain.bus)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job, bus = self._job, self._job.chain.bus
        m.submodules.control = control = Control(REGISTERS)
        m.submodules.fetcher = fetcher = Reader(bus, bus.word_bytes)
        m.submodules.reader = reader = Reader(bus, bus.word_bytes)
        m.submodules.writer = writer = Writer(bus, bus.word_bytes)
        m.submodules.sharing = sharing = ReadSharing(bus, 2)
        wiring.connect(m, wiring.flipped(self.s_axi_control), control.bus)
        wiring.connect(m, fetcher.axi, sharing.ports[0])
        wiring.connect(m, reader.axi, sharing.ports[1])
        join(m, self.m_axi_gmem, sharing.axi, writer.axi)

        is_running = Signal()
        machine = _Machine(job, self._cores)
        m.submodules.machine = DomainRenamer("machine")(machine)
        m.domains.machine = domain = ClockDomain(local=True)
        m.d.comb += [domain.clk.eq(ClockSignal()), domain.rst.eq(ResetSignal() | ~is_running)]
        for master, part in ((fetcher, machine.dispatcher), (reader, machine.loader)):
            pipe(m, part.command, master.command)
            pipe(m, master.data, part.words)
        pipe(m, machine.storer.command, writer.command)
        pipe(m, machine.storer.words, writer.data)
        with m.If(~is_running):
            m.d.comb += [each.command.valid.eq(0) for each in (fetcher, reader, writer)]
            m.d.comb += [each.stop.eq(1) for each in (fetcher, reader, writer)]
            m.d.comb += [fetcher.data.ready.eq(1), reader.data.ready.eq(1)]
            m.d.comb += [writer.data.valid.eq(1), writer.data.p.last.eq(1)]

        errors = control.errors
        m.d.comb += [
            self.interrupt.eq(control.interrupt),
            control.taken.eq(1),
            control.finished.eq(~is_running & fetcher.idle & reader.idle & writer.idle),
            errors.read.eq(fetcher.error | reader.error),
            errors.write.eq(writer.error),
        ]
        has_ended = machine.dispatcher.finished & writer.idle
        with m.If(has_ended | errors.as_value().any() | control.abort):
            m.d.sync += is_running.eq(0)
        with m.If(control.begin):
            m.d.sync += is_running.eq(1)
            for register in REGISTERS.with_access("argument"):
                m.d.sync += getattr(job, register.name).eq(
                    getattr(control.registers, register.name)
                )
        return m


class _Machine(Elaboratable):
    def __init__(self, job: Job, cores: tuple[kernels.Rtl, ...]) -> None:
        self._job = job
        self._adapters = [
            KernelAdapter(job.chain, number, core) for number, core in enumerate(cores)
        ]
        self.dispatcher = Dispatcher(job)
        self.loader = Loader(job, self._adapters)
        self.storer = Storer(job, self._adapters)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        job, dispatcher = self._job, self.dispatcher
        m.submodules.dispatcher = dispatcher
        m.submodules.loader = self.loader
        m.submodules.storer = self.storer
        m.submodules.issuer = issuer = Issuer(job, self._adapters)
        m.submodules.retirer = retirer = Retirer(job, self._adapters)
        for number, adapter in enumerate(self._adapters):
            m.submodules[f"socket{number}"] = adapter
        held_depth = held_queue_depth(max(job.chain.instructions.held_words))
        for name, source, sink, depth in (
            ("loads", dispatcher.loads, self.loader.loads, QUEUE_DEPTH),
            ("calls", dispatcher.calls, issuer.calls, QUEUE_DEPTH),
            ("held", dispatcher.held, issuer.held, held_depth),
            ("stores", dispatcher.stores, self.storer.stores, QUEUE_DEPTH),
            ("begun", issuer.begun, retirer.begun, QUEUE_DEPTH),
        ):
            pipe(m, through(m, source, **{name: Queue(source.p.shape(), depth)}), sink)
        return m
