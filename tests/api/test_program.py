"""Programs through the public names. Simulators are slow to compile, so few serve many calls."""

import _thread
import collections
import dataclasses
import functools
import json
import logging
import threading

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import streamhw
from streamhw import BusError, DeviceArray, InputError, KernelError
from streamhw.api.calls import CheckedProgramDriver
from streamhw.api.program import ProgramDesign
from streamhw.rtl.verilog import flat_verilog
from streamhw.runtime.program import ProgramDriver
from streamhw.sim.system import SystemSimulator
from streamhw.util import progress

Pair = collections.namedtuple("Pair", "first second")


class NegativeError(Exception):
    def __init__(self, name, least):
        super().__init__(f"{name} is below {least}")


@dataclasses.dataclass
class Settings:
    offset: int = 1


def mixed(a, b, at, scale, cell, halves, settings, *, label="sum", flag=True, z=1j):
    if at < -100:
        raise NegativeError("at", -100)
    a[1:] += b[1:] * scale + settings.offset
    if cell < -1000:
        raise NegativeError("cell", -1000)
    cell += b[at, 0] if b.shape[1] else 0
    new = a - b
    views = {"same": a, "part": a[::-1, 1:], "new": new, "turned": new.T, "row": b[0]}
    wide = np.broadcast_to(new[:1], a.shape)
    return Pair(views, [wide, halves[::2], halves[0]]), label, None, at + 1, flag, z, cell


def mixed_inputs(rows=4, columns=3):
    a, b = np.random.default_rng(0).integers(-99, 99, (2, rows, columns), np.int16)
    halves = np.arange(5).astype(ml_dtypes.bfloat16)
    return [a, b, 1, 3, np.array(7, np.int16), halves, Settings()]


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert_array_equal(found, expected, strict=True)
        assert found.flags.writeable == expected.flags.writeable or not found.size
    else:
        assert found == expected


def assert_agrees(fast, function, make, **keywords):
    ours, theirs = make(), make()
    assert_same(fast(*ours, **keywords), function(*theirs, **keywords))
    assert_same(ours, theirs)


@pytest.fixture(scope="module")
def fast():
    return streamhw.build(mixed, inputs=mixed_inputs(), fcas=2, device="xc7z020")


def changed(position, value):
    inputs = mixed_inputs()
    inputs[position] = value
    return inputs


