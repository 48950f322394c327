"""The estimate of a program's call: its keys, its roofline, its verdict and its advice."""

import json

import numpy as np
import pytest

from streamhw.api.program import ProgramDesign
from streamhw.estimate.memory import MemoryPath
from streamhw.util.errors import InputError


def smooth(steps, a, b):
    for _ in range(steps):
        b[1:-1] = (a[:-2] + a[1:-1] + a[2:]) * 0.25
        a[1:-1] = b[1:-1]


def product(a, b):
    return a @ b


def column(a):
    a[:, 0] += 1


def inner(a):
    a[:, 1:] *= 2


def running(x):
    return np.cumsum(x)


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)


LONG = ones(10**6)


def test_it_has_every_key_of_a_kernels_estimate(program_estimate, estimate_of):
    from streamhw.designs.saxpy import saxpy

    estimate, kernel = program_estimate(smooth, 10, LONG, LONG), estimate_of(saxpy, board="kv260")
    data = json.loads(json.dumps(estimate.as_json(), allow_nan=False))
    assert data.keys() >= kernel.summary().keys() | kernel._own_json().keys()
    assert data["speedup"] == pytest.approx(1e-3 / data["call_seconds"])
    assert data["speedup_resident"] > data["speedup"]
    assert data["size"] == 20 * (10**6 - 2)
    assert (
        data["system"]["lut"]
        > data["lut"]
        == pytest.approx(sum(part["lut"] for part in data["parts"].values()), abs=10)
    )
    assert sum(line["seconds"] for line in data["lines"]) == pytest.approx(
        data["seconds"]["execution"]
    )
    assert "a[1:-1] = b[1:-1]" in estimate.report()


def test_the_roofline_is_the_same_for_every_design_and_none_beats_it(program_estimate):
    shapes = [{"fcas": 1}, {"fcas": 3, "fold": 2}, {"fcas": 128}]
    found = [program_estimate(product, ones(300, 500), ones(500, 700), **each) for each in shapes]
    work = found[0].work
    assert work.operation_count == 300 * 700 * (2 * 500 - 1)
    assert (work.sent, work.fetched) == (4 * 500 * (300 + 700), 4 * 300 * 700)
    for each in found:
        assert each.roofline == found[0].roofline
        assert each.steps.seconds > each.roofline.seconds
        assert each.steps.resident > each.verdict.resident_roofline.seconds


def test_the_roofline_sends_only_what_is_read_and_the_driver_sends_it_all(program_estimate):
    job = program_estimate(column, ones(1000, 50)).job
    assert (job.work.sent, job.work.fetched) == (4000, 4000)
    assert (job.footprint.sent, job.footprint.fetched) == (200_000, 200_000)


@pytest.mark.parametrize(
    ("function", "inputs", "fcas", "limit"),
    [
        (smooth, (10, LONG, LONG), 1, "compute"),
        (smooth, (100, LONG, LONG), 16, "compute"),
        (inner, (ones(100, 10**4),), 16, "memory"),
        (smooth, (10**4, ones(9), ones(9)), 1, "start-up"),
        (column, (ones(10**5, 50),), 1, "single elements"),
        (running, (LONG,), 1, "recurrence"),
        (inner, (ones(500, 500),), 2, "compute"),
        (inner, (ones(10**5, 3),), 2, "short rows"),
    ],
)
def test_it_says_what_limits_the_longest_line(program_estimate, function, inputs, fcas, limit):
    estimate = program_estimate(function, *inputs, fcas=fcas)
    assert estimate.lines[0]["limit"] == estimate.verdict.pace == limit
    assert estimate.lines[0]["source"].startswith("test_model.py:")


def test_the_boards_ports_slow_it_but_not_the_cycles_that_a_simulation_counts(program_estimate):
    narrow, wide = (program_estimate(inner, ones(100, 10**4), fcas=n).as_json() for n in (4, 16))
    assert wide["cycles"] < narrow["cycles"] / 3
    assert wide["board_cycles"] > 0.9 * narrow["board_cycles"]


def test_temporaries_count_towards_the_boards_memory(program_estimate):
    def chained(a, b, c):
        return (a @ b @ c).sum()

    small, large = (
        program_estimate(chained, ones(n, 10), ones(10, n), ones(n, 10)) for n in (1000, 20_000)
    )
    assert small.time.fits_memory
    assert large.summary()["speedup"] is None
    assert "its arrays and temporaries need 1.6 GB" in large.verdict.misfit


def scaled_rows(out, a, w):
    out[:] = a * w


def test_a_large_call_is_timed_as_the_driver_cuts_it(program_estimate):
    inputs = np.empty((8000, 2000), np.float32), ones(8000, 2000), ones(2000)
    cut, whole = (program_estimate(scaled_rows, *inputs, schedule=s) for s in (None, "pieces=1"))
    data = cut.as_json()
    assert (data["pieces"], data["not_sent"], cut.job.footprint.sent) == (7, ["out"], 64_008_000)
    assert data["seconds"]["without_overlap"] == whole.steps.seconds > 1.3 * data["call_seconds"]
    assert data["call_seconds"] == data["seconds"]["with_overlap"] > cut.steps.transfers
    assert 1 < data["cycles"] / whole.job.cycles(whole.point) < 1.01
    assert "since its schedule has pieces=1" in " ".join(whole.verdict.sentences())


def test_advice_is_true_and_more_fcas_are_not_advised_where_they_would_wait(program_estimate):
    advice = program_estimate(smooth, 100, LONG, LONG).as_json()["advice"][0]
    advised = program_estimate(smooth, 100, LONG, LONG, fcas=advice["fcas"], fold=advice["fold"])
    assert advice["gain"] > 2 and advised.point.fits
    assert advised.steps.seconds == advice["call_seconds"]
    assert all(each.fcas < 4 for each in program_estimate(running, LONG, fcas=4).alternatives)


def test_auto_folds_until_it_fits():
    def polynomial(x):
        return (((((x + 1) * x + 2) * x + 3) * x + 4) * x + 5) * x

    design = ProgramDesign(polynomial, (np.ones(9),), fcas=4, fold="auto", device="xc7z020")
    assert design.point.fits and design.plan.fold > 1
    assert design.search.at(4, design.plan.fold - 1).crowding > 1


def test_too_many_fcas_are_refused():
    with pytest.raises(InputError, match="from 1 to 128"):
        _ = ProgramDesign(running, (LONG,), fcas=129).plan


def test_one_job_counts_the_temporaries_of_each_design():
    def relax(steps, a):
        for _ in range(steps):
            a[1:-1, 1:-1] = (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2]) * 0.25

    grid = ones(2000, 2000)
    small = ProgramDesign(relax, (8, grid), board="kv260")
    strips = small.varied(fcas=4, schedule="block=2x2,strip=256")
    ours, theirs = (small.job.footprint_of(each.plan) for each in (small, strips))
    assert theirs.temporaries - ours.temporaries == grid.nbytes
    room = ours.arrays + ours.temporaries
    path = MemoryPath.of(small.point.bus, 300, None)
    assert [small.job.timed(e.point, path, room).pieces for e in (small, strips)] == [1, None]
