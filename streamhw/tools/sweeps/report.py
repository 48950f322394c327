"""A sweep's answer: the best point and what limits it, as data, as text and as files."""

import math
import shlex
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamhw.api.design import Design
from streamhw.compiler.options import format_name
from streamhw.estimate.kernel import Estimate
from streamhw.estimate.model import BaseEstimate
from streamhw.estimate.point import RESOURCE_NAMES
from streamhw.estimate.sweep import as_csv, check_folder
from streamhw.estimate.verdict import Alternative, Verdict
from streamhw.operators.scalars import FloatType
from streamhw.tools.sweeps.points import OBJECTIVES, TIE, Candidate, Figures, Platform, candidates
from streamhw.tools.sweeps.study import KernelSweep, own_formats
from streamhw.tools.sweeps.tasks import Subject
from streamhw.util.files import write_own_files
from streamhw.util.formats import SWEEP_POINTS
from streamhw.util.progress import working
from streamhw.util.rendering import render
from streamhw.util.version import model_version

if TYPE_CHECKING:
    from streamhw.tools.sweeps.charts import Chart

#: A smaller gain is not worth a remark.
_NOTABLE = 1.1
#: Of a clock that has no validated interval, to show how much the answer depends on it.
_SUPPOSED_ERROR = 0.3

_FIGURES = (
    *("clock", "pareto-area", "pareto-error", "pareto-power"),
    *("resources", "roofline", "speedup", "time-split"),
)
_TERMINAL_ROWS = 8


@dataclass(frozen=True)
class Answer:
    """The findings, and what "answer.txt" makes of them. A point is a row of points.json."""

    findings: dict[str, Any]
    headline: str
    #: The rest of the verdict on the best point.
    verdict: list[str]
    #: Each with its label.
    remarks: list[tuple[str, str]]
    command: str | None

    @staticmethod
    def of(study: KernelSweep) -> "Answer":
        best = study.recommended
        failed = [each for each in study.results if each.failure]
        gravest = max(failed, key=lambda r: (r.verified is False, bool(r.modelled)), default=None)
        findings = {
            "statuses": sorted({each.status for each in study.results}),
            "failures": len(failed),
            "failure": study.row_of(gravest),
            "best": study.row_of(best),
            "nearest": None if best else study.row_of(study.nearest_miss(study.results)),
            **(_about(study, best) if best else {}),
        }
        first, *verdict = findings["verdict"]["text"] if best else [""]
        text = render(
            __package__, "answer.txt", resource_names=RESOURCE_NAMES, first=first, **findings
        )
        headline, *remarks = (" ".join(part.split()) for part in text.split("\n\n") if part.strip())
        pairs = [(label, rest) for label, _, rest in (each.partition(" | ") for each in remarks)]
        build = shlex.join(["streamhw", "build", *study.design_words])
        command = f"{build} {_flags(study, best)}" if best else None
        return Answer(findings, headline, verdict, pairs, command)


def _verdict(study: KernelSweep, best: Candidate) -> Verdict:
    """The changes that it weighs are the other eligible points on the same board."""
    same = [e for e in candidates(study.results) if e.choice.platform == best.choice.platform]

    def fastest(seconds: Callable[[Figures], float]) -> Alternative | None:
        least = min(seconds(each.figures) for each in same)
        if seconds(best.figures) < least * _NOTABLE:
            return None
        near = (each for each in same if seconds(each.figures) < least * TIE)
        other = min(near, key=lambda each: each.figures.fill)
        return Alternative(_flags(study, other, whole=False), study.estimate(other).steps)

    return replace(
        study.estimate(best).verdict,
        faster=None if best.figures.bottleneck == "link" else fastest(lambda f: f.call_seconds),
        faster_resident=fastest(lambda figures: figures.resident_seconds),
    )


