"""Calls with Python numbers or overlapping arrays give the plain call's result, or are refused."""

import json
import warnings

import numpy as np
import pytest

import streamhw
from streamhw import Call, Chain, InputError, Param, Stream
from streamhw.api.design import Design
from streamhw.designs.black_scholes import black_scholes
from streamhw.frontend import arguments
from streamhw.ir.interpret import interpret
from streamhw.runtime import calls
from tests.frontend.harness import cases, kernel_of

ONES = np.ones(3, np.float32)


@streamhw.kernel(x=Stream(np.int16), y=Stream(np.int16), n=Param(np.int8), k=Param(np.int16))
def mixed(x, y, n, k=2):
    x += k
    x += y * (n * n)
    return x


def kernel_with(stream, param, function):
    return streamhw.kernel(x=Stream(stream), p=Param(param))(function)


@pytest.mark.parametrize(
    ("stream", "param", "function", "taken", "refused"),
    [
        ("f4", "f4", lambda x, p: x * p + p, [0.1, 3, True, 1e-50], []),
        ("f4", "f4", lambda x, p: x * (1 - p), [0.5, 3], [0.99999999]),
        ("f4", "f4", lambda x, p: x * (1 - np.float32(p)), [0.99999999], []),
        ("f4", "f4", lambda x, p: x * np.exp(p), [], [0.5]),
        ("f4", "f4", lambda x, p: x if isinstance(p, float) else -x, [1], [1.0]),
        ("f4", "f8", lambda x, p: x * p, [], [0.5]),
        ("f8", "f4", lambda x, p: x * p, [0.5], [0.1]),
        ("f8", "f8", lambda x, p: x * (1 / p), [0.1], [0.0]),
        ("f8", "f8", lambda x, p: x * p**0.5, [4.0], [-4.0]),
        ("f8", "i4", lambda x, p: x / (p * p), [100], [100_000, 1.5, 1 << 31]),
        ("i8", "i8", lambda x, p: x / (p + p), [3], [1 << 62]),
        ("u1", "i2", lambda x, p: x + p, [], [200]),
        ("u1", "f4", lambda x, p: x > p, [0.5], [0.99999999]),
        ("i2", "i4", lambda x, p: x > p, [0, 70_000], []),
        ("f4", bool, lambda x, p: -x if p is True else x, [False], [True]),
        ("i2", bool, lambda x, p: x * ~p, [], [True]),
        ("f4", bool, lambda x, p: np.where(p, x, -x), [False, True], [1]),
        ("c8", "c8", lambda x, p: x + p, [0.1j, 0.1, 1], []),
    ],
)
def test_a_python_number_is_taken_only_if_it_changes_nothing(
    stream, param, function, taken, refused
):
    design, x = Design(kernel_with(stream, param, function)), ONES.astype(stream)
    for number in taken:
        given = design.arguments.bound((x, number), {})
        (ours,) = interpret(design.traced, list(given.values()))
        np.testing.assert_array_equal(ours, function(x, number), strict=True)
    for number in refused:
        with pytest.raises(InputError, match=r"test_arguments.py:\d+: with p=|not a value of"):
            design.arguments.bound((x, number), {})


@cases("""
    x * a
    x * (1 - a)
    x / (a * a)
    d + a
    x > a
    np.where(flag, a, x)
    k + which
    s * which
    x * which
    k // (which - 1)
    k * -which
    x * (a * which)
""")
def test_random_numbers_without_the_data_are_right_or_refused(code):
    design, random = Design(kernel_of(code)), np.random.default_rng(0)
    ports = design.traced.ports
    for _ in range(6):
        numbers = {"a": random.normal() * 3, "which": int(random.integers(-(1 << 31), 1 << 31))}
        streams = {p.name: random.uniform(0, 99, 9).astype(p.dtype) for p in ports if p.is_stream}
        given = [(numbers | streams)[port.name] for port in ports]
        try:
            design.arguments.check_named(numbers | {name: name for name in streams})
        except InputError:
            assert code not in ("x * a", "x > a", "np.where(flag, a, x)", "k + which")
            continue
        (ours,) = interpret(design.traced, given)
        np.testing.assert_array_equal(ours, design.kernel(*given), strict=True)


