"""A program's area against synthesis, and NPBench's table."""

import pytest

from benchmarks import npbench, program_area

pytestmark = pytest.mark.skipif(not npbench.FOLDER.exists(), reason=npbench.ABSENT)


@pytest.mark.slow
def test_the_area_is_within_15_percent_of_synthesis_but_for_what_it_is_known_to_overcount():
    """Synthesis trims the bits that nothing reads, of registers and of a shared multiplier."""
    known = {("crc16", "ff"), ("floyd_warshall", "lut")}
    known |= {(name, "dsp") for name in ("floyd_warshall", "trisolv", "syrk", "seidel_2d", "lu")}
    errors = {
        (name, figure): error
        for name, row in program_area.measured().items()
        for figure, error in program_area.errors(row).items()
    }
    assert {key for key, error in errors.items() if abs(error) > 0.15} == known
    assert min(errors[key] for key in known) > 0


def test_the_table_has_a_row_for_each_name(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["npbench", "crc16", "--no-rtl"])
    monkeypatch.setattr(npbench, "timed", lambda *_: {})
    assert npbench.main() == 0
    assert "Of 1, 1 build and 1 fit" in capsys.readouterr().out
