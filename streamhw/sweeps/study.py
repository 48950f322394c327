"""A whole sweep, from a request to ranked results."""

from collections.abc import Iterable
from contextlib import closing
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from streamhw.cpu import measure_baseline
from streamhw.design import Design
from streamhw.errors import InputError, KernelError, ToolError
from streamhw.estimate import Estimate
from streamhw.frontend import Kernel
from streamhw.loading import load_kernel
from streamhw.progress import working
from streamhw.scalars import type_name
from streamhw.sweeps import grid, ranking
from streamhw.sweeps.accuracy import Accuracy
from streamhw.sweeps.keys import model_version
from streamhw.sweeps.points import Figures, Result
from streamhw.sweeps.request import Request
from streamhw.sweeps.store import Store
from streamhw.sweeps.subject import Subject
from streamhw.sweeps.tasks import FAILURE, Bench, Found
from streamhw.sweeps.work import Work
from streamhw.verification.guard import guarded

_EXTRAS = ("matplotlib", "distributed")


class Study:
    def __init__(self, kernel: Kernel | str, request: Request) -> None:
        """Refuses bad input. The long work is in `run`."""
        if missing := [name for name in _EXTRAS if not find_spec(name)]:
            raise ToolError(f'a sweep needs {missing[0]}: install streamhw with ".[all]"')
        design = Design(load_kernel(kernel) if isinstance(kernel, str) else kernel, **request.fixed)
        guarded(design)
        self.request = request
        self.design = design
        self.name = design.kernel.name
        #: The kernel as a command line names it.
        self.design_option = (
            kernel if isinstance(kernel, str) else f"{kernel.source.file}:{self.name}"
        )
        subject = Subject(design)
        self.accuracy = Accuracy(design, request.inputs)
        with working("Choosing the points"):
            self._choices = grid.choices(design, subject, request)
        self.bench = Bench(subject, measure_baseline(design.kernel), request.size, request.timeout)
        self.results: list[Result] = []
        #: What the synthesis tools found for each confirmed point.
        self.synthesised: dict[Result, Found] = {}
        self.computed = self.reused = 0

    def run(self, folder: Path | None) -> None:
        """Keeps each result in `folder` as it finishes, and does nothing again that is there."""
        store = Store(folder and folder / "results.sqlite")
        with closing(store), closing(Work(self.bench, store, self.request)) as work:
            self._model(work)
            ranking.rank(self.results, self.request.goal)
            if self.request.confirm:
                self._confirm(work)
                ranking.rank(self.results, self.request.goal)
        self.computed, self.reused = work.computed, work.reused

    @property
    def recommended(self) -> Result | None:
        return next((each for each in self.results if each.recommended), None)

    @property
    def cpu_rates(self) -> tuple[float, float] | None:
        """Items a second, on one core and on all."""
        best, planes = self.bench.baseline.best, self.bench.subject.in_format(None).planner.planes
        return (best.one_core * planes, best.all_cores * planes) if best else None

    def estimate(self, result: Result) -> Estimate:
        return self.bench.estimate(result.choice, self.synthesised.get(result))

    def rows(self) -> list[dict[str, Any]]:
        return [result.as_row(self.name, model_version()) for result in self.results]

    def _model(self, work: Work) -> None:
        with working("Finding each format's error"):
            formats = dict.fromkeys(choice.format for choice in self._choices)
            described = {each: (self._format_name(each), self._error(each)) for each in formats}
        for choice, found in zip(self._choices, work.model(self._choices), strict=True):
            result = Result(choice, *described[choice.format], failure=found.get(FAILURE, ""))
            result.modelled = None if result.failure else Figures(**found)
            self.results.append(result)
        if all(result.failure for result in self.results):
            raise InputError(self.results[0].failure)

    def _format_name(self, format: str | None) -> str:
        return format or "+".join(map(type_name, grid.own_formats(self.design))) or "integer"

    def _error(self, format: str | None) -> float | None:
        try:
            return self.accuracy.error_of(self.bench.subject.in_format(format).reference)
        except KernelError:
            return None

    def _confirm(self, work: Work) -> None:
        """Points that differ only in their board, or in how their fold was chosen, count as one."""
        alike: dict[tuple[Any, ...], list[Result]] = {}
        for result in self.results:
            if result.modelled:
                alike.setdefault(_hardware(result), []).append(result)
        eligible = ranking.candidates(self.results)
        front = [each for each in eligible if each.pareto or each.recommended]
        promising = _unique(map(_hardware, self.request.goal.best_first(front)))
        groups = [alike[hardware] for hardware in islice(promising, self.request.confirm)]
        findings = work.confirm([group[0].choice for group in groups])
        with working("Comparing the interpreter with NumPy"):
            matches_numpy = self.accuracy.interpreter_matches_numpy()
        for group, (synthesis, simulation) in zip(groups, findings, strict=True):
            if not matches_numpy and not simulation.get("mismatch"):
                simulation = {"mismatch": "the interpreter's results are not NumPy's"}
            for result in group:
                self._record(result, synthesis, simulation)

    def _record(self, result: Result, synthesis: Found, simulation: Found) -> None:
        problems = []
        if FAILURE in simulation:
            problems.append(f"its simulation failed: {simulation[FAILURE]}")
        else:
            result.verified = not simulation["mismatch"]
            problems += [f"it fails verification: {simulation['mismatch']}"] * (not result.verified)
        if FAILURE in synthesis:
            problems.append(f"its synthesis failed: {synthesis[FAILURE]}")
        else:
            self.synthesised[result] = synthesis
            result.measured = self.bench.figures(result.choice, synthesis)
            result.is_routed = synthesis["fmax_mhz"] is not None
        result.failure = "; ".join(problems)


def _hardware(result: Result) -> tuple[Any, ...]:
    choice = result.choice
    return choice.platform.device, choice.format, choice.mhz, result.figures.fold, choice.fcas


def _unique(values: Iterable[Any]) -> Iterable[Any]:
    seen = set()
    for value in values:
        if value not in seen:
            seen.add(value)
            yield value
