"""`build`, and the `Accelerator` that it returns."""

import threading
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from numpy.typing import DTypeLike

from streamhw.api.calls import CheckedPrototype
from streamhw.api.design import Design
from streamhw.compiler.interface.bus import BusOptions
from streamhw.devices import BoardOption
from streamhw.frontend import Kernel
from streamhw.runtime.backend import Backend
from streamhw.runtime.driver import Driver
from streamhw.sim.core import CompiledSimulator, CoreBackend
from streamhw.sim.system import SimulatorOptions, compiled_simulator
from streamhw.util import hooks
from streamhw.util.errors import InputError
from streamhw.util.progress import log

if TYPE_CHECKING:
    from amaranth.lib.wiring import Component

    from streamhw.api.verification.verdict import Verdict
    from streamhw.rtl.shell.top import KernelSystem


class Accelerator:
    """Computes each call with the generated Verilog, in a compiled simulator.

    `cycles` is the running total of simulated cycles, loading of parameters included.

    >>> import numpy as np, streamhw
    >>> from streamhw.designs.saxpy import saxpy
    >>> accelerator, x = streamhw.build(saxpy), np.float32([1, 2, 3])
    >>> accelerator(2, x, x)
    array([3., 6., 9.], dtype=float32)
    >>> accelerator.cycles > accelerator.latency_cycles
    True
    """

    def __init__(self, design: Design) -> None:
        self._design = design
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
        with hooks.pause_recording():
            return self._design.estimate().as_json()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if hooks.current is None:
            return self._simulate(*args, **kwargs)
        return hooks.current.kernel_call(self._design.kernel, self._simulate, args, kwargs)

    def _simulate(self, /, *args: Any, **kwargs: Any) -> Any:
        driver, lock = self._core
        with lock:
            driver.abort()
            job = driver.submit(*args, **kwargs)
            self.cycles += job.counters.cycles
        return job.result()

    def verify(self, *, seed: int = 0, simulator: str = "compiled") -> "Verdict":
        """Does what `streamhw verify` does. Look at the verdict's `passed`, or print it."""
        from streamhw.api.verification.core import verify

        return verify(self._design, seed=seed, simulator=simulator)

    def driver(
        self,
        interface: Literal["dma", "stream"] = "dma",
        *,
        backend: Backend | None = None,
        width: int | None = None,
        address_bits: int | None = None,
        burst: int | None = None,
        in_flight: int | None = None,
        masters: int | None = None,
    ) -> Driver:
        """Is called like the kernel too, but through the AXI interfaces that `package` adds.

        `backend` has that hardware, as a board does. By default it is a new simulator.
        """
        bus = _given(width, address_bits, burst, in_flight, masters)
        system = self._design.system(BusOptions(interface, **bus))
        backend = compiled_simulator(system) if backend is None else backend
        return self._driver_on(backend, system.description)

    def component(
        self,
        interface: Literal["dma", "stream"] | None = None,
        *,
        width: int | None = None,
        address_bits: int | None = None,
        burst: int | None = None,
        in_flight: int | None = None,
        masters: int | None = None,
    ) -> "Component":
        """A new Amaranth component: the bare core, or with a "dma" or "stream" interface."""
        from streamhw.rtl.core.component import NativeCore

        bus = _given(width, address_bits, burst, in_flight, masters)
        if interface is None:
            if bus:
                raise InputError(f'{next(iter(bus))} needs interface="dma" or "stream"')
            return NativeCore(self._design.plan)
        system = self._design.system(BusOptions(interface, **bus))
        return system.component(NativeCore(self._design.plan))

    def save(self, directory: str | PathLike[str]) -> list[Path]:
        """Writes what `streamhw build` writes, and returns the paths."""
        from streamhw.api.saving import save

        return save(self._design, Path(directory)).paths

    def __repr__(self) -> str:
        name, device = self._design.kernel.name, self._design.device.name
        return f"<accelerator {name}: {self.fcas} FCAs, fold {self.fold}, for {device}>"

    def _driver_on(self, backend: Backend, description: dict[str, Any]) -> Driver:
        return Driver(description, backend, CheckedPrototype(self._design, description))

    @cached_property
    def _core(self) -> tuple[Driver, "threading.RLock"]:
        """A driver serves one thread at a time."""
        backend = CoreBackend(self._design.plan, CompiledSimulator(self._design.rtl))
        return self._driver_on(backend, backend.description), threading.RLock()


def _given(*values: int | None) -> dict[str, Any]:
    names = ("width", "address_bits", "burst", "in_flight", "masters")
    return {name: value for name, value in zip(names, values, strict=True) if value is not None}


def build(
    kernel: Kernel,
    fcas: int | None = None,
    fold: int | Literal["auto"] | None = None,
    device: str | PathLike[str] | None = None,
    *,
    board: BoardOption | None = None,
    mhz: float | None = None,
    format: str | DTypeLike | None = None,
    flush_subnormals: bool | None = None,
    primitives: bool | None = None,
    dsps_per_multiplier: int | None = None,
    stages: int | None = None,
) -> Accelerator:
    """Turns a kernel into hardware, or raises `KernelError`.

    `fcas` is the number of compute units, and `fold` the cycles between two items entering one of
    them: "auto" is the smallest within the planning margins of `device`, or else the smallest that
    fits. A `board` selects its own device. `mhz` is the clock to pipeline for, and `stages` fixes
    the depth of floating-point adders and multipliers.
    `format` builds every float as, say, "bfloat16" or "e6m17". `primitives=False` gives portable
    Verilog. An option that is None has the value of the kernel's `defaults`, or else ours.

    >>> import streamhw
    >>> from streamhw.designs.saxpy import saxpy
    >>> streamhw.build(saxpy, fcas=4, fold=2, device="xc7z020")
    <accelerator saxpy: 4 FCAs, fold 2, for xc7z020>
    """
    design = Design(
        kernel,
        fcas=fcas,
        fold=fold,
        device=device,
        board=board,
        mhz=mhz,
        format=format,
        flush_subnormals=flush_subnormals,
        primitives=primitives,
        dsps_per_multiplier=dsps_per_multiplier,
        stages=stages,
    )
    design.warn_of_a_capped_clock()
    if not design.point.fits:
        log.warning("By the model, %s does not fit %s.", kernel.name, design.device.name)
    return Accelerator(design)


def simulated(design: "Design | KernelSystem", **options: Unpack[SimulatorOptions]) -> Driver:
    """A driver on a simulator of its own. A system generates its Verilog once for all of them."""
    system = design.system() if isinstance(design, Design) else design
    return Driver(system.description, compiled_simulator(system, **options))
