"""A program's area against synthesis, and NPBench's table."""

import pytest

from benchmarks import npbench, program_area

pytestmark = pytest.mark.skipif(not npbench.FOLDER.exists(), reason=npbench.ABSENT)


@pytest.mark.slow
def test_the_area_is_within_15_percent_of_synthesis():
    rows = program_area.measured()
    errors = {name: program_area.errors(row) for name, row in rows.items()}
    assert rows
    assert not {name: each for name, each in errors.items() if max(map(abs, each.values())) > 0.15}


def test_the_table_has_a_row_for_each_name(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["npbench", "crc16", "--no-rtl"])
    monkeypatch.setattr(npbench, "timed", lambda *_: {})
    assert npbench.main() == 0
    assert "Of 1, 1 build and 1 fit" in capsys.readouterr().out
