"""The CPU's side of a whole program's speedup: the best time of this call, by NumPy or native code.

`contest` runs the two. A call that is too long or too large is timed in part: NumPy on the smaller
calls that `parts` cuts from it, and native code on the first trips of each loop (`timing`). The
rest follows from the work that `counting` finds in it.

For all cores, NumPy is timed with its BLAS on threads. Native code is modelled: the cores share
each nest that has no dependence, and no other loop. Neither beats the memory's measured bandwidth.
"""

import hashlib
import linecache
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from streamhw.estimate.baseline import (
    Baseline,
    Call,
    CpuRate,
    memory_bandwidth,
    method_name,
    timing_key,
)
from streamhw.estimate.contest import NUMPY
from streamhw.estimate.program_baseline.contest import Contest, Timings
from streamhw.estimate.program_baseline.counting import depends_on_data
from streamhw.estimate.stopwatch import remembered
from streamhw.frontend import Kernel
from streamhw.frontend.program.tracing import Trace
from streamhw.ir.program import statements as s
from streamhw.ir.program.printing import as_text
from streamhw.util.formats import convert
from streamhw.util.machine import core_count, processor_name

#: The length at which to read a program's `Baseline`, whose rates are in calls a second.
ONE_CALL = 1
#: Of a larger array, so many elements stand for it in the cache's key.
_HASHED_ELEMENTS = 1 << 18


def measure_program_baseline(
    function: Callable[..., Any],
    trace: Trace,
    inputs: Sequence[Any] | Mapping[str, Any],
    *,
    again: bool = False,
) -> Baseline:
    """Cached for the program, the call and this machine, unless measured `again`."""
    function = function.function if isinstance(function, Kernel) else function
    arguments = trace.leaves(**inputs) if isinstance(inputs, Mapping) else trace.leaves(*inputs)

    def measure() -> tuple[dict[str, Any], bool]:
        with warnings.catch_warnings(action="ignore"):
            timings, was_busy = Contest(function, trace, arguments).run()
        return asdict(timings), was_busy

    found = remembered("baseline", _key(trace.program, arguments), measure, again)
    return baseline_of(convert(Timings, found), memory_bandwidth())


def baseline_of(found: Timings, bandwidth: CpuRate) -> Baseline:
    least = found.memory_bytes / bandwidth.all_cores
    together = {each: min(max(each.all_cores, least), each.one_core) for each in found.timings}
    rates = {t.method == NUMPY: CpuRate(1 / t.one_core, 1 / all_) for t, all_ in together.items()}
    calls = []
    if best := min(found.timings, key=lambda each: each.one_core, default=None):
        method = method_name(best.method, len(found.timings))
        all_cores = min(together.values())
        calls.append(Call(ONE_CALL, best.one_core, all_cores, method, best.is_extrapolated))
    numpy, native = rates.get(True), rates.get(False)
    return Baseline(
        processor_name(), core_count(), numpy, native, found.missing, bandwidth, tuple(calls)
    )


def _key(program: s.Program, arguments: Mapping[str, Any]) -> str:
    """The source counts too: NumPy's speed depends on how the same program was written."""
    sources = (program.source, *(each.source for each in s.walk(program.body)))
    files = sorted({source.file for source in sources if source})
    facts, counts_data = [as_text(program)], depends_on_data(program)
    for name, data in program.arguments.items():
        given = np.asarray(arguments[name])
        facts.append(f"{given.dtype} {given.shape} {given.strides}")
        facts += [_fingerprint(given)] if counts_data or isinstance(data, s.ScalarData) else []
    facts += [_fingerprint(each.contents) for each in program.buffers if each.contents is not None]
    return timing_key(*facts, *("".join(linecache.getlines(file)) for file in files))


def _fingerprint(array: Any) -> str:
    if array.size > _HASHED_ELEMENTS:
        places = np.sort(np.random.default_rng(0).integers(array.size, size=_HASHED_ELEMENTS))
        array = array[np.unravel_index(places, array.shape)]
    return hashlib.sha256(array.tobytes()).hexdigest()
