"""The estimate of one design point against the CPU, as figures, as JSON and as text."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from streamhw.compiler.interface.bus import BITSTREAM_BUS
from streamhw.compiler.schedule.plan import IiLimit, Plan
from streamhw.compiler.schedule.planner import takes_lanes_in_turn
from streamhw.compiler.schedule.timing import call_cycles
from streamhw.compiler.tiling import dependences
from streamhw.devices import Board, board_names, select
from streamhw.estimate.area import MARGINS
from streamhw.estimate.baseline import Baseline, CpuRate
from streamhw.estimate.calibration import calibration_of
from streamhw.estimate.host import room_of
from streamhw.estimate.point import RESOURCE_NAMES, Point
from streamhw.estimate.power import CPU_WATTS_PER_CORE, TYPICAL_TOGGLE_RATE, toggle_rate, watts
from streamhw.estimate.roofline import Roofline, Work, resident_roofline, roofline
from streamhw.estimate.search import Merit, Search
from streamhw.estimate.time import ChainJob, Rates, Time, Timeable, plain_job, time_of
from streamhw.estimate.verdict import Alternative, CpuTime, Steps, Verdict
from streamhw.estimate.work import work_of
from streamhw.ir.cpu.masks import is_filter
from streamhw.ir.nodes import MAX_POSITIONS
from streamhw.ir.storing import graph_key
from streamhw.operators.base import counts
from streamhw.util.cache import digest, load_record, store_record
from streamhw.util.errors import InputError, ResourceError, StreamhwError
from streamhw.util.integers import ceil_div
from streamhw.util.rendering import render
from streamhw.util.version import code_version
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


class BaseEstimate(ABC):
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

    # What each kind of design says for itself.

    @property
    @abstractmethod
    def kind(self) -> str: ...

    @property
    @abstractmethod
    def work(self) -> Work: ...

    @property
    @abstractmethod
    def items_per_second(self) -> float: ...

    @property
    @abstractmethod
    def bottleneck(self) -> str: ...

    @property
    @abstractmethod
    def _items(self) -> float:
        """Of the call."""

    @property
    @abstractmethod
    def _length(self) -> int:
        """At which the baseline is read."""

    @abstractmethod
    def _job(self, point: Point) -> Timeable: ...

    @abstractmethod
    def _words(self) -> dict[str, Any]:
        """The verdict's `size`, `pace` and `detail`, and what else it is to say."""

    @abstractmethod
    def _excess(self) -> str:
        """In words, what the call needs of a memory that it does not fit."""

    @abstractmethod
    def _others(self, rate: Merit) -> list[Point]:
        """Points that fit and are worth a look."""

    @abstractmethod
    def _rate_of(self, point: Point) -> float:
        """Another point's `items_per_second`."""

    @abstractmethod
    def _own_json(self) -> dict[str, Any]: ...

    @property
    def size(self) -> int:
        return self.workload.length

    @property
    def rate_depends_on_data(self) -> bool:
        return self.point.rate_depends_on_data

    @property
    def overlapped(self) -> float:
        """The call's seconds if the user cuts it into the best number of jobs."""
        return self.steps.seconds

    @property
    def break_even(self) -> int | None:
        return None

    @cached_property
    def toggle_rate(self) -> float:
        return TYPICAL_TOGGLE_RATE

    # What follows for all of them.

    @cached_property
    def most_fcas(self) -> int:
        """At this fold."""
        most = self._search.most(self.point.fold)
        return most.fcas if most else 0

    @cached_property
    def fcas_within_margins(self) -> int:
        """The most, at this fold."""
        most = self._search.most_within_margins(self.point.fold)
        return most.fcas if most else 0

    @property
    def call_items_per_second(self) -> float:
        return self._items / self.steps.seconds

    def cpu_rates(self, timing: CpuRate) -> tuple[float, float]:
        """Items a second, on one core and on all."""
        items = self._items / self._length
        return timing.one_core * items, timing.all_cores * items

    @cached_property
    def cpu(self) -> CpuTime | None:
        baseline, length = self.baseline, self._length
        one_core, all_cores = baseline.seconds(length), baseline.all_cores_seconds(length)
        if not (one_core and all_cores):
            return None
        is_extrapolated = baseline.is_extrapolated(length)
        return CpuTime(one_core, all_cores, baseline.cores, is_extrapolated, baseline.left_to_numpy)

    @cached_property
    def roofline(self) -> Roofline:
        return roofline(self.work, self.device, self.board)

    @cached_property
    def time(self) -> Time:
        time = self._time(self.point)
        if self.point.fits:
            return time
        # It has more hardware than the device, but is given no more than the device's peak.
        return replace(time, execution=max(time.execution, self.roofline.compute))

    @cached_property
    def steps(self) -> Steps:
        return self._steps(self.point, self.time)

    @cached_property
    def verdict(self) -> Verdict:
        """On this point alone, which needs no search."""
        point = self.point
        folded = f" at fold {point.fold}" if point.fold > 1 else ""
        return Verdict(
            design=f"{point.name} with {fca_count(point.fcas)}{folded}",
            device=self.device.name,
            board=self.board.name if self.board else None,
            misfit=self._misfit(),
            steps=self.steps,
            pieces=round(self.time.pieces),
            shares_memory=bool(self.board and self.board.shares_memory),
            cpu=self.cpu,
            roofline=self.roofline,
            resident_roofline=resident_roofline(self.work, self.device, self.board),
            **self._words(),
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
        time = self._time(replace(self.point, known_mhz=mhz))
        return self.verdict.speedup_of(self._seconds(time))

    @property
    def program_speedup(self) -> float | None:
        """By Amdahl's law."""
        share, speedup = self.workload.share, self.verdict.speedup
        return None if share is None or speedup is None else 1 / (1 - share + share / speedup)

    @property
    def watts(self) -> float:
        return watts(self.point, self.toggle_rate)

    @cached_property
    def alternatives(self) -> list[Point]:
        """Where the link is the limit, none has more FCAs."""
        found = self._others(lambda each: 1 / self._seconds_of(each))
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
            "rate_depends_on_data": self.rate_depends_on_data,
            "size": self.size,
            "call_seconds": self.steps.seconds,
            "cpu_seconds": cpu and cpu.one_core,
            "cpu_all_cores_seconds": cpu and cpu.all_cores,
            "cpu_is_extrapolated": bool(cpu and cpu.is_extrapolated),
            "bound_seconds": self.roofline.seconds,
            "speedup": verdict.speedup,
            "speedup_all_cores": verdict.speedup_all_cores,
            "speedup_resident": verdict.resident_speedup,
            "speedup_counts_transfers": bool(self.board),
            "speedup_against": self.baseline.method_at(self._length),
            "watts": self.watts,
            "watts_is_validated": False,
            "bottleneck": self.bottleneck,
            "warnings": self.warnings,
            "verdict": verdict.as_json(short=True),
        }

    def as_json(self) -> dict[str, Any]:
        """All that `streamhw estimate --json` prints."""
        point, workload, cpu, time = self.point, self.workload, self.cpu, self.time
        verdict = self.full_verdict
        shared = {
            "verdict": verdict.as_json(),
            "design": point.name,
            "is_chain": self.kind == "chain",
            "is_program": self.kind == "program",
            "parts": {name: counts(cost) for name, cost in point.parts.items()},
            "system_parts": {name: counts(cost) for name, cost in point.system_parts.items()},
            "shares": point.shares,
            "unstalled_items_per_second": self.point.items_per_second,
            "cpu_items_per_second": self._cpu(),
            "board": self.board and self.board.as_json(),
            "share": workload.share,
            "call_fits": not verdict.misfit,
            "pieces": verdict.pieces,
            "fmax_limit": point.clock_limit[1] if point.mhz >= point.clock_limit[0] else None,
            "cautions": self.cautions,
            "cycles": round(time.cycles),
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
        return self.summary() | shared | self._own_json()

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

    def _time(self, point: Point) -> Time:
        return time_of(point, self._job(point), self.board)

    def _steps(self, point: Point, time: Time) -> Steps:
        fixed = time.host, self.workload.reconfiguration
        return Steps(time.link_in, time.execution, time.link_out, *fixed)

    def _seconds(self, time: Time) -> float:
        return time.seconds + self.workload.reconfiguration

    def _seconds_of(self, point: Point) -> float:
        return self._seconds(self._time(point))

    def _is_faster(self, point: Point) -> bool:
        return not self.point.fits or self._seconds_of(point) < self.steps.seconds / 1.1

    def _alternative(self, point: Point) -> Alternative:
        steps = self._steps(point, self._time(point))
        return Alternative(f"--fcas {point.fcas} --fold {point.fold}", steps)

    def _smaller_shell(self) -> str:
        """The way out, if only the shell keeps a kernel from fitting."""
        return ""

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
        return f"{self._excess()} of memory, and the board gives {scaled(room_of(self.board), 'B')}"

    def _fastest_resident(self) -> Alternative | None:
        def rate(point: Point) -> float:
            return 1 / self._alternative(point).steps.resident

        if self.cpu and self.verdict.resident_roofline.seconds >= self.cpu.one_core:
            return None
        found = self._others(rate)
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
            return time_of(point, self._job(point), point.board)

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
            "items_per_second": self._rate_of(point),
            "call_seconds": seconds,
            "gain": self.steps.seconds / seconds if self.point.fits else None,
            "scarcest": point.scarcest,
            "fill": point.fill,
            "speedup": self.cpu and self.cpu.one_core / seconds,
            "is_crowded": point.crowding > 1,
        }
        return data | {"text": _text("advice.txt", **data)}


