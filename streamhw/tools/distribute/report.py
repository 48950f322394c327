"""What `streamhw run` and `streamhw devices` say."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamhw.tools.distribute.devices import Inventory, status_of
from streamhw.tools.distribute.distributed import ProjectedRun
from streamhw.tools.distribute.history import History, Record, fit, history_path
from streamhw.tools.distribute.problems import Experiment, NumpyComparison
from streamhw.tools.distribute.running import RunLog
from streamhw.util.rendering import render


@dataclass(frozen=True)
class RunReport:
    problem: Experiment
    real: RunLog | None
    comparison: NumpyComparison | None
    projection: ProjectedRun | None
    timeline: Path | None

    def as_json(self) -> dict[str, Any]:
        """The top level is the real run, if there was one."""
        comparison, projection = self.comparison, self.projection
        main = self.real or (projection and projection.run)
        assert main
        return {
            **main.as_json(),
            "max_error": comparison and comparison.max_error,
            "passed": comparison and comparison.passed,
            "numpy_seconds": comparison and comparison.numpy_seconds,
            "projected": projection
            and projection.run.as_json() | {"alone_seconds": projection.alone},
            "timeline": self.timeline and str(self.timeline),
        }

    def __str__(self) -> str:
        return render(__package__, "run.txt", **vars(self))


@dataclass(frozen=True)
class DeviceReport:
    found: Inventory
    history: History

    def as_json(self) -> dict[str, Any]:
        devices = [
            {
                "name": device.name,
                "type": device.kind,
                "description": device.description,
                "status": status_of(device),
                "memory_bytes": device.memory,
                "overlaps_transfers": device.overlaps,
                "history": list(map(_summary, self.history.of(device.identity))),
            }
            for device in self.found.devices
        ]
        return {"devices": devices, "absent": self.found.absent, "history": str(history_path())}

    def __str__(self) -> str:
        return render(__package__, "devices.txt", **self.as_json())


def _summary(record: Record) -> dict[str, Any]:
    cost = fit(record.samples).in_series() if record.samples else None
    return {
        "work": record.work,
        "batches": len(record.samples),
        "seconds_per_job": cost and cost.per_job[0],
        "seconds_per_batch": cost and cost.fixed[0],
    }
