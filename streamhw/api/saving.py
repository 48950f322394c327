"""The files of a build: Verilog, the manifest and the report. See docs/hardware.md."""

import json
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from streamhw.api.design import Design
from streamhw.compiler.schedule.datapath import Datapath, Unit
from streamhw.compiler.schedule.plan import Bins, Plan, Region
from streamhw.compiler.schedule.stateful import SpanMask
from streamhw.estimate.model import Estimate, comparison
from streamhw.estimate.point import Point
from streamhw.ir.nodes import LENGTH
from streamhw.operators.base import Operator
from streamhw.operators.scalars import FLOAT64, type_name
from streamhw.util.files import check_own_files, write_own_files
from streamhw.util.formats import BUILD
from streamhw.util.names import design_name
from streamhw.util.rendering import render
from streamhw.util.version import own_version


def manifest(design: Design, verilog_files: list[str]) -> dict[str, Any]:
    """It depends on the design alone, so equal builds have equal manifests."""
    plan, options = design.plan, design.options
    main = plan.main
    return {
        **BUILD.header,
        "generator": f"streamhw {own_version()}",
        "kernel": plan.graph.name,
        "source": design.kernel.source.short,
        "top": design.rtl.top,
        "verilog": verilog_files,
        "device": design.device.name,
        "target": asdict(plan.target),
        "float_format": options.format and type_name(options.format),
        "flush_subnormals": options.flush_subnormals,
        "fcas": plan.fcas,
        "fold": plan.fold,
        "lanes": main.lanes,
        "beats_per_element": main.trip_count,
        "cycles_per_beat": main.ii,
        "flush_beats": main.flush_beats,
        "latency_cycles": main.latency,
        "arguments": _arguments(design),
        "parameter_map": [_region(region) for region in plan.parameters],
        "results": _results(design),
        "length_rules": [rule.message for rule in plan.graph.length_rules],
        "ports": {
            channel.name: {field.port: field.bits for field in channel.fields}
            for channel in design.rtl.ports.channels
        },
    }


def _arguments(design: Design) -> list[dict[str, Any]]:
    fields = design.rtl.ports.input.fields[2:]
    wired = {
        node.name: {"port": field.port, "elements_per_lane": node.size, "serial": node.serial}
        for node, field in zip(design.plan.main.inputs, fields, strict=True)
    }
    return [
        {
            "name": port.name,
            "kind": "stream" if port.is_stream else "parameter",
            "dtype": port.dtype.name,
            "shape": port.shape,
            "element": str(port.type),
            **wired.get(port.name, {}),
        }
        for port in design.plan.graph.ports
    ]


def _region(region: Region) -> dict[str, Any]:
    place = {"address": region.address, "words": region.size}
    if region.bank:
        return {**place, "argument": region.bank.of, "elements": region.bank.index.tolist()}
    return (
        {**place, "stream_length": True}
        if region.name == LENGTH
        else {**place, "argument": region.name}
    )


def _results(design: Design) -> list[dict[str, Any]]:
    """The kernel's results in the order that it returns them, and then its checks."""
    plan = design.plan
    streams, finals = (iter(_wired(plan, channel)) for channel in ("out", "final"))
    results = [
        {
            "dtype": result.dtype.name,
            "shape": result.shape,
            "stream_axis": result.axis if result.mask else None,
            "flattened": result.flattened,
            "updates": result.updates or None,
            **next(streams if result.mask else finals),
        }
        for result in plan.graph.results
    ]
    return results + [
        {"raises": check.error.__name__, "message": check.message, **next(finals)}
        for check in plan.graph.checks
    ]


def _wired(plan: Plan, channel: str) -> list[dict[str, Any]]:
    array = plan.main if channel == "out" else plan.epilogue
    return [
        {
            "port": f"{channel}_data_{number}",
            "keep": f"{channel}_keep_{number}",
            "element": str(output.type),
            "elements_per_lane": len(output.elements),
        }
        for number, output in enumerate(array.outputs if array else ())
    ]


# The report of a build.


#: Every report compares these: the devices of Sousa, Ilic and Pratas, and the largest ECP5.
_COMPARED = ("xc4vlx100", "xc5vlx110", "xc5vfx200t", "lfe5u-85f")


@dataclass(frozen=True)
class UnitRow:
    kind: str
    operations: int
    units: int
    latency: int


def build_report(design: Design, own: Estimate) -> str:
    def on(device: str) -> Estimate:
        other = design.varied(device=device)
        return Estimate(other.point, other.search, own.baseline)

    others = (on(name) for name in _COMPARED if name != design.device.name)
    return render(
        __package__,
        "build.txt",
        plan=design.plan,
        device=design.device,
        units=unit_rows(design.plan.main.fca),
        setup=unit_rows(setup) if (setup := design.plan.main.fca.setup) else [],
        epilogue=unit_rows(design.plan.epilogue.fca) if design.plan.epilogue else [],
        accumulators=_accumulators(design.plan),
        concessions=design.options.concessions,
        table=comparison([own, *others]),
        warnings=own.warnings,
        float32=_as_float32(design),
        cost=own.point.cost,
    )


def unit_rows(datapath: Datapath) -> list[UnitRow]:
    """By kind of unit, the busiest first. Mere wiring and the keep masks are left out."""
    by_kind: dict[str, list[Unit]] = defaultdict(list)
    for unit in datapath.units:
        part = unit.part
        is_wiring = isinstance(part, Operator) and not (part.latency or part.delay_ns)
        if not (is_wiring or isinstance(part, SpanMask)):
            by_kind[unit.kind].append(unit)
    rows = [
        UnitRow(
            kind,
            sum(len(unit.uses) for unit in units),
            len(units),
            max(unit.part.latency for unit in units),
        )
        for kind, units in by_kind.items()
    ]
    return sorted(rows, key=lambda row: -row.operations)


def _accumulators(plan: Plan) -> Counter[str]:
    return Counter(
        f"{accumulator.operator.signature.name} {type_name(accumulator.operator.signature.result)}"
        + (f" into {accumulator.size:,} bins" if isinstance(accumulator, Bins) else "")
        for accumulator in plan.main.accumulators
    )


def _as_float32(design: Design) -> Point | None:
    """What a float64 design would be in float32, at the same fold."""
    if design.options.format or not any(node.type == FLOAT64 for node in design.traced.nodes()):
        return None
    return design.varied(format="float32", fold=design.plan.fold).point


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
    estimate = design.estimate()
    text = build_report(design, estimate)
    write_own_files({**texts, report: f"{text}\n"}, obsolete=[models])
    return Saved(list(verilog), described, report, text, estimate)
