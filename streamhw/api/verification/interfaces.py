"""Verifies a design through its AXI interfaces, with the driver that is generated for it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.api.design import Design
from streamhw.api.verification.core import DEFAULT_ITEMS, check_inputs, new_verdict
from streamhw.api.verification.results import ResultJudge
from streamhw.api.verification.scenarios import call_lengths, odd_lengths
from streamhw.api.verification.verdict import Failure, Outcome, Verdict
from streamhw.compiler.interface.bus import PAGE_BYTES
from streamhw.ir.samples import Sampler
from streamhw.rtl.shell.top import KernelSystem
from streamhw.sim.system import Ideal
from streamhw.sim.systems import compiled_simulator, timeout_cycles_of
from streamhw.util.errors import LimitError, SimulationError, StreamhwError
from streamhw.util.files import free_path, write_own_files
from streamhw.util.progress import working

#: Longer than the widest bus word.
_FENCE_BYTES = 256


class StrayWrite(StreamhwError):
    """The design changed memory that is no part of a result."""


class FencedBackend:
    """Any simulator, whose buffers then begin at random multiples of `alignment`.

    Each begins just before the end of a page, between random bytes. `check` raises if a buffer
    that has been freed was changed anywhere but in the result that the driver read from it.
    """

    def __init__(self, simulator: Any, alignment: int, random: np.random.Generator) -> None:
        self._simulator, self._alignment, self._random = simulator, alignment, random
        self._buffers: list[FencedBuffer] = []
        #: Memory refuses the first byte of the next buffer of this number, counted from 0.
        self.refused: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._simulator, name)

    def allocate(self, size: int) -> "FencedBuffer":
        random = self._random
        before = _FENCE_BYTES + self._alignment * int(random.integers(256 // self._alignment))
        octets = random.integers(256, size=before + size + _FENCE_BYTES, dtype=np.uint8)
        whole = self._simulator.allocate(len(octets), PAGE_BYTES - 2 * _FENCE_BYTES)
        buffer = FencedBuffer(whole, octets, slice(before, before + size))
        self._buffers.append(buffer)
        if self.refused is not None:
            if self.refused == 0:
                self._simulator.fail(buffer.address)
            self.refused = self.refused - 1 if self.refused else None
        return buffer

    def check(self) -> None:
        strays = [each.stray for each in self._buffers if each.stray]
        self._buffers = [each for each in self._buffers if not each.is_freed]
        if strays:
            raise StrayWrite(strays[0])


class FencedBuffer:
    def __init__(self, whole: Any, octets: NDArray[np.uint8], own: slice) -> None:
        self._whole, self._expected, self._own = whole, octets, own
        #: What the design may have changed. A job that failed may have written any part of it.
        self._result = own
        self.address = whole.address + own.start
        self.is_freed, self.stray = False, ""
        whole.write(octets)

    def write(self, octets: NDArray[np.uint8]) -> None:
        self._expected[self._own][: len(octets)] = octets
        self._whole.write(self._expected)
        self._result = slice(0)

    def read(self, size: int) -> NDArray[np.uint8]:
        self._result = slice(self._own.start, self._own.start + size)
        return np.array(self._whole.read(self._result.stop)[self._result])

    def free(self) -> None:
        changed = self._whole.read(len(self._expected)) != self._expected
        changed[self._result] = False
        self._whole.free()
        self.is_freed = True
        if changed.any():
            place, size = changed.argmax() - self._own.start, self._own.stop - self._own.start
            self.stray = f"byte {place} of a buffer of {size} was written, and is in no result"


_PAUSES = 0.3
_LATENCY = 7


@dataclass(frozen=True)
class _Call:
    name: str
    arrays: Sequence[NDArray[Any]]
    is_typical: bool = False
    is_extreme: bool = False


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

    def run(waveform: Path | None) -> Verdict:
        verdict = new_verdict(design, simulator, seed)
        verdict.interface, verdict.bus_width = (
            system.interface.options.interface,
            system.interface.options.width,
        )
        random = np.random.default_rng(seed)
        if inputs is None:
            calls = list(_standard_calls(design, items or DEFAULT_ITEMS[simulator], random))
        else:
            check_inputs(design, inputs)
            calls = [_Call("your inputs", inputs, is_typical=True)]
        with closing(_simulator(system, simulator, seed, waveform)) as backend:
            with working("Simulating the interfaces"):
                _Session(design, system, verdict, backend, random).run(calls)
        return verdict

    verdict = run(None)
    if out and not verdict.passed:
        path = free_path(out / f"{system.top}_seed{seed}.vcd")
        with tempfile.TemporaryDirectory() as scratch, working("Recording a waveform"):
            run(Path(scratch, path.name))
            write_own_files({path: Path(scratch, path.name).read_bytes()})
        verdict.waveform = str(path)
    return verdict


def _simulator(system: KernelSystem, name: str, seed: int, waveform: Path | None) -> Any:
    timeout_cycles = timeout_cycles_of(system)
    if name == "compiled":
        memory = Ideal(_LATENCY, _PAUSES)
        return compiled_simulator(
            system, memory=memory, seed=seed, timeout_cycles=timeout_cycles, waveform=waveform
        )
    from streamhw.sim.cocotb.axi import BusModelSimulator

    return BusModelSimulator(
        system, name, pauses=_PAUSES, seed=seed, timeout_cycles=timeout_cycles, waveform=waveform
    )


def _standard_calls(design: Design, items: int, random: np.random.Generator) -> Iterator[_Call]:
    sampler = Sampler(design.traced, random)
    short, long, long_calls = call_lengths(design.plan, sampler, items)
    yield _Call("ordinary values", sampler.ordinary(long), is_typical=True)
    yield _Call(
        "special values", sampler.special(long, streams=0.08, parameters=0.05), is_extreme=True
    )
    yield _Call("special values throughout", sampler.unrestricted(short), is_extreme=True)
    for length in odd_lengths(design.plan, sampler):
        yield _Call(f"length {length}, new parameters", sampler.ordinary(length))
    for _ in range(long_calls - 2):
        yield _Call("more ordinary values", sampler.ordinary(long))


class _Session:
    """Stops at the first fault that leaves the hardware's state in doubt."""

    def __init__(
        self,
        design: Design,
        system: KernelSystem,
        verdict: Verdict,
        simulator: Any,
        random: np.random.Generator,
    ) -> None:
        self._design, self._layout, self._verdict = design, system.interface.layout, verdict
        arrays = (*system.interface.layout.inputs, *system.interface.layout.outputs)
        alignment = max((each.element_bytes for each in arrays), default=1)
        self._backend = FencedBackend(simulator, alignment, random)
        self._module: Any = ModuleType(system.top)
        exec(compile(system.driver_source, f"{system.top}_driver.py", "exec"), vars(self._module))
        self._step = "connecting the driver"

    def run(self, calls: Sequence[_Call]) -> None:
        try:
            self._driver = self._module.connect(self._backend)
            self._overlap(calls)
            if self._verdict.interface == "dma":
                self._meet_bus_errors(calls[0])
        except (SimulationError, StrayWrite, self._module.DeviceError) as fault:
            self._verdict.fail(Failure(self._step, str(fault)))

    def _overlap(self, calls: Sequence[_Call]) -> None:
        """Each call's parameters are written while the call before it runs."""
        self._step = calls[0].name
        job = self._submit(calls[0])
        for call, following in zip(calls, [*calls[1:], None], strict=True):
            self._step = call.name
            queued = following and self._submit(following)
            self._judge(call, job)
            job = queued

    def _meet_bus_errors(self, call: _Call) -> None:
        arrays = (*self._layout.inputs, *self._layout.outputs)
        self._step = "sizing the buffers"
        self._submit(call).counters  # noqa: B018
        used = [k for k, each in enumerate(arrays) if self._driver.read(f"{each.label}_bytes")]
        for number in sorted({*used[:1], *used[-1:]}):
            way = "read" if number < len(self._layout.inputs) else "write"
            self._step = f"a refused {way} of {arrays[number].name}"
            self._verdict.scenarios.append(self._step)
            self._backend.refused = number
            try:
                self._outcome(self._submit(call))
            except self._module.BusError as error:
                self._verdict.bus_errors += way in error.flags
                problem = None if way in error.flags else f"it was reported as {error.flags}"
            else:
                problem = "the driver was not told"
            if problem:
                self._verdict.fail(Failure(self._step, problem))
            self._backend.check()
            self._backend.mend()
            after = _Call(f"the call after {self._step}", call.arrays)
            self._step = after.name
            self._judge(after, self._submit(after))

    def _submit(self, call: _Call) -> Any:
        named = zip(self._design.traced.ports, call.arrays, strict=True)
        return self._driver.submit(**{port.name: array.copy() for port, array in named})

    def _judge(self, call: _Call, job: Any) -> None:
        self._verdict.scenarios.append(call.name)
        judge = ResultJudge(
            self._design, self._verdict, call.name, call.arrays, call.is_typical, call.is_extreme
        )
        judge.compare(self._outcome(job))
        self._verdict.cycles += job.counters.cycles
        self._backend.check()

    def _outcome(self, job: Any) -> Outcome:
        try:
            value = job.result()
        except (ValueError, IndexError, ArithmeticError, AssertionError) as error:
            # The driver stands alone, so its class of this name is not ours.
            return LimitError(str(error)) if type(error).__name__ == "LimitError" else error
        return [np.asarray(each) for each in (value if isinstance(value, tuple) else [value])]
