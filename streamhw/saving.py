"""Writes a build's files."""

import json
from dataclasses import dataclass
from pathlib import Path

from streamhw.design import Design
from streamhw.estimate import Estimate
from streamhw.files import check_own_files, write_own_files
from streamhw.manifest import manifest
from streamhw.report import build_report, estimate_of
from streamhw.schedule.binding import design_name


@dataclass(frozen=True)
class Saved:
    verilog: list[Path]
    manifest: Path
    report: Path
    report_text: str
    estimate: Estimate

    @property
    def paths(self) -> list[Path]:
        return [*self.verilog, self.manifest, self.report]


def save(design: Design, directory: Path) -> Saved:
    name = design_name(design.kernel.name)
    source, models, described, report = (
        directory / f"{name}{ending}"
        for ending in (".v", "_models.v", ".manifest.json", ".report.txt")
    )
    rtl = design.rtl
    verilog = {source: rtl.verilog} | ({models: rtl.models} if rtl.models else {})
    data = json.dumps(manifest(design, [path.name for path in verilog]), indent=2)
    texts = {**verilog, described: f"{data}\n"}
    check_own_files(texts)
    estimate = estimate_of(design)
    text = build_report(design, estimate)
    write_own_files({**texts, report: f"{text}\n"}, obsolete=[models])
    return Saved(list(verilog), described, report, text, estimate)
