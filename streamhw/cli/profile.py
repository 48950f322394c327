"""`streamhw profile`"""

import argparse
from pathlib import Path

from streamhw.cli.options import Outcome, add_out


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, metavar="TRACE", help="from `record` or `mrbayes`")
    add_out(parser, "the report")


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.tools.traces.trace import Trace
    from streamhw.util.files import check_own_files

    folder = args.out or Path("build", args.trace.stem)
    check_own_files([folder / "profile.html", folder / "profile.json"])
    profile = Trace(args.trace).profile()
    page = profile.save(folder)
    data = profile.as_json() | {"report": str(page.absolute())}
    return Outcome(data, f"{profile}\n\nWrote {page}")