@pytest.mark.slow
class TestCalls:
    @pytest.mark.parametrize("shape", [(4, 3), (9, 17), (2, 1), (3, 0)])
    def test_results_and_arguments_are_numpys(self, fast, shape):
        assert_agrees(fast, mixed, lambda: mixed_inputs(*shape), flag=False, z=2 - 0.5j)

    def test_a_call_is_one_job_that_moves_each_array_once(self, fast):
        a, b, _, _, cell, halves, _ = inputs = mixed_inputs(20, 30)
        before = fast.cycles
        fast(*inputs)
        run = fast.last_run
        assert (run.jobs, run.cycles) == (1, fast.cycles - before)
        sent, fetched = a.nbytes + b.nbytes + halves.nbytes + 2, 2 * a.nbytes + cell.nbytes
        assert run.link_bytes == sent + fetched
        assert run.memory_bytes >= 5 * a[1:].nbytes

    @pytest.mark.parametrize(
        "lay", [np.array, np.asfortranarray, lambda x: x.repeat(2, 1)[::-1, ::2]]
    )
    def test_results_share_memory_as_in_numpy_whatever_the_layout(self, fast, lay):
        def make():
            a, b, *rest = mixed_inputs()
            return [lay(a), lay(b), *rest]

        assert_agrees(fast, mixed, make)
        inputs = make()
        (views, _), *_, cell = fast(*inputs)
        assert views["same"] is inputs[0] and cell is inputs[4]
        views["part"][0, 0], views["row"][1], views["new"][0, 1] = 111, 112, 113
        assert (inputs[0][-1, 1], inputs[1][0, 1], views["turned"][1, 0]) == (111, 112, 113)

    def test_an_error_has_the_users_class_and_line_and_changes_nothing(self, fast):
        low = np.array(-2000, np.int16)
        for *change, error in (
            (2, -101, NegativeError),
            (2, 4, IndexError),
            (4, low, NegativeError),
        ):
            inputs = changed(*change)
            with pytest.raises(error, match=rf"{__file__}:\d+: "):
                fast(*inputs)
            assert_same(inputs, changed(*change))

    def test_numbers_of_other_types_are_taken_where_they_give_the_same(self, fast):
        for scale in (np.int16(3), np.int8(-2), True):
            assert_agrees(fast, mixed, functools.partial(changed, 3, scale))
        # These would make `b * scale` wider, and `at + 1` another type.
        for inputs in (changed(3, np.int64(3)), changed(3, 3.0), changed(2, np.int64(1))):
            with pytest.raises(InputError, match=r"built for int: pass int\("):
                fast(*inputs)

    def test_an_object_that_has_changed_since_the_build_is_refused(self, fast):
        inputs = mixed_inputs()
        built = fast._design.inputs[-1]
        built.offset = 2
        try:
            with pytest.raises(InputError, match="settings is built into the hardware"):
                fast(*inputs[:-1], built)
        finally:
            built.offset = 1
        with pytest.raises(InputError, match="label is built into the hardware, as 'sum'"):
            fast(*inputs, label="other")

    def test_what_the_hardware_was_not_built_for_is_refused(self, fast):
        a, _, *rest = mixed_inputs()
        tiled = np.lib.stride_tricks.as_strided(a, (4, 3), (2, 2))
        for inputs, message in [
            ([a, a[::-1], *rest], "b shares its memory"),
            (changed(0, tiled), "whose elements share memory"),
            (changed(0, np.broadcast_to(a, a.shape)), "read-only"),
            (changed(1, a.astype(np.int32)), "built for a 2-D array of int16"),
            (changed(1, a.tolist()), r"pass np.asarray\(b, np.int16\)"),
            (changed(2, 1 << 40), "the hardware takes"),
            (changed(3, "3"), "scale has type str"),
        ]:
            with pytest.raises(InputError, match=message):
                fast(*inputs)
        with pytest.raises(ValueError, match="broadcast"):
            fast(*changed(1, np.zeros((4, 5), np.int16)))

    def test_arrays_stay_on_the_device(self, fast):
        ours, theirs = mixed_inputs(), mixed_inputs()
        ours[:2] = map(fast.to_device, ours[:2])
        for _ in range(3):
            found, expected = (f(*each)[0].first for f, each in ((fast, ours), (mixed, theirs)))
        assert found["same"] is ours[0]
        for name in expected:
            assert_array_equal(np.asarray(found[name]), expected[name], strict=True)

    def test_a_masked_array_cannot_lose_its_mask_on_the_device(self, fast):
        with pytest.raises(InputError, match="pass a plain array"):
            fast.to_device(np.ma.masked_equal([1, 2], 1))

    def test_queued_jobs_see_each_others_updates(self, fast):
        driver = fast.driver()
        ours, theirs, other = mixed_inputs(), mixed_inputs(), mixed_inputs(5)
        bad = changed(4, np.array(-2000, np.int16))
        jobs = [driver.submit(*each) for each in (ours, bad, other, ours, ours)]
        assert_same(jobs[2].result(), mixed(*mixed_inputs(5)))
        assert_same(jobs[4].result(), [mixed(*theirs) for _ in range(3)][-1])
        with pytest.raises(NegativeError):
            jobs[1].result()

    def test_a_bus_error_changes_nothing_and_the_next_call_works(self, fast):
        driver, inputs = fast.driver(), mixed_inputs()
        driver.backend.fail(0, 1 << 47)
        with pytest.raises(BusError):
            driver(*inputs)
        assert_same(inputs, mixed_inputs())
        driver.backend.mend()
        assert_agrees(driver, mixed, mixed_inputs)

    @pytest.mark.long
    def test_its_component_is_amaranth_throughout(self, fast):
        system, component = fast._design.system(), fast.component()
        header = system.verilog.partition("\nmodule")[0]
        backend = SystemSimulator(
            header + "\n" + flat_verilog(system.top, component), system.interface
        )
        driver = CheckedProgramDriver(fast._design, system.description, backend)
        assert_agrees(driver, mixed, lambda: mixed_inputs(9, 17))


def grow(x, step):
    x.reshape(-1)[0] += 1
    left = x[0, 1]
    while left != 0:
        left -= step
    return np.full(x[0, 0], 3, np.int8)


@pytest.fixture(scope="module")
def growing():
    return streamhw.build(grow, inputs=(np.int32([[4, 6], [0, 0]]), np.int32(2)))


@pytest.mark.slow
class TestRunsThatTheDataDecide:
    def test_an_array_that_outgrows_its_room_gets_more_and_updates_happen_once(self, growing):
        for place in (np.array, growing.to_device):
            x = place(np.int32([[70_000, 0]]))
            found = growing(x, np.int32(1))
            assert isinstance(found, type(x)) and growing.last_run.jobs == 2
            assert_array_equal(np.asarray(found), np.full(70_001, 3, np.int8), strict=True)
            assert np.asarray(x).tolist() == [[70_001, 0]]

    def test_a_result_on_the_device_is_not_overwritten_by_later_calls(self, growing):
        results = [growing(growing.to_device(np.int32([[n, 0]])), 1) for n in (4, 0, -1)]
        assert all(isinstance(each, DeviceArray) for each in results)
        assert [np.asarray(each).tolist() for each in results] == [[3] * 5, [3], []]

    def test_a_layout_that_numpy_would_copy_is_refused(self, growing):
        with pytest.raises(InputError, match=r"pass np.ascontiguousarray\(x\)"):
            growing(np.asfortranarray(np.int32([[4, 6], [0, 0]])), np.int32(2))

    def test_an_endless_loop_shows_progress_until_ctrl_c(self, growing, monkeypatch):
        growing(np.int32([[0, 0]]), np.int32(1))
        monkeypatch.setattr(progress, "_FIRST_NOTICE_SECONDS", 0)
        monkeypatch.setattr(progress, "_REPEAT_SECONDS", 0.05)
        said, once = [], threading.Lock()

        def interrupt(record):
            if record.levelno == logging.WARNING and once.acquire(blocking=False):
                said.append(record.getMessage())
                _thread.interrupt_main()

        monkeypatch.setattr(progress.log, "filters", [interrupt])
        x = np.int32([[2, 1]])
        with pytest.raises(KeyboardInterrupt):
            growing(x, np.int32(2))
        assert "cycles of grow_program" in said[0] and x.tolist() == [[2, 1]]
        assert growing(x, np.int32(1)).tolist() == [3, 3, 3]

    def test_its_description_is_json_and_drives_it(self, growing):
        own = growing.driver()
        driver = ProgramDriver(json.loads(json.dumps(own.description)), own.backend)
        assert driver(np.int32([[1, 4]]), step=np.int32(2)).tolist() == [3, 3]
        with pytest.raises(InputError, match=r"pass np.int32\(step\)"):
            driver(np.int32([[1, 4]]), 2)


