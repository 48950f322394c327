import json
from functools import cache

import numpy as np
import pytest

from streamhw import Call, Chain, InputError, NullBackend
from streamhw.compiler.chains.plan import describe_chain
from streamhw.compiler.interface.top import chain_interface
from streamhw.runtime.chain import ChainDriver
from tests.runtime.chains import (
    ITEMWISE,
    PACKED,
    axpy,
    check_random_list,
    halve,
    small_chain,
    smooth,
    stats,
)
from tests.runtime.sequencer import Sequencer

X = np.arange(100, dtype=np.int16)


@cache
def described(fcas, slots):
    plan = Chain(ITEMWISE, fcas, tile=8, slots=slots, packed=PACKED, backend="cpu")._design.plan
    registers = chain_interface("test", plan.bus).registers
    return json.loads(json.dumps(describe_chain(plan, registers)))


def on_sequencer(fcas=1, slots=2, seed=0):
    description = described(fcas, slots)
    return ChainDriver(description, Sequencer(description, ITEMWISE, seed))


@pytest.mark.parametrize(("fcas", "slots"), [(1, 2), (3, 4), (4, 16)])
@pytest.mark.parametrize("seed", range(12))
def test_programs_give_numpys_results_in_any_order_that_their_waits_allow(fcas, slots, seed):
    chain = on_sequencer(fcas, slots, seed)
    check_random_list(chain, ITEMWISE, seed, count=16, named=lambda kernel: kernel.name)


def test_a_list_is_cut_only_when_its_live_results_outnumber_the_slots():
    def jobs(live):
        chain = on_sequencer(slots=4)
        chain["x"] = chain["sum"] = X
        made = [Call("axpy", f"t{k}", x="x", y=None, a=k) for k in range(live)]
        chain.run(made + [Call("axpy", "sum", x=f"t{k}", y="sum", a=1) for k in range(live)])
        assert (chain["sum"] == X * (1 + sum(range(live)))).all()
        return chain.usage.jobs

    assert (jobs(4), jobs(5)) == (1, 2)


@pytest.mark.parametrize(
    ("second", "jobs"),
    [
        (Call(axpy, "z", x="s", y="s", a=2), 1),
        (Call(halve, "z", x="s"), 1),
        (Call(smooth, "z", x="s"), 2),
        (Call(axpy, "z", x="x", y="x", a="sum"), 2),
        (Call(axpy, "z", x="s", y="short", a=1), 1),
    ],
)
def test_a_list_is_cut_at_a_total_and_at_a_second_call_with_state(second, jobs):
    chain = small_chain(NullBackend())
    chain["x"], chain["short"] = X, X[2:]
    totals = Call(stats, ("sum", "high", "running"), x="x", offset=0)
    chain.run([totals, Call(smooth, "s", x="x"), second])
    assert chain.usage.jobs == jobs


def test_a_kernel_is_named_by_its_name_or_its_number():
    chain = on_sequencer()
    chain["x"] = X
    chain.run([Call(0, "y", x="x", y="x", a=1), Call("axpy", "y", x="y", y=None, a=2)])
    assert (chain["y"] == 4 * X).all()
    for unknown in ("smooth", 2, -1):
        with pytest.raises(InputError, match=r"none of the kernels.*axpy, split"):
            chain.run([Call(unknown, "y", x="x")])
