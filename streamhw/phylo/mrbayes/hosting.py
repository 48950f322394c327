"""One run of MrBayes, on a library of ours that sends its calls here."""

import os
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Protocol, TextIO

from streamhw.phylo.mrbayes.process import running
from streamhw.phylo.mrbayes.script import Script
from streamhw.phylo.mrbayes.transcript import Transcript
from streamhw.util.errors import ToolError

_GRACE_SECONDS = 2


class Service(Protocol):
    def serve(self, connection: socket.socket, accepts: Callable[[int], bool]) -> None:
        """Until MrBayes ends. `accepts` is asked, with its states, before an instance is made."""

    def notice(self, text: str) -> None: ...


def host(
    script: Script,
    library: Path,
    service: Service,
    screen: TextIO | None,
    out: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> None:
    """What MrBayes prints goes to `screen`, and its files to `out`, or where the script says.

    With no screen, MrBayes asks no questions.
    """
    for notice in script.notices:
        service.notice(notice)
    ours, theirs = socket.socketpair()
    mrbayes = running(
        script,
        library,
        {**(variables or {}), "STREAMHW_SOCKET": str(theirs.fileno())},
        out=out,
        turned_on=() if screen else ("autoclose", "nowarnings"),
        shared=[theirs.fileno()],
        stdin=None if screen and os.isatty(0) else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if screen else subprocess.DEVNULL,
    )
    with ours, theirs, mrbayes as process:
        theirs.close()
        assert process.stdout
        transcript = Transcript(process.stdout.fileno(), script.commands, screen, service.notice)
        relay = Thread(target=transcript.relay, daemon=True)
        relay.start()
        try:
            service.serve(ours, transcript.accepts)
            process.wait()
        except Exception:
            # The library finds the socket closed, and ends MrBayes with an error of its own.
            ours.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            raise
        finally:
            process.kill()
            relay.join()
    transcript.check()
    if (status := process.returncode) < 0:
        raise ToolError(f"MrBayes was ended by signal {-status} ({signal.strsignal(-status)})")
    if status:
        where = ": its message is above" if screen else ""
        raise ToolError(f"MrBayes stopped at an error in {script.path}{where}")
