from xml.etree import ElementTree

from streamhw.compiler.passes import PASSES


def test_each_pass_can_be_shown(command):
    shown = {p.name: command("show", "plf_root", "--after", p.name, "--json").json for p in PASSES}
    assert [each["after"] for each in shown.values()] == list(shown)
    assert shown["narrow"]["graph"] == command("show", "plf_root", "--json").json["graph"]
    assert "reduce_axis" in shown["loops"]["graph"] and "extract" not in shown["loops"]["graph"]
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
