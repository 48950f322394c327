"""The verdict on every bundled design, with its fastest FCA count and fold on each board.

"Resident" and "Uses to win" are of the fastest design for data that stays on the device.

python benchmarks/verdicts.py [--boards kv260,alveo-u250] [--size 1e6]    # on an idle machine
"""

import argparse
from collections import Counter

from streamhw.api.design import Design
from streamhw.api.loading import bundled_names, load_kernel
from streamhw.estimate.kernel import Estimate
from streamhw.estimate.model import UseCase
from streamhw.util.wording import scaled, times

#: The most bytes that a call moves: designs with large items get fewer than `--size`.
MOST_BYTES = 256e6
COLUMNS = (
    *("Design", "Elements", "One core", "FCAs", "Fold", "Call", "Limit", "Speedup", "Over all"),
    *("Resident", "Uses to win", "Roofline", "Its limit"),
)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |")


def fastest(first, search, seconds):
    """Of the designs that fit. Unlike the advice, it adds FCAs behind a slow link too."""

    def estimate(point):
        return Estimate(point, search, first.baseline, first.workload)

    def rate(point):
        return 1 / seconds(estimate(point).steps)

    points = [first.point, *search.alternatives(first.point, rate)]
    return estimate(max(points, key=lambda point: (point.fits, rate(point))))


def table(board, size, remeasure, schedule):
    print(f"\n{board}. Modelled, against the measured CPU. The roofline is the most speedup.\n")
    row(*COLUMNS)
    row(*["---"] * len(COLUMNS))
    tally = Counter()
    for name in bundled_names():
        design = Design(load_kernel(name), board=board, schedule=schedule)
        length = int(min(size, MOST_BYTES / design.point.traffic.per_element))
        first = design.estimate(UseCase(length), remeasure)
        best = fastest(first, design.search, lambda steps: steps.seconds)
        resident = fastest(first, design.search, lambda steps: steps.resident).verdict
        verdict, cpu, point = best.verdict, best.cpu, best.point
        if not verdict.speedup:
            row(name, *[""] * 5, "does not fit" if cpu else "not timed", *[""] * 6)
            continue
        uses = resident.uses_to_win(resident.steps)
        row(
            *(name, f"{best.workload.length:,}", scaled(cpu.one_core, "s"), point.fcas, point.fold),
            *(scaled(verdict.steps.seconds, "s"), verdict.limit, times(verdict.speedup)),
            *(times(verdict.speedup_all_cores), times(resident.resident_speedup), uses or "none"),
            *(times(cpu.one_core / best.roofline.seconds), best.roofline.limit),
        )
        tally["beat one core"] += verdict.speedup > 1
        tally["beat it with resident data"] += resident.resident_speedup > 1
        tally["could not beat it with any design"] += not verdict.could_win
        tally["have the link as their roofline"] += best.roofline.limit == "link"
    counts = ", ".join(f"{count} {what}" for what, count in tally.items())
    print(f"\nOf {len(bundled_names())} designs, {counts}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boards", default="ecpix5,pynq-z2,kv260,alveo-u250")
    parser.add_argument("--size", type=float, default=1e6)
    parser.add_argument("--remeasure", action="store_true", help="time the CPU again")
    parser.add_argument("--schedule", help="pieces=1 times each call as one job")
    args = parser.parse_args()
    for number, board in enumerate(args.boards.split(",")):
        table(board, args.size, args.remeasure and not number, args.schedule)


if __name__ == "__main__":
    main()
