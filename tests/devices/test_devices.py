import gzip

import pytest

from streamhw.devices import board_names, device_names, load_board, load_device
from streamhw.util.errors import InputError

MINE = """version = 1
family = "series7"
lut = 1000
ff = 2000
dsp = 0
bram = 4
default_mhz = 125
"""


@pytest.mark.parametrize("name", device_names())
def test_every_bundled_device_cites_a_source_and_names_a_real_board(name):
    device = load_device(name)
    assert device.name == name
    assert device.source and device.checked and device.part
    assert not device.board or device.board in board_names()


@pytest.mark.parametrize("name", board_names())
def test_every_bundled_board_cites_a_source(name):
    board = load_board(name)
    assert board.source and board.checked


def test_names_ignore_case():
    assert load_device("XC5VFX200T").dsp == 384


def test_a_near_name_is_suggested():
    with pytest.raises(InputError, match=r"Did you mean lfe5u-85f\?"):
        load_device("lfe5u85f")


@pytest.mark.parametrize(
    "saved",
    [
        MINE.encode(),
        MINE.replace("\n", "\r\n").encode("utf-8-sig"),
        MINE.encode("utf-16"),
        ("# Größe\n" + MINE).encode("cp1252"),
        gzip.compress(MINE.encode()),
    ],
    ids=["plain", "windows", "utf-16", "cp1252", "gzip"],
)
def test_a_users_file_is_named_after_itself(tmp_path, saved):
    path = tmp_path / "mine.toml"
    path.write_bytes(saved)
    device = load_device(path)
    assert (device.name, device.lut, device.default_mhz) == ("mine", 1000, 125)


def test_a_name_may_hold_a_no_break_space(tmp_path):
    (tmp_path / "mine.toml").write_text(MINE + 'name = "my\xa0part"', encoding="utf-8")
    assert load_device(tmp_path / "mine.toml").name == "my\xa0part"


def test_a_devices_board_file_is_found_beside_it(tmp_path):
    (tmp_path / "mine.toml").write_text(MINE + 'board = "card.toml"')
    (tmp_path / "card.toml").write_text(
        "version = 1\nmemory_gb_per_second = 4\nlink_gb_per_second = 1\nlink_microseconds = 0"
    )
    assert load_board(load_device(tmp_path / "mine.toml").board).memory_gb_per_second == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "version is 2, but must be 1"),
        ("version = 1", 'version = "1"', "the text '1', but must be the number 1, without quotes"),
        ("version = 1", "", "no version: add the line version = 1"),
        ("version = 1", "Version = 1", "'Version' is not a field.*Did you mean version"),
        ("version = 1", "[device]\nversion = 1", r"the table \[device\]"),
        ("dsp = 0", "dsp = 0\nchecked = 2024-05-01", "the date 2024-05-01, but must be.*quotes"),
        ("dsp = 0", "dsp =\xa00", "line 5.*NO-BREAK SPACE"),
        ("dsp = 0", 'dsp = 0\npart = "a\\nb"', "part is.*must be one line"),
        ("dsp = 0", "dsp = 2.0", "dsp is 2.0, but must be.*without a decimal point"),
        ("lut = 1000", "", "lacks lut"),
        ("lut = 1000", "LUTs = 1000", "Did you mean lut"),
        ("lut = 1000", "lut = 0", "lut is 0, but must be a number above 0"),
        ("lut = 1000", 'lut = "many"', "lut is the text 'many', but must be a whole number"),
        ("lut = 1000", "lut = 1,000", "line 3.*'lut = 1,000'"),
        ("dsp = 0", "dsp = -1", "dsp is -1, but must be a whole number, 0 or more"),
        ("dsp = 0", "dsp = true", "dsp is true, but must be a whole number"),
        ("125", "nan", "default_mhz is nan, but must be a number"),
        ("series7", "stratix", "use one of ecp5"),
    ],
)
def test_a_bad_field_is_named_with_its_file(tmp_path, old, new, message):
    path = tmp_path / "mine.toml"
    path.write_text(MINE.replace(old, new))
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        load_device(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent\.toml"):
        load_device(tmp_path / "absent.toml")
