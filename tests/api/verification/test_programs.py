"""`verify` must pass a right program, and catch a wrong function, pass or design."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import streamhw
from streamhw import InputError
from streamhw.api.program import ProgramDesign
from streamhw.api.verification.programs import verify_program
from streamhw.compiler.program.passes import run_passes
from streamhw.frontend.program.tracing import trace_program

SOURCE = """
import numpy as np

def countdown(x, at):
    steps = 0
    while x[0] != 0:
        x -= 1
        steps += 1
    y = np.zeros(len(at) + 1, x.dtype)
    y[1:] = x[at]
    return steps, y

def small():
    return np.int32([3, 1, -4, 1, 5]), np.int32([4, 0, -2])

def large():
    return np.arange(2, 10**6, dtype=np.int32), np.arange(10**5, dtype=np.int32)

def endless(x):
    while x[0] != 0.5:
        x += 1
"""


def defined(source=SOURCE, folder=None):
    path = Path(folder, "p.py")
    path.write_text(source)
    names = {}
    exec(compile(source, str(path), "exec"), names)
    return names


@pytest.fixture
def names(tmp_path):
    return defined(folder=tmp_path)


@pytest.fixture
def design(names):
    return ProgramDesign(names["countdown"], names["small"]())


@pytest.mark.slow
def test_a_right_program_passes_though_it_does_not_end_on_some_values(names):
    inputs = names["small"]()
    verdict = streamhw.build(names["countdown"], inputs=inputs).verify()
    assert verdict.passed, str(verdict)
    kinds = {re.split("[:,]", each)[0] for each in verdict.scenarios}
    assert kinds >= {"your inputs", "other values", "special values", "other sizes", "least sizes"}
    assert "longer sizes" in kinds and "your inputs, with stalls" in verdict.scenarios
    assert verdict.raising_calls and verdict.bus_errors and verdict.cycles and verdict.items
    assert inputs[0][0] == 3


@pytest.mark.slow
def test_the_command_shrinks_large_inputs_and_says_so(command):
    Path("p.py").write_text(SOURCE)
    found = command("verify", "p.py:countdown", "--inputs", "p.py:large", "--json").json
    assert found["passed"] and found["items"] and found["cycles"] and not found["mismatches"]
    assert found["scenarios"][0].startswith("smaller inputs")
    assert any("too long to simulate" in each for each in found["unchecked"])


@pytest.mark.slow
def test_a_program_that_never_ends_is_refused(names):
    with pytest.raises(InputError, match="does not end"):
        verify_program(ProgramDesign(names["endless"], (np.zeros(2),)), simulator="icarus")


@pytest.mark.parametrize(
    "flags, advice",
    [
        (["--interface", "stream"], "--interface stream needs the streaming core"),
        (["--netlist"], "leave out --netlist"),
        (["--predictable"], "leave out --predictable"),
        (["--items", "5"], "--inputs give its size"),
    ],
)
def test_choices_that_do_not_apply_are_refused(command, flags, advice):
    Path("p.py").write_text(SOURCE)
    ended = command("verify", "p.py:countdown", "--inputs", "p.py:small", *flags)
    assert ended.status == 2 and advice in ended.err


def mutant(tmp_path, old, new):
    (tmp_path / "mutant").mkdir()
    names = defined(SOURCE.replace(old, new), tmp_path / "mutant")
    return trace_program(names["countdown"], names["small"]())


@pytest.mark.long
def test_it_catches_a_trace_that_is_wrong_only_at_other_sizes(design, tmp_path):
    other = mutant(tmp_path, "steps += 1", "steps += 1 + (len(x) != 5)").function
    request = replace(design.trace.request, function=other)
    design._checked = replace(design.trace, request=request), ""
    verdict = verify_program(design)
    assert "sizes" in verdict.failure.scenario
    assert re.match(
        r"result 0 is \d+ from the interpreter, but \d+ from NumPy", verdict.failure.problem
    )


@pytest.mark.long
def test_it_catches_a_wrong_pass(design, tmp_path):
    assert design.rtl.verilog
    design.reference = run_passes(mutant(tmp_path, "= x[at]", "= x[at] + 1").program)
    assert "from the compiled program" in verify_program(design).failure.problem


@pytest.mark.slow
@pytest.mark.parametrize(
    "right, problem",
    [
        (("steps += 1", "steps += 2"), r"result 0 is 3 from the hardware, but 6 from the interp"),
        pytest.param(("x[0] != 0", "x[0] > 0"), "hung", marks=pytest.mark.long),
        pytest.param(("x[at]", "x[at % len(x)]"), "hardware raises Index", marks=pytest.mark.long),
    ],
)
def test_it_catches_hardware_that_does_something_else(design, tmp_path, right, problem):
    """One design stands in for the hardware of each of several other functions."""
    assert design.rtl.verilog
    trace = mutant(tmp_path, *right)
    inputs = {"hung": ([-1, 2], [0])}.get(problem, ([3, 1], [1, 9 if "Index" in problem else 0]))
    trace = trace_program(trace.function, tuple(map(np.int32, inputs)))
    design._checked, design.reference = (trace, ""), run_passes(trace.program)
    verdict = verify_program(design)
    assert verdict.mismatches and re.search(problem, verdict.failure.problem)


@pytest.mark.long
def test_it_catches_an_edit_of_the_verilog_and_leaves_a_waveform(design, tmp_path):
    verilog, count = re.subn(r"(assign m\w+_wdata = )", r"\1 64'h100 ^ ", design.rtl.verilog)
    assert count
    design.rtl.verilog = verilog
    verdict = verify_program(design, out=tmp_path)
    assert "from the hardware" in verdict.failure.problem
    assert Path(verdict.waveform).stat().st_size


@pytest.mark.long
def test_the_ports_work_between_independent_bus_models(design):
    verdict = verify_program(design, simulator="icarus")
    assert verdict.passed and verdict.bus_errors, str(verdict)