def _about(study: KernelSweep, best: Candidate) -> dict[str, Any]:
    estimate, baseline = study.estimate(best), study.bench.baseline
    point, shares = estimate.point, estimate.point.shares
    limit = estimate.recurrence if isinstance(estimate, Estimate) else point.limit
    eligible, is_crowded = candidates(study.results), point.crowding > 1
    winners = [each for each in study.results if each.is_viable and _wins(each)]
    free = [each for each in winners if estimate.board and not each.choice.platform.board]
    ranked = set(eligible)
    unranked = [each for each in study.results if each.status == "ok" and each not in ranked]
    return {
        "verdict": _verdict(study, best).as_json(),
        "objective": study.request.goal.objective,
        "rank": OBJECTIVES[study.request.goal.objective].phrase,
        "size": estimate.size,
        "beats_cpu": any(map(_wins, eligible)),
        "excluded_winners": len(winners) - len(free),
        "winners_without_board": len(free),
        "cpu": {
            "cores": baseline.cores,
            "missing": baseline.missing,
            "all_cores": study.cpu_rates and study.cpu_rates[1],
        },
        "rate_depends_on_data": estimate.rate_depends_on_data,
        "interval": _interval(best, estimate),
        "board": estimate.board and asdict(estimate.board),
        "limit": {
            "kind": estimate.bottleneck,
            **(_of_stream(estimate) if isinstance(estimate, Estimate) else {}),
            "items_per_second": estimate.items_per_second,
            "recurrence": limit and limit.reason,
            "source": limit and limit.source and limit.source.short,
            "most_fcas": estimate.most_fcas,
        },
        "without_link": study.row_of(_without_link(eligible, best)),
        "shares": shares,
        "above_margin": is_crowded,
        "fcas_within_margins": estimate.fcas_within_margins if is_crowded else None,
        "error_data": study.accuracy and study.accuracy.data,
        "gives_up": study.bench.subject.design(best.choice).options.concessions,
        "unconfirmed_rival": _rival(study, best, eligible),
        "unranked_rival": _rival(study, best, unranked),
    }


def _of_stream(estimate: Estimate) -> dict[str, Any]:
    point = estimate.point
    return {
        "bytes_in": point.traffic.in_per_element / point.planes,
        "bytes_out": point.traffic.out_per_element / point.planes,
        "link_items_per_second": estimate.board and estimate.rates.link,
    }


def _wins(result: Candidate) -> bool:
    return (result.figures.speedup or 0) > 1


def _interval(best: Candidate, estimate: BaseEstimate) -> dict[str, Any] | None:
    """The speedups at the ends of a modelled clock's interval."""
    if best.is_routed or not best.figures.speedup:
        return None
    mhz, clocks = estimate.point.mhz, estimate.point.interval("mhz")
    ends = clocks or (mhz * (1 - _SUPPOSED_ERROR), mhz * (1 + _SUPPOSED_ERROR))
    ends = ends[0], min(ends[1], estimate.point.clock_limit[0])
    return {
        "mhz": ends,
        "speedup": [estimate.speedup_at(end) or 0 for end in ends],
        "supposed_error": None if clocks else _SUPPOSED_ERROR,
    }


def _without_link(eligible: list[Candidate], best: Candidate) -> Candidate | None:
    """The point that would win if the data stayed on the board."""
    fastest = max(eligible, key=lambda each: each.figures.items_per_second)
    speedup, own = fastest.figures.speedup_resident, best.figures.speedup
    gains = speedup and own and speedup > max(1, own * _NOTABLE)
    return fastest if gains and best.figures.bottleneck == "link" else None


def _rival(study: KernelSweep, best: Candidate, group: list[Candidate]) -> dict[str, Any] | None:
    goal = study.request.goal
    cost, rival = OBJECTIVES[goal.objective].cost, goal.best(group)
    if rival and cost(rival) * _NOTABLE < cost(best):
        return {"point": study.row_of(rival), "gain": cost(best) / cost(rival)}
    return None


def _flags(study: KernelSweep, point: Candidate, whole: bool = True) -> str:
    """That build it. Those that are not `whole` leave out what a platform's points share."""
    choice = point.choice
    place = {"device": choice.platform.device_option, "board": choice.platform.board_option}
    options = {
        "fcas": choice.fcas,
        "fold": point.figures.fold,
        **(place if whole else {}),
        "mhz": choice.mhz,
        "format": choice.format,
        **(study.request.fixed if whole else {}),
    }
    subject, inputs = study.bench.subject, study.request.inputs
    is_plain = isinstance(study.design, Design) and study.design.example is not None
    if whole and is_plain and not choice.format and len(own := own_formats(study.design)) == 1:
        # Without a format, a plain function would be built as a program.
        options["format"] = format_name(own[0]) if isinstance(own[0], FloatType) else str(own[0])
    is_fitted = isinstance(subject, Subject) and subject.is_fitted(choice.format)
    if whole and is_fitted and "--inputs" not in study.design_words:
        options["inputs"] = inputs if isinstance(inputs, Path) else "FILE.npz"
    words = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            words += [f"--{flag}", str(value)]
    return shlex.join(words)


