from xml.etree import ElementTree

import pytest

from streamhw.compiler.passes import PASSES
from streamhw.estimate.baseline import Baseline, CpuRate


def test_each_pass_can_be_shown(command):
    shown = {p.name: command("show", "plf_root", "--after", p.name, "--json").json for p in PASSES}
    assert [each["after"] for each in shown.values()] == list(shown)
    assert shown["narrow"]["graph"] == command("show", "plf_root", "--json").json["graph"]
    assert "reduce_axis" in shown["format"]["graph"]
    assert "dot" in shown["loops"]["graph"] and "extract" not in shown["loops"]["graph"]
    assert "extract index=3" in shown["scalarise"]["graph"]
    assert "in plane 3" in shown["spread"]["graph"]
    assert "in plane" not in shown["scalarise"]["graph"]


def test_an_epilogue_is_printed_and_drawn_too(command, tmp_path):
    assert command("show", "histogram", "--after", "narrow", "--json").json["epilogue"] is None
    shown = command("show", "histogram", "--after", "epilogue", "--out", ".").out
    assert "accumulator" in shown and "Its epilogue" in shown
    for name in ("histogram.after-epilogue.svg", "histogram.after-epilogue.epilogue.svg"):
        assert "".join(ElementTree.parse(tmp_path / name).getroot().itertext()).strip()


def test_the_passes_are_listed_for_help_and_for_a_wrong_name(command):
    wrong, helped = command("show", "fir", "--after", "vectorise"), command("show", "--help")
    assert wrong.status == 2
    assert all(each.name in wrong.err and each.summary in helped.out for each in PASSES)


KEYS = "lut ff dsp bram fmax_mhz fits items_per_second speedup watts bottleneck".split()


def test_the_json_has_every_promised_key_and_says_that_it_is_modelled(command):
    found = command("estimate", "saxpy", "--json").json
    assert all(found[key] is not None for key in KEYS)
    assert found["basis"] == "modelled"


def test_an_estimate_carries_the_ranges_that_validation_supports(command):
    routed = command("estimate", "saxpy", "--device", "lfe5u-25f", "--json").json
    for key, (low, high) in routed["intervals"].items():
        assert low <= round(routed[key]) <= high and low < high
    mapped = command("estimate", "saxpy", "--device", "xc7z020", "--json").json
    assert mapped["intervals"]["fmax_mhz"] is None
    assert mapped["fmax_is_extrapolated"] and not routed["fmax_is_extrapolated"]


def test_a_users_timings_replace_the_boards_link(command):
    options = ["--board", "KV260", "--link-timings", "1000:11e-6,1e6:1.01e-3", "--size", "1e3"]
    found = command("estimate", "saxpy", *options, "--json").json
    assert found["seconds"]["collection"] == pytest.approx(10e-6 + 4000 / 1e9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--size", "1.5"], "not a whole number"),
        (["--size", "inf"], "not a whole number"),
        (["--share", "85"], "from 0 to 1"),
        (["--board", "kv26"], "Did you mean kv260"),
        (["--link-timings", "1:2", "--device", "xc7a35t"], "--board"),
        (["--link-timings", "fast"], "BYTES:SECONDS"),
    ],
)
def test_bad_options_are_bad_input(command, options, message):
    finished = command("estimate", "saxpy", *options)
    assert finished.status == 2
    assert message in finished.err


