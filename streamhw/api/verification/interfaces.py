"""Verifies a design through its AXI interfaces, with the driver that is generated for it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.api.design import Design
from streamhw.api.verification.core import DEFAULT_ITEMS, check_inputs, new_verdict, record_waveform
from streamhw.api.verification.results import ResultJudge
from streamhw.api.verification.scenarios import SampleCall, bus_calls
from streamhw.api.verification.verdict import Failure, Outcome, Verdict
from streamhw.compiler.interface.bus import PAGE_BYTES
from streamhw.rtl.shell.system import System
from streamhw.rtl.shell.top import KernelSystem
from streamhw.sim.memory import Ideal
from streamhw.sim.system import compiled_simulator, timeout_cycles_of
from streamhw.util.errors import LimitError, SimulationError, StreamhwError
from streamhw.util.progress import working

_PAUSES = 0.3
_LATENCY = 7

#: Longer than the widest bus word.
_FENCE_BYTES = 256


def verify_system(
    design: Design,
    system: KernelSystem,
    *,
    seed: int = 0,
    simulator: str = "compiled",
    items: int | None = None,
    inputs: Sequence[NDArray[Any]] | None = None,
    out: Path | None = None,
) -> Verdict:
    """As `verify`. Icarus and Verilator run between cocotbext-axi's bus models."""
    if inputs is not None:
        check_inputs(design, inputs)
    verdict = partial(new_verdict, design, simulator, seed)
    session = partial(_KernelSession, design, system, items, inputs)
    return verify_sessions(system, verdict, session, out)


def verify_sessions(
    system: System,
    blank_verdict: Callable[[], Verdict],
    session: Callable[[Verdict, Any], "BusSession"],
    out: Path | None,
) -> Verdict:
    """Runs a session. If that fails, a second one leaves a waveform in `out`."""

    def run(waveform: Path | None) -> Verdict:
        verdict, bus = blank_verdict(), system.interface.options
        verdict.interface, verdict.bus_width = bus.interface, bus.width
        patience = timeout_cycles_of(system)
        simulator = pausing_simulator(system, verdict.simulator, verdict.seed, waveform, patience)
        with closing(simulator), working("Simulating the interfaces"):
            session(verdict, simulator).run()
        return verdict

    verdict = run(None)
    if out and not verdict.passed:
        record_waveform(verdict, out, system.top, run)
    return verdict


def pausing_simulator(
    system: System, name: str, seed: int, waveform: Path | None, timeout_cycles: int
) -> Any:
    if name == "compiled":
        memory = Ideal(_LATENCY, _PAUSES)
        return compiled_simulator(
            system, memory=memory, seed=seed, timeout_cycles=timeout_cycles, waveform=waveform
        )
    from streamhw.sim.cocotb.simulators import BusModelSimulator

    return BusModelSimulator(
        system, name, pauses=_PAUSES, seed=seed, timeout_cycles=timeout_cycles, waveform=waveform
    )


class BusSession(ABC):
    """Drives a system with its generated driver, until a fault leaves its state in doubt."""

    def __init__(self, system: System, verdict: Verdict, simulator: Any, alignment: int) -> None:
        self._verdict, self._random = verdict, np.random.default_rng(verdict.seed)
        self._backend = FencedBackend(simulator, alignment, self._random)
        self._module: Any = ModuleType(system.top)
        exec(compile(system.driver_source, f"{system.top}_driver.py", "exec"), vars(self._module))
        self._step = "connecting the driver"

    def run(self) -> None:
        try:
            self._drive()
        except (SimulationError, StrayWrite, self._module.DeviceError) as fault:
            self._verdict.fail(Failure(self._step, str(fault)))

    @abstractmethod
    def _drive(self) -> None: ...

    def _expect_bus_error(self, way: str, what: str, buffer: int, run: Callable[[], Any]) -> None:
        """Memory refuses the buffer of this number among those that `run` allocates."""
        self._step = f"a refused {way} of {what}"
        self._verdict.scenarios.append(self._step)
        self._backend.refused = self._backend.allocations + buffer
        try:
            run()
        except self._module.BusError as error:
            self._verdict.bus_errors += way in error.flags
            problem = None if way in error.flags else f"it was reported as {error.flags}"
        else:
            problem = "the driver was not told"
        if problem:
            self._verdict.fail(Failure(self._step, problem))
        self._backend.check()
        self._backend.mend()

    def _error_of(self, run: Callable[[], Any]) -> Exception | None:
        """What the kernel raised, if anything."""
        try:
            run()
        except (ValueError, IndexError, ArithmeticError, AssertionError) as error:
            # The driver stands alone, so its class of this name is not ours.
            return LimitError(str(error)) if type(error).__name__ == "LimitError" else error
        return None


