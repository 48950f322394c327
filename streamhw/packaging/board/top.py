"""A board's top level, and a check of it through its pins."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from streamhw.api.design import Design
from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.interface.layout import Layout
from streamhw.packaging.board import BoardCheckError
from streamhw.packaging.board.pins import SimulatedPort
from streamhw.packaging.board.ulx3s import Ulx3s
from streamhw.packaging.examples import Example, agree, examples, most_cycles
from streamhw.rtl.serial.bridge import SerialHost
from streamhw.rtl.shell.top import KernelSystem
from streamhw.rtl.verilog import flat_verilog
from streamhw.runtime.driver import DeviceError, Driver
from streamhw.runtime.serial import LinkError, SerialBackend
from streamhw.util.errors import InputError
from streamhw.util.progress import working
from streamhw.util.rendering import render

#: Block RAM answers at once, so there is no latency to hide.
_BUS = BusOptions(width=32, address_bits=32, in_flight=2)


@dataclass(frozen=True)
class PinRun:
    """One call of the driver, from its first byte on the line to its last."""

    length: int
    seconds: float


@dataclass(frozen=True)
class BoardTop:
    """A kernel's DMA shell with a PLL, block RAM and a serial link to the host."""

    design: Design
    system: KernelSystem
    board: Ulx3s

    @classmethod
    def of(cls, design: Design, board: Ulx3s) -> "BoardTop":
        """A fold of "auto" gives no more datapath than the board's memory can keep busy."""
        if design.options.fold == "auto":
            layout, array = Layout.of(design.plan), design.plan.main
            item_bytes = max(
                sum(each.item_bytes for each in way if each.is_stream)
                for way in (layout.inputs, layout.outputs)
            )
            fold = item_bytes * array.lanes // (_BUS.word_bytes * array.trip_count)
            design = design.varied(fold=max(fold, design.plan.fold))
        return cls(design, design.system(_BUS), board)

    @property
    def name(self) -> str:
        return f"{self.system.top}_ulx3s"

    @cached_property
    def verilog(self) -> str:
        """Without the system's own, which it instantiates."""
        interface, board = self.system.interface, self.board
        cycles_per_bit, control_bits = board.mhz * 1e6 / board.baud, interface.control.address_bits
        host = SerialHost(cycles_per_bit, board.memory_bytes, control_bits, interface.options)
        top = render(__package__, "board.v", top=self.name, interface=interface, board=board)
        return f"{top}\n\n{flat_verilog(f'{self.name}_host', host)}"

    @property
    def constraints(self) -> str:
        return render(__package__, "board.lpf", board=self.board) + "\n"

    def simulated_port(self, baud: int | None = None) -> SimulatedPort:
        verilog = self.verilog + self.system.for_simulation
        return SimulatedPort(verilog, self.name, self.board.pll.input_mhz, baud or self.board.baud)

    @cached_property
    def examples(self) -> list[Example]:
        return examples(self.design)

    def check(self) -> list[PinRun]:
        """Runs those of the examples that the board's memory holds. One of some length must be."""
        shortest = min((each.length for each in self.examples if each.length), default=0)
        timeout_seconds = most_cycles(self.system.plan, self.examples) / (1e6 * self.board.mhz)
        runs = []
        with self.simulated_port() as port, working("Simulating the board through its pins"):
            try:
                backend: Any = SerialBackend(port, timeout_seconds, clock=lambda: port.seconds)
                driver = Driver(self.system.description, backend)
                for example in self.examples:
                    began = port.seconds
                    if self._fits_and_is_right(
                        driver, example, must_fit=example.length <= shortest
                    ):
                        runs.append(PinRun(example.length, port.seconds - began))
            except (DeviceError, LinkError, TimeoutError) as error:
                raise BoardCheckError(f"{self.name} fails in simulation: {error}") from error
        return runs

    def _fits_and_is_right(self, driver: Driver, example: Example, must_fit: bool) -> bool:
        try:
            # A kernel may store a result into its argument.
            returned = driver(**{name: each.copy() for name, each in example.arguments.items()})
        except MemoryError as error:
            if must_fit:
                raise InputError(f"not even the shortest call fits: {error}") from None
            return False
        results = returned if isinstance(returned, tuple) else (returned,)
        if not all(map(agree, results, example.results)):
            raise BoardCheckError(f"{self.name} gives wrong results in simulation")
        return True
