"""A sweep's answer: the best point, what limits it, and which others deserve a remark."""

import shlex
from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any

from streamhw.estimate.area import MARGINS
from streamhw.estimate.model import Estimate
from streamhw.estimate.point import RESOURCE_NAMES
from streamhw.tools.sweeps.points import OBJECTIVES, Candidate, Platform, candidates
from streamhw.tools.sweeps.study import KernelSweep
from streamhw.util.rendering import render
from streamhw.util.version import model_version

#: A smaller gain is not worth a remark.
_NOTABLE = 1.1
#: Of a clock that has no validated interval, to show how much the answer depends on it.
_SUPPOSED_ERROR = 0.3


@dataclass(frozen=True)
class Answer:
    """The findings, and what "answer.txt" makes of them. A point is a row of points.json."""

    findings: dict[str, Any]
    headline: str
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
            "failure": row_of(study, gravest),
            "best": row_of(study, best),
            "nearest": None if best else row_of(study, _nearest_miss(study, study.results)),
            **(_about(study, best) if best else {}),
        }
        text = render(__package__, "answer.txt", resource_names=RESOURCE_NAMES, **findings)
        headline, *remarks = (" ".join(part.split()) for part in text.split("\n\n") if part.strip())
        pairs = [(label, rest) for label, _, rest in (each.partition(" | ") for each in remarks)]
        return Answer(findings, headline, pairs, _command(study, best) if best else None)


def row_of(study: KernelSweep, result: Candidate | None) -> dict[str, Any] | None:
    return result.as_row(study.name, model_version()) if result else None


def best_by_platform(study: KernelSweep) -> list[Candidate]:
    """The recommended point, then each other platform's best, or else its nearest miss."""
    groups: dict[Platform, list[Candidate]] = defaultdict(list)
    for result in study.results:
        groups[result.choice.platform].append(result)
    goal = study.request.goal
    bests = [
        next((each for each in group if each.recommended), None)
        or goal.best(candidates(group))
        or _nearest_miss(study, group)
        for group in groups.values()
    ]
    cost = OBJECTIVES[goal.objective].cost

    def place(result: Candidate) -> tuple[float, ...]:
        if result.status != "ok":
            return (2,)
        return (not result.recommended, not result.choice.platform.board, cost(result))

    return sorted(bests, key=place)


def _nearest_miss(study: KernelSweep, results: list[Candidate]) -> Candidate:
    if viable := [each for each in results if each.is_viable]:
        return min(viable, key=study.request.goal.shortfall)
    built = (each for each in results if not each.failure)
    return min(built, key=lambda each: each.figures.fill, default=results[0])


def _about(study: KernelSweep, best: Candidate) -> dict[str, Any]:
    estimate, baseline = study.estimate(best), study.bench.baseline
    point, shares, traffic = estimate.point, estimate.point.shares, estimate.point.traffic
    limit, eligible = point.limit, candidates(study.results)
    winners = [each for each in study.results if each.is_viable and _wins(each)]
    free = [each for each in winners if estimate.board and not each.choice.platform.board]
    ranked = set(eligible)
    unranked = [each for each in study.results if each.status == "ok" and each not in ranked]
    return {
        "objective": study.request.goal.objective,
        "rank": OBJECTIVES[study.request.goal.objective].phrase,
        "size": study.request.size,
        "beats_cpu": any(map(_wins, eligible)),
        "excluded_winners": len(winners) - len(free),
        "winners_without_board": len(free),
        "cpu": {
            "cores": baseline.cores,
            "missing": baseline.missing,
            "all_cores": baseline.best and estimate.cpu_rates(baseline.best)[1],
        },
        "rate_depends_on_data": point.rate_depends_on_data,
        "interval": _interval(best, estimate),
        "board": estimate.board and asdict(estimate.board),
        "limit": {
            "kind": estimate.bottleneck,
            "bytes_in": traffic.in_per_element / point.planes,
            "bytes_out": traffic.out_per_element / point.planes,
            "link_items_per_second": estimate.board and estimate.rates.link,
            "items_per_second": estimate.items_per_second,
            "recurrence": limit and limit.reason,
            "source": limit and limit.source and limit.source.short,
            "most_fcas": estimate.most_fcas,
        },
        "without_link": row_of(study, _without_link(eligible, best)),
        "shares": shares,
        "above_margin": any(shares[name] > MARGINS[name] for name in MARGINS),
        "error_data": study.accuracy.data,
        "gives_up": study.bench.subject.design(best.choice).options.concessions,
        "unconfirmed_rival": _rival(study, best, eligible),
        "unranked_rival": _rival(study, best, unranked),
    }


def _wins(result: Candidate) -> bool:
    return (result.figures.speedup_with_overlap or 0) > 1


def _interval(best: Candidate, estimate: Estimate) -> dict[str, Any] | None:
    """The speedups at the ends of a modelled clock's interval."""
    if best.is_routed or not best.figures.speedup_with_overlap:
        return None
    mhz, clocks = estimate.point.mhz, estimate.point.interval("mhz")
    ends = clocks or (mhz * (1 - _SUPPOSED_ERROR), mhz * (1 + _SUPPOSED_ERROR))
    return {
        "mhz": ends,
        "speedup": [estimate.overlapped_speedup_at(end) or 0 for end in ends],
        "supposed_error": None if clocks else _SUPPOSED_ERROR,
    }


def _without_link(eligible: list[Candidate], best: Candidate) -> Candidate | None:
    """The point that would win if the data stayed on the board."""
    fastest = max(eligible, key=lambda each: each.figures.items_per_second)
    speedup, own = fastest.figures.speedup, best.figures.speedup_with_overlap
    gains = speedup and own and speedup > max(1, own * _NOTABLE)
    return fastest if gains and best.figures.bottleneck == "link" else None


def _rival(study: KernelSweep, best: Candidate, group: list[Candidate]) -> dict[str, Any] | None:
    goal = study.request.goal
    cost, rival = OBJECTIVES[goal.objective].cost, goal.best(group)
    if rival and cost(rival) * _NOTABLE < cost(best):
        return {"point": row_of(study, rival), "gain": cost(best) / cost(rival)}
    return None


def _command(study: KernelSweep, best: Candidate) -> str:
    choice = best.choice
    options = {
        "fcas": choice.fcas,
        "fold": best.figures.fold,
        "device": choice.platform.device_option,
        "mhz": choice.mhz,
        "format": choice.format,
        **study.request.fixed,
    }
    words = ["streamhw", "build", study.design_option]
    for name, value in options.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            words += [f"--{flag}", str(value)]
    return shlex.join(words)
