"""Stock MrBayes's time for a script, and how much of it the engine would take over."""

import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from socket import socket

from streamhw.phylo.mrbayes import libraries, wire
from streamhw.phylo.mrbayes.hosting import host
from streamhw.phylo.mrbayes.script import Script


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


def measure(script: Script, earlier: Path | None = None) -> Stock:
    """No file is changed. `earlier` is a folder of results that the script may continue from."""
    with tempfile.TemporaryDirectory(prefix="streamhw-") as scratch:
        times, out = Path(scratch, "times.json"), Path(scratch, "out")
        out.mkdir()
        for path in earlier.iterdir() if earlier else ():
            (out / path.name).symlink_to(path.absolute())
        host(script, libraries.stopwatch(), _Gate(), None, out, {"STREAMHW_TIMES": str(times)})
        return Stock(**json.loads(times.read_text()))


class _Gate:
    """Tells the stopwatch which instances to make."""

    def serve(self, connection: socket, accepts: Callable[[int], bool]) -> None:
        with connection.makefile("rb") as stream, suppress(ConnectionError):
            for _, (states,) in wire.calls(stream):
                status = wire.SUCCESS if accepts(states) else wire.DECLINED
                connection.sendall(wire.Answer(status).encoded())

    def notice(self, text: str) -> None:
        """The run on the engine gives the same ones."""
