import numpy as np
import pytest
from scipy.optimize import linprog

import streamhw
from streamhw import Stream
from streamhw.api.design import Design
from streamhw.api.verification.core import verify
from streamhw.compiler.schedule.modulo import ModuloSchedule
from streamhw.compiler.schedule.registers import cheapest_times, ram_spans
from streamhw.designs.plf import plf
from streamhw.estimate.clock import logic_ns
from streamhw.operators.base import family_named

I16, F16 = Stream(np.int16), Stream(np.float16)


@streamhw.kernel(x=I16, y=I16)
def fanning_out(x, y):
    """Moving either reader of `y` alone saves nothing, and moving both saves a line."""
    late = x * x * x * x
    return (late ^ (y + 1)) * x, (late | (y + 2)) * x


@streamhw.kernel(x=F16, i=I16)
def waiting(x, i):
    return np.sqrt(x) / x + x, i[12:] - i[:-12]


@pytest.mark.parametrize("seed", range(20))
def test_the_times_are_as_cheap_as_scipy_finds(seed):
    random = np.random.default_rng(seed)
    count = int(random.integers(3, 30))
    feasible = random.integers(0, 20, count).tolist()
    ring = [(each, (each + 1) % count) for each in range(count)]
    pairs = [*ring, *map(tuple, random.integers(0, count, (2 * count, 2)).tolist())]
    gaps = {(a, b): feasible[b] - feasible[a] - int(random.integers(4)) for a, b in pairs if a != b}
    prices = random.integers(-32, 33, count).tolist()
    prices[0] -= sum(prices)

    times = cheapest_times(prices, gaps, feasible)

    assert times[0] == feasible[0]
    assert all(times[b] - times[a] >= gap for (a, b), gap in gaps.items())
    rows = [np.eye(count)[a] - np.eye(count)[b] for a, b in gaps]
    best = linprog(prices, rows, [-gap for gap in gaps.values()], bounds=(None, None))
    assert np.dot(prices, times) == round(best.fun)


def test_readers_of_one_value_move_together_at_no_cost_in_time(monkeypatch):
    solved = Design(fanning_out, device="ice40up5k").plan
    monkeypatch.setattr(ModuloSchedule, "_minimise_registers", lambda _: None)
    swept = Design(fanning_out, device="ice40up5k").plan

    def waiting_bits(plan):
        return sum(line.wire.width * line.length for line in plan.main.fca.lines)

    assert waiting_bits(solved) < waiting_bits(swept)
    assert solved.main.latency == swept.main.latency
    assert max(logic_ns(solved.main.fca, family_named("ice40"))) <= solved.target.logic_ns


def test_only_long_untapped_stretches_go_to_lut_ram():
    assert ram_spans("ecp5", 32, [4, 9, 45]) == ((4, 9), (9, 26), (26, 43))
    assert not ram_spans("ecp5", 1, [12])
    assert not ram_spans("series7", 32, [45])


@pytest.mark.slow
@pytest.mark.parametrize("fold", [1, pytest.param(3, marks=pytest.mark.long)])
def test_delays_in_lut_ram_pass_every_scenario(fold):
    design = Design(waiting, fold=fold)
    assert any(line.in_ram for line in design.plan.main.fca.lines)
    verdict = verify(design, simulator="icarus", items=40)
    assert verdict.passed, str(verdict)


def test_a_value_reaches_large_operators_through_a_register_for_each():
    fca = Design(plf, fcas=4, fold=1, device="lfe5u-85f").plan.main.fca
    dots = [unit for unit in fca.units if unit.kind.startswith("dot")]
    relayed = {unit.results[0] for unit in fca.units if unit.kind == "relay"}
    read = [tap for unit in dots for tap in unit.uses[0].operands if tap not in fca.parameters]
    assert len(read) == len(set(read)) == 32
    assert set(read) == relayed
