"""Simulates a design's Verilog against the interpreter and NumPy."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.design import Design
from streamhw.errors import InputError
from streamhw.files import free_path, write_own_files
from streamhw.graph.samples import Sampler
from streamhw.hardware.top import Rtl
from streamhw.progress import working
from streamhw.sim.compiled import CompiledSimulator
from streamhw.sim.driver import Driver
from streamhw.sim.transfer import Simulator, Transfer
from streamhw.synthesis.netlist import simulation_netlist
from streamhw.verification.bounds import inexact_lines
from streamhw.verification.judge import Judge
from streamhw.verification.scenarios import Scenarios
from streamhw.verification.verdict import Verdict
from streamhw.wording import counted

#: The least items of a run. Through cocotb each cycle is a thousand times slower.
DEFAULT_ITEMS = {"compiled": 1000, "icarus": 100, "verilator": 100}


def simulator_for(rtl: Rtl, name: str) -> Simulator:
    if name == "compiled":
        return CompiledSimulator(rtl)
    from streamhw.sim.cocotb_runner import CocotbSimulator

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
    source = Scenarios(plan, Sampler(design.traced, random), random)
    if inputs is None:
        scenarios = list(source.standard(items or DEFAULT_ITEMS[simulator]))
    else:
        check_inputs(design, inputs)
        scenarios = list(source.of_user(inputs))
    transfers = [scenario.transfer for scenario in scenarios]
    engine = simulator_for(_synthesised(design) if netlist else design.rtl, simulator)
    traces = engine.run(transfers)

    passed = 0
    with working("Comparing with the interpreter and NumPy"):
        for scenario, trace in zip(scenarios, traces, strict=False):
            Judge(design, source.driver, verdict, scenario).judge(trace)
            passed += verdict.passed
    if out and not verdict.passed:
        path = free_path(out / f"{design.rtl.top}_seed{seed}.vcd")
        _save_waveform(engine, transfers[: passed + 1], path)
        verdict.waveform = str(path)
    return verdict


def new_verdict(design: Design, simulator: str, seed: int) -> Verdict:
    if simulator not in DEFAULT_ITEMS:
        raise InputError(f"simulator is {simulator!r}: use one of {', '.join(DEFAULT_ITEMS)}")
    plan = design.plan
    return Verdict(
        f"{plan.graph.name}, {counted(plan.fcas, 'FCA')}, fold {plan.fold}",
        simulator,
        seed,
        inexact_lines=[f"{line.short}: {reason}" for line, reason in inexact_lines(design.traced)],
        concessions=design.options.concessions,
    )


def check_inputs(design: Design, inputs: Sequence[NDArray[Any]]) -> None:
    try:
        Driver(design.plan).transfer(inputs)
    except design.traced.errors as error:
        raise InputError(f"the kernel does not take these inputs: {error}") from None


def _synthesised(design: Design) -> Rtl:
    rtl = design.rtl
    verilog = simulation_netlist(rtl.verilog, rtl.top, design.device.family)
    # It is flat, so no FCA can be compiled once for all.
    return replace(rtl, verilog=verilog, fca_module=rtl.top, fcas=1)


def _save_waveform(engine: Simulator, transfers: Sequence[Transfer], path: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, working("Recording a waveform of the failure"):
        recorded = Path(scratch, "waveform.vcd")
        engine.run(transfers, recorded)
        write_own_files({path: recorded.read_bytes()})
