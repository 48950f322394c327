"""The pieces of a call, each run by the interpreter, give the whole call's bits."""

import copy
import random

import numpy as np
import pytest

from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.program.interface import describe_program, program_interface
from streamhw.compiler.program.passes import run_passes
from streamhw.compiler.program.planning import plan_of
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program.interpret import interpret
from streamhw.runtime.calls import bytes_of
from streamhw.runtime.pieces import Limits
from streamhw.runtime.program import values_of
from streamhw.runtime.program_pieces import is_sent, outputs_of, piece_of, program_pieces
from tests.frontend.program.harness import assert_same
from tests.fuzz.programs import Case
from tests.rtl.program.hardware import TARGET

RANDOM = np.random.default_rng(0)


def ints(*shape):
    return RANDOM.integers(-9, 9, shape, np.int32)


def floats(*shape):
    return (RANDOM.normal(size=shape) * 10.0 ** RANDOM.integers(-3, 3, shape)).astype(np.float32)


class Stored:
    """Stands for an allocation."""

    def __init__(self, array):
        self.octets = bytes_of(array)

    def read_into(self, rows, offset):
        rows[...] = self.octets[offset:][: rows.nbytes].view(rows.dtype).reshape(rows.shape)


class Calls:
    def __init__(self, function, *inputs):
        self.trace = trace_program(function, inputs)
        self.reference = run_passes(self.trace.program)
        plan = plan_of(self.reference, 1, 1, TARGET)
        self.program = describe_program(plan, program_interface(plan, BusOptions()))["program"]

    def unsent(self, given):
        values = values_of(self.program, given)
        arrays = (each for each in self.program["arguments"] if "shape" in each)
        return [each["name"] for each in arrays if not is_sent(each, values)]

    def run(self, given):
        """With stale data in place of what is not sent."""
        stale = {name: np.full_like(given[name], 77) for name in self.unsent(given)}
        return interpret(self.reference, copy.deepcopy(given) | stale)

    def pieces(self, count, *args):
        """How many there were."""
        program, given = self.program, self.trace.leaves(*copy.deepcopy(args))
        whole, values = interpret(self.reference, copy.deepcopy(given)), values_of(program, given)
        updated = [each["name"] for each in program["arguments"] if each.get("is_updated")]
        cut = program_pieces(program, values, Limits(count))
        if not cut:
            once = self.run(given)
            ours = [*(once.arguments[name] for name in updated), *once.results]
        else:
            assert updated == list(program["cut"]["updated"])
            before, outputs = copy.deepcopy(given), outputs_of(program, given, values, cut)
            for piece in map(cut.piece, range(cut.pieces)):
                found = self.run(before | piece_of(program, before, cut, piece))
                parts = [(Stored(found.arguments[name]), 0) for name in updated]
                for each, how in zip(found.results, program["cut"]["results"], strict=True):
                    parts += (
                        [] if "argument" in how else [each if "merge" in how else (Stored(each), 0)]
                    )
                for output, part in zip(outputs, parts, strict=True):
                    output.take(piece, part)
            new = (each.value for each in outputs[len(updated) :])
            ours = [given[name] for name in updated]
            ours += [
                given[e["argument"]] if "argument" in e else next(new)
                for e in program["cut"]["results"]
            ]
        theirs = [*(whole.arguments[name] for name in updated), *whole.results]
        for a, b in zip(ours, theirs, strict=True):
            assert_same(a, b)
        return cut.pieces if cut else 1


def normalised(x):
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted * shifted.sum(axis=-1, keepdims=True)


def update(c, a, b):
    c[:] = a @ b + 2 * c
    return c


def two_sweeps(a, b):
    b[1:-1, 1:] = a[:-2, 1:] + a[2:, :-1]
    a[2:-1] = b[1:-2] - b[3:]


def by_rows(n, a, out):
    for i in range(n):
        total = a[i, 0]
        for j in range(a.shape[1]):
            total = total * 3 + a[i, j]
        out[i] = total


def iterated(c):
    z = c + 1
    for _ in range(c.shape[1]):
        z = z * z + c
    return z


def filtered(x, w):
    y = np.zeros(len(x) - len(w) + 1, x.dtype)
    doubled = x * 2
    for k in range(len(w)):
        y += w[k] * doubled[k : k + len(y)]
    return y


def sweeps(steps, a):
    for _ in range(steps):
        a[1:-1] = a[:-2] + a[2:]


def recurrence(a):
    for i in range(1, len(a)):
        a[i] += a[i - 1]


def bordered(a):
    a[1:] *= 2
    a[0] = 0


def last_row(a, out):
    last = np.int32(0)
    for i in range(len(a)):
        out[i] = last
        last = a[i, 0]


CUT = {
    "rows": (normalised, ints(23, 2, 3)),
    "matrix and vector": (lambda a, x: a @ x, ints(23, 30), ints(30)),
    "matrices": (update, ints(23, 5), ints(23, 30), ints(30, 5)),
    "halos": (two_sweeps, ints(23, 3), ints(23, 3)),
    "loop": (by_rows, 23, ints(23, 3), ints(23)),
    "rebinding": (iterated, ints(23, 3)),
    "window": (filtered, ints(23), ints(3)),
    "table": (lambda table, k: table[k], ints(99), ints(23)),
    "totals": (lambda a: (a + 1, a.max(), a.sum(axis=0), a.shape[1]), ints(23, 3)),
    "float sums": (lambda a, x: ((a @ x) @ a, (a[:, 0] * 3).sum()), floats(23, 9), floats(9)),
}


