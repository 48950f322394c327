"""Design-space sweeps: which FPGA, how many FCAs, and is it worth it?"""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

#: One value, several, or text such as "4,8" or "4:64:4".
_Numbers = float | str | Iterable[float | str] | None
_Names = str | PathLike[str] | Iterable[str | PathLike[str]] | None


def sweep(
    kernel: Callable[..., Any] | str,
    *,
    fcas: _Numbers = None,
    fold: _Numbers = None,
    format: Any = None,
    mhz: _Numbers = None,
    device: _Names = None,
    board: _Names = None,
    flush_subnormals: bool | None = None,
    fuse: bool | None = None,
    primitives: bool | None = None,
    dsps_per_multiplier: int | None = None,
    stages: int | None = None,
    schedule: str | None = None,
    objective: str | None = None,
    max_watts: float | None = None,
    max_error: float | None = None,
    min_throughput: float | None = None,
    size: float | None = None,
    inputs: str | PathLike[str] | Mapping[str, Any] | tuple[Any, ...] | None = None,
    confirm: int | None = None,
    timeout: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
) -> list[dict[str, Any]]:
    """Does what `streamhw sweep` does, and returns a row for each point, as pandas takes them.

    The keywords are the command's flags. `fcas`, `fold`, `format`, `mhz`, `device` and `board`
    each take a value, a list, or text such as "4:64:4". `max_watts`, `max_error`,
    `min_throughput` and `objective` choose the row whose `recommended` is true. With `out`, the
    results and the report go to that folder, and a later call goes on from them. A plain function
    needs `inputs`, as for `build`.

    >>> import streamhw
    >>> rows = streamhw.sweep("saxpy", fcas=[1, 8, 1000], board="kv260")
    >>> [(row["fcas"], row["status"], row["recommended"]) for row in rows]
    [(1, 'ok', False), (8, 'ok', True), (1000, 'does not fit', False)]
    """
    given = dict(locals())
    from streamhw.tools.sweeps.request import SETTINGS, Request
    from streamhw.tools.sweeps.study import KernelSweep

    study = KernelSweep(kernel, Request.of({name: given[name] for name in SETTINGS}, config))
    if out is None:
        study.run(None)
    else:
        from streamhw.tools.sweeps.report import run_and_report

        run_and_report(study, Path(out))
    return study.rows()
