import numpy as np

from streamhw.frontend.registry import ENTRIES, implements
from tests.frontend.harness import refusal_of


def test_a_trace_that_disagrees_with_numpy_is_refused(monkeypatch):
    refusal_of("np.sort(x)")  # loads the library
    monkeypatch.setitem(ENTRIES, np.cumsum, None)
    implements(np.cumsum)(lambda a: a)
    assert "uint64 of shape (5,) in NumPy" in refusal_of("np.cumsum(b)").problem
    implements(np.cumsum)(lambda a: a[1:])
    assert "shape (n - 1,)" in refusal_of("np.cumsum(x)").problem


def test_a_kernel_for_only_a_few_lengths_is_refused():
    assert "every long stream" in refusal_of("np.stack([x[:2], y[:2]], 1).reshape(-1, 3)").problem
