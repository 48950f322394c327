"""The estimate of one design point against the CPU, as figures, as JSON and as text."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from streamhw.compiler.interface.bus import BITSTREAM_BUS
from streamhw.compiler.schedule.plan import Plan
from streamhw.compiler.schedule.timing import call_cycles
from streamhw.compiler.tiling import dependences
from streamhw.devices import Board, board_names, select
from streamhw.estimate.area import MARGINS, breakdown
from streamhw.estimate.baseline import Baseline, CpuRate
from streamhw.estimate.calibration import calibration_of
from streamhw.estimate.host import room_of
from streamhw.estimate.point import RESOURCE_NAMES, Point
from streamhw.estimate.power import CPU_WATTS_PER_CORE, toggle_rate, watts
from streamhw.estimate.roofline import Roofline, Work, resident_roofline, roofline
from streamhw.estimate.search import Search
from streamhw.estimate.time import ChainJob, Rates, Time, plain_job, time_of
from streamhw.estimate.verdict import Alternative, CpuTime, Steps, Verdict
from streamhw.estimate.work import work_of
from streamhw.ir.cpu.masks import is_filter
from streamhw.ir.nodes import MAX_POSITIONS
from streamhw.operators.base import counts
from streamhw.util.errors import InputError, StreamhwError
from streamhw.util.integers import ceil_div
from streamhw.util.rendering import render
from streamhw.util.wording import counted, fca_count, scaled

#: The search for a chain's break-even size ends here: planning can take memory for each item.
_LONGEST_LIST = 1 << 24
#: On another board, FCAs are doubled while that gains so much, up to this share of the device.
_WORTH_DOUBLING, _MOST_FILL = 1.1, 0.7


@dataclass(frozen=True)
class UseCase:
    """How a design is used. A chain's call is one call of each of its kernels."""

    #: Stream elements in one call.
    length: int = 1_000_000
    #: The kernel's share of its program's time on the CPU.
    share: float | None = None
    #: None for the device's usual board, if it has one.
    board: Board | None = None
    #: Seconds before each call, where kernels take turns on the device.
    reconfiguration: float = 0

    def __post_init__(self) -> None:
        if not 1 <= self.length < MAX_POSITIONS:
            raise InputError(f"the size must be from 1 to {MAX_POSITIONS - 1:,}")
        if self.share is not None and not 0 <= self.share <= 1:
            raise InputError(f"the share is {self.share:g}, but must be from 0 to 1, as in 0.85")
        if not 0 <= self.reconfiguration < math.inf:
            raise InputError("the reconfiguration time must be 0 seconds or more")


