"""Whole calls on a real GPU, with no other device to take their jobs."""

import json
import os
import runpy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import streamhw
from streamhw.api.loading import bundled_names, load_kernel
from streamhw.devices.gpus import find_gpus
from streamhw.frontend import trace
from streamhw.ir.bounds.tolerance import agrees, may_end_otherwise
from streamhw.ir.samples import Sampler
from streamhw.tools.advisor.machines import IDIOMS, SIZES, measure_gpu
from streamhw.tools.distribute.running import NoDeviceFits
from streamhw.tools.distribute.splitting import recurrence_in
from streamhw.util.errors import ToolError
from tests.frontend.harness import assert_same, kernel_of
from tests.fuzz.compare import arguments, outcome, run_numpy
from tests.fuzz.kernels import write_case
from tests.fuzz.writer import HEADER
from tests.tools.distribute.kernels import language_examples

try:
    cupy = find_gpus()[0].cupy
except ToolError as why:
    pytest.skip(f"there is no GPU: {why}", allow_module_level=True)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def on_gpu(kernel, arrays):
    results = streamhw.distribute(kernel, workers=0)(*(array.copy()[()] for array in arrays))
    return [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]


def assert_agrees(kernel, graph, arrays):
    """As `verify` judges: the same error, and the same bits wherever NumPy defines them."""
    try:
        expected = run_numpy(kernel, arrays)
    except graph.errors as error:
        expected = error
    try:
        found = on_gpu(kernel, arrays)
    except NoDeviceFits:
        assert recurrence_in(graph)
    except graph.errors as error:
        assert type(error) is type(expected) or may_end_otherwise(graph, arrays, expected), error
    else:
        if isinstance(expected, Exception):
            assert may_end_otherwise(graph, arrays, expected), expected
        else:
            assert agrees(graph, arrays, found), f"{found}, but NumPy gives {expected}"


def assert_agrees_on_samples(kernel):
    graph = trace(kernel)
    sampler = Sampler(graph, np.random.default_rng(0))
    length = sampler.allowed_length(24)
    calls = [*map(sampler.ordinary, (length, 0, 1)), sampler.special(length, 0.3)]
    for arrays in (*calls, sampler.unrestricted(length)):
        assert_agrees(kernel, graph, arrays)


@pytest.mark.parametrize("name", bundled_names())
def test_the_bundled_designs(name):
    assert_agrees_on_samples(load_kernel(name))


@pytest.mark.long
@pytest.mark.parametrize("code", list(language_examples()))
def test_the_languages_examples(code):
    assert_agrees_on_samples(kernel_of(f"sum(({code}), ())" if "np.histogram" in code else code))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(120))
def test_random_kernels(seed, tmp_path):
    case = write_case(np.random.default_rng(seed).bytes(161))
    (tmp_path / "fuzzed.py").write_text(f"{HEADER}\n\n{case.source}\n")
    kernel = runpy.run_path(str(tmp_path / "fuzzed.py"))["kernel"]
    graph = trace(kernel)
    for each in case, replace(case, length=48, special=True):
        assert_agrees(kernel, graph, arguments(graph, each))


@pytest.mark.parametrize(
    "code",
    [
        "x * y + x, d * d - d, x / y, np.sqrt(x), x - y",
        "x < y, x == y, np.where(x > y, x, y), np.isnan(x), np.isfinite(d)",
        "np.maximum(x, y), np.minimum(x, y), np.fmax(x, y), np.fmin(x, d), x.max(), d.min()",
        "np.floor(x), np.ceil(x), np.rint(x), np.trunc(d), -x, abs(x)",
        "np.signbit(-x), np.signbit(abs(x)), np.signbit(-d), np.signbit(abs(d))",
        "np.copysign(y, np.where(flag, -x, x))",
        "d.astype(np.float32), x.astype(np.float64), x.astype(np.float16), big.astype(np.float32)",
        "k * k + k, -k, abs(k), abs(s), s * s, b - s, big * big, k.sum(), big.prod()",
        "k // s, k % s, k << b, k >> b, big < k",
        "abs(k) < 0, k + 1 > k, abs(s).astype(np.int32), (-s).astype(np.int64)",
    ],
)
def test_exact_operations_keep_numpys_bits(code):
    """Subnormals, NaNs and overflow included, and with no product fused into a sum."""
    kernel = kernel_of(code)
    sampler = Sampler(trace(kernel), np.random.default_rng(0))
    ordinary, special = sampler.ordinary(4096), sampler.unrestricted(4096)
    # One subnormal sends an operation's whole batch to the host, where it would hide the rest.
    tame = [np.where(abs(a) < 1e-9, 0 * a, a) if a.dtype.kind == "f" else a for a in special]
    for arrays in ordinary, special, tame:
        for pair in zip(on_gpu(kernel, arrays), run_numpy(kernel, arrays), strict=True):
            assert_same(*pair, signed_zeros="max" not in code)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "complex64", "complex128"])
