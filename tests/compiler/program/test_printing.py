import numpy as np

from streamhw.api.dispatch import design_for
from streamhw.compiler.program.printing import limit_of


def limits(function, *inputs, fcas=1):
    return [limit_of(task) for task in design_for(function, inputs, fcas=fcas).plan.tasks]


def test_a_reductions_one_store_is_not_called_slow():
    assert not any(limits(lambda x: (x - x.mean()) / x.std(), np.ones(100, np.float32)))


def test_a_read_across_rows_is_called_slow():
    square = np.ones((100, 100), np.float32)
    assert any("not contiguous" in each for each in limits(lambda a, b: a + b.T, square, square))


def test_a_reduction_is_called_slow_for_its_tree_but_not_for_standing_by():
    def centred(x):
        return x - x.sum(axis=1, keepdims=True)

    rows = np.ones((500, 300), np.float32)
    assert any("subtree" in each for each in limits(centred, rows, fcas=3))
    assert not any(limits(centred, rows, fcas=8))
