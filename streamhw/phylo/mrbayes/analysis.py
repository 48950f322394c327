"""A whole analysis: the run on the engine, stock MrBayes's time, and the report of both."""

import json
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TextIO

from streamhw import InputError, ToolError, Usage
from streamhw.phylo.mrbayes.hosting import Answer, host, stopwatch
from streamhw.phylo.mrbayes.script import Script
from streamhw.phylo.mrbayes.supervisor import Supervisor
from streamhw.phylo.projection import Projection, project
from streamhw.util.programs import find_program
from streamhw.util.progress import working
from streamhw.util.rendering import render

#: Two runs with one seed part ways when rounding flips an acceptance, but do about as much work.
_LIKE_WORK = 0.2


@dataclass(frozen=True)
class Stock:
    """Processor time of `mb` on one core, with the real BEAGLE in the engine's place."""

    seconds: float
    #: From the first likelihood to the last: without reading the data, or the summaries.
    chain_seconds: float
    #: In the calls that the engine takes over, and in beagleUpdatePartials alone.
    likelihood_seconds: float
    partials_seconds: float
    likelihoods: int
    joins: int

    @property
    def host_seconds(self) -> float:
        return self.seconds - self.likelihood_seconds


@dataclass(frozen=True)
class Forecast:
    """The whole run on a board: MrBayes's own work, our driver and the engine, in turn."""

    stock: Stock
    #: Processor time, measured in this run.
    driver_seconds: float
    #: One for each engine, by its number of states.
    projections: dict[int, Projection]

    @property
    def engine_seconds(self) -> float:
        return sum(each.seconds for each in self.projections.values())

    @property
    def likelihood_seconds(self) -> float:
        return self.driver_seconds + self.engine_seconds

    @property
    def seconds(self) -> float:
        return self.stock.host_seconds + self.likelihood_seconds

    @property
    def amdahl_limit(self) -> float:
        """The speedup if likelihoods took no time."""
        return self.stock.seconds / self.stock.host_seconds


def analyse(
    script: Script,
    supervisor: Supervisor,
    screen: TextIO,
    out: Path | None = None,
    target: dict[str, Any] | None = None,
    recording: AbstractContextManager[Any] | None = None,
) -> Forecast | None:
    """`target` holds the options of `project`. Without it, stock MrBayes is not run."""
    find_program("mb")
    if out:
        try:
            out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot write into {out}: {error.strerror}") from error
    # A run that resumes replaces the files that both runs must start from.
    is_stock_first = target is not None and script.resumes
    stock = _timed(script, supervisor, out) if is_stock_first else None
    supervisor.times_driver = target is not None
    with recording or nullcontext():
        host(script, supervisor, screen, out)
    if not supervisor.calls:
        supervisor.notice(
            "MrBayes gave the engine no work. If the file has no `mcmc` command, add one with"
            " --commands 'mcmc ngen=1000'."
        )
    if target is None or not supervisor.engines:
        return None
    if not is_stock_first:
        stock = _timed(script, supervisor, out)
    if stock is None:
        return None
    if abs(stock.likelihoods - supervisor.likelihoods) > _LIKE_WORK * supervisor.likelihoods:
        supervisor.notice(
            f"Stock MrBayes computed {stock.likelihoods:,} likelihoods and this run"
            f" {supervisor.likelihoods:,}, so their times are for unlike amounts of work."
        )
    with working("Modelling the run on the board"):
        projections = {
            each.states: project(each.work, each.states, each.driver_seconds, **target)
            for each in supervisor.engines
        }
    driver = sum(each.driver_seconds[projections[each.states].keep] for each in supervisor.engines)
    return Forecast(stock, driver, projections)


def _timed(script: Script, supervisor: Supervisor, out: Path | None) -> Stock | None:
    """The user's results stand even if this fails."""
    try:
        with working("Timing stock MrBayes on the same file (--no-projection skips this)"):
            return measure(script, out)
    except ToolError as error:
        supervisor.notice(f"There is no projection. In the run that times it, {error}.")
        return None


def measure(script: Script, earlier: Path | None = None) -> Stock:
    """No file is changed. `earlier` is a folder of results that the script may continue from."""
    with tempfile.TemporaryDirectory(prefix="streamhw-") as scratch:
        times, out = Path(scratch, "times.json"), Path(scratch, "out")
        out.mkdir()
        for path in earlier.iterdir() if earlier else ():
            (out / path.name).symlink_to(path.absolute())
        host(script, _StopwatchService(), None, out, {"STREAMHW_TIMES": str(times)})
        return Stock(**json.loads(times.read_text()))


class _StopwatchService:
    """Tells the stopwatch which instances to make."""

    def library(self) -> Path:
        return stopwatch()

    def take(self, report: list[Any], accepts: Callable[[int], bool]) -> Answer:
        return [accepts(report[1])]

    def notice(self, text: str) -> None:
        """The run on the engine gives the same ones."""


def as_data(supervisor: Supervisor, forecast: Forecast | None) -> dict[str, Any]:
    usage = sum((engine.usage for engine in supervisor.engines), Usage())
    return {
        "backend": supervisor.backend,
        "computed_by": [engine.describe() for engine in supervisor.engines],
        "likelihoods": supervisor.likelihoods,
        "beagle_calls": supervisor.calls,
        **asdict(usage),
        "bytes": usage.bus_bytes,
        "check": supervisor.comparison and asdict(supervisor.comparison),
        "projection": forecast and _forecast_data(forecast),
        "notices": supervisor.notices,
    }


def as_text(data: dict[str, Any]) -> str:
    return render("streamhw.phylo", "mrbayes.txt", **data)


def _forecast_data(forecast: Forecast) -> dict[str, Any]:
    stock = forecast.stock
    return {
        "seconds": forecast.seconds,
        "engine_seconds": forecast.engine_seconds,
        "driver_seconds": forecast.driver_seconds,
        "host_seconds": stock.host_seconds,
        "stock_seconds": stock.seconds,
        "stock_likelihood_seconds": stock.likelihood_seconds,
        "speedup": stock.seconds / forecast.seconds,
        "likelihood_speedup": stock.likelihood_seconds / forecast.likelihood_seconds,
        "amdahl_limit": forecast.amdahl_limit,
        "engines": [{"states": n, **asdict(each)} for n, each in forecast.projections.items()],
        "source": "stock, host and driver seconds are measured; the engine's are modelled",
    }
