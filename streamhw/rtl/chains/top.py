"""A chain's top level: AXI4-Lite control, one AXI4 master, and the machine between them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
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

from streamhw.compiler.chains.plan import QUEUE_DEPTH, ChainPlan, describe_chain, most_lanes
from streamhw.compiler.interface.top import Interface, chain_interface
from streamhw.frontend.arguments import ArgumentCheck
from streamhw.rtl.axi.masters import DmaReader, DmaWriter, ReadArbiter
from streamhw.rtl.axi.signatures import join
from streamhw.rtl.chains.pipeline import Issuer, KernelAdapter, Retirer
from streamhw.rtl.chains.state import ChainState, bank_verilog
from streamhw.rtl.chains.transfers import Decoder, Loader, Storer
from streamhw.rtl.core import top as kernels
from streamhw.rtl.shell.control import add_control, top_members
from streamhw.rtl.shell.system import System, with_signature
from streamhw.rtl.streams import Fifo, pipe, through
from streamhw.util.errors import InputError


class ChainSystem(System):
    """A chain's cores around their scratchpad, with the sequencer that runs its programs."""

    def __init__(self, plan: ChainPlan, arguments: Sequence[ArgumentCheck]) -> None:
        if plan.lanes > (most := most_lanes(plan.kernel_set)):
            raise InputError(f"the RTL of this chain can have at most {most} FCAs")
        self.plan, self._arguments = plan, arguments
        self.core_plans = tuple(unit.plan for unit in plan.units)
        interface = chain_interface(plan.kernel_set.name, plan.bus)
        self._bank = f"{interface.top}_bank"
        self.cores = tuple(
            kernels.generate(
                replace(core, graph=replace(core.graph, name=f"{interface.top}_core{at}"))
            )
            for at, core in enumerate(self.core_plans)
        )
        banks = [(bank.row_bits, bank.slots) for bank in plan.scratchpad.banks]
        self.interface = interface.signed(*self.submodules, repr((plan.lanes, plan.rows, banks)))

    @property
    def submodules(self) -> list[str]:
        return [*super().submodules, bank_verilog(self._bank)]

    def component(self) -> wiring.Component:
        return _Top(self.interface, ChainState(self.plan, self._bank), self.cores)

    @cached_property
    def description(self) -> dict[str, Any]:
        description = describe_chain(self.plan, self.interface.registers)
        units = [
            unit | {"kernel": with_signature(unit["kernel"], check)}
            for unit, check in zip(description["chain"]["units"], self._arguments, strict=True)
        ]
        return description | {"chain": description["chain"] | {"units": units}}


class _Top(wiring.Component):
    """The machine is held in reset except while a job runs, so each starts afresh.

    A bus error or an abort resets it at once. The job ends when the bus has come to rest.
    """

    def __init__(
        self, interface: Interface, state: ChainState, cores: tuple[kernels.Rtl, ...]
    ) -> None:
        self._interface, self._state, self._cores = interface, state, cores
        super().__init__(top_members(interface))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        state, interface, bus = self._state, self._interface, self._interface.options
        control = add_control(m, self, interface)
        m.submodules.fetcher = fetcher = DmaReader(bus, bus.word_bytes)
        m.submodules.reader = reader = DmaReader(bus, bus.word_bytes)
        m.submodules.writer = writer = DmaWriter(bus, bus.word_bytes)
        m.submodules.sharing = sharing = ReadArbiter(bus, 2)
        wiring.connect(m, fetcher.axi, sharing.ports[0])
        wiring.connect(m, reader.axi, sharing.ports[1])
        join(m, getattr(self, interface.masters[0].name), sharing.axi, writer.axi)

        is_running = Signal()
        machine = _Machine(state, self._cores)
        m.submodules.machine = DomainRenamer("machine")(machine)
        m.domains.machine = domain = ClockDomain(local=True)
        m.d.comb += [domain.clk.eq(ClockSignal()), domain.rst.eq(ResetSignal() | ~is_running)]
        for master, part in ((fetcher, machine.decoder), (reader, machine.loader)):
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
            control.taken.eq(1),
            control.finished.eq(~is_running & fetcher.idle & reader.idle & writer.idle),
            errors.read.eq(fetcher.error | reader.error),
            errors.write.eq(writer.error),
        ]
        has_ended = machine.decoder.finished & writer.idle
        with m.If(has_ended | errors.as_value().any() | control.abort):
            m.d.sync += is_running.eq(0)
        with m.If(control.begin):
            m.d.sync += is_running.eq(1)
            for register in interface.registers.with_access("argument"):
                m.d.sync += getattr(state, register.name).eq(
                    getattr(control.registers, register.name)
                )
        return m


class _Machine(Elaboratable):
    """The decoder, and the queues from it to the loader, the issuer and the storer."""

    def __init__(self, state: ChainState, cores: tuple[kernels.Rtl, ...]) -> None:
        self._state = state
        self._adapters = [
            KernelAdapter(state.chain, number, core) for number, core in enumerate(cores)
        ]
        self.decoder = Decoder(state)
        self.loader = Loader(state, self._adapters)
        self.storer = Storer(state, self._adapters)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        state, decoder = self._state, self.decoder
        m.submodules.decoder = decoder
        m.submodules.loader = self.loader
        m.submodules.storer = self.storer
        m.submodules.issuer = issuer = Issuer(state, self._adapters)
        m.submodules.retirer = retirer = Retirer(state, self._adapters)
        for number, adapter in enumerate(self._adapters):
            m.submodules[f"adapter{number}"] = adapter
        for name, source, sink, depth in (
            ("loads", decoder.loads, self.loader.loads, QUEUE_DEPTH),
            ("calls", decoder.calls, issuer.calls, state.chain.queued_calls),
            ("held", decoder.held, issuer.held, state.chain.queued_words),
            ("stores", decoder.stores, self.storer.stores, QUEUE_DEPTH),
            ("begun", issuer.begun, retirer.begun, QUEUE_DEPTH),
        ):
            pipe(m, through(m, source, **{name: Fifo(source.p.shape(), depth)}), sink)
        return m
