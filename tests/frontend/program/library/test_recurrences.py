import numpy as np
import pytest

import streamhw
from streamhw.util.errors import KernelError
from tests.frontend.program.harness import matches
from tests.frontend.program.library.sweep import lines, sweep, traced


@lines("""
    streamhw.scan(lambda s, e: (s * 0.3 + e, s), 0.0, x)
    streamhw.scan(lambda s, e: (s + e, s * e), 0, a)
    streamhw.scan(lambda s, e: (s + e[0] * e[1], None), f, (c, y))[0]
    streamhw.scan(lambda s, e: ((s[1], s[0] + e["r"]), {"sum": e["r"].sum()}), (v, v), {"r": a})
    streamhw.scan(lambda s, e: (e, s), v, a), v
    streamhw.scan(lambda s, e: (s + 1, streamhw.scan(lambda p, g: (p + g, p), s, e)[1]), 0.0, a)
""")
def test_scans(line):
    sweep(line)


def test_a_step_may_branch_and_change_its_state_in_place():
    def program(start, rows):
        def step(total, row):
            if row.sum() > 10:
                row *= 2
            total += row
            return total, total

        return streamhw.scan(step, start, rows)

    calls = [
        (np.ones(m), np.arange(n * m * 1.0).reshape(n, m)) for n, m in [(4, 3), (0, 2), (9, 1)]
    ]
    assert not matches(program, *calls).program.fixed


@lines("""
    streamhw.scan(lambda s, e: (np.append(s, e), e), v, x)
    streamhw.scan(lambda s, e: (s, e[e > 0]), 0, a)
    streamhw.scan(lambda s, e: (e, e), v, x)
    streamhw.scan(lambda s, e: s + e, 0, x)
    streamhw.scan(lambda s, e: (s, e), 0, f)
""")
def test_refusals(line):
    with pytest.raises(KernelError, match="scan"):
        traced(line)
