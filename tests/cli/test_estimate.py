import pytest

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
        (["--link-timings", "1:2"], "--board"),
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
    assert both["seconds"]["collection"] == pytest.approx(50e-6 + 16e5 / 9.6e9)
    assert both["items_per_second"] == pytest.approx(1e5 / both["seconds"]["execution"], rel=0.05)
    rates = [each["cpu_items_per_second"]["best"]["one_core"] for each in (both, *alone)]
    assert 1 / rates[0] == pytest.approx(1 / rates[1] + 1 / rates[2])
    assert "each kernel of the chain once" in command("estimate", "both.py:chain").out
