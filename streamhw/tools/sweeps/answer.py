"""A sweep's answer, in words."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from streamhw.estimate import Estimate
from streamhw.estimate.area import MARGINS
from streamhw.estimate.point import RESOURCE_NAMES
from streamhw.tools.sweeps.points import OBJECTIVES, Platform, Result, candidates
from streamhw.tools.sweeps.study import Study
from streamhw.tools.sweeps.tasks import speedup_at
from streamhw.util.wording import fca_count, scaled, times

#: A smaller gain is not worth a remark.
_NOTABLE = 1.1
#: Of a clock that has no validated interval, to show how much the answer depends on it.
_SUPPOSED_ERROR = 0.3


@dataclass(frozen=True)
class Answer:
    headline: str
    #: Each with its label.
    remarks: list[tuple[str, str]]
    command: str | None

    @staticmethod
    def of(study: Study) -> "Answer":
        best = study.recommended
        if not best:
            return Answer(_refusal(study), [*_nearest(study), *_failures(study)], None)
        estimate = study.estimate(best)
        remarks = [
            ("Best point", _point(study, best)),
            ("Speedup", _speedup(study, best, estimate)),
            *_interval(best, estimate),
            ("Limit", _limit(estimate)),
            *_without_link(study, best),
            ("Cost", _cost(study, best, estimate)),
            *_evidence(best),
            *_rivals(study, best),
            *_failures(study),
        ]
        return Answer(_headline(study, best), remarks, _command(study, best))


def described(result: Result) -> str:
    choice = result.choice
    fold = result.modelled.fold if result.modelled else choice.fold
    return f"{fca_count(choice.fcas)} at fold {fold} on {choice.platform.device.name}"


def best_by_platform(study: Study) -> list[Result]:
    """The recommended point, then each other platform's best, or else its nearest miss."""
    groups: dict[Platform, list[Result]] = defaultdict(list)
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

    def place(result: Result) -> tuple[float, ...]:
        if result.status != "ok":
            return (2,)
        return (not result.recommended, not result.choice.platform.board, cost(result))

    return sorted(bests, key=place)


def _nearest_miss(study: Study, results: list[Result]) -> Result:
    if viable := [each for each in results if each.is_viable]:
        return min(viable, key=study.request.goal.shortfall)
    built = (each for each in results if not each.failure)
    return min(built, key=lambda each: each.figures.fill, default=results[0])


def _refusal(study: Study) -> str:
    statuses = {each.status for each in study.results}
    if "excluded" in statuses:
        return "No point meets the constraints."
    return "No point fits." if "does not fit" in statuses else "Every point failed."


def _nearest(study: Study) -> Iterator[tuple[str, str]]:
    nearest = _nearest_miss(study, study.results)
    if not nearest.failure:
        yield "Nearest", f"{described(nearest)}, but {nearest.reason}."


def _headline(study: Study, best: Result) -> str:
    speedup = best.figures.speedup_with_overlap
    if speedup is None:
        return f"The best point is {described(best)}. The CPU could not be timed."
    board = best.choice.platform.board
    speed = f"a modelled {times(speedup)} the speed of one CPU core"
    if any(map(_wins, candidates(study.results))):
        return f"{described(best)}: {speed}, transfers {'included' if board else 'not counted'}."
    winners = [each for each in study.results if each.is_viable and _wins(each)]
    free = [each for each in winners if board and not each.choice.platform.board]
    within = " within the constraints" * (len(winners) > len(free))
    counted = " once transfers are counted" * bool(free)
    return f"No point{within} beats the CPU{counted}. The best, {described(best)}, has {speed}."


def _wins(result: Result) -> bool:
    return (result.figures.speedup_with_overlap or 0) > 1


def _point(study: Study, best: Result) -> str:
    board = best.choice.platform.board
    where = described(best) + (f" ({board.name} board)" if board else "")
    rank = OBJECTIVES[study.request.goal.objective].phrase
    among = "confirmed" if best.measured else "eligible"
    return (
        f"{where}, {best.format_name}, {best.figures.fmax_mhz:.0f} MHz: "
        f"of the {among} points, {rank}, to within 3%."
    )


def _speedup(study: Study, best: Result, estimate: Estimate) -> str:
    figures, baseline = best.figures, study.bench.baseline
    rate = f"{scaled(figures.call_items_per_second, '')} items/s"
    rate = f"at most {rate}" if estimate.plan.rate_depends_on_data else rate
    rate += f" in calls of {study.request.size:,} elements"
    if not (baseline.best and figures.speedup_with_overlap and figures.speedup):
        return f"Unknown: {baseline.missing}. The FPGA gives {rate}."
    text = f"{times(figures.speedup_with_overlap)} the speed of one core"
    text += f", at {rate}"
    if estimate.board:
        text += f", with overlapped transfers; {times(figures.speedup)} for the kernel alone."
    else:
        text += f". {estimate.device.name} has no usual board: name a --board to count transfers."
    if baseline.cores > 1:
        over_all = figures.call_items_per_second / estimate.cpu_rates(baseline.best)[1]
        text += f" Against all {baseline.cores} cores it is {times(over_all)}."
    if baseline.missing:
        text += f" This is against NumPy only: {baseline.missing}."
    return text