def test_other_formats(dtype):
    kernel = streamhw.kernel(x=streamhw.Stream(np.dtype(dtype)))(lambda x: x[1:] + x[:-1])
    x = np.random.default_rng(0).normal(size=200).astype(dtype)[::-2]
    assert_same(*on_gpu(kernel, [x]), kernel(x))


def test_a_bad_index_raises_and_leaves_the_gpu_working():
    kernel, table = kernel_of("table[k]"), np.arange(8, dtype=np.float32)
    assert isinstance(outcome(lambda: on_gpu(kernel, [np.int32([1, 1 << 30]), table])), IndexError)
    assert on_gpu(kernel, [np.int32([1, -1]), table])[0].tolist() == [1, 7]


@pytest.mark.parametrize("name", ["matmul", "fft3d", "fir", "histogram", "plf"])
def test_the_command_runs_the_same_source(command, name):
    found = command("run", name, "--workers", 0, "--no-fpga", "--json").json
    assert found["jobs"]["gpu0"] > 0
    assert found["max_error"] < 1e-5


@pytest.mark.parametrize("size", ["1", "1,70,9", "70,1,9", "70,9,1", "130,67,201"])
@pytest.mark.parametrize("study", ["matmul", "fft3d"])
def test_the_studies_take_any_size(command, study, size):
    found = command("run", study, "--size", size, "--workers", 0, "--no-fpga", "--json").json
    assert found["max_error"] < 1e-5


def test_matmul_stays_in_single_precision_where_cupy_would_use_tf32(tmp_path):
    words = "-m streamhw run matmul --workers 0 --no-fpga --clock real --json".split()
    settings = {"CUPY_TF32": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output(
        [sys.executable, *words], cwd=tmp_path, env=os.environ | settings
    )
    assert json.loads(printed)["max_error"] < 1e-5


@pytest.fixture
def pool():
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    limit = pool.get_limit()
    yield pool
    pool.set_limit(limit)


def test_repeated_calls_reuse_their_memory(pool):
    shared, x = streamhw.distribute(kernel_of("x * x"), workers=0), np.ones(1 << 22, np.float32)
    for _ in range(40):
        shared(x)
    assert pool.total_bytes() < 16 * x.nbytes


def test_batches_leave_room_for_the_values_between_arguments_and_results(pool):
    kernel = streamhw.kernel(x=streamhw.Stream(np.float32, (64,)))(
        lambda x: (x[:, :, None] - x[:, None, :]).max(axis=(1, 2))
    )
    x = np.random.default_rng(0).random((50_000, 64), np.float32)
    pool.set_limit(200 << 20)
    assert (on_gpu(kernel, [x])[0] == np.ptp(x, axis=1)).all()


def test_a_full_gpu_leaves_the_call_to_the_cpu(pool):
    pool.set_limit(1024)
    shared, x = streamhw.distribute(kernel_of("x + x"), workers=1), np.ones(1 << 20, np.float32)
    assert (shared(x) == 2).all()
    assert shared.last_run.jobs["gpu0"] == 0


def test_the_advisor_measures_each_idiom_and_frees_the_memory(pool):
    profile = measure_gpu(SIZES[:2])
    assert [len(profile.curves[idiom]) for idiom in IDIOMS] == [2] * len(IDIOMS)
    assert profile.link_bytes_per_second > 0
    assert pool.total_bytes() < 1 << 20


def test_the_advisor_goes_on_without_a_full_gpu(pool):
    pool.set_limit(1024)
    assert measure_gpu(SIZES[:2]) is None
