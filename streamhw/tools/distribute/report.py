"""What `streamhw run` and `streamhw devices` print as JSON."""

from pathlib import Path
from typing import Any

from streamhw.tools.distribute.devices import Inventory, status_of
from streamhw.tools.distribute.distributed import ProjectedRun
from streamhw.tools.distribute.history import History, Record, fit, history_path
from streamhw.tools.distribute.problems import NumpyComparison
from streamhw.tools.distribute.running import RunLog


def run_data(
    real: RunLog | None,
    comparison: NumpyComparison | None,
    projection: ProjectedRun | None,
    timeline: Path | None,
) -> dict[str, Any]:
    """The top level is the real run, if there was one."""
    main = real or (projection and projection.run)
    assert main
    return {
        **main.as_json(),
        "max_error": comparison and comparison.max_error,
        "passed": comparison and comparison.passed,
        "numpy_seconds": comparison and comparison.numpy_seconds,
        "projected": projection and projection.run.as_json() | {"alone_seconds": projection.alone},
        "timeline": timeline and str(timeline),
    }


def devices_data(found: Inventory) -> dict[str, Any]:
    history = History(history_path())
    devices = [
        {
            "name": device.name,
            "type": device.kind,
            "description": device.description,
            "status": status_of(device),
            "memory_bytes": device.memory,
            "overlaps_transfers": device.overlaps,
            "history": list(map(_summary, history.of(device.identity))),
        }
        for device in found.devices
    ]
    return {"devices": devices, "absent": found.absent, "history": str(history_path())}


def _summary(record: Record) -> dict[str, Any]:
    cost = fit(record.samples).in_series() if record.samples else None
    return {
        "work": record.work,
        "batches": len(record.samples),
        "seconds_per_job": cost and cost.per_job[0],
        "seconds_per_batch": cost and cost.fixed[0],
    }