def test_an_array_with_no_axes_may_stand_for_a_scalar_that_is_only_read():
    a = np.array(3, np.float32)
    Design(kernel_of("x * (1 - a)")).arguments.bound((ONES, a), {})
    for code in ("a *= 2; x * a", "x if np.isscalar(a) else -x"):
        with pytest.raises(InputError, match=r"pass a\[\(\)\]"):
            Design(kernel_of(code)).arguments.bound((ONES, a), {})
    assert a == 3


def test_overlap_is_refused_only_where_it_shows():
    @streamhw.kernel(x=Stream(np.float32), y=Stream(np.float32))
    def add(x, y):
        x += y
        return x

    a = np.arange(8, dtype=np.float32)
    Design(add).arguments.bound((a, a), {})
    Design(add).arguments.bound((a[1:], a[:-1]), {})
    Design(add).arguments.check_named({"x": "a", "y": "a"})
    check, b = Design(mixed).arguments, np.arange(8, dtype=np.int16)
    check.bound((b[::2], b[1::2], 1), {})
    for x, y in [(b, b), (b[1:], b[:-1]), (b, b[::-1])]:
        with pytest.raises(InputError, match=r"test_arguments.py:\d+: .* pass y.copy\(\)"):
            check.bound((x, y, 1), {})
    assert a.tolist() == b.tolist() == list(range(8))


def test_an_argument_to_update_may_not_be_a_captured_array():
    table = np.ones(6, np.float32)

    @streamhw.kernel(x=Stream(np.float32))
    def add(x):
        x += 1
        x += table[0]
        return x

    Design(add).arguments.bound((table.copy(),), {})
    with pytest.raises(InputError, match="captured array"):
        Design(add).arguments.bound((table[:3],), {})


def raiser(kind, flag):
    raise ZeroDivisionError(kind)


@pytest.mark.parametrize(
    ("setting", "error"),
    [
        (lambda: np.errstate(divide="raise"), FloatingPointError),
        (lambda: np.errstate(all="call", call=raiser), ZeroDivisionError),
        (lambda: warnings.catch_warnings(action="error"), RuntimeWarning),
    ],
)
def test_the_callers_error_settings_raise_as_in_the_plain_call(setting, error):
    kernel = kernel_of("1 / x")
    check, chain = Design(kernel).arguments, Chain([kernel], backend="cpu")
    chain["a"] = ONES - 1
    with np.errstate(all="warn"), setting():
        check.bound((ONES,), {})
        with pytest.raises(error):
            check.bound((ONES - 1,), {})
        with pytest.raises(error):
            chain.run([Call(kernel, "b", x="a")])


def test_one_object_passed_twice_is_refused_where_the_kernel_tells():
    check = Design(kernel_of("x * 0 if x is y else np.where(x > 1000, x + y, x * 0)")).arguments
    check.bound((ONES, ONES[:]), {})
    with pytest.raises(InputError, match=r"pass y.copy\(\)"):
        check.bound((ONES, ONES), {})
    with pytest.raises(InputError, match="same buffer"):
        check.check_named({"x": "a", "y": "a"})
    Design(kernel_of("x * x if x is y else x * y")).arguments.bound((ONES, ONES), {})
    Design(kernel_of("x * w[0]")).arguments.bound((ONES, ONES), {})
    with pytest.raises(InputError, match=r"pass w.copy\(\)"):
        Design(kernel_of("-x if x is w else x * w[0]")).arguments.bound((ONES, ONES), {})


def test_the_check_never_hands_the_function_the_callers_memory():
    seen = []

    @streamhw.kernel(x=Stream(np.float32), y=Stream(np.float32))
    def add(x, y):
        seen.extend((x, y))
        x += y
        return x

    check, a = Design(add).arguments, np.arange(8, dtype=np.float32)
    seen.clear()
    with np.errstate(all="raise"):
        check.bound((a[::-1][1:], a[:-1]), {})
    assert np.shares_memory(seen[0], seen[1])
    assert not any(np.shares_memory(each, a) for each in seen)


@pytest.mark.parametrize("x", [[0, 0], [1, 2]])
def test_the_number_alone_decides_for_an_exact_kernel(x, monkeypatch):
    check = Design(kernel_of("x * (1 - a)")).arguments
    monkeypatch.delattr(streamhw.Kernel, "results_for")
    check.bound((np.float32(x), 0.5), {})
    for number in np.linspace(0.9, 0.99, 10).tolist():
        with pytest.raises(InputError, match="Python number"):
            check.bound((np.float32(x), number), {})
    assert len(check._comparisons) == 1


