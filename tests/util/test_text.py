import codecs
import gzip
import random

import pytest

from streamhw.util.errors import InputError
from streamhw.util.formats import read_text

ACCENTED = bytes(range(0xA1, 0x100)).decode("cp1252") + "ŠšŽžŒœ€"


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "file").write_bytes(data)
        return read_text(tmp_path / "file", 1 << 20)

    return read


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.encode("cp1252"),
        lambda text: gzip.compress(text.replace("\n", "\r\n").encode("cp1252")),
        lambda text: text.replace("\n", "\r").encode(),
    ],
    ids=["utf-8", "utf-8 with BOM", "utf-16-le", "utf-16-be", "cp1252", "gzip, CRLF", "CR"],
)
def test_short_files_are_read_as_they_were_written(read, encode):
    choices = random.Random(0).choices
    names = [*ACCENTED, *("e".join(choices(ACCENTED, k=4)) for _ in range(50))]
    for text in (f">{name}\nACGT\n" for name in names):
        assert read(encode(text)) == text


def test_no_two_bytes_become_one_letter(read):
    assert len(set(read(bytes(range(0x80, 0x100))))) == 0x80


def test_nothing_in_the_text_chooses_its_encoding(read):
    text = '<?xml version="1.0" encoding="koi8-r"?> é'
    assert read(text.encode("cp1252")) == text


def test_an_empty_file_is_empty_without_a_warning(read, caplog):
    assert read(b"") == read(codecs.BOM_UTF8) == ""
    assert not caplog.records


def test_zero_bytes_are_named(read):
    with pytest.raises(InputError, match="zero bytes"):
        read(">a\nACGT".encode("utf-16-le"))
