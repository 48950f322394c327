"""Runs one case at every level, and raises `Fault` at the first that disagrees."""

import runpy
import tempfile
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from streamhw.api.design import Design
from streamhw.compiler.passes import graphs_after, run_passes
from streamhw.estimate.area import resources
from streamhw.frontend import trace
from streamhw.ir.bounds.propagation import error_bounds, exceeds, inexact_lines
from streamhw.ir.bounds.tolerance import Tolerance, may_end_otherwise
from streamhw.ir.interpret import interpret
from streamhw.operators.scalars import from_bits, scalar_type
from streamhw.sim.core import BeatCodec
from streamhw.util.errors import KernelError
from tests.compiler.loops.looped import interpret_rolled
from tests.fuzz.writer import HEADER
from tests.ir.random_graphs import random_bits

#: What NumPy raises for an index outside, or for a stream that is too short.
CALL_ERRORS = (IndexError, ValueError)
#: Icarus takes minutes over a design much larger than this.
MOST_SIMULATED_LUTS = 15_000


class TooLarge(Exception):
    pass


class Fault(AssertionError):
    pass


def check(case, simulator=None):
    """Returns how the comparison with NumPy went. `simulator` makes one from the RTL."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "fuzzed.py")
        path.write_text(f"{HEADER}\n\n{case.source}\n")
        options = {
            name: getattr(case, name) for name in ("fcas", "fold", "flush_subnormals", "mhz")
        }
        design = Design(runpy.run_path(str(path))["kernel"], **options)
        design.traced = run_passes(trace(design.kernel, compare_values=False), "trace", "order")
        if simulator and resources(design.plan).lut > MOST_SIMULATED_LUTS:
            raise TooLarge
        arrays = arguments(design.traced, case)
        verdict = compare_with_numpy(design.kernel, design.traced, arrays)
        trace(design.kernel)

        reference = outcome(lambda: interpret(design.reference, arrays))
        optimised = run_passes(design.reference, "simplify", "narrow")
        compare("the passes", outcome(lambda: interpret(optimised, arrays)), reference)
        # The verifier follows each of the later passes too.
        with suppress(KernelError):
            graphs_after(optimised, "epilogue", "optimise", lanes=case.fcas)
        if not isinstance(reference, Exception):
            compare("the loops", interpret_rolled(optimised, arrays, case.fcas), reference)
        if simulator:
            compare(
                "the RTL", outcome(lambda: simulate(design, simulator, arrays, case)), reference
            )
    return verdict


def arguments(graph, case):
    random = np.random.default_rng(case.seed)
    arrays = []
    for port in graph.ports:
        shape = (case.length,) * port.is_stream + port.graph_shape
        type_ = scalar_type(port.dtype)
        arrays.append(from_bits(random_bits(random, type_, shape, case.special), port.dtype))
    return arrays


def outcome(call):
    try:
        return call()
    except CALL_ERRORS as error:
        return error


def run_numpy(kernel, arrays):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        results = kernel(*(array.copy()[()] for array in arrays))
    return [np.asarray(each) for each in (results if isinstance(results, tuple) else [results])]


def compare_with_numpy(kernel, graph, arrays):
    ours = outcome(lambda: interpret(graph, arrays))
    expected = outcome(lambda: run_numpy(kernel, arrays))
    if isinstance(ours, Exception) or isinstance(expected, Exception):
        if type(ours) is not type(expected) and may_end_otherwise(graph, arrays, expected):
            return "left open by NumPy"
        compare("the interpreter", ours, expected)
        return "raised as NumPy does"
    bounds = error_bounds(graph, arrays)
    compare("the interpreter", ours, expected, bounds)
    tolerance = Tolerance(graph, arrays, extreme=True)
    for number, pair in enumerate(zip(ours, expected, strict=True)):
        if tolerance.exceeded(number, *pair).any():
            raise Fault(f"the interpreter: result {number} is outside verify's finite bound")
    if problem := tolerance.wrong_operator():
        raise Fault(problem)
    if any(bound.size for bound in bounds) and all(np.isinf(bound).all() for bound in bounds):
        return "left open by NumPy"
    is_exact = not inexact_lines(graph) and not any(bound.any() for bound in bounds)
    return "bit for bit" if is_exact else "within the bounds"


def compare(level, got, expected, bounds=None):
    errors = [each for each in (got, expected) if isinstance(each, Exception)]
    if errors:
        if len(errors) == 2 and any(all(isinstance(e, k) for e in errors) for k in CALL_ERRORS):
            return
        raise Fault(f"{level}: got {got!r}, expected {expected!r}") from errors[0]
    for number, (one, other) in enumerate(zip(got, expected, strict=True)):
        bound = bounds[number] if bounds else np.zeros(one.shape)
        wrong = exceeds(one, other, bound)
        if wrong.any() and (one.shape, one.dtype) != (other.shape, other.dtype):
            found = f"is {one.dtype}{list(one.shape)}, expected {other.dtype}{list(other.shape)}"
            raise Fault(f"{level}: result {number} {found}")
        if wrong.any():
            at = tuple(np.argwhere(np.atleast_1d(wrong))[0].tolist())[: one.ndim]
            found = f"is {one[at]!r}, expected {other[at]!r} within {bound[at]:.3g}"
            raise Fault(f"{level}: result {number} at {at} {found}")


def simulate(design, simulator, arrays, case):
    """The second of two calls, so that whatever the first leaves behind would show."""
    random = np.random.default_rng(case.seed)
    driver = BeatCodec(design.plan, noise=random)
    transfers = [driver.transfer(arrays)]
    earlier = arguments(design.traced, replace(case, seed=case.seed + 1, length=case.fcas + 4))
    warm_up = outcome(lambda: driver.transfer(earlier))
    transfers[:0] = [] if isinstance(warm_up, Exception) else [warm_up]
    if case.stalls:
        stalls = random.integers(16, size=(2, 251), dtype=np.uint8)
        transfers = [replace(each, stalls=stalls[0] & stalls[1]) for each in transfers]
    return driver.results(simulator(design.rtl).run(transfers)[-1])
