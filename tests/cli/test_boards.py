import io
from pathlib import Path

import pytest

import streamhw
from streamhw.api.design import Design
from streamhw.designs.plf import plf
from streamhw.designs.saxpy import saxpy
from streamhw.devices import board_names, load_board
from streamhw.tools.sweeps.request import Request
from streamhw.tools.sweeps.study import _platforms, choices
from streamhw.tools.sweeps.tasks import Subject

CARD = "version = 1\nmemory_gb_per_second = 4\nlink_gb_per_second = 1\nlink_microseconds = 0\n"


def place(design):
    return design.device.name, design.board and design.board.name


def test_a_board_selects_its_device_over_a_designs_default(tmp_path):
    (card := tmp_path / "card.toml").write_text(CARD)
    assert place(Design(plf)) == ("xc5vfx200t", None)
    assert place(Design(plf, board="KV260")) == ("xck26", "kv260")
    assert place(Design(plf, board=card)) == ("xc5vfx200t", "card")
    assert streamhw.Chain([saxpy], board="pynq-z2", backend="cpu").device == "xc7z020"
    assert "for xcu55c" in repr(streamhw.build(saxpy, board="alveo-u55c"))


def test_a_given_device_displaces_a_default_board():
    @streamhw.defaults(board="kv260")
    @streamhw.kernel(x=streamhw.Stream("int8"))
    def negate(x):
        return -x

    assert place(Design(negate)) == ("xck26", "kv260")
    assert place(Design(negate, device="xcu250")) == ("xcu250", "alveo-u250")
    assert place(Design(negate).varied(device="xc7a35t")) == ("xc7a35t", None)
    assert place(Design(negate, device="xcu250").varied(board="zcu104")) == ("xczu7ev", "zcu104")


@pytest.mark.parametrize(
    "name", ["show", "build", "verify", "estimate", "synth", "package", "interference", "sweep"]
)
def test_a_device_that_contradicts_the_board_is_bad_input(command, name):
    finished = command(name, "saxpy", "--board", "kv260", "--device", "xc7z020")
    assert (finished.status, list(Path().iterdir())) == (2, [])
    assert "kv260 has the device xck26, not xc7z020" in finished.err


@pytest.mark.slow
def test_a_boards_name_is_escaped_where_the_terminal_lacks_its_letters(command, monkeypatch):
    Path("card.toml").write_text(CARD + 'name = "café"', encoding="utf-8")
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert command("package", "crc32", "--board", "card.toml").status == 0
    assert rb"IP for the caf\xe9" in terminal.buffer.getvalue()


def test_list_gives_each_boards_device(command):
    assert command("list", "--json").json["board_devices"]["arty-a7-100"] == "xc7a100t"


def test_a_clock_that_the_board_cannot_give_is_said_to_be_capped(command):
    finished = command("show", "saxpy", "--board", "alveo-u250", "--mhz", 500)
    assert "Pipelining for 300 MHz, not 500" in finished.err


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow if name == "pynq-z2" else pytest.mark.long)
        for name in board_names()
        if not load_board(name).bitstream
    ],
)
def test_a_board_with_no_bitstream_gets_ip_that_suits_its_ports(command, name):
    found = command("package", "saxpy", "--fcas", 2, "--board", name, "--json").json
    board = load_board(name)
    assert found["board"] == {"name": name, "device": board.device, "top": None}
    assert found["bus_width"] <= board.port_bits
    assert "not a bitstream or a project" in Path(found["datasheet"]).read_text()


def swept(settings, config=None):
    return list(map(str, _platforms(Design(plf), Request.of(settings, config))))


def test_a_sweep_gives_each_board_its_own_device():
    assert swept({"board": "ulx3s-85f,ecpix5,kv260"}) == [
        "lfe5u-85f on ulx3s-85f",
        "lfe5u-85f on ecpix5",
        "xck26 on kv260",
    ]


def test_a_sweep_says_where_it_caps_the_clock(caplog):
    design, request = Design(saxpy), Request.of({"fcas": 1, "mhz": "200,400", "board": "kv260"})
    assert len(choices(design, Subject(design), request)) == 2
    assert "300 MHz, not 400: that is the limit of the kernel clock of kv260" in caplog.text


def test_a_stored_sweep_of_devices_on_another_devices_board_still_opens(tmp_path, caplog):
    config = tmp_path / "sweep.toml"
    config.write_text('version = 1\ndevice = ["xc5vfx200t", "lfe5u-85f"]\nboard = "kv260"')
    assert swept({}, config) == ["xc5vfx200t on kv260", "lfe5u-85f on kv260"]
    assert "a board that does not exist" in caplog.text
    with pytest.raises(streamhw.InputError, match="has the device xck26"):
        swept({"board": "kv260"}, config)
