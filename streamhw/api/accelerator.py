"""`build`, and the `Accelerator` that it returns."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from streamhw.api.design import Design
from streamhw.frontend import Kernel
from streamhw.sim.core import CompiledSimulator
from streamhw.sim.driver import Driver as CoreDriver
from streamhw.util import hooks
from streamhw.util.errors import InputError
from streamhw.util.progress import log

if TYPE_CHECKING:
    from amaranth.lib.wiring import Component

    from streamhw.api.verification.verdict import Verdict
    from streamhw.runtime.driver import Driver


class Accelerator:
    """Computes each call with the generated Verilog, in a compiled simulator.

    `cycles` is the running total of simulated cycles, loading of parameters included.
    """

    def __init__(self, design: Design) -> None:
        self._design = design
        self._driver = CoreDriver(design.plan)
        self.cycles = 0

    @property
    def fcas(self) -> int:
        return self._design.plan.fcas

    @property
    def fold(self) -> int:
        return self._design.plan.fold

    @property
    def latency_cycles(self) -> int:
        return self._design.plan.main.latency

    @property
    def top(self) -> str:
        """The name of the top module in `verilog`."""
        return self._design.rtl.top

    @property
    def verilog(self) -> str:
        return self._design.rtl.verilog

    @cached_property
    def estimate(self) -> dict[str, Any]:
        """Modelled figures, with the keys of `streamhw estimate --json`."""
        with hooks.unwatched():
            return self._design.estimate().as_json()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if hooks.current is None:
            return self._simulate(*args, **kwargs)
        return hooks.current.kernel_call(self._design.kernel, self._simulate, args, kwargs)

    def _simulate(self, /, *args: Any, **kwargs: Any) -> Any:
        given = self._design.arguments.bound(args, kwargs)
        transfer = self._driver.transfer(list(given.values()))
        (trace,) = self._simulator.run([transfer])
        self.cycles += trace.cycles
        graph, results = self._design.plan.graph, [r[()] for r in self._driver.results(trace)]
        for number, result in enumerate(graph.results):
            if result.updates:
                given[result.updates][...] = results[number]
                results[number] = given[result.updates]
        return tuple(results) if graph.returns_tuple else results[0]

    def verify(self, *, seed: int = 0, simulator: str = "compiled") -> "Verdict":
        """Does what `streamhw verify` does. Look at the verdict's `passed`, or print it."""
        from streamhw.api.verification.core import verify

        return verify(self._design, seed=seed, simulator=simulator)

    def driver(self, interface: str = "dma", **bus: int) -> "Driver":
        """Is called like the kernel too, but through the AXI interfaces that `package` adds.

        The bus options are `width`, `address_bits`, `burst`, `in_flight` and `masters`.
        """
        from streamhw.api.deployment import simulated
        from streamhw.compiler.interface.bus import BusOptions

        driver = simulated(self._design, BusOptions(interface, **bus))
        driver.check = self._design.arguments.bound
        return driver

    def component(self, interface: str | None = None, **bus: int) -> "Component":
        """A new Amaranth component: the bare core, or with a "dma" or "stream" interface."""
        from streamhw.api.deployment import system_of
        from streamhw.compiler.interface.bus import BusOptions
        from streamhw.rtl.core.component import NativeCore

        if interface is None:
            if bus:
                raise InputError(f'{next(iter(bus))} needs interface="dma" or "stream"')
            return NativeCore(self._design.plan)
        system = system_of(self._design, BusOptions(interface, **bus))
        return system.component(NativeCore(self._design.plan))

    def save(self, directory: str | PathLike[str]) -> list[Path]:
        """Writes what `streamhw build` writes, and returns the paths."""
        from streamhw.api.saving import save

        return save(self._design, Path(directory)).paths

    def __repr__(self) -> str:
        name, device = self._design.kernel.name, self._design.device.name
        return f"<accelerator {name}: {self.fcas} FCAs, fold {self.fold}, for {device}>"

    @cached_property
    def _simulator(self) -> CompiledSimulator:
        return CompiledSimulator(self._design.rtl)


def build(
    kernel: Kernel,
    fcas: int | None = None,
    fold: int | Literal["auto"] | None = None,
    device: str | PathLike[str] | None = None,
    **options: Any,
) -> Accelerator:
    """Turns a kernel into hardware, or raises `KernelError`.

    `fcas` is the number of compute units, and `fold` the cycles between two items entering one of
    them: "auto" is the smallest that fits `device`. The other options are `mhz`, `format`,
    `flush_subnormals`, `primitives`, `dsps_per_multiplier` and `stages`.
    """
    design = Design(kernel, fcas=fcas, fold=fold, device=device, **options)
    if not design.point.fits:
        log.warning("By the model, %s does not fit %s.", kernel.name, design.device.name)
    return Accelerator(design)
