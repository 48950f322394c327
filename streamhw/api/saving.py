"""The files of a build: Verilog, the manifest and the report. See docs/hardware.md."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from streamhw.api.design import ChainDesign, Design
from streamhw.api.program import ProgramDesign
from streamhw.compiler.options import format_name
from streamhw.compiler.program.printing import limit_of, memory_of, sources_of
from streamhw.compiler.schedule.datapath import Datapath, Unit
from streamhw.compiler.schedule.plan import Bins, Plan, Region
from streamhw.compiler.schedule.stateful import Relay, SpanMask
from streamhw.estimate.kernel import Estimate
from streamhw.estimate.model import BaseEstimate, comparison
from streamhw.estimate.point import Point
from streamhw.ir.graph import format_of
from streamhw.ir.nodes import LENGTH
from streamhw.operators.base import Operator, counts
from streamhw.operators.scalars import FLOAT64, type_name
from streamhw.util.files import check_own_files, write_own_files
from streamhw.util.formats import BUILD
from streamhw.util.names import design_name
from streamhw.util.rendering import render
from streamhw.util.version import own_version

#: Every report compares these: the devices of Sousa, Ilic and Pratas, and the largest ECP5.
_COMPARED = ("xc4vlx100", "xc5vlx110", "xc5vfx200t", "lfe5u-85f")


@dataclass(frozen=True)
class UnitRow:
    kind: str
    operations: int
    units: int
    latency: int


@dataclass(frozen=True)
class Saved:
    verilog: list[Path]
    manifest: Path
    report: Path
    report_text: str
    estimate: BaseEstimate

    @property
    def paths(self) -> list[Path]:
        return [*self.verilog, self.manifest, self.report]


def save(design: Design | ChainDesign | ProgramDesign, directory: Path) -> Saved:
    name = design_name(design.name)
    source, models, described, report = (
        directory / f"{name}{ending}"
        for ending in (".v", "_models.v", ".manifest.json", ".report.txt")
    )
    rtl = design.rtl
    verilog = {source: rtl.verilog} | ({models: rtl.models} if rtl.models else {})
    texts = {**verilog, described: _manifest(design, [path.name for path in verilog])}
    check_own_files(texts)
    estimate = design.estimate()
    is_program = isinstance(design, ProgramDesign)
    text = (_program_report if is_program else _report)(design, estimate)  # type: ignore[arg-type]
    write_own_files({**texts, report: f"{text}\n"}, obsolete=[models])
    return Saved(list(verilog), described, report, text, estimate)


def _manifest(design: Design | ChainDesign | ProgramDesign, verilog_files: list[str]) -> str:
    """It depends on the design alone, so equal builds have equal manifests."""
    point, options = design.point, design.options
    shared = {
        "generator": f"streamhw {own_version()}",
        "kernel": design.name,
        "source": design.source,
        "top": design.rtl.top,
        "verilog": verilog_files,
        "device": design.device.name,
        "target": asdict(point.plan.target),
        "float_format": options.format and format_name(options.format),
        "flush_subnormals": options.flush_subnormals,
        "fuse": options.fuse,
        "fcas": point.fcas,
        "fold": point.fold,
    }
    if isinstance(design, Design):
        own = _core(design)
    elif isinstance(design, ChainDesign):
        own = _system(design)
    else:
        own = {"fixed": design.fixed, "dry_run": design.dry_run, **_system(design)}
    return BUILD.dumps(shared | own, indent=2)


def _system(design: ChainDesign | ProgramDesign) -> dict[str, Any]:
    system = design.system()
    return {
        "lanes": design.plan.lanes,
        "latency_cycles": design.point.latency,
        "ports": {
            bus.name: {port.name: port.bits for port in bus.signals.values()}
            for bus in system.interface.buses
        },
        "system": system.description,
    }


def _core(design: Design) -> dict[str, Any]:
    plan, main = design.plan, design.plan.main
    return {
        "lanes": plan.lanes,
        "beats_per_element": main.trip_count,
        "cycles_per_beat": plan.cycles_per_beat,
        "flush_beats": plan.flush_beats,
        "latency_cycles": plan.latency,
        "pipelines": main.fcas,
        "fcas_per_pipeline": plan.turns,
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
            "element": str(format_of(port, port.type)),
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
    results = [each for each in plan.graph.results if (each.mask is None) == (channel == "final")]
    return [
        {
            "port": f"{channel}_data_{number}",
            "keep": f"{channel}_keep_{number}",
            "element": str(format_of(result, output.type) if result else output.type),
            "elements_per_lane": len(output.elements),
        }
        for number, (output, result) in enumerate(
            zip_longest(array.outputs if array else (), results)
        )
    ]


def _report(design: Design | ChainDesign, own: Estimate) -> str:
    def on(device: str) -> Estimate:
        other = design.varied(device=device)
        return Estimate(other.point, other.search, own.baseline)

    others = (on(name) for name in _COMPARED if name != design.device.name)
    return render(
        __package__,
        "build.txt",
        design=design,
        point=design.point,
        unit_rows=unit_rows,
        accumulators=_accumulators,
        rates=own.rates,
        board=own.board,
        table=comparison([own, *others]),
        verdict=own.verdict.sentences(short=True),
        warnings=own.cautions,
        float32=_as_float32(design),
    )


def _program_report(design: ProgramDesign, estimate: BaseEstimate) -> str:
    return render(
        __package__,
        "program.txt",
        design=design,
        point=design.point,
        cost=counts(design.point.cost),
        sources_of=sources_of,
        limit_of=limit_of,
        memory_of=memory_of,
        verdict=estimate.verdict.sentences(short=True),
        warnings=estimate.cautions,
    )


def unit_rows(datapath: Datapath) -> list[UnitRow]:
    """By kind of unit, the busiest first. Wiring, relays and the keep masks are left out."""
    by_kind: dict[str, list[Unit]] = defaultdict(list)
    for unit in datapath.units:
        part = unit.part
        is_wiring = isinstance(part, Operator) and not (part.latency or part.delay_ns)
        if not (is_wiring or isinstance(part, SpanMask | Relay)):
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


def _as_float32(design: Design | ChainDesign) -> Point | None:
    """What a float64 design would be in float32, at the same fold."""
    graphs = [design.traced] if isinstance(design, Design) else design.kernel_set.graphs
    nodes = (node for graph in graphs for node in graph.nodes())
    if design.options.format or not any(node.type == FLOAT64 for node in nodes):
        return None
    return design.varied(format="float32", fold=design.plan.fold).point
