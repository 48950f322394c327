"""Judges the results of one call, against the interpreter and NumPy."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.api.calls import run_numpy
from streamhw.api.design import Design
from streamhw.api.verification.verdict import (
    Failure,
    Outcome,
    Verdict,
    differing,
    distance,
    outcome_of,
    relative_error,
    shown,
)
from streamhw.ir.bounds.tolerance import Tolerance, as_if_weighted, may_end_otherwise
from streamhw.ir.fixed_point.formats import FixedFormat, overflows, saturating
from streamhw.ir.interpret import interpret
from streamhw.ir.samples import finite_share
from streamhw.util.errors import FixedPointOverflow, LimitError


class ResultJudge:
    """If the call `is_typical`, its values are like a user's, and its errors are reported."""

    def __init__(
        self,
        design: Design,
        verdict: Verdict,
        name: str,
        arrays: Sequence[NDArray[Any]],
        is_typical: bool,
        is_extreme: bool = False,
    ) -> None:
        self._design, self._verdict = design, verdict
        self._name, self._arrays, self._is_typical = name, arrays, is_typical
        self._is_extreme = is_extreme
        self._errors = (*design.traced.errors, FixedPointOverflow)
        #: The call raised for an overflow in fixed point, and has results all the same.
        self.overflowed = False
        ports = zip(design.traced.ports, arrays, strict=True)
        self._length = next(len(array) for port, array in ports if port.is_stream)

    def compare(self, hardware: Outcome) -> None:
        design, verdict = self._design, self._verdict
        verdict.items += self._length * design.plan.main.planes
        model = outcome_of(lambda: interpret(design.reference, self._arrays), self._errors)
        self._compare(
            ("the hardware", hardware),
            ("the interpreter", model),
            lambda _, ours, theirs: differing(ours, theirs),
        )
        if isinstance(design.options.format, FixedFormat):
            self.overflowed = isinstance(model, FixedPointOverflow)
            self._note_overflows(model)
            model = self._saturated if self.overflowed else model
        self._compare_with_numpy(model)
        if self._is_typical:
            verdict.finite_share = 0.0 if isinstance(model, Exception) else finite_share(model)

    def compare_saturated(self, hardware: Outcome) -> None:
        self._compare(
            ("the hardware", hardware),
            ("the interpreter", self._saturated),
            lambda _, ours, theirs: differing(ours, theirs),
        )

    @cached_property
    def _saturated(self) -> Outcome:
        graph = saturating(self._design.reference)
        return outcome_of(lambda: interpret(graph, self._arrays), self._errors)

    def _note_overflows(self, model: Outcome) -> None:
        design, verdict = self._design, self._verdict
        verdict.is_fixed_point = True
        may_hide_one = design.options.format.is_quiet and not isinstance(model, Exception)
        if not (self.overflowed or may_hide_one):
            return
        met = overflows(design.watched, self._arrays)
        # The mean of an empty stream is no ordinary value.
        if self._is_extreme or not self._length:
            verdict.overflowing_extreme_calls += bool(met)
            return
        verdict.overflowing_calls += bool(met)
        lines = (f"{c.source.short}: {c.message}" if c.source else c.message for c in met)
        verdict.overflows = list(dict.fromkeys([*verdict.overflows, *lines]))

    def _compare_with_numpy(self, model: Outcome) -> None:
        design, verdict, arrays = self._design, self._verdict, self._arrays
        exact, graph = model, design.unreformatted
        if design.reference is not graph:
            exact = outcome_of(lambda: interpret(graph, arrays), self._errors)
        if isinstance(exact, LimitError) and not self._is_typical:
            return
        numpy = outcome_of(lambda: run_numpy(design.kernel, arrays), (Exception,))
        verdict.raising_calls += isinstance(exact, Exception) and isinstance(numpy, Exception)
        if type(exact) is not type(numpy) and may_end_otherwise(graph, arrays, numpy):
            return
        is_judged = isinstance(exact, list) and isinstance(numpy, list)
        tolerance = Tolerance(graph, arrays, self._is_extreme) if is_judged else None

        def beyond_bound(
            number: int, ours: NDArray[Any], theirs: NDArray[Any]
        ) -> NDArray[np.bool_]:
            assert tolerance
            bound, theirs = tolerance.bound(number), as_if_weighted(theirs, ours.dtype)
            if _layout(ours) == _layout(theirs):
                gap = distance(ours, theirs)
                bounded = (bound > 0) & (gap <= bound)
                shares = np.divide(gap, bound, np.zeros(ours.shape), where=bounded)
                verdict.max_share_of_bound = shares.max(initial=verdict.max_share_of_bound)
                if self._is_typical:
                    verdict.max_error = max(verdict.max_error, relative_error(ours, theirs))
                verdict.open_results += int((differing(ours, theirs) & (bound > 0)).sum())
            verdict.unbounded_results += tolerance.unbounded(number) if self._is_typical else 0
            return tolerance.exceeded(number, ours, theirs)

        self._compare(("the interpreter", exact), ("NumPy", numpy), beyond_bound)
        if tolerance and verdict.passed and (problem := tolerance.wrong_operator()):
            self.fail(problem)
        is_wanted = verdict.concessions and self._is_typical
        if is_wanted and isinstance(model, list) and isinstance(numpy, list):
            verdict.format_error = max(
                verdict.format_error or 0, *map(relative_error, model, numpy)
            )

    def _compare(
        self,
        first: tuple[str, Outcome],
        second: tuple[str, Outcome],
        wrong: Callable[[int, NDArray[Any], NDArray[Any]], NDArray[np.bool_]],
    ) -> None:
        (our_name, ours), (their_name, theirs) = first, second
        if isinstance(ours, Exception) or isinstance(theirs, Exception):
            if not isinstance(theirs, type(ours)):
                self.fail(f"{our_name} {_ended(ours)}, but {their_name} {_ended(theirs)}")
            return
        for number, (our, their) in enumerate(zip(ours, theirs, strict=True)):
            if not (bad := wrong(number, our, their)).any():
                continue
            if _layout(our) != _layout(their):
                self.fail(
                    f"result {number} is {_layout(our)} from {our_name}, "
                    f"but {_layout(their)} from {their_name}"
                )
            else:
                index = tuple(np.argwhere(bad)[0].tolist())
                result = self._design.traced.results[number]
                is_stream = result.mask is not None and not result.flattened
                self.fail(
                    f"result {number}{list(index) if index else ''} is {shown(our[index])} from "
                    f"{our_name}, but {shown(their[index])} from {their_name}",
                    int(bad.sum()),
                    self._inputs_at(
                        index[result.axis] if is_stream else None,
                        our.shape[result.axis] if is_stream else 0,
                    ),
                )

    def _inputs_at(self, item: int | None, results: int) -> dict[str, str]:
        """The item behind a result: or the window of them, or all, where there is no one item."""
        spare = self._length - results
        if item is None or not 0 <= spare <= self._design.plan.graph.lead:
            place, label = slice(None), ""
        else:
            place = slice(item, item + spare + 1)
            label = f"[{item}:{item + spare + 1}]"
        return {
            port.name + label * port.is_stream: shown(array[place] if port.is_stream else array)
            for port, array in zip(self._design.traced.ports, self._arrays, strict=True)
        }

    def fail(self, problem: str, mismatches: int = 1, inputs: dict[str, str] | None = None) -> None:
        self._verdict.fail(Failure(self._name, problem, inputs or {}), mismatches)


def _layout(array: NDArray[Any]) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _ended(outcome: Outcome) -> str:
    if isinstance(outcome, Exception):
        return f"raises {type(outcome).__name__} ({outcome})"
    return "gives results"
