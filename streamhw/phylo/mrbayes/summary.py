"""What a run took, and would take on a board, as data and as text."""

from dataclasses import asdict
from typing import Any

from streamhw.estimate.chain_time import Usage
from streamhw.phylo.engine.projection import Projection
from streamhw.phylo.mrbayes.analysis import Forecast
from streamhw.phylo.mrbayes.comparison import Comparison
from streamhw.phylo.mrbayes.server import Server
from streamhw.util.wording import counted, fca_count, labelled, scaled, table, times

_KEEPING = {
    "all": "keeping all",
    "reused": "keeping those that are reused",
    "none": "recomputing from the tips",
}


def as_data(server: Server, forecast: Forecast | None) -> dict[str, Any]:
    usage = _usage(server)
    return {
        "backend": server.backend,
        "likelihoods": server.likelihoods,
        "beagle_calls": server.calls.total(),
        **asdict(usage),
        "bytes": usage.bus_bytes,
        "check": server.comparison and asdict(server.comparison),
        "projection": forecast and _forecast_data(forecast),
        "notices": server.notices,
    }


def as_text(server: Server, forecast: Forecast | None) -> str:
    usage = _usage(server)
    rows = [("computed by", engine.describe()) for engine in server.engines]
    work = f"{counted(usage.calls, 'kernel call')} for {counted(server.likelihoods, 'likelihood')}"
    rows.append(("calls", f"{work}, from {counted(server.calls.total(), 'BEAGLE call')}"))
    if usage.cycles:
        busy = usage.busy_cycles / usage.cycles
        moved = f"{usage.bus_bytes:,} over the bus, {usage.link_bytes:,} to and from the host"
        rows += [
            ("cycles", f"{usage.cycles:,}, with the FCAs busy in {busy:.0%} (simulated)"),
            ("bytes", f"{moved} (simulated)"),
        ]
    elif usage.calls:
        rows.append(("cycles, bytes", "not counted by the cpu back end"))
    if server.comparison:
        rows.append(("check", _verdict(server.comparison)))
    for states, projection in forecast.projections.items() if forecast else ():
        shared = forecast and len(forecast.projections) > 1
        rows += _board_rows(projection, f" for {states} states, as if alone" if shared else "")
    lines = labelled(rows) + (["", *_forecast_lines(forecast)] if forecast else [])
    notices = [f"notice: {notice}" for notice in server.notices]
    return "\n".join(lines + ([""] if notices else []) + notices)


def _usage(server: Server) -> Usage:
    return sum((engine.usage for engine in server.engines), Usage())


def _verdict(comparison: Comparison) -> str:
    if not comparison.calls:
        return "nothing to compare"
    outcome = (
        f"FAILED in {comparison.mismatches:,} of" if comparison.mismatches else "passed in all"
    )
    return (
        f"{outcome} {counted(comparison.calls, 'call')}: at most {comparison.largest_error:.2g}"
        f" from BEAGLE's double precision, {comparison.largest_share:.0%} of the tolerance"
    )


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


def _board_rows(projection: Projection, purpose: str) -> list[tuple[str, str]]:
    board = projection.board or "no board, so data moves for free (see --board)"
    fit = "" if projection.fits else ". It DOES NOT FIT"
    ways = ", ".join(
        f"{scaled(seconds, 's')} {_KEEPING[keep]}"
        for keep, seconds in projection.seconds_by_keep.items()
    )
    return [
        (
            "projected for",
            f"{projection.device} on {board}{purpose}: {fca_count(projection.fcas)},"
            f" fold {projection.fold}, {projection.mhz:.0f} MHz (modelled){fit}",
        ),
        ("nodes in memory", f"{ways} (modelled)"),
        ("limited by", projection.bottleneck),
    ]


def _forecast_lines(forecast: Forecast) -> list[str]:
    stock = forecast.stock

    def row(name: str, before: float, after: float) -> list[str]:
        return [name, scaled(before, "s"), scaled(after, "s"), times(before / after)]

    lines = table(
        [
            ["", "stock MrBayes", "on the board", "speedup"],
            ["", "(measured)", "(projected)", ""],
            row("likelihoods", stock.likelihood_seconds, forecast.likelihood_seconds),
            ["  the engine (modelled)", "", scaled(forecast.engine_seconds, "s"), ""],
            ["  our driver (measured)", "", scaled(forecast.driver_seconds, "s"), ""],
            row("left on the host", stock.host_seconds, stock.host_seconds),
            row("whole run", stock.seconds, forecast.seconds),
        ]
    )
    lines[-1] += f"  of at most {times(forecast.amdahl_limit)}, the Amdahl limit"
    return [*lines, "Stock MrBayes is mb with BEAGLE, on one core of this machine."]
