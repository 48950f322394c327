"""An estimate as JSON and as text. Every figure says where it comes from."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from streamhw.compiler.schedule.timing import call_cycles
from streamhw.estimate.area import MARGINS, breakdown
from streamhw.estimate.calibration import calibration_of
from streamhw.estimate.model import Model
from streamhw.estimate.point import CPU_WATTS_PER_CORE, RESOURCE_NAMES, Point
from streamhw.operators.base import counts
from streamhw.util.wording import fca_count, labelled, scaled, table, times


class Estimate(Model):
    def summary(self) -> dict[str, Any]:
        """The main figures, which need no search over other folds."""
        return _summary(self)

    def as_json(self) -> dict[str, Any]:
        return _details(self)

    def report(self) -> str:
        return _text(self)

    @property
    def warnings(self) -> list[str]:
        return _warnings(self)


def _summary(model: Model) -> dict[str, Any]:
    one_core, all_cores = model.speedups or (None, None)
    return {
        "basis": "modelled",
        "device": model.device.name,
        "fcas": model.plan.fcas,
        "fold": model.plan.fold,
        **counts(model.point.cost),
        "fits": model.point.fits,
        "most_fcas": model.most_fcas,
        "fmax_mhz": round(model.point.mhz, 1),
        "fmax_is_extrapolated": model.point.clock_is_extrapolated,
        "intervals": {
            key: (bounds := model.point.interval(name)) and [round(end) for end in bounds]
            for key, name in (("lut", "lut"), ("ff", "ff"), ("fmax_mhz", "mhz"))
        },
        "validated_on_designs": calibration_of(model.device.family).unseen_designs,
        "items_per_second": model.items_per_second,
        "rate_depends_on_data": model.plan.rate_depends_on_data,
        "speedup": one_core,
        "speedup_all_cores": all_cores,
        "speedup_against": model.baseline.method,
        "watts": model.watts,
        "watts_is_validated": False,
        "bottleneck": model.bottleneck,
        "warnings": _warnings(model),
    }


def _details(model: Model) -> dict[str, Any]:
    baseline, workload = model.baseline, model.workload
    in_turn, overlapped = model.seconds
    phases = model.calls.phases(workload.length)
    cpu: dict[str, Any] = {"basis": "measured", **asdict(baseline)}
    for name, timing in (("numpy", baseline.numpy), ("native", baseline.native)):
        if timing:
            cpu[name] = dict(zip(cpu[name], model.cpu_rates(timing), strict=True))
    return _summary(model) | {
        "parts": {name: counts(cost) for name, cost in breakdown(model.plan).items()},
        "cpu_items_per_second": cpu,
        "board": model.board and asdict(model.board),
        "size": workload.length,
        "cycles": call_cycles(model.plan, workload.length),
        "seconds": {
            "reconfiguration": workload.reconfiguration,
            **dict(zip(("dispatch", "execution", "collection"), phases, strict=True)),
            "without_overlap": in_turn,
            "with_overlap": overlapped,
        },
        "speedup_with_transfers": model.call_speedup(in_turn),
        "speedup_with_overlap": model.call_speedup(overlapped),
        "speedup_whole_program": model.program_speedup,
        "break_even_size": model.break_even,
        "toggle_rate": model.toggle_rate,
        "joules_per_item": model.watts / model.items_per_second,
        "cpu_joules_per_item": _cpu_joules(model),
        "advice": [_advice(model, point) for point in model.alternatives],
    }


def _warnings(model: Model) -> list[str]:
    point, plan, device = model.point, model.plan, model.device
    found = []
    if not point.fits:
        name = point.scarcest
        room = f"room for {fca_count(model.most_fcas)}" if model.most_fcas else "no room for any"
        found.append(
            f"It does not fit: it needs {counts(point.cost)[name]:,} {RESOURCE_NAMES[name]}, and"
            f" {device.name} has {getattr(device, name):,}. At fold {plan.fold}"
            f" there is {room}."
        )
    else:
        found += [
            f"It takes {point.shares[name]:.0%} of the {RESOURCE_NAMES[name]}, above the planning"
            f" margin of {margin:.0%}, and may be hard to route."
            for name, margin in MARGINS.items()
            if point.shares[name] > margin
        ]
    if point.fits and (luts := point.interval("lut")) and luts[1] > device.lut:
        found.append("At the top of the model's range of error, its LUTs do not fit.")
    one_core, all_cores = model.speedups or (1, 1)
    if one_core < 1:
        found.append(f"The FPGA loses: one CPU core is {times(1 / one_core)} as fast.")
    elif all_cores < 1:
        cores = model.baseline.cores
        found.append(
            f"The FPGA loses to all {cores} cores, which are {times(1 / all_cores)} as fast."
        )
    if model.baseline.missing:
        against = "The speedup is against NumPy only" if model.speedups else "No speedup"
        found.append(f"{against}: {model.baseline.missing}")
    return found


def comparison(models: Sequence[Model]) -> str:
    """A table with a row for each device."""
    rows = [["device", "fold", "LUT", "FF", "DSP", "BRAM", "fits", "MHz", "items/s", "speedup"]]
    for each in models:
        point, speedups = each.point, each.speedups
        rows.append(
            [
                each.device.name,
                str(each.plan.fold),
                *(f"{count:,}" for count in counts(point.cost).values()),
                "yes" if point.fits else f"no ({each.most_fcas} do)",
                f"{point.mhz:.0f}",
                scaled(each.items_per_second, ""),
                times(speedups[0]) if speedups else "",
            ]
        )
    note = f"Modelled. Speedup is over one core, measured: {models[0].baseline.method}."
    return "\n".join([*table(rows), note])


def _text(model: Model) -> str:
    plan = model.plan
    title = f"{plan.graph.name}: {fca_count(plan.fcas)} at fold {plan.fold} on {model.device.name}"
    sections = [
        [title, "Modelled with no synthesis, unless marked otherwise."],
        _area(model),
        labelled([*_speed(model), *_call(model), *_energy(model)]),
        _warnings(model),
        [f"Try {_advice(model, point)['text']}" for point in model.alternatives],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _area(model: Model) -> list[str]:
    point = model.point
    parts = {**breakdown(model.plan), "total": point.cost}
    rows = [["", "LUT", "FF", "DSP", "BRAM"]]
    rows += [[name, *(f"{n:,}" for n in counts(cost).values())] for name, cost in parts.items()]
    rows.append(["of the device", *(f"{share:.0%}" for share in point.shares.values())])
    tested = calibration_of(model.device.family).unseen_designs
    if not tested:
        return [*table(rows), "The model's error has not been measured on this family."]
    rows.insert(-1, ["range", _span(point.interval("lut")), _span(point.interval("ff")), "", ""])
    return [*table(rows), f"Ranges span the model's errors on {tested} small unseen designs."]


def _span(interval: tuple[float, float] | None) -> str:
    return " to ".join(f"{float(f'{end:.3g}'):,.0f}" for end in interval or ())


Rows = Iterator[tuple[str, str]]


def _speed(model: Model) -> Rows:
    point, baseline = model.point, model.baseline
    room = f"room for {fca_count(model.most_fcas)} at this fold"
    yield "Fits", f"{'yes' if point.fits else 'no'}; {room}"
    tested = calibration_of(model.device.family)
    untested = f"over {tested.fullest:.0%} full" if "mhz" in tested.ratios else "of this family"
    clock = _span(point.interval("mhz")) or f"extrapolated: not tested on devices {untested}"
    yield "Clock", f"{point.mhz:.0f} MHz ({clock})"
    rate = f"{scaled(model.items_per_second, '')} items/s"
    yield (
        "Rate",
        f"at most {rate}: it depends on the data" if point.plan.rate_depends_on_data else rate,
    )
    yield "Bottleneck", _bottleneck(model)
    if baseline.best and model.speedups:
        one_core, all_cores = (scaled(rate, "") for rate in model.cpu_rates(baseline.best))
        yield "CPU", f"{one_core} items/s on one core, {all_cores} on {baseline.cores}"
        yield "", f"measured on {baseline.processor}: {baseline.method}"
        over_one, over_all = map(times, model.speedups)
        yield "Speedup", f"{over_one} over one core, {over_all} over all, for the kernel alone"


def _bottleneck(model: Model) -> str:
    kind, limit, board = model.bottleneck, model.plan.main.limit, model.board
    if kind == "recurrence" and limit:
        return f"{limit.reason} ({limit.source.short})" if limit.source else limit.reason
    if kind == "memory" and board:
        unfed = scaled(model.point.items_per_second, "")
        return (
            f"memory, at {board.memory_gb_per_second:g} GB/s; the FCAs could take {unfed} items/s"
        )
    if kind == "link" and board:
        rate = scaled(model.calls.link_items_per_second, "")
        return f"the link to the host: {board.link_gb_per_second:.3g} GB/s carries {rate} items/s"
    return f"{RESOURCE_NAMES[kind]} run out first"


def _call(model: Model) -> Rows:
    workload, board = model.workload, model.board
    in_turn, overlapped = model.seconds
    size = f"{workload.length:,} elements"

    def timed(seconds: float) -> str:
        speedup = model.call_speedup(seconds)
        return scaled(seconds, "s") + (f", {times(speedup)} over one core" if speedup else "")

    if board:
        dispatch, run, collect = (scaled(t, "s") for t in model.calls.phases(workload.length))
        yield "A call", f"{size} on {board.name}: {dispatch} in, {run} to run, {collect} out"
        yield "  in turn", timed(in_turn)
        yield "  overlapped", timed(overlapped)
    else:
        traffic = model.calls.traffic.per_element / model.plan.main.planes
        needed = scaled(traffic * model.items_per_second, "B/s")
        yield "A call", f"{size}: {timed(in_turn)}"
        yield "", f"no transfers counted, though it moves {needed}: name a --board"
    if workload.reconfiguration:
        yield "", f"with {scaled(workload.reconfiguration, 's')} to reconfigure"
    if model.speedups:
        even = model.break_even
        yield "Break-even", f"calls of {even:,} elements" if even else "never: one core is faster"
    if model.program_speedup is not None:
        yield (
            "Program",
            f"{times(model.program_speedup)} if the kernel is {workload.share:.0%} of it",
        )


def _energy(model: Model) -> Rows:
    each = scaled(model.watts / model.items_per_second, "J")
    yield "Power", f"{scaled(model.watts, 'W')}, {each} an item; unvalidated"
    if joules := _cpu_joules(model):
        yield (
            "",
            f"the CPU: {scaled(joules, 'J')} an item, assuming {CPU_WATTS_PER_CORE:g} W a core",
        )


def _cpu_joules(model: Model) -> float | None:
    best = model.baseline.best
    return CPU_WATTS_PER_CORE / model.cpu_rates(best)[0] if best else None


def _advice(model: Model, point: Point) -> dict[str, Any]:
    rate = model.rate_of(point)
    gain = rate / model.rate_of(model.point)
    options = f"--fcas {point.plan.fcas} --fold {point.plan.fold}"
    area = f"{point.fill:.0%} of the {RESOURCE_NAMES[point.scarcest]}"
    speed = f"{scaled(rate, '')} items/s" + f", {times(gain)} as fast" * model.point.fits
    return {
        "fcas": point.plan.fcas,
        "fold": point.plan.fold,
        "items_per_second": rate,
        "text": f"{options}: it fits, in {area}, and gives {speed}.",
    }
