"""The estimate of one call of a program, beside the CPU's time for it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import takewhile
from typing import Any

from streamhw.compiler.program.plan import ProgramPlan
from streamhw.estimate import host
from streamhw.estimate.baseline import Baseline
from streamhw.estimate.memory import MemoryPath
from streamhw.estimate.model import BaseEstimate, UseCase
from streamhw.estimate.point import Point
from streamhw.estimate.program.point import memory_latency_cycles
from streamhw.estimate.program.stencils import BlockedCourse
from streamhw.estimate.program.timing import Profile, profile_of
from streamhw.estimate.program.work import footprint_of, work_of
from streamhw.estimate.program_baseline import ONE_CALL
from streamhw.estimate.roofline import Work
from streamhw.estimate.search import Merit, Search
from streamhw.estimate.time import Cycles
from streamhw.estimate.verdict import CpuTime
from streamhw.ir.program.statements import Program
from streamhw.util.errors import SourceLine
from streamhw.util.wording import scaled

#: What can limit a line, in words.
REASONS = {
    "compute": "the FCAs' rate",
    "memory": "the memory's bandwidth",
    "one lane": "work that only one FCA can do",
    "recurrence": "steps that each wait for the one before",
    "single elements": "elements that are fetched or stored one by one",
    "short rows": "rows that are too short for whole bursts or sums",
    "small products": "matrix products too small to keep the systolic array full",
    "halos": "a stencil's borders, and filling and emptying its pipeline",
    "start-up": "the wait for memory as each pass over an array starts and ends",
    "scalar accesses": "single loads and stores, each of which waits for the memory",
    "scalars": "scalar work and loop control",
}
#: Another design is advised if it is so much faster, or as fast and so much smaller.
_FASTER, _AS_FAST, _SMALLER = 1.15, 0.97, 1.3


class ProgramJob:
    """One call, from the host's arrays and back. It serves every design of the program."""

    def __init__(self, program: Program, plan: ProgramPlan, arguments: Mapping[str, Any]) -> None:
        """`program` has been through the passes, and `plan` is any of its plans."""
        self.course = BlockedCourse(program, arguments)
        self.footprint = footprint_of(plan, self.course, arguments)
        self.work, self.items = work_of(self.course)
        self._profiles: dict[tuple[ProgramPlan, MemoryPath], Profile] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_profiles": {}}

    def profile(self, plan: ProgramPlan, path: MemoryPath) -> Profile:
        if (plan, path) not in self._profiles:
            self._profiles[plan, path] = profile_of(plan, self.course, path)
        return self._profiles[plan, path]

    def cycles(self, point: Point, latency: int | None = None) -> int:
        """As a simulation counts them: with a memory that keeps up, by default at the board's."""
        latency = latency or memory_latency_cycles(point)
        path = MemoryPath(point.bus, point.bus.word_bytes, math.inf, 1, latency)
        return round(self.profile(point.plan, path).cycles)

    def timed(self, point: Point, path: MemoryPath, room: float) -> tuple[int | None, Cycles]:
        found, own = self.profile(point.plan, path), self.footprint
        driver = host.program_seconds(own.buffers, len(point.plan.hosted))
        moving = found.bus_bytes / min(
            path.channel_bytes, 2 * path.port_bytes * (path.bus.masters or 1)
        )
        cycles = Cycles(
            found.cycles, found.compute, moving, found.bus_bytes, own.sent, own.fetched, driver
        )
        return 1 if own.arrays + own.temporaries <= room else None, cycles


