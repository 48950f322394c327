import re
from contextlib import suppress
from dataclasses import replace

import pytest

from streamhw.devices import load_device
from streamhw.devices.vivado import project_files, read_reports
from streamhw.util.errors import InputError

# Made-up figures in the layout of Vivado's reports.
UTILISATION = """\
| Tool Version : Vivado v.2021.2 (lin64)
| Design       : k_top
|          Site Type         | Used | Fixed | Prohibited | Available | Util% |
| CLB LUTs*                  | 1200 |     0 |          0 |    117120 |  1.02 |
|   LUT as Logic             | 1100 |     0 |          0 |    117120 |  0.94 |
| CLB Registers              | 3400 |     0 |          0 |    234240 |  1.45 |
| Block RAM Tile    |  2.5 |     0 |          0 |       144 |  1.74 |
| DSPs           |    8 |     0 |          0 |      1248 |  0.64 |
"""
TIMING = """\
    WNS(ns)      TNS(ns)  TNS Failing Endpoints
    -------      -------  ---------------------
     -1.000      -12.000                     30

Clock  Waveform(ns)         Period(ns)      Frequency(MHz)
-----  ------------         ----------      --------------
clk    {0.000 2.000}        4.000           250.000
"""


def reports(directory, utilisation=UTILISATION, timing=TIMING):
    (directory / "utilization.rpt").write_text(utilisation, newline="\r\n")
    (directory / "timing.rpt").write_text(timing, newline="\r\n")
    return directory


@pytest.mark.parametrize("block", ["CLB", "Slice"])
def test_reports_give_resources_and_the_clock_that_the_slack_allows(tmp_path, block):
    found = read_reports(reports(tmp_path, UTILISATION.replace("CLB", block)), "k_top")
    assert (found.lut, found.ff, found.dsp, found.bram, found.fmax_mhz) == (1200, 3400, 8, 2.5, 200)
    assert found.tools == ("Vivado v.2021.2",)


def test_another_designs_reports_are_refused(tmp_path):
    with pytest.raises(InputError, match="a report on k_top, not on other_top"):
        read_reports(reports(tmp_path), "other_top")


def test_an_unconstrained_run_is_refused(tmp_path):
    with pytest.raises(InputError, match="do not give the worst slack"):
        read_reports(reports(tmp_path, timing=TIMING.replace("-1.000", "    NA")), "k_top")


COLUMNS = ("WNS(ns)", "TNS(ns)", "TNS Total Endpoints", "WHS(ns)", "THS(ns)", "WPWS(ns)")
SETUP, NO_SETUP = ("1.000", "0.000", "90"), ("", "", "")
HOLD = ("0.050", "0.000", "1.500")


def table(rows):
    """`rows` has the cells for each clock, or under "" those of the summary."""
    first = "" if "" in rows else "Clock"
    lines = [(first, COLUMNS), ("-" * len(first), ["-" * len(name) for name in COLUMNS])]
    return "".join(
        f"{name:8}"
        + "".join(cell.rjust(len(c) + 6) for cell, c in zip(cells, COLUMNS, strict=True))
        + "  \n"
        for name, cells in [*lines, *rows.items()]
    )


def timing(summary, rest="", **clocks):
    periods = "".join(f"{name:8}{{0.000 2.500}}   5.000   200.000\n" for name in clocks)
    return f"{table({'': summary})}\n{periods}\n{table(clocks)}\n{rest}"


def mhz(directory, text):
    return read_reports(reports(directory, timing=text), "k_top").fmax_mhz


@pytest.mark.parametrize("setup", [NO_SETUP, ("NA",) * 3, ("inf", "0.000", "0"), ("1,5", "0", "0")])
def test_no_other_figure_stands_in_for_the_setup_slack(tmp_path, setup):
    assert mhz(tmp_path, timing(SETUP + HOLD, clk=SETUP + HOLD)) == 250
    with pytest.raises(InputError, match="worst slack for setup"):
        mhz(tmp_path, timing(setup + HOLD, clk=setup + HOLD))


def test_among_several_clocks_the_slack_is_that_of_clk(tmp_path):
    other = ("-3.000", "-9.000", "7", *HOLD)
    assert mhz(tmp_path, timing(other, clk_2=other, clk=SETUP + HOLD)) == 250
    with pytest.raises(InputError, match="worst slack for setup"):
        mhz(tmp_path, timing(other, clk_2=other, clk=NO_SETUP + HOLD))


@pytest.mark.parametrize(("least", "expected"), [("2.000", 250), ("4.444", 225)])
def test_the_clock_is_no_faster_than_the_cells_allow(tmp_path, least, expected):
    checks = f"Clock Name:   clk\n\nMin Period  n/a  RAMB36E1/CLKARDCLK  n/a  {least}  5.000  0.1\n"
    assert mhz(tmp_path, timing(SETUP + HOLD, checks, clk=SETUP + HOLD)) == expected


def test_resources_come_from_the_column_of_those_used(tmp_path):
    by_slr = "| Site Type | SLR0 | SLR1 |\n| CLB LUTs | 7 | 8 |\n"
    by_block = UTILISATION.replace("Type         |", "Type | Parent |")
    by_block = re.sub(r"(?m)^(\|[^|]*\|)(?= +\d)", r"\1 9 |", by_block)
    found = read_reports(reports(tmp_path, by_slr + by_block), "k_top")
    assert (found.lut, found.ff, found.dsp, found.bram) == (1200, 3400, 8, 2.5)


def test_a_report_that_is_cut_short_gives_no_wrong_clock(tmp_path):
    whole = timing(SETUP + HOLD, clk=SETUP + HOLD)
    for end in range(0, len(whole), 2):
        with suppress(InputError):
            assert mhz(tmp_path, whole[:end]) == 250


def test_the_script_names_the_part_and_the_constraints_the_period():
    files = project_files("module k_top; endmodule", "k_top", load_device("xc7z020"), 125)
    assert "-top k_top -part xc7z020clg400-1" in files["k_top.tcl"]
    assert "-period 8.000" in files["k_top.xdc"]


def test_a_part_name_cannot_become_tcl():
    with pytest.raises(InputError, match="full name"):
        project_files("", "k_top", replace(load_device("xc7z020"), part="[exit]"), 125)
