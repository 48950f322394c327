"""How long each device took for each kind of job, kept between runs, and the fit of its costs."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeAlias

from streamhw.tools.distribute.jobs import StageSpec
from streamhw.util.cache import cache_root, digest, locked, replace_file
from streamhw.util.errors import InputError
from streamhw.util.formats import HISTORY, NewerVersionError, convert, require
from streamhw.util.machine import machine_key
from streamhw.util.progress import log

#: Seconds to upload, to compute and to download.
Phases: TypeAlias = tuple[float, ...]
#: A batch's number of jobs, and its time.
Sample: TypeAlias = tuple[int, Phases]
#: A timing's weight beside the one after it.
_FADING = 0.75
_SAMPLES = 12
_KINDS_OF_JOB = 100
#: A device that was left out this often is timed afresh, in case it was only unlucky.
_RUNS_LEFT_OUT = 16


@dataclass(frozen=True)
class BatchCost:
    fixed: Phases
    per_job: Phases

    def phases(self, jobs: float) -> Phases:
        return tuple(f + p * jobs for f, p in zip(self.fixed, self.per_job, strict=True))

    def in_series(self) -> "BatchCost":
        """As one phase, for a device that does not overlap them."""
        return BatchCost((sum(self.fixed),), (sum(self.per_job),))


def fit(samples: Sequence[Sample]) -> BatchCost:
    """Least squares on timings, oldest first. One size alone is taken to have no fixed time."""
    weights = [_FADING**age for age in range(len(samples))][::-1]
    sizes = [jobs for jobs, _ in samples]
    lines = [_line(sizes, times, weights) for times in zip(*(p for _, p in samples), strict=True)]
    fixed, per_job = zip(*lines, strict=True)
    return BatchCost(fixed, per_job)


def _line(
    sizes: Sequence[int], times: Sequence[float], weights: Sequence[float]
) -> tuple[float, float]:
    total = sum(weights)
    size = sum(w * x for w, x in zip(weights, sizes, strict=True)) / total
    time = sum(w * y for w, y in zip(weights, times, strict=True)) / total
    # Between sizes this close, a slope would be mostly noise.
    if max(sizes) < 1.2 * min(sizes):
        return 0.0, time / size
    spread = sum(w * (x - size) ** 2 for w, x in zip(weights, sizes, strict=True))
    rise = sum(w * (x - size) * (y - time) for w, x, y in zip(weights, sizes, times, strict=True))
    slope = min(max(rise / spread, 0.0), time / size)
    return time - slope * size, slope


@dataclass(eq=False)
class Record:
    """One device on one kind of job."""

    work: str
    samples: list[Sample] = field(default_factory=list)
    #: With no samples: the seconds in which it did not finish its first batch.
    outrun: float = 0.0
    runs_left_out: int = 0

    def __post_init__(self) -> None:
        for jobs, phases in self.samples:
            require("a sample", [jobs, phases], jobs > 0 and len(phases) == 3, "jobs and 3 times")

    def add(self, jobs: int, phases: Phases) -> None:
        """Makes room at the cost of the commonest size, since a fit needs several sizes."""
        self.samples.append((jobs, phases))
        if len(self.samples) > _SAMPLES:
            scales = [size.bit_length() for size, _ in self.samples]
            del self.samples[scales.index(Counter(scales).most_common(1)[0][0])]

    def note_run(self, took_part: bool) -> None:
        self.runs_left_out = 0 if took_part else self.runs_left_out + 1
        if self.runs_left_out >= _RUNS_LEFT_OUT:
            self.samples, self.outrun, self.runs_left_out = [], 0.0, 0

    @property
    def jobs_per_second(self) -> float:
        """Counts the phases one after another. Zero if it has finished nothing."""
        seconds = sum(sum(phases) for _, phases in self.samples)
        return sum(jobs for jobs, _ in self.samples) / seconds if seconds else 0.0


Records = dict[str, dict[str, Record]]


def history_path() -> Path:
    """This machine's. It takes over a history from 0.1.0, which names no machine."""
    path = cache_root() / "runtime" / f"history-{machine_key()}.json"
    with suppress(OSError):
        if not path.exists():
            path.with_name("history.json").rename(path)
    return path


def forget(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot erase {path}: {error.strerror}") from error


class History:
    """Records by device and key. With no path they last only as long as this object."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._records = _read(path) if path else {}
        self._used: Records = {}

    def record(self, device: str, stage: StageSpec, method: str = "") -> Record:
        key = f"{stage.key or stage.name} {method}"
        work = f"{stage.name} ({method})" if method else stage.name
        record = self._records.setdefault(device, {}).setdefault(key, Record(work))
        self._used.setdefault(device, {})[key] = record
        return record

    def of(self, device: str) -> list[Record]:
        """The latest first."""
        records = self._records.get(device, {}).values()
        return [record for record in reversed(records) if record.samples or record.outrun]

    def save(self) -> None:
        """Keeps what other processes have saved meanwhile. A run is worth more than its history."""
        if not self._path:
            return
        try:
            with locked(self._path):
                records = _read(self._path, quietly=True)
                for device, used in self._used.items():
                    older = [
                        pair for pair in records.get(device, {}).items() if pair[0] not in used
                    ]
                    records[device] = dict([*older, *used.items()][-_KINDS_OF_JOB:])
                devices = asdict(_Stored(records))["devices"]
                content = {"devices": devices, "checksum": digest(json.dumps(devices))}
                replace_file(self._path, HISTORY.dumps(content))
        except (OSError, InputError) as error:
            log.warning("The devices' history was not saved: %s", error)


@dataclass
class _Stored:
    devices: Records
    #: 0.1.0 wrote none.
    checksum: str = ""


def _read(path: Path, quietly: bool = False) -> Records:
    try:
        data = HISTORY.load(dict, path) if os.path.exists(path) else {"devices": {}}  # noqa: PTH110
        stored = convert(_Stored, data)
        if stored.checksum and stored.checksum != digest(json.dumps(data["devices"])):
            raise InputError("it does not match its checksum")
        return stored.devices
    except NewerVersionError as error:
        raise InputError(f"{error}: upgrade streamhw, or run `streamhw devices --forget`") from None
    except InputError as error:
        if not quietly:
            log.warning("The history in %s cannot be read, and starts afresh: %s", path, error)
        return {}