def test_a_chain_is_estimated_with_a_kernels_keys_against_its_kernels_in_turn(command, tmp_path):
    (tmp_path / "both.py").write_text(
        "from streamhw import Chain\n"
        "from streamhw.designs.rotate import rotate\n"
        "from streamhw.designs.saxpy import saxpy\n"
        "chain = Chain([rotate, saxpy], slots=2)\n"
    )
    options = ["--device", "xck26", "--fcas", 2, "--size", 1e5]
    both, *alone = (
        command("estimate", design, *options, "--json").json
        for design in ("both.py:chain", "rotate", "saxpy")
    )
    assert both.keys() == alone[0].keys()
    assert both["dsp"] == sum(each["dsp"] for each in alone)
    assert both["bytes_per_item"] == sum(each["bytes_per_item"] for each in alone)
    assert both["seconds"]["collection"] == pytest.approx(50e-6 + 16e5 / 2e9)
    assert both["items_per_second"] == pytest.approx(1e5 / both["seconds"]["execution"], rel=0.05)
    rates = [each["cpu_items_per_second"]["best"]["one_core"] for each in (both, *alone)]
    assert 1 / rates[0] == pytest.approx(1 / rates[1] + 1 / rates[2])
    assert "each kernel of the chain once" in command("estimate", "both.py:chain").out


KERNEL = """\
import numpy as np
import streamhw

@streamhw.kernel(x=streamhw.Stream(np.uint16), y=streamhw.Stream(np.uint16))
def product(x, y):
    return x * y
"""


@pytest.fixture
def design(tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL)
    return "mine.py:product"


@pytest.mark.long
def test_a_routed_design_has_a_clock_and_a_path_through_the_users_line(command, design):
    found = command("synth", design, "--device", "lfe5u-25f", "--no-primitives", "--json").json
    assert (found["basis"], found["dsp"]) == ("placed and routed", 1)
    assert found["items_per_second"] == pytest.approx(found["fmax_mhz"] * 1e6)
    sources = [source for stretch in found["critical_path"] for source in stretch["sources"]]
    assert any(source.endswith("mine.py:6") for source in sources)


def test_mapping_alone_gives_no_clock_and_the_modelled_dsps(command, design):
    found = command("synth", design, "--device", "ice40up5k", "--no-route", "--json").json
    assert (found["fmax_mhz"], found["items_per_second_basis"]) == (None, "modelled")
    assert found["dsp"] == found["modelled"]["dsp"] == 1


def test_a_tool_that_runs_out_of_time_leaves_the_vivado_script(command, design, tmp_path):
    options = ["--device", "xc7z020", "--mhz", 123, "--timeout", 0.001, "--out", "out"]
    finished = command("synth", design, *options)
    assert finished.status == 2
    assert "did not finish" in finished.err
    assert "xc7z020clg400-1" in (tmp_path / "out/vivado/product_top.tcl").read_text()


def test_vivado_reports_need_a_device_that_vivado_supports(command, design):
    finished = command("synth", design, "--vivado-reports", ".")
    assert finished.status == 2
    assert "Vivado does not support lfe5u-85f" in finished.err


@pytest.mark.slow
def test_a_kept_estimate_is_used_only_for_the_same_kernel_board_and_call(
    command, tmp_path, monkeypatch
):
    baseline = Baseline("a processor", 1, None, CpuRate(1e8, 1e8))
    monkeypatch.setattr("streamhw.api.design.measure_baseline", lambda *_, **__: baseline)

    def estimated(name="a", body="x * x", link=1, size=1000):
        (tmp_path / f"{name}.py").write_text(
            "import numpy, streamhw\n"
            f"@streamhw.kernel(x=streamhw.Stream(numpy.int16))\ndef f(x): return {body}\n"
        )
        (tmp_path / "b.toml").write_text(
            "version = 1\nmemory_gb_per_second = 9\nlink_microseconds = 1\n"
            f"link_gb_per_second = {link}\n"
        )
        flags = "--board", tmp_path / "b.toml", "--size", size, "--json"
        return command("estimate", f"{tmp_path / name}.py:f", *flags).json

    first = estimated()
    assert estimated(link=2)["bound_seconds"] == first["bound_seconds"] / 2
    assert estimated(size=2000)["bound_seconds"] == first["bound_seconds"] * 2
    assert (first["dsp"], estimated("other", "x + x")["dsp"]) == (1, 0)
    monkeypatch.setattr("streamhw.api.design.Estimate", None)
    assert estimated() == first