class ProgramEstimate(BaseEstimate):
    """An item is one innermost step. The workload's length is not used."""

    kind = "program"
    #: What the call is on, in words.
    inputs = "these inputs"

    def __init__(
        self,
        point: Point,
        search: Search,
        baseline: Baseline,
        job: ProgramJob,
        workload: UseCase | None = None,
        search_on: Callable[[str], Search] | None = None,
    ) -> None:
        super().__init__(point, search, baseline, workload, search_on)
        self.job = job

    @property
    def work(self) -> Work:
        return self.job.work

    @property
    def size(self) -> int:
        return round(self.job.items)

    @property
    def rate_depends_on_data(self) -> bool:
        return self.job.course.depends_on_data

    @cached_property
    def most_fcas(self) -> int:
        """The greatest power of two at this fold, or its own count if that is more."""
        most = self._search.most(self.point.fold)
        return max(most.fcas if most else 0, self.point.fcas * self.point.fits)

    @cached_property
    def cpu(self) -> CpuTime | None:
        return super().cpu if self.job.course.is_finished else None

    @property
    def items_per_second(self) -> float:
        """Over this call, with its data in the board's memory."""
        return self._items / self.time.execution if self.time.execution else 0

    @cached_property
    def profile(self) -> Profile:
        """On the board."""
        point = self.point
        return self.job.profile(point.plan, MemoryPath.of(point.bus, point.mhz, self.board))

    @property
    def bottleneck(self) -> str:
        """One of the `REASONS`, with the scarcest resource for "compute"; or "link"."""
        limit = "link" if self.verdict.limit == "link" else self.verdict.pace
        return limit if self.point.fits and limit != "compute" else self.point.first_to_run_out

    @property
    def lines(self) -> list[dict[str, Any]]:
        """Where the run's time goes, from the longest."""
        found = [self._line(*each) for each in self.profile.lines.items() if each[1].total()]
        return sorted(found, key=lambda line: -line["seconds"])

    def _line(self, source: SourceLine | None, limits: Counter[str]) -> dict[str, Any]:
        share, ranked = limits.total() / self.profile.cycles, (+limits).most_common()
        return {
            "source": source.short if source else self.point.name,
            "text": source.text if source else "",
            "seconds": share * self.time.execution,
            "share": share,
            "limit": ranked[0][0],
            "reason": REASONS[ranked[0][0]],
            "limits": {name: cycles / limits.total() for name, cycles in ranked},
        }

    @property
    def _items(self) -> float:
        return max(1, self.job.items)

    @property
    def _length(self) -> int:
        return ONE_CALL

    def _job(self, point: Point) -> ProgramJob:
        return self.job

    def _words(self) -> dict[str, Any]:
        profile = self.profile
        ((pace, cycles),) = profile.limits.most_common(1)
        worst = max(profile.lines, key=lambda source: profile.lines[source][pace])
        detail = f"{cycles / profile.cycles:.0%} of the run"
        detail += f", above all at {worst.short}" if worst else ""
        return {
            "size": self.inputs,
            "pace": pace,
            "detail": detail if pace in ("compute", "memory") else f"{REASONS[pace]}: {detail}",
            "remark": " ".join(self._remarks()),
            "is_whole": self.job.course.is_finished,
        }

    def _remarks(self) -> Iterator[str]:
        course = self.job.course
        if course.error:
            yield f"On these inputs it raises {course.error.splitlines()[0].rstrip('.')}."
            yield "Give the inputs of a call that succeeds."
        elif not course.is_finished:
            yield (
                f"On these inputs it had not ended after the work of {course.most_trips:,} trips "
                "of a loop. Check that its loops end, or give the inputs of a shorter call."
            )
        elif course.depends_on_data:
            arrays = ", ".join(course.deciding_arrays) or "its own arrays"
            yield (
                f"Its control depends on the values in {arrays}, so "
                "the FPGA's time is for these inputs, and others of their size may differ."
            )
        for source, share in course.extrapolated.items():
            place = f" at {source.short}" if source else ""
            yield f"The loop{place} is extrapolated from the first {share:.2%} of its trips."

    def _excess(self) -> str:
        own = self.job.footprint
        return f"its arrays and temporaries need {scaled(own.arrays + own.temporaries, 'B')}"

    def _others(self, rate: Merit) -> list[Point]:
        """Each costs a plan, so it doubles or halves one option for as long as that pays."""
        search, own = self._search, self.point
        if not self.job.course.is_finished:
            return []
        start = own if own.fits else search.at(own.fcas, "auto")
        while not start.fits and start.fcas > 1:
            start = search.at(start.fcas // 2, "auto")
        if not start.fits:
            return []

        def climb(point: Point, moves: Any, is_better: Callable[[Point, Point], bool]) -> Point:
            while better := next((e for e in moves(point) if is_better(e, point)), None):
                point = better
            return point

        def larger(point: Point) -> Iterator[Point]:
            yield from (search.at(point.fcas, fold) for fold in {1, point.fold // 2} if fold)
            # Twice as many may gain nothing where the bus is what waits, so it tries four times.
            counts = [n for n in search.counts if n > point.fcas][:2]
            yield from takewhile(lambda e: e.fits, (search.at(n, point.fold) for n in counts))

        def smaller(point: Point) -> Iterator[Point]:
            yield from (search.at(n, point.fold) for n in [point.fcas // 2] if n)
            deeper = [fold for fold in search.folds if fold >= 2 * point.fold][:1]
            yield from (search.at(point.fcas, fold) for fold in deeper)

        fastest = climb(
            start, larger, lambda new, old: new.crowding <= 1 and rate(new) > _FASTER * rate(old)
        )
        smallest = climb(
            start,
            smaller,
            lambda new, old: new.fill < old.fill and rate(new) > _AS_FAST * rate(start),
        )
        found = [start, fastest] + [smallest] * (smallest.fill * _SMALLER < start.fill)
        return list({id(each): each for each in found if each is not own}.values())

    def _rate_of(self, point: Point) -> float:
        return self._items / self._time(point).execution

    def _own_json(self) -> dict[str, Any]:
        job, own, lines = self.job, self.job.footprint, self.lines
        carried = next((each for each in lines if each["limit"] == "recurrence"), None)
        link = self.time.link_in + self.time.link_out
        room = host.room_of(self.board)
        return {
            "cycles": job.cycles(self.point),
            "board_cycles": round(self.time.cycles),
            "memory_latency_cycles": memory_latency_cycles(self.point),
            "fmax_validated_to_share": None,
            "recurrence": carried and {key: carried[key] for key in ("reason", "source")},
            "link_items_per_second": self._items / link if link else None,
            "bytes_per_item": self.time.bus_bytes / self._items,
            "memory": {
                "bytes": own.arrays + own.temporaries,
                "temporary_bytes": own.temporaries,
                "room": room if room < math.inf else None,
                "fits": self.time.fits_memory,
            },
            "control": {
                "depends_on_data": job.course.depends_on_data,
                "depends_on": job.course.deciding_arrays,
                "is_finished": job.course.is_finished,
                "is_extrapolated": bool(job.course.extrapolated),
            },
            "lines": lines,
        }
