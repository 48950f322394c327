import math
from collections import Counter

import numpy as np
import pytest

import streamhw
from streamhw import InputError, KernelError, Param, Stream
from streamhw.api.design import Design
from streamhw.designs.plf import plf
from streamhw.designs.plf_root import plf_root
from tests.rtl.core import kernels


def units(plan):
    return Counter(unit.kind for unit in plan.main.fca.units)


@pytest.mark.parametrize("fold", [1, 2, 3, 5, 12, 36, 100])
def test_folding_uses_the_fewest_units_and_never_one_twice_in_a_phase(fold):
    plan = Design(plf, fcas=4, fold=fold, fuse=False).plan
    assert units(plan)["mul float32"] == math.ceil(36 / fold)
    assert units(plan)["add float32"] == math.ceil(24 / fold)
    assert plan.items_per_cycle == 4 / fold
    for unit in plan.main.fca.units:
        assert len({use.time % fold for use in unit.uses}) == len(unit.uses)


def test_the_root_has_one_more_inner_product():
    found = units(Design(plf_root, fcas=4, fold=1).plan)
    assert (found["mul float32"], found["dot float32"]) == (8, 12)


def test_latency_does_not_grow_with_the_fcas():
    assert len({Design(plf, fcas=fcas, fold=13).plan.latency for fcas in (4, 64, 640)}) == 1


def test_a_fold_is_spent_across_fcas_first():
    plan = Design(plf, fcas=64, fold=16).plan
    assert (plan.fcas, plan.fold, plan.items_per_cycle) == (64, 16, 4)
    assert (plan.main.fcas, plan.turns, plan.main.ii) == (4, 16, 1)
    assert not any(unit.shared for unit in plan.main.fca.units)
    plan = Design(plf, fcas=64, fold=24).plan
    assert (plan.main.fcas, plan.turns, plan.main.ii, plan.cycles_per_beat) == (8, 8, 3, 24)


def test_sharing_never_slows_a_scan():
    product = streamhw.kernel(x=Stream(np.int32))(lambda x: np.cumprod(x, dtype=np.int32))
    alone = Design(product, fcas=8, fold=1).plan.cycles_per_beat
    assert alone > 1
    for fold in (2, 4, 8, 16, 64):
        assert Design(product, fcas=8, fold=fold).plan.cycles_per_beat == max(fold, alone)


def test_a_spread_axis_sets_the_multiple_of_fcas():
    with pytest.raises(InputError, match="multiples of 4: use 4 or 8, not 6"):
        streamhw.build(plf, fcas=6)


def test_work_across_a_spread_axis_is_refused_at_its_line():
    @streamhw.kernel(x=Stream(np.float32, shape=(4,), spread=0))
    def total(x):
        return x.sum(axis=1)

    with pytest.raises(
        KernelError, match=r"(?s)test_planner.py:\d+.*x.sum\(axis=1\).*remove `spread`"
    ):
        streamhw.build(total, fcas=4)


def test_a_recurrence_that_limits_the_rate_is_named_by_its_line():
    plan = Design(kernels.running, fcas=2).plan
    assert plan.main.ii > 2
    assert "total + item" in plan.main.limit.source.text
    assert Design(kernels.filtered, fcas=8).plan.items_per_cycle == 8


def test_units_that_read_many_parameters_get_them_from_memories():
    fca = Design(plf, fcas=4, fold=12).plan.main.fca
    assert not fca.registers
    assert sum(len(coefficient_ram.entries) for coefficient_ram in fca.coefficient_rams) == 32


@pytest.mark.parametrize("fold", [1, 4])
def test_work_on_parameters_alone_stays_out_of_the_fcas(fold):
    @streamhw.kernel(x=Stream(np.float32), a=Param(np.float32))
    def normalised(x, a):
        return x * np.sqrt(a + 1)

    plan = Design(normalised, fcas=16, fold=fold).plan
    assert units(plan).keys() == {"mul float32", "spanmask"}
    assert {unit.kind for unit in plan.main.fca.setup.units} == {"add float32", "sqrt float32"}


def test_a_computed_table_needs_no_operator_for_each_entry():
    @streamhw.kernel(i=Stream(np.uint8), table=Param(np.float32, shape=(256,)))
    def scaled(i, table):
        return (table[::-1] * 3)[i]

    found = units(Design(scaled).plan)
    assert (found["table"], found["mul float32"]) == (1, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"fcas": 0},
        {"fcas": 2.5},
        {"fcas": True},
        {"fcas": 10**9},
        {"fold": -1},
        {"stages": 10**5},
        {"fold": "fast"},
        {"mhz": float("nan")},
        {"format": "e1m1"},
        {"format": np.int32},
        {"device": "abacus"},
    ],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(InputError, match=f"{next(iter(options))}|abacus"):
        streamhw.build(kernels.products, **options)


def test_an_unknown_option_is_refused_by_name():
    with pytest.raises(TypeError, match="colour"):
        streamhw.build(kernels.products, colour="red")


def test_an_operator_with_no_hardware_is_refused_with_its_own_way_out():
    kernel = streamhw.kernel(x=Stream(np.float64), y=Stream(np.float64))(lambda x, y: np.fmod(x, y))
    with pytest.raises(KernelError, match=r"(?s)test_planner.py:\d+.*Instead: make the divisor"):
        streamhw.build(kernel)
