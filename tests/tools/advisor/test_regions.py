"""An extracted kernel, on its samples, against the statement that it came from."""

import numpy as np
import pytest

from streamhw.ir.interpret import interpret
from streamhw.ir.storing import graph_from_data

N = 40
RANDOM = np.random.default_rng(0)
# Small whole numbers, so that sums are exact in any order.
VARIABLES = {
    **{name: RANDOM.integers(-9, 10, N).astype(np.int32) for name in "abc"},
    **{name: RANDOM.integers(-9, 10, N).astype(np.float32) for name in "xy"},
    "wide": RANDOM.integers(-999, 999, N),
    "rows": RANDOM.integers(-9, 10, (N, 3)).astype(np.int32),
    "square": RANDOM.integers(-9, 10, (3, 3)).astype(np.int32),
    "index": RANDOM.integers(8, size=N),
    "table": RANDOM.integers(-9, 10, 8).astype(np.int32),
    "small": np.zeros(N, np.int8),
    "zeros": np.zeros(N, np.int32),
    "random": np.random.default_rng(1),
    "gain": 3,
    "n": N,
}
#: A statement, and what it has computed.
EQUAL = [
    ("r = gain * a + abs(b)", "r"),
    ("r = rows * rows - 1", "r"),
    ("r = a[:-2] - a[2:]", "r"),
    ("r = a[0 : n - 3] * a[3:n]", "r"),
    ("r = rows[1:, :-1] - rows[:-1, 1:]", "r"),
    ("r = table[index] + a", "r"),
    ("r = a[a > b]", "r"),
    ("r = rows @ square.T", "r"),
    ("r = rows.max(axis=1)", "r"),
    ("r = sum(rows)", "r"),
    ("r = a[:-2] + a[2:] - b[1:-1]", "r"),
    ("r = random.integers(9, size=n) - random.integers(9, size=n)", "r"),
    ("r = np.bincount(index, minlength=8)", "r"),
    ("c -= a * gain", "c"),
    ("c += wide", "c"),
    ("small[:] = wide * 3", "small"),
    ("c[1:-1] = a[:-2] + a[2:]", "c[1:-1]"),
    ("np.add(a, b, out=c)", "c"),
    ("np.add(a, b, c)", "c"),
    ("np.add(a, b, out=c, where=a > 0)", "c"),
    ("np.add.at(table, index, a)", "table"),
    ("np.maximum.at(table, index, gain)", "table"),
    ("a[a < b] = gain", "a"),
    ("a[b > 0] += 1", "a"),
    ("for i in range(n): c[i] = max(a[i], b[i]) * gain", "c"),
    ("for i in range(n): small[i] = a[i] + 1", "small"),
    ("for i in range(1, n - 2): c[i] = a[i + 2] - a[i - 1]", "c[1:-2]"),
    ("for i in range(n - 1): c[i + 1] += a[i]", "c[1:]"),
    ("for i in range(n - 1): c[i] = table[index[i + 1]] + a[i]", "c[:-1]"),
    ("for i in range(n): table[index[i]] += a[i]", "table"),
    ("s = np.float32(0)\nfor u, v in zip(x, y): s += u * v", "s"),
    (
        "v = square[0]\nfor i in range(n):\n  for j in range(3): zeros[i] += rows[i, j] * v[j]",
        "zeros",
    ),
]
REFUSED = [
    ("table[index] = a", "np.add.at"),
    ("r = np.linalg.norm(rows, ord=2)", "matrix norm"),
    ("for i in range(n): c[i] = max(a[i], b[i], zeros[i])", "single elements"),
    ("import math\nfor i in range(n): y[i] = math.remainder(x[i], 4)", "single elements"),
    ("s = 0\nfor i in range(0, n, 2): s += a[i]", "skips elements"),
    ("for i in range(3):\n  for j in range(i): c[i] += square[i, j] * a[j]", "bounds change"),
    ("for i in range(n):\n  if a[i] > 0: c[i] = b[i]", "`if`"),
    ("for i in range(2, n): c[i] = c[i - 1] + c[i - 2]", "scan"),
]


@pytest.fixture
def extract(observe):
    def run(text, **options):
        signature, samples, names = observe(text, VARIABLES, extracts=True, **options)
        region = max(signature.instances, key=lambda each: each.line).region
        return region, samples[region.name], names

    return run


def assert_equal(region, arrays, expected):
    assert not region.refusal
    (found,) = interpret(graph_from_data(region.graph), arrays)
    assert found.dtype == expected.dtype, region.source
    assert found.ravel().tolist() == expected.ravel().tolist(), region.source


@pytest.mark.parametrize(("text", "result"), EQUAL)
def test_a_kernel_gives_what_its_statement_did(extract, text, result):
    region, arrays, names = extract(text)
    assert_equal(region, arrays, eval(result, names))


def expression(random, depth):
    if not depth:
        start = int(random.integers(3))
        return f"{random.choice(list('abc'))}[{start}:n - {2 - start}]"
    forms = ["({} + {})", "({} - gain * {})", "np.minimum({}, {})", "np.where({} > 0, {}, 7)"]
    return random.choice(forms).format(*(expression(random, depth - 1) for _ in range(2)))


@pytest.mark.parametrize("seed", range(8))
def test_random_stencils_are_extracted_right(extract, seed):
    region, arrays, names = extract(f"r = {expression(np.random.default_rng(seed), 2)}")
    assert_equal(region, arrays, names["r"])


@pytest.mark.parametrize(("text", "reason"), REFUSED)
def test_a_statement_with_no_equal_kernel_is_refused(extract, text, reason):
    assert reason in extract(text)[0].refusal


def test_the_front_end_says_whether_a_call_that_is_no_idiom_builds(extract, tmp_path):
    patterns = tmp_path / "mine"
    patterns.write_text("running: np.cumsum($x)\nsorting: np.sort($x)\nown: mine($x)")
    region, _, names = extract("r = np.cumsum(a)", patterns=patterns)
    assert_equal(region, [names["a"]], names["r"])
    assert "sort" in extract("r = np.sort(a)", patterns=patterns)[0].refusal
    assert "not extracted" in extract("mine = id\nr = mine(a)", patterns=patterns)[0].refusal
    assert "Instead" in extract("from scipy import special\nr = special.gammaln(x)")[0].refusal
