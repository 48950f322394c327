"""Which statements go through a transposer, and that their results stay NumPy's."""

import numpy as np
import pytest

from streamhw import InputError
from streamhw.api.program import ProgramDesign
from streamhw.compiler.program.printing import limit_of
from streamhw.ir.program.interpret import interpret


def arrays(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return tuple(random.integers(-9, 10, shape).astype(dtype) for shape in shapes)


def into_columns(a, b):
    c = np.zeros(a.shape[::-1], a.dtype)
    c.T[:] = a * b
    return c


WIDE, TALL = (64, 70), (70, 64)


@pytest.mark.parametrize(
    ("function", "inputs", "copies"),
    [
        (lambda a: a.T.copy(), arrays(WIDE), 1),
        (lambda a: a.transpose(2, 0, 1).copy(), arrays((9, 30, 20), dtype=np.complex64), 1),
        (lambda a, b: a + b.T, arrays(WIDE, TALL), 1),
        (lambda a, b: a * b.T.conj(), arrays(WIDE, TALL, dtype=np.complex128), 1),
        (lambda a, b: (a * b.T).sum(1), arrays(WIDE, TALL), 1),
        (into_columns, arrays(WIDE, WIDE), 1),
    ],
)
def test_no_element_is_left_to_go_alone(function, inputs, copies):
    design = ProgramDesign(function, inputs, fcas=4)
    assert len(design.plan.engine_tasks) == copies
    assert not any("not contiguous" in limit_of(task) for task in design.plan.tasks)
    empty = tuple(each[:0] if each.shape == inputs[0].shape else each[:, :0] for each in inputs)
    for given in (inputs, empty):
        (found,) = interpret(design.plan.program, design.trace.leaves(*given)).results
        np.testing.assert_array_equal(found, function(*given), strict=True)


@pytest.mark.parametrize(("shape", "fcas"), [(WIDE, 1), ((20, 20), 4), ((5000, 3), 4)])
def test_one_fca_and_small_or_thin_arrays_get_none(shape, fcas):
    assert not ProgramDesign(lambda a: a.T.copy(), arrays(shape), fcas=fcas).plan.engines


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [(lambda a: a.T.copy(), "3x8", "powers of two"), (lambda a: a + 1, "2x8", "leave it out")],
)
def test_a_schedule_that_cannot_be_built_is_refused(function, shape, message):
    with pytest.raises(InputError, match=message):
        _ = ProgramDesign(function, arrays(WIDE), schedule=f"transposer={shape}").plan