X = np.ones(4, np.float32)


@pytest.mark.parametrize(
    ("function", "built", "given", "is_taken"),
    [
        (lambda k, x: k * x + k / 2, 2.0, 2, True),
        (lambda k, x: k * x, np.float32(0.1), 0.1, True),
        (lambda k, x: k * x, 2.0, np.float64(2), False),
        (lambda k, x: k * x.astype(float), 2.0, np.float64(2), True),
        (lambda k, x: k * x.astype(np.int32), 2.0, 2, False),
        (lambda k, x: -k * x, 0.0, 0, False),
        (lambda k, x: k * x, 2, 2.5, False),
        (lambda k, x: k + 1, 2.0, 2, False),
        (lambda k, x: np.full(len(x), k), 2.0, 2, False),
        (lambda k, x: x[:k] + np.zeros(k, np.float32), 3, np.int64(3), True),
        (lambda k, x: x if isinstance(k, int) else -x, 3, np.int64(3), False),
    ],
)
def test_a_number_of_another_type_is_judged_by_what_the_function_does(
    function, built, given, is_taken
):
    trace = ProgramDesign(function, (built, X)).trace
    assert trace.does_the_same({"k": given, "x": X}, {"k": built, "x": X}) == is_taken


def through_a_temporary(x, y):
    z = x + 1
    z.reshape(-1)[0] = 0
    return z + y


@pytest.mark.parametrize(
    ("function", "contiguous"),
    [
        (lambda x, y: x.reshape(-1) + y.ravel(), []),
        (lambda x, y: (x.T, y.ravel()), ["y"]),
        (through_a_temporary, ["x"]),
    ],
)
def test_only_arrays_whose_layout_shows_must_be_contiguous(function, contiguous):
    assert ProgramDesign(function, (np.eye(3), np.eye(3))).trace.contiguous == contiguous


class Scaler:
    factor = 3

    def scale(self, x):
        return self.factor * x

    __call__ = scale


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: x + x, "function"),
        (functools.partial(lambda k, x: k * x, 2), "function"),
        (Scaler().scale, "scale"),
        (Scaler(), "Scaler"),
        (streamhw.kernel(x=streamhw.Stream(np.int8))(lambda x: x + x), "function"),
    ],
)
def test_any_python_callable_builds(function, name):
    fast = streamhw.build(function, inputs={"x": np.int8([1, 2])})
    assert repr(fast).startswith(f"<accelerator {name}:") and fast.last_run is None


def test_defaults_serve_a_plain_function():
    function = streamhw.defaults(fcas=4, fold=2)(lambda x: x + x)
    fast = streamhw.build(function, inputs=(X,), fold=1)
    assert (fast.fcas, fast.fold) == (4, 1)


def test_large_inputs_are_not_read_and_small_ones_are_copied():
    huge = np.broadcast_to(np.float64(1), (40_000, 40_000))
    assert streamhw.build(lambda x: x + x, inputs=(huge,))._design.inputs[0] is huge
    assert not np.shares_memory(ProgramDesign(lambda x: x, (X,)).inputs[0], X)


def test_fixed_sizes_are_listed():
    def windows(n, w):
        return [w[k] for k in reversed(range(len(list(w))))], w[:n].sum()

    fixed = ProgramDesign(windows, (2, X)).fixed
    assert fixed[0].startswith("w.shape[0] is 4 (test_program.py:")
    assert fixed[1:] == ["n is a size, from -2,147,483,648 to 2,147,483,647"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"pass inputs=\(x,\)"),
        ({"inputs": X}, r"write inputs=\(x,\)"),
        ({"inputs": (X, X)}, "too many positional arguments"),
    ],
)
def test_a_build_that_cannot_be_says_what_to_pass(options, message):
    with pytest.raises(InputError, match=message):
        streamhw.build(lambda x: x + x, **options)


def test_an_object_cannot_be_returned():
    with pytest.raises(KernelError, match="returns a Settings"):
        streamhw.build(lambda x: Settings(x + x), inputs=(X,))
