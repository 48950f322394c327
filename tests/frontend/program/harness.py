"""Holds a traced program, run by the interpreter, to its function."""

import copy

import numpy as np

from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program.interpret import interpret
from streamhw.ir.program.verifier import verify
from streamhw.runtime.trees import flattened, rebuilt


def leaves_of(trace, args):
    bound = trace.signature.bind(*args)
    bound.apply_defaults()
    return flattened(dict(bound.arguments))[1]


def assert_same(found, wanted, rtol=0, signed_zeros=True):
    """With no `rtol`, bit for bit. Otherwise relative to the largest element."""
    assert type(found) is type(wanted)
    found, wanted = np.asarray(found), np.asarray(wanted)
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    if found.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, wanted)
    elif rtol:
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=rtol * scale)
    else:
        for part in (np.real, np.imag):
            ours, theirs = part(found), part(wanted)
            np.testing.assert_array_equal(ours, theirs)
            is_open = np.isnan(ours) | (not signed_zeros)
            assert (is_open | (np.signbit(ours) == np.signbit(theirs))).all()


def assert_runs_as(function, trace, program, args, rtol=0, signed_zeros=True):
    outcome = interpret(program, leaves_of(trace, args))
    args = copy.deepcopy(args)
    with np.errstate(all="ignore"):
        structure, wanted = flattened(function(*args))
    assert rebuilt(structure, dict.fromkeys(wanted)) == rebuilt(
        trace.returned, dict.fromkeys(wanted)
    )
    for place, (found, each) in enumerate(zip(outcome.results, wanted.values(), strict=True)):
        if place in trace.mixed:
            # It comes in one type that holds every path's value.
            widened = type(found)(each)
            assert np.asarray(widened).item() == np.asarray(each).item() or each != each
            each = widened
        assert_same(found, each, rtol, signed_zeros)
    for name, found in outcome.arguments.items():
        assert_same(found, leaves_of(trace, args)[name], rtol, signed_zeros)


def matches(function, *calls, rtol=0):
    """Traces it once, for the first call's arguments, and runs every call. Gives the trace."""
    trace = trace_program(function, calls[0])
    verify(trace.program)
    for args in calls:
        assert_runs_as(function, trace, trace.program, args, rtol)
    return trace
