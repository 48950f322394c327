"""A plan as a chart in text, and as Graphviz drawings."""

import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from streamhw.compiler.schedule.datapath import Datapath, Literal, Register, Tap, Unit
from streamhw.compiler.schedule.plan import Plan
from streamhw.ir import printing
from streamhw.ir.graph import Graph
from streamhw.ir.printing import quoted
from streamhw.util.errors import InputError
from streamhw.util.files import write_own_files
from streamhw.util.integers import ceil_div
from streamhw.util.names import design_name
from streamhw.util.programs import run_program
from streamhw.util.progress import working
from streamhw.util.wording import counted

_CHART_COLUMNS = 64
_MOST_BOXES = 1000


def as_text(plan: Plan) -> str:
    shared = f"Each pipeline, which serves {plan.turns} FCAs in turn"
    datapaths = {
        "Beside the parameters": plan.main.fca.setup,
        "Each FCA" if plan.turns == 1 else shared: plan.main.fca,
        "The epilogue, once after the stream": plan.epilogue and plan.epilogue.fca,
    }
    return "\n\n".join(
        _chart(title, each) for title, each in datapaths.items() if isinstance(each, Datapath)
    )


def as_dot(datapath: Datapath) -> str:
    """Each edge says how many registers lie on it."""
    lines = ["digraph {", '  node [fontname="sans-serif", fontsize=11, shape=box];']
    lines.append('  edge [fontname="sans-serif", fontsize=9];')
    homes = {wire: unit.name for unit in datapath.units for wire in unit.results}
    for wire in (*datapath.items, *datapath.from_bank):
        homes[wire] = wire.name
        lines.append(f"  {wire.name} [shape=ellipse];")
    readers: list[tuple[str, list[Tap]]] = []
    for unit in datapath.units:
        cycles = ", ".join(str(use.time) for use in unit.uses)
        lines.append(f"  {unit.name} [label={quoted(unit.kind, f'at {cycles}', _lines(unit))}];")
        readers.append((unit.name, [tap for use in unit.uses for tap in use.operands]))
    for number, tap in enumerate(datapath.outputs):
        lines.append(f'  output{number} [label="output {number}", shape=ellipse, style=bold];')
        readers.append((f"output{number}", [tap]))
    for reader, taps in readers:
        registers: dict[str, set[int]] = defaultdict(set)
        for tap in taps:
            if isinstance(tap, Register):
                registers[homes[tap.line.wire]].add(tap.position)
            elif not isinstance(tap, Literal):
                registers[homes[tap]].add(0)
        for home, counts in registers.items():
            label = ", ".join(map(str, sorted(counts))) if any(counts) else ""
            lines.append(f"  {home} -> {reader} [label={quoted(label)}];")
    return "\n".join([*lines, "}", ""])


def _chart(title: str, datapath: Datapath) -> str:
    scale = ceil_div(datapath.latency + 1, _CHART_COLUMNS)
    lines = [
        f"{title}: a beat every {counted(datapath.ii, 'cycle')}, "
        f"outputs in cycle {datapath.latency}.",
        f"# starts an operation, - continues it. A column is {counted(scale, 'cycle')}.",
    ]
    for unit in sorted(datapath.units, key=lambda unit: unit.uses[0].time):
        row = [" "] * (datapath.latency // scale + 1)
        for use in unit.uses:
            for cycle in range(use.time, use.time + unit.part.latency + unit.shared):
                row[cycle // scale] = "-"
        for use in unit.uses:
            row[use.time // scale] = "#"
        lines.append(f"{unit.name:18} |{''.join(row)}| {_lines(unit)}".rstrip())
    return "\n".join(lines)


def _lines(unit: Unit) -> str:
    return " ".join(source.short for source in unit.sources)


def draw(graphs: Mapping[str, Graph | Datapath], name: str, directory: Path) -> list[Path]:
    """Writes each as NAME.KEY.svg."""
    boxes = max(len(e.nodes() if isinstance(e, Graph) else e.units) for e in graphs.values())
    if boxes > _MOST_BOXES:
        raise InputError(
            f"a drawing would have {boxes:,} boxes, and the limit is {_MOST_BOXES:,}: "
            "leave --out out to get the text"
        )
    drawings = {
        directory / f"{design_name(name)}.{key}.svg": _svg(
            printing.as_dot(each) if isinstance(each, Graph) else as_dot(each)
        )
        for key, each in graphs.items()
    }
    write_own_files(drawings)
    return list(drawings)


def _svg(dot: str) -> str:
    with tempfile.TemporaryDirectory() as scratch, working("Drawing"):
        Path(scratch, "in.dot").write_text(dot, encoding="utf-8")
        run_program(["dot", "-Tsvg", "-o", "out.svg", "in.dot"], Path(scratch))
        declaration, _, rest = Path(scratch, "out.svg").read_text(encoding="utf-8").partition("\n")
    return f"{declaration}\n<!-- Drawn by streamhw -->\n{rest}"
