"""Holds a random kernel in fixed point to its floats, and its passes and RTL to its interpreter."""

import runpy
import tempfile
from pathlib import Path

import numpy as np

from streamhw.api.design import Design
from streamhw.api.verification.verdict import differing, outcome_of
from streamhw.compiler.passes import graphs_after, run_passes
from streamhw.ir.fixed_point.formats import overflows, saturating
from streamhw.ir.graph import every_node
from streamhw.ir.interpret import interpret
from streamhw.operators.scalars import FloatType
from streamhw.sim.core import BeatCodec
from streamhw.util.errors import FixedPointOverflow, KernelError
from tests.fuzz.compare import CALL_ERRORS, Fault
from tests.fuzz.kernels import write_case
from tests.fuzz.writer import HEADER

ERRORS = (*CALL_ERRORS, FixedPointOverflow)
#: Of the largest result, or of 1. It is some hundreds of the last places of a 24-bit fraction.
CLOSE = 1e-4


def case_of(seed):
    random = np.random.default_rng(seed)
    return write_case(random.bytes(23 * int(random.integers(2, 7))))


def design_of(case, format):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "fuzzed.py")
        path.write_text(f"{HEADER}\n\n{case.source}\n")
        kernel = runpy.run_path(str(path))["kernel"]
        design = Design(kernel, format=format, fcas=case.fcas, fold=case.fold, mhz=case.mhz)
        design.traced  # noqa: B018
    return design


def check(case, format, simulator=None):
    """Returns how the comparison with the floats went."""
    design = design_of(case, format)
    if not any(isinstance(node.type, FloatType) for node in every_node(design.traced)):
        return "no floats"
    try:
        reference = design.reference
        optimised = run_passes(reference, "simplify", "narrow")
    except KernelError as refusal:
        assert refusal.source and refusal.instead
        return "refused"
    if any(isinstance(node.type, FloatType) for node in every_node(reference)):
        raise Fault("a float is left")
    graphs_after(optimised, "epilogue", "optimise", lanes=case.fcas)

    sampler = design.sampler(np.random.default_rng(case.seed))
    length = sampler.allowed_length(case.length)
    ordinary = sampler.ordinary(length)
    for arrays in (ordinary, sampler.special(length, 0.5, 0.5)):
        for graphs in ((reference, optimised), (saturating(reference), saturating(optimised))):
            _same("the passes", *(_outcome(graph, arrays) for graph in graphs))
        if simulator:
            codec = BeatCodec(design.plan, noise=np.random.default_rng(case.seed))
            (record,) = simulator(design.rtl).run([codec.transfer(arrays)])
            for ignored, graph in ((None, reference), (FixedPointOverflow, saturating(reference))):
                got = outcome_of(lambda: codec.results(record, ignored), ERRORS)  # noqa: B023
                _same("the RTL", got, _outcome(graph, arrays))
    return _against_floats(design, ordinary)


def _outcome(graph, arrays):
    return outcome_of(lambda: interpret(graph, arrays), ERRORS)


def _same(level, got, expected):
    if isinstance(got, Exception) or isinstance(expected, Exception):
        if str(got) != str(expected):
            raise Fault(f"{level}: got {got!r}, expected {expected!r}")
    elif any(differing(*pair).any() for pair in zip(got, expected, strict=True)):
        raise Fault(f"{level}: got {got!r}, expected {expected!r}")


def _against_floats(design, arrays):
    """Against float64, since a kernel's own float16 is coarser than the format."""
    exact = _outcome(design.varied(format="float64").reference, arrays)
    fixed = _outcome(design.reference, arrays)
    if isinstance(exact, Exception):
        return "raised"
    if isinstance(fixed, FixedPointOverflow):
        assert overflows(design.reference, arrays)
        is_finite = all(np.isfinite(each).all() for each in exact)
        return "overflowed" if is_finite else "not finite"
    if isinstance(fixed, Exception):
        return "far"
    for ours, theirs in zip(fixed, exact, strict=True):
        if ours.shape != theirs.shape:
            return "far"
        # One place of a 16-bit result's own dtype.
        close = CLOSE if ours.dtype.itemsize > 2 or ours.dtype.kind in "biu" else 2**-7
        ours, theirs = ours.astype(complex), theirs.astype(complex)
        with np.errstate(invalid="ignore"):
            gaps = np.where(ours == theirs, 0, np.abs(ours - theirs))
        if not (gaps <= close * np.abs(theirs).max(initial=1)).all():
            return "far"
    return "close"
