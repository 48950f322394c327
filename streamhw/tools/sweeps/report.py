"""A sweep's results as data and as files."""

import math
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamhw.estimate.sweep import as_csv, check_folder
from streamhw.tools.sweeps.answer import Answer, best_by_platform, row_of
from streamhw.tools.sweeps.points import candidates
from streamhw.tools.sweeps.study import KernelSweep
from streamhw.util.files import write_own_files
from streamhw.util.formats import SWEEP_POINTS
from streamhw.util.progress import working
from streamhw.util.rendering import render
from streamhw.util.version import model_version

if TYPE_CHECKING:
    from streamhw.tools.sweeps.charts import Chart

_FIGURES = (
    *("clock", "pareto-area", "pareto-error", "pareto-power"),
    *("resources", "roofline", "speedup", "time-split"),
)
_TERMINAL_ROWS = 8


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
        leaders = [each for each in best_by_platform(study) if each.status == "ok"]
        shown = list(dict.fromkeys([*leaders, *ranked]))[:_TERMINAL_ROWS]
        return self.summary() | {
            "findings": self.answer.findings,
            "remarks": self.answer.remarks,
            "leaders": [row_of(study, each) for each in shown],
            "computed": study.computed,
            "reused": study.reused,
        }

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
            leaders=best_by_platform(study),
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