def test_an_unsure_filter_does_not_excuse_a_python_number():
    check = Design(kernel_of("(x * (1 - a))[np.cos(x) <= 1]")).arguments
    with pytest.raises(InputError, match="Python number"):
        check.bound((np.float32([0, 1e8, 2e8]), 0.99999999), {})


def test_a_python_number_may_move_an_inexact_result_within_its_bound_and_no_further():
    random, check = np.random.default_rng(0), Design(black_scholes).arguments
    prices = random.uniform(20, 200, (2, 50)).astype(np.float32)
    for rate, volatility in random.uniform((0, 0.1), (0.1, 0.6), (4, 2)).tolist():
        given = check.bound((*prices, prices[0] / 40, rate, volatility), {})
        assert given["rate"] == rate
    check = Design(kernel_of("np.log(x * (1 - a))")).arguments
    with pytest.raises(InputError, match="Python number"):
        check.bound((prices[0], 0.9999), {})


@pytest.mark.parametrize("x", [np.ones(3, ">f4"), [1.0], np.ma.ones(3, np.float32)])
def test_an_array_of_another_kind_is_refused(x):
    with pytest.raises(InputError, match="but the kernel declares"):
        Design(kernel_of("x + 1")).arguments.bound((x,), {})


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(streamhw.build, marks=pytest.mark.long),
        lambda kernel: streamhw.distribute(kernel, workers=1, gpu=False),
        pytest.param(lambda kernel: streamhw.build(kernel).driver(), marks=pytest.mark.long),
    ],
)
def test_every_way_to_call_checks(make):
    call, x, y = make(mixed), np.zeros(3, np.int16), np.ones(3, np.int16)
    with pytest.raises(InputError, match=r"np.int8\(n\)"):
        call(x, y, 100)
    with pytest.raises(InputError, match="shares its memory"):
        call(x, x, 1)
    assert call(x, y, 3) is x
    assert x.tolist() == [11] * 3


def test_a_chain_checks():
    chain = Chain([mixed], backend="cpu")
    chain["a"] = chain["b"] = np.ones(3, np.int16)
    with pytest.raises(InputError, match=r"np.int8\(n\)"):
        chain.run([Call(mixed, "c", x="a", y="b", n=100)])
    with pytest.raises(InputError, match="same buffer"):
        chain.run([Call(mixed, "c", x="a", y="a", n=1)])
    chain.run([Call(mixed, "c", x="a", y="b", n=3)])
    assert chain["c"].tolist() == [12] * 3


def test_the_standalone_driver_refuses_what_it_cannot_judge():
    description = Design(mixed).system().description
    x, y, n = np.zeros(3, np.int16), np.ones(3, np.int16), np.int8(3)
    calls.Prototype(description).bound((x, y, n), {})
    calls.Prototype(description).bound((x, y, n, 5), {})
    calls.Prototype(description).bound((x, y, 3), {})
    with pytest.raises(ValueError, match=r"np.int8\(n\)"):
        calls.Prototype(description).bound((x, y, 100), {})
    with pytest.raises(ValueError, match="shares its memory"):
        calls.Prototype(description).bound((x, x[::-1], n), {})


def packaged(kernel):
    return json.loads(json.dumps(Design(kernel).system().description, allow_nan=False))


def test_the_standalone_driver_refuses_one_array_twice_only_where_the_kernel_tells():
    calls.Prototype(packaged(kernel_of("x * y"))).bound((ONES, ONES), {})
    prototype = calls.Prototype(packaged(kernel_of("x if x is y else x * y")))
    prototype.bound((ONES, ONES.copy()), {})
    with pytest.raises(ValueError, match="pass a copy as y"):
        prototype.bound((ONES, ONES), {})


