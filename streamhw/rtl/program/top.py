"""A program's top level: AXI4-Lite control, AXI4 masters, and the machine between them."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from amaranth.hdl import (
    Cat,
    ClockDomain,
    ClockSignal,
    DomainRenamer,
    Module,
    Mux,
    ResetSignal,
    Signal,
)
from amaranth.lib import wiring

from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.interface.top import Interface
from streamhw.compiler.program import interface as outside
from streamhw.compiler.program.plan import Mover, ProgramPlan, stored
from streamhw.rtl.axi.masters import DmaReader, DmaWriter, ReadArbiter, WriteArbiter
from streamhw.rtl.axi.signatures import join
from streamhw.rtl.axi.striping import Striper
from streamhw.rtl.blocks import delayed
from streamhw.rtl.core.component import InlineLibrary
from streamhw.rtl.core.netlist import Library
from streamhw.rtl.program.banks import BankRam, routed
from streamhw.rtl.program.engines import Link
from streamhw.rtl.program.machine import Machine
from streamhw.rtl.program.movers import ElementReader, ElementWriter
from streamhw.rtl.shell.control import add_control, top_members
from streamhw.rtl.shell.system import System
from streamhw.rtl.streams import log2, pipe, popcount
from streamhw.rtl.verilog import WRITING, flat_verilog
from streamhw.util.progress import working


class ProgramSystem(System):
    """A whole program in hardware. `call` is what its driver must know of the function."""

    cores, core_plans = (), ()

    def __init__(self, plan: ProgramPlan, bus: BusOptions, call: dict[str, Any]) -> None:
        self.plan, self._call = plan, call
        self.interface = outside.program_interface(plan, bus)

    def component(self) -> wiring.Component:
        """It has no Verilog in it."""
        return _Top(self.plan, self.interface, InlineLibrary(self.top))

    @cached_property
    def _modules(self) -> tuple[str, str]:
        """Elaborating the top level is what finds the modules under it."""
        library = Library(self.top)
        with working(WRITING):
            top = flat_verilog(self.top, _Top(self.plan, self.interface, library))
            return top, library.verilog()

    @property
    def top_verilog(self) -> str:
        return self._modules[0]

    @property
    def submodules(self) -> list[str]:
        return [self._modules[1]]

    @cached_property
    def description(self) -> dict[str, Any]:
        return outside.describe_program(self.plan, self.interface) | self._call


class _Top(wiring.Component):
    """The machine is held in reset except while a job runs, so each starts afresh.

    A failed check, a bus error or an abort resets it at once. The job ends when the bus is at rest.
    The arguments are read where the host wrote them, so they are `taken` only then.
    """

    def __init__(self, plan: ProgramPlan, interface: Interface, library: Library) -> None:
        self._plan, self._interface, self._library = plan, interface, library
        self._bus = outside.inner_bus(plan, interface.options)
        super().__init__(top_members(interface))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        plan, interface, bus = self._plan, self._interface, self._bus
        control = add_control(m, self, interface)
        registers = {
            v: getattr(control.registers, name) for v, name in outside.names_of(plan).items()
        }
        for variable in plan.reported.values():
            kept = Signal(stored(variable).width, name="result", reset_less=True)
            m.d.comb += registers[variable].eq(kept)
            registers[variable] = kept
        machine = Machine(plan, bus, self._library, registers)
        m.submodules.machine = DomainRenamer("machine")(machine)
        is_running = Signal()
        m.domains.machine = domain = ClockDomain(local=True)
        m.d.comb += [domain.clk.eq(ClockSignal()), domain.rst.eq(ResetSignal() | ~is_running)]

        masters = {
            each: self._master(m, each, link, is_running) for each, link in machine.links.items()
        }
        ports = self._ports(m, control.registers)
        self._route(m, {mover: master.axi for mover, master in masters.items()}, ports)
        for name, channel in (("bytes_read", "r"), ("bytes_written", "w")):
            moved = (getattr(p, f"{channel}valid") & getattr(p, f"{channel}ready") for p in ports)
            words, count = (
                delayed(m, popcount(Cat(moved)), reset=True),
                getattr(control.registers, name),
            )
            m.d.sync += count.eq(
                Mux(control.begin, 0, count + words.shift_left(log2(bus.word_bytes)))
            )

        errors, failed = control.errors, Signal.like(machine.failed)
        is_at_rest = ~is_running & Cat(master.idle for master in masters.values()).all()
        m.d.comb += [
            control.taken.eq(is_at_rest),
            control.finished.eq(is_at_rest),
            control.registers.failed_check.eq(failed),
            errors.check.eq(failed.any()),
            errors.read.eq(
                Cat(m.error for mover, m in masters.items() if not mover.is_write).any()
            ),
            errors.write.eq(Cat(m.error for mover, m in masters.items() if mover.is_write).any()),
        ]
        with m.If(is_running & ~failed.any()):
            m.d.sync += failed.eq(machine.failed)
        with m.If(machine.has_ended | errors.as_value().any() | control.abort):
            m.d.sync += is_running.eq(0)
        with m.If(control.begin):
            m.d.sync += [is_running.eq(1), failed.eq(0)]
        return m

    def _ports(self, m: Module, registers: Any) -> list[Any]:
        """Those to the board's memory, as wide as the movers."""
        ports = [getattr(self, port.name) for port in self._interface.masters]
        if self._bus.channels == 1:
            return ports
        m.submodules.striper = striper = Striper(self._bus, self._interface.options.port)
        for k, name in enumerate(outside.base_names(self._bus)):
            m.d.comb += striper.bases[k].eq(getattr(registers, name))
            join(m, ports[k], striper.ports[k])
        return [striper.inner]

    def _route(self, m: Module, masters: Mapping[Mover, Any], ports: Sequence[Any]) -> None:
        plan, bus = self._plan, self._bus
        sides = {
            mover: dict(
                zip([*banks, None], routed(m, masters[mover], banks, mover.is_write), strict=True)
            )
            for mover, banks in plan.routes.items()
        }
        rams = {bank: BankRam(bank, bus) for bank in plan.banks}
        for number, ram in enumerate(rams.values()):
            m.submodules[f"bank_{number}"] = ram
        for is_write, kind in ((False, ReadArbiter), (True, WriteArbiter)):
            groups = zip(ports, outside.sharing(plan, len(ports), is_write), strict=True)
            slaves = [(port, [sides[each][None] for each in group]) for port, group in groups]
            for bank, ram in rams.items():
                users = [sides[each][bank] for each in plan.users_of(bank, is_write)]
                slaves.append((ram.writes if is_write else ram.reads, users))
            for number, (slave, users) in enumerate(each for each in slaves if each[1]):
                arbiter = m.submodules[f"{kind.__name__.lower()}_{number}"] = kind(bus, len(users))
                for user, inner in zip(users, arbiter.ports, strict=True):
                    wiring.connect(m, user, inner)
                join(m, slave, arbiter.axi)

    def _master(self, m: Module, mover: Mover, link: Link, is_running: Signal) -> Any:
        """Without a machine it takes no request, and lets what is under way run out."""
        bus, master = self._bus, None
        if mover.is_burst:
            alignment = self._plan.alignment_of(mover)
            master = (DmaWriter if mover.is_write else DmaReader)(bus, alignment)
            m.d.comb += master.stop.eq(~is_running)
        else:
            master = (ElementWriter if mover.is_write else ElementReader)(bus)
        m.submodules[str(mover)] = master
        m.d.comb += link.idle.eq(master.idle)
        requests = master.command if mover.is_burst else master.requests
        pipe(m, link.requests, requests)
        if mover.is_burst or not mover.is_write:
            pipe(m, *((link.data, master.data) if mover.is_write else (master.data, link.data)))
        with m.If(~is_running):
            m.d.comb += requests.valid.eq(0)
            if not mover.is_write:
                m.d.comb += master.data.ready.eq(1)
            elif mover.is_burst:
                m.d.comb += [master.data.valid.eq(1), master.data.p.last.eq(1)]
        return master