def _interval(best: Result, estimate: Estimate) -> Iterator[tuple[str, str]]:
    figures, point = best.figures, estimate.point
    if best.is_routed or not figures.speedup_with_overlap:
        return
    clocks = point.interval("mhz")
    ends = clocks or (point.mhz * (1 - _SUPPOSED_ERROR), point.mhz * (1 + _SUPPOSED_ERROR))
    low, high = (times(speedup_at(estimate, mhz) or 0) for mhz in ends)
    span = f"{low} to {high}" if low != high else f"{low} throughout"
    why = (
        "as the model's errors on placed and routed designs suggest."
        if clocks
        else f"a supposed {_SUPPOSED_ERROR:.0%} either way: this family's clock is extrapolated."
    )
    yield "Interval", f"{span}, for a clock of {ends[0]:.0f} to {ends[1]:.0f} MHz, {why}"


def _limit(estimate: Estimate) -> str:
    kind, board, plan = estimate.bottleneck, estimate.board, estimate.plan
    traffic, planes = estimate.calls.traffic, plan.main.planes
    inward, outward = traffic.in_per_element / planes, traffic.out_per_element / planes
    size = f"{inward:,g} byte{'s' * (inward != 1)} in and {outward:,g} out"
    if board and kind == "link":
        return (
            f"The link to the host. An item moves {size}, and {board.link_gb_per_second:.3g} GB/s "
            f"each way carries {scaled(estimate.calls.link_items_per_second, '')} items/s. "
            "More FCAs would only wait."
        )
    if board and kind == "memory":
        return (
            f"The board's memory. An item moves {size}, and {board.memory_gb_per_second:.3g} GB/s "
            f"feeds {scaled(estimate.items_per_second, '')} items/s. More FCAs would only wait."
        )
    if limit := plan.main.limit:
        where = f" ({limit.source.short})" if limit.source else ""
        return f"{limit.reason[0].upper()}{limit.reason[1:]}{where}."
    resource = f"{estimate.point.fill:.0%} of the {RESOURCE_NAMES[kind]}"
    if estimate.most_fcas > plan.fcas:
        return f"The number of FCAs. It takes {resource}, and {estimate.most_fcas} FCAs would fit."
    return f"The size of the device: it takes {resource}."


def _without_link(study: Study, best: Result) -> Iterator[tuple[str, str]]:
    fastest = max(candidates(study.results), key=lambda each: each.figures.items_per_second)
    speedup, own = fastest.figures.speedup, best.figures.speedup_with_overlap
    if best.figures.bottleneck == "link" and speedup and own and speedup > max(1, own * _NOTABLE):
        yield (
            "Way out",
            f"Keep the data on the board between calls: then {described(fastest)} would have "
            f"{times(speedup)} the speed of one core.",
        )


def _cost(study: Study, best: Result, estimate: Estimate) -> str:
    figures, shares = best.figures, estimate.point.shares
    used = [
        f"{getattr(figures, name):,} {noun} ({shares[name]:.0%})"
        for name, noun in RESOURCE_NAMES.items()
        if shares[name]
    ]
    text = f"{', '.join(used)}; about {scaled(float(f'{figures.watts:.2g}'), 'W')}."
    if not best.is_routed and any(shares[name] > MARGINS[name] for name in MARGINS):
        text += " That is above the planning margin, and may be hard to route."
    if best.error is not None:
        error = f"Error {best.error:.2g} of the largest result" if best.error else "Equal to NumPy"
        text += f" {error} on {study.accuracy.data}."
    if concessions := study.bench.subject.design(best.choice).options.concessions:
        text += f" In this design {' and '.join(concessions)}."
    return text


def _evidence(best: Result) -> Iterator[tuple[str, str]]:
    measured, modelled = best.measured, best.modelled
    if not (measured and modelled):
        yield (
            "Evidence",
            "The CPU was timed; this point's figures are modelled, and its power is unvalidated. "
            "--confirm N simulates and synthesises the best N.",
        )
        return
    clock = (
        f"Place and route gave {measured.fmax_mhz:.0f} MHz (modelled: {modelled.fmax_mhz:.0f})."
        if best.is_routed
        else "The clock is still modelled: the device has no open place and route."
    )
    yield (
        "Evidence",
        f"It passes verification in simulation. Synthesis gave {measured.lut:,} LUTs (modelled: "
        f"{modelled.lut:,}). {clock} Transfers and power are modelled.",
    )


def _rivals(study: Study, best: Result) -> Iterator[tuple[str, str]]:
    goal = study.request.goal
    cost = OBJECTIVES[goal.objective].cost
    ranked = set(candidates(study.results))
    unranked = [each for each in study.results if each.status == "ok" and each not in ranked]
    for label, group, advice in [
        ("Unconfirmed", [each for each in study.results if each in ranked], "Raise --confirm."),
        ("Not ranked", unranked, "It has no board, so its transfers are free: name a --board."),
    ]:
        rival = goal.best(group)
        if rival and cost(rival) * _NOTABLE < cost(best):
            gain = times(cost(best) / cost(rival))
            named = f"{described(rival)}, in {rival.format_name},"
            yield label, f"{named} looks {gain} better in {goal.objective}. {advice}"


def _failures(study: Study) -> Iterator[tuple[str, str]]:
    if failed := [each for each in study.results if each.failure]:
        first = max(failed, key=lambda each: (each.verified is False, bool(each.modelled)))
        others = f" The table has {len(failed) - 1:,} more." * (len(failed) > 1)
        yield "Failed", f"{described(first)}: {first.failure.splitlines()[0].rstrip('.:')}.{others}"


def _command(study: Study, best: Result) -> str:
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