def outer_products(a, b):
    """Only distribution and fusion make its total a matrix product."""
    assert len(a) > 0
    t = np.empty((len(a), a.shape[1], b.shape[1]), np.float32)
    for i in range(len(a)):
        a[i] /= a[i].max()
        t[i] = a[i][:, None] * b[i][None, :]
    return t.sum(0)


WHOLE = {
    "has a total whose": (outer_products, floats(23, 4), floats(23, 4)),
    "whose bits": (lambda a, b: a.T @ b, floats(23, 4), floats(23, 4)),
    "reaches further": (sweeps, 3, ints(23)),
    "another row": (recurrence, ints(23, 3)),
    "row by row": (bordered, ints(23)),
    "one row to the next": (last_row, ints(23, 2), ints(23)),
    "all the rows": (lambda a: a - a.max(), ints(23)),
    "row's number": (lambda a: a + np.arange(len(a)), ints(23)),
    "take a row by row": (lambda a: a + a[::-1], ints(23)),
    "bits would change": (lambda a: a.sum(), floats(23, 3)),
    "more rows than other work": (lambda a: (a[2:] - a[:-2], a.max()), ints(23)),
    "view": (lambda a: (a + 1, a[1:]), ints(23)),
}


@pytest.mark.parametrize("name", CUT)
def test_independent_rows_are_cut_and_give_the_same_bits(name):
    calls, (_, *args) = Calls(*CUT[name]), CUT[name]
    assert calls.reference.transfers.obstacle == ""
    assert [calls.pieces(count, *args) for count in (1, 2, 3)] == [1, 2, 3]
    assert calls.pieces(99, *args) > 3


@pytest.mark.parametrize("why", WHOLE)
def test_rows_that_depend_on_each_other_are_not_cut_and_the_reason_is_given(why):
    function, *args = WHOLE[why]
    found = run_passes(trace_program(function, args).program).transfers
    assert not found.cut and why in found.obstacle


def test_the_host_refuses_a_cut_that_the_sizes_rule_out():
    def scaled(a, k):
        return a * min(len(a), k)

    calls = Calls(scaled, ints(23), 5)
    assert [calls.pieces(2, ints(23), k) for k in (5, 20)] == [2, 1]
    assert Calls(lambda a: a * len(a), ints(23)).pieces(2, ints(23)) == 1


def whole(out, a):
    out[:] = a + 1
    out *= 2


def columns(out, a):
    out[:, 0], out[:, 1] = a[:, 1], a[:, 0]


def twice(out, a):
    out[:, 0] = a[:, 0]
    out[:, 0] += out[:, 1]


def accumulated(out, a):
    for i in range(len(a)):
        out[i] = 0
        for _ in range(a.shape[1]):
            out[i] += a[i]


def ahead(out, a):
    for i in range(len(a)):
        out[i] = a[i]
        a[i] = out[-1]


def early(out, a):
    if a[0, 0] > 99:
        out[:] = 0
    elif a[0, 0] > -99:
        return
    out[:] = a


def repeated(out, a):
    for _ in range(a.shape[1] - 2):
        out[:] = a


@pytest.mark.parametrize(
    ("function", "unsent"),
    [(whole, [1, 1]), (columns, [1, 0]), (accumulated, [1, 1]), (repeated, [0, 1])]
    + [(each, [0, 0]) for each in (twice, ahead, early)],
)
def test_an_argument_is_left_unsent_only_if_all_of_it_is_overwritten_first(function, unsent):
    calls = Calls(function, ints(5, 3), ints(5, 3))
    for width, expected in zip((2, 3), unsent, strict=True):
        out, a = ints(7, width), ints(7, width)
        assert calls.unsent({"out": out, "a": a}) == ["out"] * expected
        calls.pieces(1, out, a)


def random_sweeps(seed):
    """Statements on slices at random distances, some of them in a loop."""
    choose, lines = random.Random(seed), ["def f(a, b, c):", "    t = a + 1"]
    indent = "    "
    for _ in range(choose.randint(1, 4)):
        if indent == "    " and choose.random() < 0.15:
            lines.append("    for _ in range(a.shape[1]):")
            indent *= 2
        spare = choose.randint(0, 3)
        starts = (choose.randint(0, spare) for _ in range(3))
        x, y, z = (f"{choose.choice('abct')}[{k}:{k - spare or ''}]" for k in starts)
        term = choose.choice([z, f"{z}.max(axis=1, keepdims=True)", "3"])
        lines.append(f"{indent}{x} {choose.choice(['=', '=', '+='])} {y} - {term}")
    scope = {}
    exec("\n".join([*lines, "    return t[1:] - t[:-1]"]), scope)
    return scope["f"]


@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 100), marks=pytest.mark.long)], ids=["few", "many"]
)
def test_random_sweeps_give_the_same_bits_in_any_pieces(seeds):
    were_cut = 0
    for seed in seeds:
        args = ints(3, 41, 2)
        calls = Calls(random_sweeps(seed), *args)
        were_cut += min(calls.pieces(count, *args) for count in (2, 5, 41)) > 1
    assert were_cut > len(seeds) / 2


@pytest.mark.long
def test_the_fuzzers_programs_give_the_same_bits_in_pieces_and_with_stale_memory():
    tried = 0
    for seed in range(60):
        case = Case(seed)
        args = case.arguments(12)
        found = run_passes(trace_program(case.function, args).program, "transfers").transfers
        if (found.cut or found.overwritten) and not case.error(12):
            tried += Calls(case.function, *args).pieces(3, *args)
    assert tried > 5
