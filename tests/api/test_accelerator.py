from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streamhw
from streamhw import InputError, Param, Stream, ToolError
from streamhw.sim.core import CompiledSimulator
from tests.rtl.core import kernels


@streamhw.kernel(x=Stream(np.int16, shape=(3,)), a=Param(np.int16))
def weigh(x, a=2, *, fixed=1):
    return x * a + fixed, x.max(axis=1).sum()


@pytest.fixture(scope="module")
def accelerator():
    return streamhw.build(weigh, fcas=4, fold=2)


def points(length):
    return np.arange(3 * length, dtype=np.int16).reshape(length, 3)


@pytest.mark.parametrize("length", [0, 1, 5, 1000])
def test_it_returns_what_the_kernel_returns(accelerator, length):
    x = points(length)
    for ours, theirs in zip(accelerator(x, a=np.int16(-3)), weigh(x, np.int16(-3)), strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_it_takes_python_numbers_defaults_and_strided_arrays(accelerator):
    x = points(10)[::2, ::-1]
    np.testing.assert_array_equal(accelerator(x, 7)[0], x * 7 + 1)
    np.testing.assert_array_equal(accelerator(x)[0], x * 2 + 1)


def test_a_python_number_that_means_something_else_is_refused():
    @streamhw.kernel(x=Stream(np.float32), decay=Param(np.float32))
    def leak(x, decay):
        return x * (1 - decay)

    with pytest.raises(InputError, match=r"np.float32\(decay\)"):
        streamhw.build(leak)(np.ones(2, np.float32), 0.99999999)


def test_cycles_add_up_at_the_promised_rate(accelerator):
    def cycles(length):
        before = accelerator.cycles
        accelerator(points(length))
        return accelerator.cycles - before

    cycles(4)
    assert cycles(8000) - cycles(4000) == pytest.approx(4000 * 2 / 4, abs=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": points(2).astype(np.int32)}, "dtype int32, but the kernel declares int16"),
        ({"x": points(2)[:, :2]}, r"shape \(2, 2\), but the kernel declares \(n, 3\)"),
        ({"x": points(2).tolist()}, "x is a list"),
        ({"x": points(2), "a": np.int64(1)}, "a has dtype int64"),
        ({"x": points(2), "a": 1.5}, "not a value of int16"),
        ({"x": points(2), "a": 70000}, "not a value of int16"),
        ({"x": points(2), "fixed": 2}, "declare it as a Param"),
    ],
)
def test_undeclared_inputs_are_refused_not_cast(accelerator, arguments, message):
    with pytest.raises(InputError, match=message):
        accelerator(**arguments)


def test_streams_of_different_lengths_are_refused():
    with pytest.raises(InputError, match="x has 2, y has 3"):
        streamhw.build(kernels.products)(np.ones(2, np.int16), np.ones(3, np.int16), 1)


@pytest.mark.slow
def test_an_index_out_of_range_raises_and_the_next_call_works():
    accelerator = streamhw.build(kernels.gather)
    table = np.arange(40, dtype=np.int16).reshape(20, 2)
    with pytest.raises(IndexError, match=r"kernels.py:\d+"):
        accelerator(np.int8([[0, 20]]), table)
    assert accelerator(np.int8([[-1, 3]]), table)[0].tolist() == [[117, 21]]


def test_threads_may_share_it(accelerator):
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda length: accelerator(points(length))[1], range(40)))
    assert sums == [weigh(points(length))[1] for length in range(40)]


def test_an_interrupted_call_is_not_run_again(accelerator, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CompiledSimulator, "run", interrupt)
        accelerator(x := points(2000))
    before = accelerator.cycles
    assert accelerator(x[:3])[1] == weigh(x[:3])[1]
    assert accelerator._driver.counters.cycles == accelerator.cycles - before < 500


def test_a_plain_function_is_told_how_to_become_a_kernel():
    with pytest.raises(InputError, match=r"@streamhw\.kernel"):
        streamhw.build(points)


def test_a_missing_program_comes_with_the_command_that_installs_it(monkeypatch):
    accelerator = streamhw.build(kernels.idle)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ToolError, match="sudo apt-get install iverilog"):
        accelerator.verify(simulator="icarus")
