"""`streamhw show`"""

import argparse
from pathlib import Path

from streamhw.cli.options import Outcome, add_design, design_of
from streamhw.compiler.passes import PASSES, graphs_after
from streamhw.ir.printing import as_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design(parser)
    parser.add_argument(
        "--after",
        choices=[each.name for each in PASSES],
        metavar="PASS",
        help="print only the graph, as it is after this pass",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="also draw them as SVG files, with Graphviz"
    )
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    listed = (f"  {each.name:11}{each.summary}" for each in PASSES)
    parser.epilog = "\n".join(["passes, in order:", *listed])


def run(args: argparse.Namespace) -> Outcome:
    outcome = _after_pass(args) if args.after else _with_schedule(args)
    written = "".join(f"\nWrote {path}" for path in outcome.data["drawings"])
    return Outcome(outcome.data, f"{outcome.text}\n{written}".rstrip())


def _with_schedule(args: argparse.Namespace) -> Outcome:
    from streamhw.compiler.schedule import printing

    plan = design_of(args).plan
    name, graph, schedule = plan.graph.name, as_text(plan.graph), printing.as_text(plan)
    drawn = []
    if args.out:
        drawn = printing.draw({"graph": plan.graph, "schedule": plan.main.fca}, name, args.out)
    return Outcome(
        {"graph": graph, "schedule": schedule, "drawings": list(map(str, drawn))},
        f"The graph of {name}, simplified\n{graph}\n\n{schedule}",
    )


def _after_pass(args: argparse.Namespace) -> Outcome:
    """No later pass runs, so this also shows a kernel that one of them refuses."""
    from streamhw.compiler.schedule.printing import draw
    from streamhw.frontend import trace

    design, last = design_of(args), args.after
    options = design.options
    graphs = graphs_after(trace(design.kernel), "trace", last, options, options.fcas or 1)[last]
    drawings = dict(zip((f"after-{last}", f"after-{last}.epilogue"), graphs, strict=False))
    drawn = draw(drawings, design.name, args.out) if args.out else []
    graph, *epilogue = map(as_text, graphs)
    data = {"after": last, "graph": graph, "epilogue": next(iter(epilogue), None)}
    return Outcome(
        data | {"drawings": list(map(str, drawn))},
        "\n\nIts epilogue\n".join(
            [f"The graph of {design.name}, after {last}\n{graph}", *epilogue]
        ),
    )