class Estimate:
    """A point's modelled area, clock, speed and power, beside the CPU's measured speed.

    Each figure is worked out when it is first asked for. `search` has the design's other points,
    and `search_on` gives those on a bundled board.
    """

    def __init__(
        self,
        point: Point,
        search: Search,
        baseline: Baseline,
        workload: UseCase | None = None,
        search_on: Callable[[str], Search] | None = None,
    ) -> None:
        self.point, self._search, self.baseline = point, search, baseline
        self.workload, self._search_on = workload or UseCase(), search_on
        self.device = point.device
        self.board = self.workload.board or point.board
        self.rates = Rates.of(point, self.board)

    @cached_property
    def most_fcas(self) -> int:
        """At this fold."""
        most = self._search.most(self.point.fold)
        return most.fcas if most else 0

    @property
    def items_per_second(self) -> float:
        """In an endless stream that is in the board's memory."""
        return min(
            self.rates.on_board,
            math.inf if self.point.fits else self._items / self.roofline.compute,
        )

    @property
    def call_items_per_second(self) -> float:
        return self._items / self.steps.seconds

    def cpu_rates(self, timing: CpuRate) -> tuple[float, float]:
        """Items a second, on one core and on all."""
        planes = self.point.planes
        return timing.one_core * planes, timing.all_cores * planes

    @cached_property
    def cpu(self) -> CpuTime | None:
        baseline, length = self.baseline, self.workload.length
        one_core, all_cores = baseline.seconds(length), baseline.all_cores_seconds(length)
        if not (one_core and all_cores):
            return None
        is_extrapolated = baseline.is_extrapolated(length)
        return CpuTime(one_core, all_cores, baseline.cores, is_extrapolated, baseline.left_to_numpy)

    @cached_property
    def work(self) -> Work:
        return work_of(self.point.plan, self.workload.length)

    @cached_property
    def roofline(self) -> Roofline:
        return roofline(self.work, self.device, self.board)

    @cached_property
    def time(self) -> Time:
        """Of a call of the workload's length."""
        time = self._time(self.point, self.workload.length)
        if self.point.fits:
            return time
        # It has more hardware than the device, but is given no more than the device's peak.
        return replace(time, execution=max(time.execution, self.roofline.compute))

    @cached_property
    def steps(self) -> Steps:
        return self._steps(self.point, self.time)

    @cached_property
    def overlapped(self) -> float:
        """The call's seconds if the user cuts the stream into the best number of jobs.

        The driver's one thread then copies for one job while the FPGA runs another. Each job pays
        the fixed times, so the total falls with more of them and then rises.
        """
        plan, length, least = self.point.plan, self.workload.length, self.steps.seconds
        if isinstance(plan, Plan) and self.point.fits and not dependences(plan.graph).carried:
            for pieces in (1 << power for power in range(1, length.bit_length())):
                time = self._time(self.point, ceil_div(length, pieces))
                busier = max(time.seconds - time.execution, time.execution)
                if (total := self._seconds(time) + (pieces - 1) * busier) >= least:
                    break
                least = total
        return least

    @cached_property
    def verdict(self) -> Verdict:
        """On this point alone, which needs no search."""
        point = self.point
        pace, detail = self._pace()
        folded = f" at fold {point.fold}" if point.fold > 1 else ""
        return Verdict(
            design=f"{point.name} with {fca_count(point.fcas)}{folded}",
            size=counted(self.workload.length, "element"),
            device=self.device.name,
            board=self.board.name if self.board else None,
            misfit=self._misfit(),
            steps=self.steps,
            pace=pace,
            detail=detail,
            pieces=round(self.time.pieces),
            shares_memory=bool(self.board and self.board.shares_memory),
            assumption=self._assumption(),
            cpu=self.cpu,
            roofline=self.roofline,
            resident_roofline=resident_roofline(self.work, self.device, self.board),
        )

    @cached_property
    def full_verdict(self) -> Verdict:
        """With what would change it."""
        verdict, cpu = self.verdict, self.cpu
        if not cpu:
            return verdict
        if not self.time.fits_memory:
            return self._with_other_boards(verdict, cpu)
        others = map(self._alternative, filter(self._is_faster, self.alternatives))
        faster = min(others, key=lambda other: other.steps.seconds, default=None)
        verdict = replace(verdict, faster=faster)
        if (verdict.speedup or 0) <= 1 and self.break_even:
            verdict = replace(verdict, break_even=counted(self.break_even, "element"))
        own = [self.steps] * self.point.fits
        if self.board and any(each.seconds < cpu.one_core for each in own):
            return verdict
        if self.board and faster and faster.steps.seconds < cpu.one_core:
            return verdict
        if self.board and not any(map(verdict.uses_to_win, own)):
            verdict = replace(verdict, faster_resident=self._fastest_resident())
        return self._with_other_boards(verdict, cpu)

    @property
    def speedup_with_transfers(self) -> float | None:
        return self.verdict.speedup if self.board else None

    @property
    def speedup_with_overlap(self) -> float | None:
        return self.verdict.speedup_of(self.overlapped) if self.board else None

    def speedup_at(self, mhz: float) -> float | None:
        """If the same hardware ran at another clock."""
        time = self._time(replace(self.point, known_mhz=mhz), self.workload.length)
        return self.verdict.speedup_of(self._seconds(time))

    @property
    def program_speedup(self) -> float | None:
        """By Amdahl's law."""
        share, speedup = self.workload.share, self.verdict.speedup
        return None if share is None or speedup is None else 1 / (1 - share + share / speedup)

    @cached_property
    def break_even(self) -> int | None:
        """A length from which a call beats one core, or None if the longest does not."""
        if not self.verdict.speedup:
            return None

        def wins(length: int) -> bool:
            time = self._time(self.point, length)
            seconds = self._seconds(time) if time.fits_memory else math.inf
            return seconds < (self.baseline.seconds(length) or 0)

        is_kernel, own = isinstance(self.point.plan, Plan), self.workload.length
        longest = MAX_POSITIONS - 1 if is_kernel else max(_LONGEST_LIST, own)
        # The CPU's rate changes with the length, so the search stays on this call's side.
        lengths = range(1, own + 1) if wins(own) else range(own, longest + 1)
        return lengths[bisect_left(lengths, True, key=wins)] if wins(lengths[-1]) else None

    @property
    def bottleneck(self) -> str:
        """Of an endless stream's rate: lut, ff, dsp, bram, memory, link or recurrence."""
        rates = self.rates
        if not self.point.fits:
            return self.point.scarcest
        if rates.link < rates.on_board:
            return "link"
        if rates.memory < rates.compute:
            return "memory"
        return "recurrence" if self.point.limit else self.point.scarcest

    @cached_property
    def toggle_rate(self) -> float:
        return fmean(toggle_rate(core.graph) for core in self.point.cores)

    @property
    def watts(self) -> float:
        return watts(self.point, self.toggle_rate)

    @cached_property
    def alternatives(self) -> list[Point]:
        """Where the link is the limit, none has more FCAs."""
        found = self._search.alternatives(self.point, lambda each: 1 / self._seconds_of(each))
        waits = self.point.fits and "link" in (self.bottleneck, self.verdict.limit)
        return [each for each in found if not (waits and each.fcas > self.point.fcas)]

    def summary(self) -> dict[str, Any]:
        """The main figures, which need no search over other folds."""
        point, tested = self.point, calibration_of(self.device.family)
        verdict, cpu = self.verdict, self.cpu
        return {
            "basis": "modelled",
            "device": self.device.name,
            "fcas": point.fcas,
            "fold": point.fold,
            **counts(point.cost),
            "fits": point.fits,
            "system": {**counts(point.system), "fits": point.fits},
            "most_fcas": self.most_fcas,
            "fmax_mhz": round(point.mhz, 1),
            "fmax_is_extrapolated": point.clock_is_extrapolated,
            "intervals": {
                # Outwards, so that however a figure is rounded, it lies in its range.
                key: (ends := point.interval(name)) and [math.floor(ends[0]), math.ceil(ends[1])]
                for key, name in (("lut", "lut"), ("ff", "ff"), ("fmax_mhz", "mhz"))
            },
            "validated_on_designs": tested.unseen_designs if point.interval("lut") else 0,
            "items_per_second": self.items_per_second,
            "rate_depends_on_data": point.rate_depends_on_data,
            "size": self.workload.length,
            "call_seconds": self.steps.seconds,
            "cpu_seconds": cpu and cpu.one_core,
            "cpu_all_cores_seconds": cpu and cpu.all_cores,
            "cpu_is_extrapolated": bool(cpu and cpu.is_extrapolated),
            "bound_seconds": self.roofline.seconds,
            "speedup": verdict.speedup,
            "speedup_all_cores": verdict.speedup_all_cores,
            "speedup_resident": verdict.resident_speedup,
            "speedup_counts_transfers": bool(self.board),
            "speedup_against": self.baseline.method_at(self.workload.length),
            "watts": self.watts,
            "watts_is_validated": False,
            "bottleneck": self.bottleneck,
            "warnings": self.warnings,
            "verdict": verdict.as_json(short=True),
        }

    def as_json(self) -> dict[str, Any]:
        """All that `streamhw estimate --json` prints."""
        point, workload, cpu, time = self.point, self.workload, self.cpu, self.time
        plan, limit, tested = point.plan, point.limit, calibration_of(self.device.family)
        if isinstance(plan, Plan):
            cycles, is_routed = call_cycles(plan, workload.length), "mhz" in tested.ratios
        else:
            cycles, is_routed = round(time.cycles), False
        verdict = self.full_verdict
        return self.summary() | {
            "verdict": verdict.as_json(),
            "design": point.name,
            "is_chain": not isinstance(plan, Plan),
            "parts": {name: counts(cost) for name, cost in breakdown(plan).items()},
            "system_parts": {name: counts(cost) for name, cost in point.system_parts.items()},
            "shares": point.shares,
            "fmax_validated_to_share": tested.fullest if is_routed else None,
            "recurrence": limit
            and {"reason": limit.reason, "source": limit.source and limit.source.short},
            "unstalled_items_per_second": self.point.items_per_second,
            "link_items_per_second": self.rates.link if self.board else None,
            "bytes_per_item": point.traffic.per_element / point.planes,
            "cpu_items_per_second": self._cpu(),
            "board": self.board and self.board.as_json(),
            "share": workload.share,
            "call_fits": not verdict.misfit,
            "pieces": verdict.pieces,
            "fmax_limit": point.clock_limit[1] if point.mhz >= point.clock_limit[0] else None,
            "cautions": self.cautions,
            "cycles": cycles,
            "seconds": {
                "reconfiguration": workload.reconfiguration,
                "dispatch": time.link_in,
                "execution": time.execution,
                "collection": time.link_out,
                "host": time.host,
                "without_overlap": self.steps.seconds,
                "with_overlap": self.overlapped,
                "resident": self.steps.resident,
            },
            "speedup_with_transfers": self.speedup_with_transfers,
            "speedup_with_overlap": self.speedup_with_overlap,
            "speedup_whole_program": self.program_speedup,
            "break_even_size": self.break_even,
            "toggle_rate": self.toggle_rate,
            "joules_per_item": self.watts / self.items_per_second,
            "cpu_watts_per_core": CPU_WATTS_PER_CORE,
            "cpu_joules_per_item": cpu and CPU_WATTS_PER_CORE * cpu.one_core / self._items,
            "advice": [self._advice(point) for point in self.alternatives if time.fits_memory],
        }

    def report(self) -> str:
        """The text that `streamhw estimate` prints."""
        return estimate_text(self.as_json())

    @property
    def warnings(self) -> list[str]:
        """Why the design may not fit, or may lose to the CPU."""
        return self._warnings(beside_verdict=False)

    @property
    def cautions(self) -> list[str]:
        """The warnings that the verdict does not give."""
        return self._warnings(beside_verdict=True)

    def _warnings(self, beside_verdict: bool) -> list[str]:
        point, luts = self.point, self.point.interval("lut")
        return _text(
            "warnings.txt",
            estimate=self,
            beside_verdict=beside_verdict,
            crowded={name: most for name, most in MARGINS.items() if point.shares[name] > most},
            may_not_fit=luts and luts[1] + point.system.lut - point.cost.lut > self.device.lut,
        ).splitlines()

    @property
    def _items(self) -> int:
        return self.workload.length * self.point.planes

    def _time(self, point: Point, length: int) -> Time:
        return time_of(point, plain_job(point, length), self.board)

    def _steps(self, point: Point, time: Time) -> Steps:
        host = time.host
        if isinstance(job := plain_job(point, self.workload.length), ChainJob):
            host = time_of(point, ChainJob(job.commands), None).host
        fixed = host, self.workload.reconfiguration
        return Steps(time.link_in, time.execution, time.link_out, *fixed, time.host - host)

    def _seconds(self, time: Time) -> float:
        return time.seconds + self.workload.reconfiguration

    def _seconds_of(self, point: Point) -> float:
        return self._seconds(self._time(point, self.workload.length))

    def _is_faster(self, point: Point) -> bool:
        return not self.point.fits or self._seconds_of(point) < self.steps.seconds / 1.1

    def _alternative(self, point: Point) -> Alternative:
        steps = self._steps(point, self._time(point, self.workload.length))
        return Alternative(f"--fcas {point.fcas} --fold {point.fold}", steps)

    def _misfit(self) -> str:
        point, name = self.point, self.point.scarcest
        if not point.fits:
            needed, available = counts(point.system)[name], getattr(self.device, name)
            return (
                f"it needs {needed:,} {RESOURCE_NAMES[name]}, "
                f"and {self.device.name} has {available:,}{self._smaller_shell()}"
            )
        if self.time.fits_memory:
            return ""
        size = scaled(self.workload.length * point.traffic.per_element, "B")
        room = scaled(room_of(self.board), "B")
        return f"this call cannot be cut up and needs {size} of memory, and the board gives {room}"

    def _smaller_shell(self) -> str:
        """The way out, if only the shell keeps a kernel from fitting."""
        point, bus = self.point, BITSTREAM_BUS
        if not isinstance(point.plan, Plan) or not replace(point, known_bus=bus).fits:
            return ""
        return (
            ". The bare core fits, and so does the smaller shell of package --bus-width "
            f"{bus.width} --address-bits {bus.address_bits} --in-flight {bus.in_flight}, "
            "which may be slower"
        )

    def _pace(self) -> tuple[str, str]:
        point, time, limit = self.point, self.time, self.point.limit
        if time.overhead > max(time.compute, time.memory):
            return "overhead", ""
        if self.rates.memory < self.rates.compute:
            reached = scaled(self.rates.memory * point.traffic.per_element / point.planes, "B/s")
            peak = self.board and scaled(1e9 * self.board.memory_gb_per_second, "B/s")
            detail = f"it reaches {reached}" + (f" of the peak {peak}" if peak else "")
            channels = self.board.memory_channels if self.board else 1
            if channels > 1 and not isinstance(point.plan, Plan):
                detail += f", since a chain has one master, which reaches 1 of {channels} channels"
            return "memory", detail
        if limit:
            return "recurrence", limit.reason + (f" ({limit.source.short})" if limit.source else "")
        rate = f"they take {scaled(point.items_per_second)} items a second"
        full = f", and the device is {point.fill:.0%} full" if point.crowding > 1 else ""
        return "compute", rate + full

    def _assumption(self) -> str:
        point, length = self.point, self.workload.length
        if point.rate_depends_on_data:
            return "no update waits for an earlier one to its bin"
        masks = (result.mask for core in point.cores for result in core.graph.results)
        filters = any(mask and is_filter(mask) for mask in masks)
        drops = self.work.fetched < length * point.traffic.out_per_element / 2
        return "the kernel's filter keeps every item" if filters and drops else ""

    def _fastest_resident(self) -> Alternative | None:
        def rate(point: Point) -> float:
            return 1 / self._alternative(point).steps.resident

        if self.cpu and self.verdict.resident_roofline.seconds >= self.cpu.one_core:
            return None
        found = self._search.alternatives(self.point, rate)
        best = max([self.point] * self.point.fits + found, key=rate, default=self.point)
        return None if best is self.point else self._alternative(best)

    def _with_other_boards(self, verdict: Verdict, cpu: CpuTime) -> Verdict:
        """The roofline picks the likeliest bundled board, and only that one is planned."""
        if not self._search_on:
            return verdict
        roofs = {name: roofline(self.work, *select(None, name)) for name in board_names()}
        hopeful = [name for name, roof in roofs.items() if roof.seconds < cpu.one_core]
        if not hopeful:
            return replace(verdict, no_board_could_win=True)
        name = min(hopeful, key=lambda name: roofs[name].link + roofs[name].compute)
        if name == verdict.board:
            return verdict

        def timed(point: Point) -> Time:
            return time_of(point, plain_job(point, self.workload.length), point.board)

        try:
            search = self._search_on(name)
            best = search.grown(lambda point: 1 / timed(point).seconds, _WORTH_DOUBLING, _MOST_FILL)
        except StreamhwError:
            return verdict
        steps = self._steps(best, time := timed(best))
        if not (best.fits and time.fits_memory and steps.seconds < cpu.one_core):
            return verdict
        flags = f"--board {name} --fcas {best.fcas} --fold {best.fold}"
        return replace(verdict, elsewhere=Alternative(flags, steps))

    def _cpu(self) -> dict[str, Any]:
        baseline = self.baseline
        cpu: dict[str, Any] = {"basis": "measured"}
        cpu |= {name: getattr(baseline, name) for name in ("processor", "cores", "missing")}
        for name in ("numpy", "native", "best"):
            timing = getattr(baseline, name)
            cpu[name] = timing and dict(zip(asdict(timing), self.cpu_rates(timing), strict=True))
        return cpu

    def _advice(self, point: Point) -> dict[str, Any]:
        seconds = self._alternative(point).steps.seconds
        data: dict[str, Any] = {
            "fcas": point.fcas,
            "fold": point.fold,
            "items_per_second": Rates.of(point, self.board).on_board,
            "call_seconds": seconds,
            "gain": self.steps.seconds / seconds if self.point.fits else None,
            "scarcest": point.scarcest,
            "fill": point.fill,
            "speedup": self.cpu and self.cpu.one_core / seconds,
            "is_crowded": point.crowding > 1,
        }
        return data | {"text": _text("advice.txt", **data)}


def estimate_text(data: dict[str, Any]) -> str:
    """The report of what `Estimate.as_json` gave."""
    return _text("estimate.txt", **data)


def comparison(estimates: Sequence[Estimate]) -> str:
    """A table with a row for each device."""
    return _text(
        "comparison.txt",
        rows=[each.summary() | {"board": each.verdict.board} for each in estimates],
    )


def _text(template: str, /, **data: Any) -> str:
    return render(__package__, template, resource_names=RESOURCE_NAMES, **data)