class Estimate(BaseEstimate):
    """Of a kernel or a chain, on streams of the workload's length."""

    @property
    def kind(self) -> str:
        return "kernel" if isinstance(self.point.plan, Plan) else "chain"

    @cached_property
    def rates(self) -> Rates:
        return Rates.of(self.point, self.board)

    @property
    def items_per_second(self) -> float:
        """In an endless stream that is in the board's memory."""
        return min(
            self.rates.on_board,
            math.inf if self.point.fits else self._items / self.roofline.compute,
        )

    @cached_property
    def work(self) -> Work:
        return work_of(self.point.plan, self.workload.length)

    @cached_property
    def overlapped(self) -> float:
        """The call's seconds if the user cuts the stream into the best number of jobs.

        The driver's one thread then copies for one job while the FPGA runs another. Each job pays
        the fixed times, so the total falls with more of them and then rises.
        """
        plan, length, least = self.point.plan, self.workload.length, self.steps.seconds
        if isinstance(plan, Plan) and self.point.fits and not dependences(plan.graph).carried:
            for pieces in (1 << power for power in range(1, length.bit_length())):
                time = self._time_at(self.point, ceil_div(length, pieces))
                busier = max(time.seconds - time.execution, time.execution)
                if (total := self._seconds(time) + (pieces - 1) * busier) >= least:
                    break
                least = total
        return least

    @cached_property
    def break_even(self) -> int | None:
        """A length from which a call beats one core, or None if the longest does not."""
        if not self.verdict.speedup:
            return None

        def wins(length: int) -> bool:
            time = self._time_at(self.point, length)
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
        return "recurrence" if self.recurrence else self.point.first_to_run_out

    @cached_property
    def recurrence(self) -> IiLimit | None:
        """The one that slows it, or that it only just keeps up with, so that more FCAs wait."""
        point, counts = self.point, self._search.counts
        more = bisect_right(counts, point.fcas)
        in_turn = any(takes_lanes_in_turn(core.main) for core in point.cores)
        if point.limit or not in_turn or more == len(counts):
            return point.limit
        try:
            wider = self._search.at(counts[more], point.fold)
        except StreamhwError:
            return None
        return wider.limit if wider.items_per_cycle <= point.items_per_cycle else None

    @cached_property
    def toggle_rate(self) -> float:
        return fmean(toggle_rate(core.graph) for core in self.point.cores)

    @property
    def _items(self) -> int:
        return self.workload.length * self.point.planes

    def _time_at(self, point: Point, length: int) -> Time:
        return time_of(point, plain_job(point, length), self.board)

    def _steps(self, point: Point, time: Time) -> Steps:
        host = time.host
        if isinstance(job := plain_job(point, self.workload.length), ChainJob):
            host = time_of(point, ChainJob(job.commands), None).host
        fixed = host, self.workload.reconfiguration
        return Steps(time.link_in, time.execution, time.link_out, *fixed, time.host - host)

    def _smaller_shell(self) -> str:
        point, bus = self.point, BITSTREAM_BUS
        if point.has_shell or not replace(point, known_bus=bus).fits:
            return ""
        return (
            ". The bare core fits, and so does the smaller shell of package --bus-width "
            f"{bus.width} --address-bits {bus.address_bits} --in-flight {bus.in_flight}, "
            "which may be slower"
        )

    def _pace(self) -> tuple[str, str]:
        point, time, limit = self.point, self.time, self.recurrence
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

    @property
    def _length(self) -> int:
        return self.workload.length

    def _job(self, point: Point) -> Timeable:
        return plain_job(point, self._length)

    def _words(self) -> dict[str, Any]:
        pace, detail = self._pace()
        return {
            "size": counted(self._length, "element"),
            "pace": pace,
            "detail": detail,
            "assumption": self._assumption(),
            "overlapped": self.overlapped,
        }

    def _excess(self) -> str:
        size = scaled(self._length * self.point.traffic.per_element, "B")
        return f"this call cannot be cut up and needs {size}"

    def _others(self, rate: Merit) -> list[Point]:
        is_long = self.verdict.limit not in ("host", "overhead", "reconfiguration")
        folds = self._promising_folds if is_long and self.kind == "kernel" else ()
        return self._search.alternatives(self.point, rate, folds)

    @cached_property
    def _promising_folds(self) -> list[int]:
        """Those worth advising for an endless stream. They are kept: each takes long to plan."""
        point, plan = self.point, self.point.plan
        given = plan.target, self.device, point.board, self.board, point.fcas, point.fold
        key = digest(code_version(), graph_key(plan.graph), repr(given))

        def from_the_host(other: Point) -> float:
            rates = Rates.of(other, self.board)
            return 1 / (1 / rates.on_board + 1 / rates.link)

        if not (folds := load_record("folds", key)):
            found = (self._search.alternatives(point, by) for by in (from_the_host, self._rate_of))
            folds = sorted({point.fold, *(each.fold for points in found for each in points)})
            with suppress(ResourceError):
                store_record("folds", key, folds)
        return list(folds)

    def _rate_of(self, point: Point) -> float:
        return Rates.of(point, self.board).on_board

    def _own_json(self) -> dict[str, Any]:
        point, limit, tested = self.point, self.recurrence, calibration_of(self.device.family)
        data = {
            "fmax_validated_to_share": None,
            "recurrence": limit
            and {"reason": limit.reason, "source": limit.source and limit.source.short},
            "link_items_per_second": self.rates.link if self.board else None,
            "bytes_per_item": point.traffic.per_element / point.planes,
        }
        if self.kind == "chain":
            return data
        routed = tested.fullest if "mhz" in tested.ratios else None
        cycles = call_cycles(point.plan, self._length)
        return data | {"fmax_validated_to_share": routed, "cycles": cycles}


def estimate_text(data: dict[str, Any]) -> str:
    """The report of what `Estimate.as_json` gave."""
    return _text("estimate.txt", **data)


def comparison(estimates: Sequence[BaseEstimate]) -> str:
    """A table with a row for each device."""
    return _text(
        "comparison.txt",
        rows=[each.summary() | {"board": each.verdict.board} for each in estimates],
    )


def _text(template: str, /, **data: Any) -> str:
    return render(__package__, template, resource_names=RESOURCE_NAMES, **data)
