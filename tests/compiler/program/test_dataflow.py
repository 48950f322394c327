"""What is taken for row-wise work, which schedule it gets, and that none changes a result."""

import numpy as np
import pytest

from streamhw import InputError
from streamhw.api.program import ProgramDesign
from streamhw.compiler.program.analysis.rowwise import row_work_of
from streamhw.compiler.program.printing import as_text
from tests.compiler.program import row_programs as programs


@pytest.mark.parametrize(
    ("function", "totals", "read", "written"),
    [
        (programs.softmax, 2, 1, 1),
        (programs.layer_norm, 2, 2, 1),
        (programs.centred, 1, 2, 2),
        (programs.peaks, 2, 2, 1),
        (programs.ranged, 2, 4, 2),
        (programs.complex_rows, 2, 2, 1),
    ],
)
def test_each_array_moves_once_and_each_total_is_found_once(function, totals, read, written):
    (work,) = row_work_of(ProgramDesign(function, programs.inputs((3, 4, 9))).reference)
    assert sum(len(each.totals) for each in work.stages) == totals
    assert (len(work.read), len(work.written)) == (read, written)


def down_the_columns(x, w):
    return x - x.sum(axis=0)


def from_another_row(x, w):
    return x - x.sum(axis=1)[::-1, None]


def transposed_in_place(x, w):
    x[:] = x.T - x.sum(axis=1)[:, None]


def with_gaps(x, w):
    return x[:, 1:] - x[:, 1:].sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "function", [down_the_columns, from_another_row, transposed_in_place, with_gaps]
)
def test_what_is_not_row_wise_stays_on_ordinary_tasks(function):
    design = ProgramDesign(function, programs.inputs((300, 300)), fcas=8, board="kv260")
    assert not any(each.kind == "row pipeline" for each in design.plan.engines)


def test_the_choice_is_shown_and_can_be_repeated_or_turned_off():
    design = ProgramDesign(programs.layer_norm, programs.inputs((99, 1500)), fcas=4, board="kv260")
    shown = as_text(design.plan)
    assert "schedule: rows=4x2048" in shown and design.plan.lanes == 1
    assert as_text(design.varied(schedule="rows=4x2048").plan) == shown
    assert not design.varied(schedule="rows=off").plan.engines
    assert not design.varied(fcas=2).plan.engines


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (programs.centred, {"schedule": "rows=4"}, "must be LANESxPOINTS or off"),
        (programs.centred, {"schedule": "rows=3x64"}, "power of two"),
        (programs.centred, {"schedule": "rows=4x64", "fcas": 2}, "need fcas=4"),
        (down_the_columns, {"schedule": "rows=1x64"}, "nothing reduces rows"),
    ],
)
def test_a_schedule_that_cannot_be_built_is_refused(function, options, message):
    with pytest.raises(InputError, match=message):
        _ = ProgramDesign(function, programs.inputs((9, 8), np.int16), **options).plan
