"""Design-space sweeps: which FPGA, how many FCAs, and is it worth it?"""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamhw.frontend import Kernel


def sweep(
    kernel: "Kernel | str",
    *,
    out: str | PathLike[str] | None = None,
    config: str | PathLike[str] | None = None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Does what `streamhw sweep` does, and returns a row for each point, as pandas takes them.

    The settings are the command's flags. `fcas`, `fold`, `format`, `mhz`, `device` and `board`
    each take a value, a list, or text such as "4:64:4". `max_watts`, `max_error`,
    `min_throughput` and `objective` choose the row whose `recommended` is true. With `out`, the
    results and the report go to that folder, and a later call goes on from them.
    """
    from streamhw.tools.sweeps.request import Request
    from streamhw.tools.sweeps.study import Study

    study = Study(kernel, Request.of(settings, config))
    if out is None:
        study.run(None)
    else:
        from streamhw.tools.sweeps.report import run_and_report

        run_and_report(study, Path(out))
    return study.rows()
