"""Comparisons with the user's NumPy function. They run on the client, which alone has it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.design import Design
from streamhw.errors import InputError
from streamhw.graph.boundary import encode_arguments
from streamhw.graph.graph import Graph
from streamhw.graph.interpret import interpret
from streamhw.graph.samples import Sampler
from streamhw.loading import load_arguments
from streamhw.verification.comparison import outcome_of, relative_error, run_numpy
from streamhw.verification.tolerance import Tolerance

_SAMPLE_LENGTHS = (8, 1000)
_SAMPLE_VALUES = 1 << 15


class Accuracy:
    def __init__(self, design: Design, inputs: Path | Mapping[str, Any] | None) -> None:
        self._kernel, self._traced = design.kernel, design.traced
        self._sampler = Sampler(self._traced, np.random.default_rng(0))
        self._errors = tuple(check.error for check in self._traced.checks)
        item = sum(math.prod(port.shape) for port in self._traced.ports if port.is_stream)
        wanted = self._traced.lead + int(np.clip(_SAMPLE_VALUES // item, *_SAMPLE_LENGTHS))
        self._length = self._sampler.allowed_length(wanted)
        if inputs is None:
            self.data = f"{self._length:,} random elements"
            self._arrays = self._sampler.ordinary(self._length)
        else:
            self.data = inputs.name if isinstance(inputs, Path) else "your inputs"
            self._arrays = self._arrays_of(inputs)
        self._expected = outcome_of(lambda: run_numpy(self._kernel, self._arrays), (Exception,))
        if inputs is not None and isinstance(self._expected, Exception):
            raise InputError(f"{self._kernel.name} raises {self._expected!r} on {self.data}")

    def error_of(self, reference: Graph) -> float | None:
        """As `verify` reports a format's error. The hardware gives the bits of `reference`."""
        if isinstance(self._expected, Exception):
            return None
        results = outcome_of(lambda: interpret(reference, self._arrays), self._errors)
        if isinstance(results, Exception):
            return math.inf
        return max(map(relative_error, results, self._expected))

    def interpreter_matches_numpy(self) -> bool:
        """The half of `verify` that workers cannot do. It is the same for every point."""
        special = self._sampler.special(self._length, streams=0.08, parameters=0.02)
        return self._matches(self._arrays, extreme=False) and self._matches(special, extreme=True)

    def _matches(self, arrays: list[NDArray[Any]], extreme: bool) -> bool:
        ours = outcome_of(lambda: interpret(self._traced, arrays), self._errors)
        theirs = outcome_of(lambda: run_numpy(self._kernel, arrays), (Exception,))
        if isinstance(ours, Exception) or isinstance(theirs, Exception):
            return isinstance(theirs, type(ours))
        tolerance = Tolerance(self._traced, arrays, extreme)
        wrong = map(tolerance.exceeded, range(len(ours)), ours, theirs)
        return not any(each.any() for each in wrong) and not tolerance.wrong_function()

    def _arrays_of(self, inputs: Path | Mapping[str, Any]) -> list[NDArray[Any]]:
        if isinstance(inputs, Path):
            arrays = load_arguments(inputs, self._kernel)
        elif missing := [name for name in self._kernel.arguments if name not in inputs]:
            raise InputError(f"inputs has no {missing[0]}: give an array for each argument")
        else:
            arrays = [inputs[name] for name in self._kernel.arguments]
        try:
            _, length = encode_arguments(self._traced, arrays)
        except tuple(rule.error for rule in self._traced.length_rules) as error:
            raise InputError(f"{self.data}: {error}") from error
        if not length:
            raise InputError(f"{self.data} has empty streams, which would show no error")
        ports = self._traced.ports
        return [np.asarray(array, port.dtype) for array, port in zip(arrays, ports, strict=True)]