@pytest.mark.parametrize(
    ("stream", "param", "code", "taken", "refused"),
    [
        ("f4", "f4", "np.clip(2 * p * x, -p, abs(p))", [0.9, 3, 1e-30], []),
        ("f4", "f4", "x * (1 - p)", [0.5, 0.25, 1], [0.9, 0.99999999]),
        ("f4", "f4", "x * (1 / p)", [3, 0.5], [0, 0.0]),
        ("f4", "f4", "np.where(p > 0, x, -x)", [0.3, -1], [1e-60]),
        ("f8", "f4", "x * p", [0.5], [0.1]),
        ("f8", "f8", "x / (1 + p) ** 2", [0.05, 3], [1e200]),
        ("f8", "f8", "x * ~(p > 0)", [], [0.3]),
        ("f4", "f8", "x * (1 - (p > 0))", [], [0.3]),
        ("i4", "i4", "(x + (1 << (p - 1))) >> p", [1, 15], [0, 33]),
        ("i2", "i4", "np.array([p * p], np.int16) + x", [3], [300]),
        ("f4", "f4", "x * np.float32(np.int16(p))", [2.5], [1e9]),
        ("u1", "u1", "x + (p - 100)", [128], [3]),
    ],
)
def test_the_standalone_driver_repeats_the_arithmetic_on_numbers(
    stream, param, code, taken, refused
):
    kernel, x = kernel_with(stream, param, eval(f"lambda x, p: {code}")), ONES.astype(stream)
    description = packaged(kernel)
    for number in taken:
        calls.Prototype(description).bound((x, number), {})
        declared = kernel(x, np.dtype(param).type(number))
        np.testing.assert_array_equal(declared, kernel(x, number), strict=True)
    for number in refused:
        with pytest.raises(ValueError, match="p is a Python"):
            calls.Prototype(description).bound((x, number), {})


def test_the_standalone_driver_is_right_for_any_mix_of_numbers_scalars_and_defaults():
    @streamhw.kernel(x=Stream(np.float32), a=Param(np.float32), b=Param(np.float32))
    def blend(x, a, b=0.3):
        return x * (a * b) + (1 - a) / (b + 2)

    description, random, taken = packaged(blend), np.random.default_rng(0), 0
    for _ in range(200):
        kinds = random.choice([float, int, np.float32], random.integers(1, 3))
        numbers = [kind(random.integers(1, 40) / 10) for kind in kinds]
        try:
            calls.Prototype(description).bound((ONES, *numbers), {})
        except ValueError:
            continue
        taken += 1
        declared = blend(ONES, *map(np.float32, [*numbers, 0.3][:2]))
        np.testing.assert_array_equal(declared, blend(ONES, *numbers), strict=True)
    assert 50 < taken < 200


def test_a_default_that_only_the_function_can_judge():
    kernel = kernel_with("i2", "f4", lambda x, p=0.5: (x * p).astype(np.int16))
    description, x = packaged(kernel), ONES.astype("i2")
    assert Design(kernel).arguments.bound((x,), {})["p"] == 0.5
    with pytest.raises(ValueError, match=r"pass np.float32\(p\)"):
        calls.Prototype(description).bound((x,), {})


def test_a_python_bool_keeps_a_python_float_weak():
    @streamhw.kernel(x=Stream(np.float32), a=Param(np.float64), on=Param(bool))
    def gated(x, a, on):
        return x * (a * on)

    with pytest.raises(InputError, match="Python number"):
        Design(gated).arguments.bound((ONES, 0.1, True), {})


def test_a_new_value_takes_no_new_trace(monkeypatch):
    check = Design(kernel_of("np.clip(2 * a * x, -a, a)")).arguments
    check.bound((ONES, 0.5), {})
    monkeypatch.delattr(arguments, "variant")
    assert check.bound((ONES, 0.7), {})["a"] == 0.7
    check.check_named({"x": "x", "a": 0.9})


def test_a_chain_looks_at_the_data_before_it_refuses_a_number():
    gain = kernel_with("u1", "f4", lambda x, p: np.clip(x * p, 0, 255).astype(np.uint8))
    chain, pixels = Chain([gain], backend="cpu"), np.array([0, 60, 255], np.uint8)
    chain["a"] = pixels
    chain.run([Call(gain, "b", x="a", p=1.5), Call(gain, "b", x="b", p=0.5)])
    assert chain["b"].tolist() == gain(gain(pixels, 1.5), 0.5).tolist()
    # Only the first call makes the 90 for which 0.7 rounds another way in float64.
    chain.run([Call(gain, "b", x="a", p=0.7)])
    with pytest.raises(InputError, match=r"call 1.*np.float32\(p\)"):
        chain.run([Call(gain, "b", x="a", p=1.5), Call(gain, "c", x="b", p=0.7)])
