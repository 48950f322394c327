"""Draws a plan's graph and schedule with Graphviz."""

import tempfile
from pathlib import Path

from streamhw.errors import InputError
from streamhw.files import write_own_files
from streamhw.graph import printing as graphs
from streamhw.programs import run_program
from streamhw.progress import working
from streamhw.schedule import printing as schedules
from streamhw.schedule.binding import design_name
from streamhw.schedule.plan import Plan

_MOST_BOXES = 1000


def draw(plan: Plan, directory: Path) -> list[Path]:
    boxes = max(len(plan.graph.nodes()), len(plan.main.fca.units))
    if boxes > _MOST_BOXES:
        raise InputError(
            f"a drawing would have {boxes:,} boxes, and the limit is {_MOST_BOXES:,}: "
            "leave --out out to get the text"
        )
    name = design_name(plan.graph.name)
    drawings = {
        directory / f"{name}.graph.svg": _svg(graphs.as_dot(plan.graph)),
        directory / f"{name}.schedule.svg": _svg(schedules.as_dot(plan.main.fca)),
    }
    write_own_files(drawings)
    return list(drawings)


def _svg(dot: str) -> str:
    with tempfile.TemporaryDirectory() as scratch, working("Drawing"):
        Path(scratch, "in.dot").write_text(dot, encoding="utf-8")
        run_program(["dot", "-Tsvg", "-o", "out.svg", "in.dot"], Path(scratch))
        declaration, _, rest = Path(scratch, "out.svg").read_text(encoding="utf-8").partition("\n")
    return f"{declaration}\n<!-- Drawn by streamhw -->\n{rest}"
