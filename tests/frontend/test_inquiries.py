"""Code that asks a traced array what it is gets the real array's answer, or is refused."""

import collections.abc
import functools
import numbers

import numpy as np
import pytest

import streamhw
from streamhw import Param, Stream
from streamhw.frontend import trace
from tests.frontend.harness import assert_matches_numpy, cases, refusal_of

declare = streamhw.kernel(x=Stream(np.float32), a=Param(np.float32), w=Param(np.int16, 3))
BIG_ENDIAN = np.arange(256).astype(">i2")


@functools.singledispatch
def dispatched(thing):
    return "other"


dispatched.register(np.ndarray, lambda thing: "array")
dispatched.register(numbers.Real, lambda thing: "real")


def matched(thing):
    match thing:
        case np.ndarray():
            return "array"
        case np.floating():
            return "floating"
        case [*_]:
            return "sequence"
    return "other"


def answers_of(thing):
    names = "__len__ __iter__ __array__ __float__ dtype shape flags value memory is_integer toarray"
    classes = (np.ndarray, np.generic, np.floating, float, int, bool, numbers.Number)
    abstract = (collections.abc.Sized, collections.abc.Iterable, collections.abc.Hashable)
    return (
        [hasattr(thing, name) for name in names.split()],
        [isinstance(thing, kind) for kind in (*classes, *abstract)],
        [getattr(thing, name, "none") == "none" for name in ("value", "chain", "ndim")],
        (type(thing).__name__, thing.__class__.__name__, callable(thing), "dtype" in dir(thing)),
        (np.isscalar(thing), np.iterable(thing), dispatched(thing), matched(thing)),
    )


def test_arrays_scalars_and_lengths_answer_as_the_real_ones_do():
    runs = []
    note = runs.append

    @declare
    def asks(x, a, w):
        things = (x, a, w, w[0], w[0, ...], x.sum(), x > 0, a > 0, len(x), len(x) / 2, np.ones(2))
        note([answers_of(thing) for thing in things])
        return x

    trace(asks)
    traced, plain, *_ = runs
    assert traced == plain


def test_an_array_may_be_printed_and_a_constant_has_its_own_text(capsys):
    @declare
    def prints(x, a, w):
        print(x, f"{a:.2f}", str(w), len(x))
        return x * len(str(np.arange(3)))

    assert_matches_numpy(prints, lengths=(3,))
    assert "<traced float32 array" in capsys.readouterr().out


@cases("""
    x * (str(a) == "0.0")
    x * ("nan" in repr(x))
    x * (f"{a}"[0] == "-")
    x * str(which).startswith("-")
    x * (f"a={a}" == "a=7.0")
    x * ("a=%s" % a != "a=7.0")
    text = "a=" + str(a); x * ("7" in text)
""")
def test_examining_the_text_of_data_is_refused(code):
    assert "text" in refusal_of(code).problem


def test_text_that_is_only_shown_does_not_stop_other_comparisons():
    assert_matches_numpy('text = f"a={a}"; print(text); text = 3; x * (a > 0) * (text == 3)')


def test_the_error_settings_may_be_restored_but_not_examined():
    assert_matches_numpy("old = np.seterr(all='ignore'); o = 1 / x; np.seterr(**old); o")
    assert "error settings" in refusal_of("x * (np.geterr()['over'] == 'raise')").problem


@cases("""
    x * x.flags.c_contiguous
    x if x.base is None else -x
    x * x.strides[0]
    x * getattr(x, "nbytes", 1)
    x * getattr(a, "is_integer", bool)()
    x * np.shares_memory(x, y)
    x * np.may_share_memory(x, y)
    x * (hash(a) % 2)
    x * len(a)
""")
def test_what_only_the_call_can_answer_is_refused(code):
    assert refusal_of(code).source.line == 2


@cases("""
    x.view(">f4") + 1
    k.view(">i4").astype(np.float32)
    k.astype(">i4").view(np.int32)
    np.asarray(x, ">f8")
    np.zeros_like(k, ">i2")
    np.full(len(x), a, ">f4")
    np.arange(len(x), dtype=">i4")
    o = np.zeros(3, ">i4"); o.view(np.int32) + k[:, None]
    k[:, None] + np.array([1, 2], ">i2").view(np.int16)
    k + np.array([1, 2], ">i2").tobytes()[1]
""")
def test_the_other_byte_order_is_refused(code):
    assert "byte order" in refusal_of(code).problem


def test_a_table_in_the_other_byte_order_gives_its_values_but_not_its_bytes():
    of_bytes = streamhw.kernel(i=Stream(np.uint8))
    assert_matches_numpy(of_bytes(lambda i: BIG_ENDIAN[i] * 3), lengths=(7,))
    assert "byte order" in refusal_of(of_bytes(lambda i: BIG_ENDIAN[i].view(np.uint16))).problem


@pytest.mark.parametrize("code", ["k.view('=u4')", "b.view('>i1')", "k.astype('=i2')"])
def test_our_own_byte_order_may_be_spelt_out(code):
    assert_matches_numpy(code, lengths=(7,))