class _KernelSession(BusSession):
    def __init__(
        self,
        design: Design,
        system: KernelSystem,
        items: int | None,
        inputs: Sequence[NDArray[Any]] | None,
        verdict: Verdict,
        simulator: Any,
    ) -> None:
        self._design, self._layout = design, system.interface.layout
        alignment = max((each.element_bytes for each in self._layout.moved), default=1)
        super().__init__(system, verdict, simulator, alignment)
        if inputs is None:
            items = items or DEFAULT_ITEMS[verdict.simulator]
            self._calls = list(bus_calls(design.plan, design.sampler(self._random), items))
        else:
            self._calls = [SampleCall("your inputs", inputs, is_typical=True)]

    def _drive(self) -> None:
        self._driver = self._module.connect(self._backend)
        self._overlap(self._calls)
        if self._verdict.interface == "dma":
            self._meet_bus_errors(self._calls[0])

    def _overlap(self, calls: Sequence[SampleCall]) -> None:
        """Each call's parameters are written while the call before it runs."""
        self._step = calls[0].name
        job = self._submit(calls[0])
        for call, following in zip(calls, [*calls[1:], None], strict=True):
            self._step = call.name
            queued = following and self._submit(following)
            self._judge(call, job)
            job = queued

    def _meet_bus_errors(self, call: SampleCall) -> None:
        arrays = (*self._layout.inputs, *self._layout.outputs)
        self._step = "sizing the buffers"
        self._submit(call).counters  # noqa: B018
        used = [k for k, each in enumerate(arrays) if self._driver.read(f"{each.label}_bytes")]
        for number in sorted({*used[:1], *used[-1:]}):
            way = "read" if number < len(self._layout.inputs) else "write"
            self._expect_bus_error(
                way, arrays[number].name, number, lambda: self._outcome(self._submit(call))
            )
            after = SampleCall(f"the call after {self._step}", call.arrays)
            self._step = after.name
            self._judge(after, self._submit(after))

    def _submit(self, call: SampleCall) -> Any:
        named = zip(self._design.traced.ports, call.arrays, strict=True)
        return self._driver.submit(**{port.name: array.copy() for port, array in named})

    def _judge(self, call: SampleCall, job: Any) -> None:
        self._verdict.scenarios.append(call.name)
        ResultJudge(self._design, self._verdict, *call).compare(self._outcome(job))
        self._verdict.cycles += job.counters.cycles
        self._backend.check()

    def _outcome(self, job: Any) -> Outcome:
        if error := self._error_of(job.result):
            return error
        value = job.result()
        return [np.asarray(each) for each in (value if isinstance(value, tuple) else [value])]


class StrayWrite(StreamhwError):
    """The design changed memory that is no part of a result."""


class FencedBackend:
    """Any simulator, with guard bytes around its buffers, so that a stray write is found.

    Each begins at a random multiple of `alignment`, just before the end of a page. `check` raises
    if a freed buffer was changed anywhere but in the result that the driver read from it.
    """

    #: So that each buffer has its exact size, and is checked as soon as its job is over.
    most_spare_bytes = 0

    def __init__(self, simulator: Any, alignment: int, random: np.random.Generator) -> None:
        self._simulator, self._alignment, self._random = simulator, alignment, random
        self._buffers: list[FencedBuffer] = []
        self.allocations = 0
        #: Memory refuses the first byte of the buffer that is allocated after so many.
        self.refused: int | None = None
        #: A program may change the buffers that the host leaves empty, or fills with one of these.
        self.updated: Collection[bytes] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._simulator, name)

    def allocate(self, size: int) -> "FencedBuffer":
        return self._fenced(size, lambda *place: [self._simulator.allocate(*place)])[0]

    def allocate_striped(self, size: int, channels: int) -> list["FencedBuffer"]:
        return self._fenced(size, lambda n, at: self._simulator.allocate_striped(n, channels, at))

    def _fenced(self, size: int, allocate: Callable[[int, int], Any]) -> list["FencedBuffer"]:
        random = self._random
        before = _FENCE_BYTES + self._alignment * int(random.integers(256 // self._alignment))
        octets = random.integers(256, size=before + size + _FENCE_BYTES, dtype=np.uint8)
        buffers = [
            FencedBuffer(whole, octets.copy(), slice(before, before + size), self.updated)
            for whole in allocate(len(octets), PAGE_BYTES - 2 * _FENCE_BYTES)
        ]
        self._buffers += buffers
        if self.refused == self.allocations:
            self._simulator.fail(buffers[0].address)
        self.allocations += 1
        return buffers

    def check(self) -> None:
        strays = [each.stray for each in self._buffers if each.stray]
        self._buffers = [each for each in self._buffers if not each.is_freed]
        if strays:
            raise StrayWrite(strays[0])


class FencedBuffer:
    def __init__(
        self, whole: Any, octets: NDArray[np.uint8], own: slice, updated: Collection[bytes] | None
    ) -> None:
        self._whole, self._expected, self._own, self._updated = whole, octets, own, updated
        #: What the design may have changed. A job that failed may have written any part of it.
        self._result = own
        self.address = whole.address + own.start
        self.is_freed, self.stray = False, ""
        whole.write(octets)

    def write(self, octets: NDArray[np.uint8]) -> None:
        self._expected[self._own][: len(octets)] = octets
        self._whole.write(self._expected)
        if self._updated is None or octets.tobytes() not in self._updated:
            self._result = slice(0)

    def read(self, size: int) -> NDArray[np.uint8]:
        wanted = slice(self._own.start, self._own.start + size)
        if self._updated is None:
            self._result = wanted
        return np.array(self._whole.read(wanted.stop)[wanted])

    def free(self) -> None:
        changed = self._whole.read(len(self._expected)) != self._expected
        changed[self._result] = False
        self._whole.free()
        self.is_freed = True
        if changed.any():
            place, size = changed.argmax() - self._own.start, self._own.stop - self._own.start
            self.stray = f"byte {place} of a buffer of {size} was written, and is in no result"
