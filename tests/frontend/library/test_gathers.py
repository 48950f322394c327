import numpy as np
import pytest

from streamhw.frontend import trace
from streamhw.ir.interpret import interpret
from tests.frontend.harness import assert_matches_numpy, cases, kernel_of


@pytest.mark.slow
@cases("""
    np.take(table, i), rows.take(i, axis=0), np.take(table, s, mode="wrap"), np.take(v, [2, 0], 1)
    np.take([1, 2, 3], s, mode="clip"), np.take(rows, cols), table.take(flag)
    np.take_along_axis(v, j[:, None], 1), np.take_along_axis(t, t.argmax(2)[..., None], axis=2)
    o = v.copy(); np.put_along_axis(o, j[:, None], 0, axis=1); o
    np.choose(j, [x, y, a]), np.choose(i, [1, 2], mode="wrap"), np.isin(j, [0, 2])
    np.choose(i, [x, y])
    np.searchsorted([-1, 0, 0, 1], x), np.searchsorted(np.linspace(-3, 3, 13), v, side="right")
    np.searchsorted(np.sort(table), x), np.digitize(x, [-1, 1]), np.digitize(j, [2, 1], right=True)
    np.interp(x, [-2, 0, 1, 3], h), np.interp(d, np.arange(12), np.arange(12) ** 2, -1, a)
""")
def test_lookups(code):
    assert_matches_numpy(code, exact=True)


def test_searching_an_unsorted_parameter_raises():
    graph = trace(kernel_of("np.searchsorted(w, x)"))
    with pytest.raises(ValueError, match="not sorted"):
        interpret(graph, [np.zeros(2, np.float32), np.float32([1, 3, 2])])
