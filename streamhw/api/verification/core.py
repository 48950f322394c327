"""Verifies a core: simulates its Verilog against the interpreter and NumPy."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.api.design import BaseDesign, Design
from streamhw.api.verification.results import ResultJudge
from streamhw.api.verification.scenarios import Scenario, Scenarios
from streamhw.api.verification.verdict import Verdict, outcome_of
from streamhw.compiler.schedule.timing import MOST_REPLAYED_BEATS, Timeline
from streamhw.devices.synthesis import simulation_netlist
from streamhw.ir.bounds.propagation import inexact_lines
from streamhw.rtl.core.top import Rtl
from streamhw.sim.core import (
    BEAT,
    CYCLE,
    MOVED,
    BeatCodec,
    CompiledSimulator,
    Ending,
    ProtocolError,
    Simulator,
    TransferRecord,
)
from streamhw.util.errors import FixedPointOverflow, InputError
from streamhw.util.files import free_path, write_own_files
from streamhw.util.progress import working
from streamhw.util.wording import counted

#: The least items of a run. Through cocotb each cycle is a thousand times slower.
DEFAULT_ITEMS = {"compiled": 1000, "icarus": 100, "verilator": 100}


class _RecordJudge(ResultJudge):
    """Also holds a scenario's record to the rules of the ports, and to the promised timing."""

    def __init__(
        self, design: Design, codec: BeatCodec, verdict: Verdict, scenario: Scenario
    ) -> None:
        super().__init__(design, verdict, *scenario.call)
        self._codec = codec
        self._scenario = scenario

    def judge(self, record: TransferRecord) -> None:
        self._verdict.scenarios.append(self._name)
        self._verdict.cycles += record.cycles
        self._check_handshakes(record)
        if record.ending is Ending.RESET:
            return
        try:
            self.compare(outcome_of(lambda: self._codec.results(record), self._errors))
            if self.overflowed:
                saturated = partial(self._codec.results, record, FixedPointOverflow)
                self.compare_saturated(outcome_of(saturated, self._errors))
        except ProtocolError as error:
            self.fail(str(error))
            return
        if self._scenario.is_timed:
            self._check_timing(record)

    def _check_handshakes(self, record: TransferRecord) -> None:
        """An offer that is not taken stands, unchanged, in the next cycle."""
        for channel, offers in zip(self._design.rtl.ports.outputs, record.offers, strict=True):
            now, then = offers[:-1], offers[1:]
            same = (then[:, CYCLE] == now[:, CYCLE] + 1) & (then[:, BEAT:] == now[:, BEAT:]).all(
                axis=1
            )
            if (broken := (now[:, MOVED] == 0) & ~same).any():
                cycle = now[broken][0, CYCLE] + 1
                self.fail(f"the {channel.name} port changed or withdrew its offer in cycle {cycle}")

    def _check_timing(self, record: TransferRecord) -> None:
        plan, verdict = self._design.plan, self._verdict
        array = plan.main
        gaps = np.diff(record.taken.astype(np.int64))
        if not plan.rate_depends_on_data and (gaps != plan.cycles_per_beat).any():
            self.fail(
                f"beats were taken {gaps[gaps != plan.cycles_per_beat][0]} cycles apart, "
                f"and the promise is {plan.cycles_per_beat}"
            )
        if len(gaps) and verdict.items_per_cycle is None:
            verdict.items_per_cycle = plan.fcas / array.trip_count / float(gaps.mean())
        if array.outputs:
            beats = min(len(record.taken), len(record.offers[0]))
            latencies = record.offers[0][:beats, CYCLE].astype(np.int64) - record.taken[:beats]
            verdict.latency_cycles = int(latencies.max())
            if (late := latencies != plan.latency).any():
                self.fail(
                    f"a result took {latencies[late][0]} cycles, and the promise is {plan.latency}"
                )
        is_first = len(verdict.scenarios) == 1
        if is_first and not plan.rate_depends_on_data and len(record.taken) <= MOST_REPLAYED_BEATS:
            promised = Timeline(plan).call(self._length)
            if record.cycles != promised:
                self.fail(f"the call took {record.cycles} cycles, and the promise is {promised}")


def simulator_for(rtl: Rtl, name: str) -> Simulator:
    if name == "compiled":
        return CompiledSimulator(rtl)
    from streamhw.sim.cocotb.simulators import CocotbSimulator

    return CocotbSimulator(rtl, name)


def verify(
    design: Design,
    *,
    seed: int = 0,
    simulator: str = "compiled",
    items: int | None = None,
    inputs: Sequence[NDArray[Any]] | None = None,
    out: Path | None = None,
    netlist: bool = False,
) -> Verdict:
    """With `inputs`, runs those alone. With `out`, a failure leaves a waveform in that folder.

    With `netlist`, the design is simulated as Yosys maps it to the device's cells.
    """
    verdict = new_verdict(design, simulator, seed)
    if netlist:
        verdict.design += f", as synthesised for {design.device.name}"
    plan = design.plan
    random = np.random.default_rng(seed)
    source = Scenarios(plan, design.sampler(random), random)
    if inputs is None:
        scenarios = list(source.standard(items or DEFAULT_ITEMS[simulator]))
    else:
        check_inputs(design, inputs)
        scenarios = list(source.of_user(inputs))
    transfers = [scenario.transfer for scenario in scenarios]
    engine = simulator_for(_synthesised(design) if netlist else design.rtl, simulator)
    records = engine.run(transfers)

    passed = 0
    with working("Comparing with the interpreter and NumPy"):
        for scenario, record in zip(scenarios, records, strict=False):
            _RecordJudge(design, source.codec, verdict, scenario).judge(record)
            passed += verdict.passed
    if out and not verdict.passed:
        record_waveform(verdict, out, design.rtl.top, partial(engine.run, transfers[: passed + 1]))
    return verdict


def new_verdict(design: BaseDesign, simulator: str, seed: int) -> Verdict:
    if simulator not in DEFAULT_ITEMS:
        raise InputError(f"simulator is {simulator!r}: use one of {', '.join(DEFAULT_ITEMS)}")
    kernels = design.kernel_designs
    inexact = [each for kernel in kernels for each in inexact_lines(kernel.traced)]
    return Verdict(
        f"{design.name}, {counted(design.point.fcas, 'FCA')}, fold {design.point.fold}",
        simulator,
        seed,
        inexact_lines=[f"{line.short}: {reason}" for line, reason in inexact],
        concessions=list(dict.fromkeys(c for each in kernels for c in each.options.concessions)),
        formats=design.formats,
    )


def check_inputs(design: Design, inputs: Sequence[NDArray[Any]]) -> None:
    try:
        BeatCodec(design.plan).transfer(inputs)
    except design.traced.errors as error:
        raise InputError(f"the kernel does not take these inputs: {error}") from None


def _synthesised(design: Design) -> Rtl:
    rtl = design.rtl
    verilog = simulation_netlist(rtl.verilog, rtl.top, design.device.family)
    # It is flat, so no FCA can be compiled once for all.
    return replace(rtl, verilog=verilog, fca_module=rtl.top, fcas=1)


def record_waveform(verdict: Verdict, out: Path, top: str, run: Callable[[Path], object]) -> None:
    """`run` repeats the failure into a VCD file, which is then kept in `out`."""
    path = free_path(out / f"{top}_seed{verdict.seed}.vcd")
    with tempfile.TemporaryDirectory() as scratch, working("Recording a waveform of the failure"):
        run(recorded := Path(scratch, path.name))
        write_own_files({path: recorded.read_bytes()})
    verdict.waveform = str(path)
