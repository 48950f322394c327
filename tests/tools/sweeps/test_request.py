import numpy as np
import pytest

from streamhw import InputError
from streamhw.tools.sweeps.request import Request
from tests.tools.sweeps.samples import user_device

CONFIG = """\
version = 1
fcas = "4:12:4"
fold = [1, "auto"]
max_watts = 2.5
"""


@pytest.mark.parametrize(
    ("axis", "given", "values"),
    [
        ("fcas", "4,8,16", (4, 8, 16)),
        ("fcas", "4:16:4", (4, 8, 12, 16)),
        ("fcas", "4:15:4", (4, 8, 12)),
        ("fcas", " 1:3, 8 ,2,", (1, 2, 3, 8)),
        ("fcas", 4, (4,)),
        ("fcas", np.arange(2, 4), (2, 3)),
        ("fcas", [1, "4:6:2"], (1, 4, 6)),
        ("fold", "AUTO,2", ("auto", 2)),
        ("mhz", "100.1:100.3:0.1", (100.1, 100.2, 100.3)),
        ("format", "binary32,Float32,e6m9", ("float32", "e6m9")),
        ("format", np.float16, ("float16",)),
    ],
)
def test_ranges_include_both_ends_and_each_value_once(axis, given, values):
    assert Request.of({axis: given}).axes[axis] == values


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fcas": "8:4"}, "must rise"),
        ({"fcas": "4:8:0"}, "must rise"),
        ({"fcas": "4-8"}, "4:64:4"),
        ({"fcas": "1:inf"}, "4:64:4"),
        ({"fcas": "1.5"}, "whole number"),
        ({"fcas": 0}, "whole number"),
        ({"fcas": []}, "empty"),
        ({"fcas": "1:1e300"}, "limit of 50,000"),
        ({"fold": range(1, 10**12)}, "limit of 50,000"),
        ({"mhz": [True]}, "number"),
        ({"device": [3]}, "name or a path"),
        ({"max_watts": float("nan")}, "0 or more"),
        ({"max_wats": 1}, "Did you mean max_watts"),
        ({"objective": "best"}, "throughput or area"),
        ({"size": 0.5}, "whole number"),
        ({"flush_subnormals": "no"}, "true or false"),
        ({"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "choose one"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(settings, message):
    with pytest.raises(InputError, match=message):
        Request.of(settings)


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.encode(),
        CONFIG.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        CONFIG.replace("max_watts", "Max-Watts").encode(),
    ],
)
def test_a_file_means_what_the_flags_do_however_it_was_saved(tmp_path, saved):
    (tmp_path / "s.toml").write_bytes(saved)
    flags = {"fcas": "4,8,12", "fold": "1,auto", "max_watts": 2.5}
    assert Request.of({}, tmp_path / "s.toml") == Request.of(flags)


def test_flags_win_over_the_file_whose_paths_start_from_its_folder(tmp_path):
    device = user_device(tmp_path / "mine.toml")
    (tmp_path / "s.toml").write_text(CONFIG + 'device = ["mine.toml", "xc7z020"]\ninputs = "a.npz"')
    request = Request.of({"fcas": "2"}, tmp_path / "s.toml")
    assert request.axes == {"fcas": (2,), "fold": (1, "auto"), "device": (device, "xc7z020")}
    assert request.inputs == tmp_path / "a.npz"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fcas = 4:64:4", "line 1"),
        ("version = 2", "version is 2, but must be 1"),
        ('version = "1"', "the text '1', but must be the number 1, without quotes"),
        ("max-watts = 1\nmax_watts = 2", "twice, as max-watts and max_watts"),
        ("[sweep]\nfcas = 4", "'sweep' is not a setting"),
        ("[fcas]\nfrom = 4", "not a table"),
        ("fcas = 4\nFCAS = 8", "twice"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=rf"s\.toml.*{message}"):
        Request.of({}, tmp_path / "s.toml")
