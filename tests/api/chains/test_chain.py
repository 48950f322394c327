import numpy as np
import pytest

from streamhw import Call, Chain, InputError, KernelError, Param, Stream, kernel

I32 = Stream(np.int32)


@kernel(a=Param(np.int8), x=I32, y=I32)
def axpy(a, x, y):
    return a * x + y


@kernel(x=I32)
def smooth(x):
    return x[:-2] + x[1:-1] + x[2:]


@kernel(x=I32)
def stats(x):
    return x.sum(dtype=np.int32), (x > 0).sum()


@pytest.fixture(scope="module", params=["simulation", "cpu"])
def chain(request):
    return Chain([axpy, smooth, stats], fcas=3, tile=24, slots=4, backend=request.param)


@pytest.mark.parametrize("length", [0, 1, 5, 24, 25, 1000])
def test_a_list_gives_what_the_calls_would(chain, length):
    x, y = np.random.default_rng(length).integers(-99, 99, (2, length), np.int32)
    chain["x"], chain["y"] = x, y
    chain.run(
        [
            Call(axpy, "t", a=3, x="x", y="y"),
            Call(smooth, "s", x="t"),
            Call(stats, ("sum", "positive"), x="s"),
        ],
        keep=["s", "sum", "positive"],
    )
    expected = smooth(axpy(3, x, y))
    assert chain["s"].tolist() == expected.tolist()
    assert (chain["sum"], chain["positive"]) == stats(expected)
    assert "t" not in chain


@pytest.mark.parametrize("seed", range(6))
def test_random_lists_match_numpy_even_with_more_live_results_than_slots(chain, seed):
    random = np.random.default_rng(seed)
    arrays = {name: random.integers(-9, 9, 70, np.int32) for name in "ab"}
    for name, array in arrays.items():
        chain[name] = array
    calls = []
    for _ in range(25):
        (x, y), result, a = (
            random.choice(list(arrays), 2),
            random.choice(list("abcdefgh")),
            seed - 2,
        )
        calls.append(Call(axpy, str(result), a=a, x=str(x), y=str(y)))
        arrays[str(result)] = axpy(a, arrays[x], arrays[y])
    written = {call.results[0] for call in calls}
    chain.run(calls, keep=written)
    assert all((chain[name] == arrays[name]).all() for name in written)


def test_only_inputs_and_results_cross_the_bus():
    chain = Chain([axpy, smooth, stats], fcas=3, tile=24, slots=4)
    chain["x"] = x = np.ones(2400, np.int32)
    first = Call(axpy, "y", a=1, x="x", y=None)
    chain.run([first, *[Call(axpy, "y", a=2, x="x", y="y")] * 20])
    assert (chain["y"] == 41).all()
    assert chain.usage.bytes_written < 1.5 * x.nbytes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call(smooth, "y", x="nowhere"), "nowhere"),
        (Call(smooth, "y", x="floats"), "float"),
        (Call(axpy, "y", a=1, x="short", y="long"), "length|items"),
        (Call(stats, "one", x="short"), "result"),
    ],
)
def test_a_wrong_call_is_refused(chain, call, message):
    chain["floats"] = np.zeros(4)
    chain["short"], chain["long"] = np.zeros(4, np.int32), np.zeros(5, np.int32)
    with pytest.raises(InputError, match=message):
        chain.run([call])


def test_a_filter_is_refused_with_its_line():
    @kernel(x=I32)
    def positive(x):
        return x[x > 0]

    with pytest.raises(KernelError, match=r"test_chain\.py:\d+: this result's length"):
        Chain([positive])


def test_chains_that_begin_alike_keep_their_own_files(tmp_path):
    chains = [Chain(kernels, fcas=1, tile=8, slots=2) for kernels in ([smooth], [smooth, stats])]
    saved = [chain.save(tmp_path) for chain in chains]
    assert chains[0].top == "smooth_chain" != chains[1].top
    assert [paths[0].read_text() for paths in saved] == [chain.verilog for chain in chains]