class SweepReport:
    """A finished study, as the command's data and as points.csv, points.json and a page."""

    def __init__(self, study: KernelSweep) -> None:
        self._study = study
        self.answer = Answer.of(study)
        self.rows = study.rows()

    def summary(self) -> dict[str, Any]:
        study = self._study
        return {
            "design": study.name,
            "points": len(self.rows),
            "pareto": sum(each.pareto for each in study.results),
            "fitting": sum(each.is_viable for each in study.results),
            "failed": sum(bool(each.failure) for each in study.results),
            "confirmed": sum(bool(each.measured and each.verified) for each in study.results),
            "answer": self.answer.headline,
            "verdict": [self.answer.headline, *self.answer.verdict],
            "command": self.answer.command,
            "recommended": next((row for row in self._finite_rows if row["recommended"]), None),
        }

    def write(self, folder: Path) -> None:
        with working("Drawing the report"):
            from streamhw.tools.sweeps import charts

            drawn = charts.draw(self._study)
            write_own_files(
                {
                    folder / "points.csv": as_csv(self.rows),
                    folder / "points.json": self._json(),
                    folder / "report.html": self._page(drawn),
                    **{folder / "figures" / f"{name}.svg": drawn[name].svg for name in drawn},
                }
            )

    def as_json(self) -> dict[str, Any]:
        """What the command prints."""
        study = self._study
        front = [each for each in candidates(study.results) if each.pareto]
        ranked = islice(study.request.goal.best_first(front), _TERMINAL_ROWS)
        leaders = [each for each in study.best_by_platform() if each.status == "ok"]
        shown = list(dict.fromkeys([*leaders, *ranked]))[:_TERMINAL_ROWS]
        return self.summary() | {
            "findings": self.answer.findings,
            "remarks": self.answer.remarks,
            "leaders": [study.row_of(each) for each in shown],
            "boards": self.boards,
            "computed": study.computed,
            "reused": study.reused,
        }

    @cached_property
    def boards(self) -> list[dict[str, Any]]:
        """The best point on each. With resident data the best may be another."""
        study, resident = self._study, defaultdict[Platform, float](float)
        for each in (each for each in study.results if each.status == "ok"):
            platform = each.choice.platform
            resident[platform] = max(resident[platform], each.figures.speedup_resident or 0)
        return [
            each.as_row(study.name)
            | {"best_speedup_resident": resident[each.choice.platform] or None}
            for each in study.best_by_platform()
        ]

    @cached_property
    def _finite_rows(self) -> list[dict[str, Any]]:
        """JSON has no infinity."""
        return [{k: None if v == math.inf else v for k, v in row.items()} for row in self.rows]

    def _json(self) -> str:
        return SWEEP_POINTS.dumps(self.summary() | {"rows": self._finite_rows})

    def _page(self, drawn: dict[str, "Chart"]) -> str:
        study = self._study
        numbers = {result: number for number, result in enumerate(study.results)}
        spots = {
            name: [[numbers[each], round(1000 * x), round(1000 * y)] for each, x, y in chart.spots]
            for name, chart in drawn.items()
        }
        columns = {key: _column([row[key] for row in self.rows]) for key in self.rows[0]}
        return render(
            "streamhw.tools.sweeps",
            "report.html",
            study=study,
            answer=self.answer,
            summary=self.summary(),
            leaders=study.best_by_platform(),
            boards=self.boards,
            cpu=study.cpu_rates,
            charts=drawn,
            model=model_version(),
            tools=sorted({tool for found in study.synthesised.values() for tool in found["tools"]}),
            data={"columns": columns, "spots": spots},
        )


def run_and_report(study: KernelSweep, folder: Path) -> SweepReport:
    check_folder(folder, "points.json", (f"figures/{name}.svg" for name in _FIGURES))
    study.run(folder)
    report = SweepReport(study)
    report.write(folder)
    return report


def _column(values: list[Any]) -> dict[str, list[Any]]:
    """Each distinct value once, to the four digits that the page can use."""
    codes: dict[Any, int] = {}
    rounded = (float(f"{v:.4g}") if isinstance(v, float) else v for v in values)
    coded = [codes.setdefault(value, len(codes)) for value in rounded]
    return {"values": ["Infinity" if v == math.inf else v for v in codes], "codes": coded}
