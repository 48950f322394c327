"""`streamhw show`"""

import argparse
from pathlib import Path

from streamhw.cli.options import Outcome, add_design, design_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="also draw both as SVG files, with Graphviz"
    )


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.compiler.schedule import printing as schedules
    from streamhw.compiler.schedule.printing import draw
    from streamhw.ir import printing as graphs

    design = design_of(args)
    plan = design.plan
    graph, schedule = graphs.as_text(plan.graph), schedules.as_text(plan)
    drawn = draw(plan, args.out) if args.out else []
    written = "".join(f"\nWrote {path}" for path in drawn)
    return Outcome(
        {"graph": graph, "schedule": schedule, "drawings": list(map(str, drawn))},
        f"The graph of {plan.graph.name}, simplified\n{graph}\n\n{schedule}\n{written}".rstrip(),
    )
