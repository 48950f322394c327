"""What a run took, and would take on a board, as data and as text."""

from dataclasses import asdict
from typing import Any

from streamhw import Usage
from streamhw.phylo.mrbayes.analysis import Forecast
from streamhw.phylo.mrbayes.server import Server
from streamhw.util.rendering import render


def as_data(server: Server, forecast: Forecast | None) -> dict[str, Any]:
    usage = sum((engine.usage for engine in server.engines), Usage())
    return {
        "backend": server.backend,
        "computed_by": [engine.describe() for engine in server.engines],
        "likelihoods": server.likelihoods,
        "beagle_calls": server.calls.total(),
        **asdict(usage),
        "bytes": usage.bus_bytes,
        "check": server.comparison and asdict(server.comparison),
        "projection": forecast and _forecast_data(forecast),
        "notices": server.notices,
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
