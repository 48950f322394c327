"""Variations of a call keep its types, and the ties between its sizes."""

from itertools import chain, islice

import numpy as np

from streamhw.frontend.program.dry_run import given_arguments
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program.interpret import interpret
from streamhw.ir.program.samples import Variations


def framed(n, wide, narrow, mask, scale):
    return (wide[2:-2] + narrow.reshape(n, -1).sum(1)) * scale, mask + mask


def test_variations_keep_types_and_other_sizes_are_accepted():
    inputs = 40, np.ones(44, np.float32), np.ones(200, np.int8), np.uint64(2**63 + 5), 0.5
    trace = trace_program(framed, inputs)
    given = given_arguments(trace)
    varied = Variations(trace.program, given, np.random.default_rng(0))
    sized = [*islice(varied.smaller(), 6), *islice(varied.resized(), 6), *varied.longer(True)]
    assert len({each["n"] for each in sized}) > 5
    for each in sized:
        assert len(interpret(trace.program, each).results[0]) == each["n"]
    for each in chain(sized, varied.degenerate(), varied.revalued(), varied.special()):
        for name, value in given.items():
            assert type(each[name]) is type(value)
            assert np.asarray(each[name]).dtype == np.asarray(value).dtype
