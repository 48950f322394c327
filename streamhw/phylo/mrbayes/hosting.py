"""One run of `mb`, with a C library of ours loaded into it that reports here."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any, Protocol, TextIO, TypeAlias

from streamhw import InputError, ToolError
from streamhw.phylo.mrbayes.script import Script
from streamhw.phylo.mrbayes.transcript import Transcript
from streamhw.util.machine import shared_library
from streamhw.util.programs import find_program

_GRACE_SECONDS = 2
#: MrBayes holds a name in 100 bytes, and makes longer ones from it for its results.
_LONGEST_NAME = 75
_UNREADABLE = re.compile(r"[^A-Za-z0-9 _.,+=@#()~/-]")
_SOURCES = Path(__file__).with_name("native")
#: The words that the library waits for, if any.
Answer: TypeAlias = Sequence[bool | str | Path | None]


class Service(Protocol):
    def library(self) -> Path: ...

    def take(self, report: list[Any], accepts: Callable[[int], bool]) -> Answer:
        """`accepts` is asked, with its states, before an instance is made."""

    def notice(self, text: str) -> None: ...


def host(
    script: Script,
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
    library = service.library()
    ours, theirs = socket.socketpair()
    mrbayes = _running(script, library, variables or {}, theirs.fileno(), out, screen is not None)
    with ours, theirs, mrbayes as process:
        theirs.close()
        assert process.stdout
        transcript = Transcript(process.stdout.fileno(), script.commands, screen, service.notice)
        relay = Thread(target=transcript.relay, daemon=True)
        relay.start()
        try:
            _serve(ours, service, transcript.accepts)
            process.wait()
        except Exception:
            # The library finds the socket closed, and ends MrBayes.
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


def _serve(connection: socket.socket, service: Service, accepts: Callable[[int], bool]) -> None:
    """Until MrBayes ends, which may be in the middle of a line."""
    with connection.makefile("rb") as reports, suppress(ConnectionError):
        for line in reports:
            answer = service.take(json.loads(line), accepts) if line.endswith(b"\n") else ()
            # It may end halfway through an answer, and its last report then says why.
            with suppress(ConnectionError):
                for word in answer:
                    connection.sendall(os.fsencode("yes" if word is True else word or "") + b"\0")


@contextmanager
def _running(
    script: Script,
    library: Path,
    variables: Mapping[str, str],
    connection: int,
    out: Path | None,
    is_watched: bool,
) -> Iterator["subprocess.Popen[bytes]"]:
    """`library` comes before the real BEAGLE. The process never outlives the block."""
    program = find_program("mb")
    with ExitStack() as stack:

        def opened(path: Path) -> int:
            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            return descriptor

        # By descriptor, as LD_PRELOAD cannot name a path with a space, nor MrBayes a long one.
        preloaded = [opened(library), opened(_compiled("overlay.so", "overlay.c"))]
        folder = opened(script.path.parent)
        name = _name_for_mrbayes(script.path, folder)
        copies = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamhw-")))
        turned_on = () if is_watched else ("autoclose", "nowarnings")
        for path, text in script.copies(*turned_on).items():
            _write_copy(copies, Path(name) if path == script.path else path, text)
        environment = {
            **os.environ,
            **variables,
            "LD_PRELOAD": " ".join(f"/proc/self/fd/{each}" for each in preloaded),
            "STREAMHW_SOCKET": str(connection),
            "STREAMHW_COPIES": str(copies),
            **({"STREAMHW_OUT": str(out.absolute())} if out else {}),
        }
        process = subprocess.Popen(
            [program, f'"{name}"'],
            env=environment,
            pass_fds=[connection, *preloaded, folder],
            stdin=None if is_watched and os.isatty(0) else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if is_watched else subprocess.DEVNULL,
        )
        with process:
            try:
                yield process
            finally:
                process.kill()


def _name_for_mrbayes(path: Path, folder: int) -> str:
    for name in (str(path), os.path.relpath(path)):
        if len(name) <= _LONGEST_NAME and not _UNREADABLE.search(name):
            if os.path.exists(name) and path.samefile(name):  # noqa: PTH110
                return name
    name = f"/dev/fd/{folder}/{_UNREADABLE.sub('_', path.name)}"
    if len(name) > _LONGEST_NAME:
        raise InputError(f"the name {path.name} is too long for MrBayes: shorten it")
    return name


def _write_copy(copies: Path, path: Path, text: str) -> None:
    """As overlay.c finds it. Where the folder is missing, MrBayes will say so."""
    if path.parent.is_dir():
        folder = path.parent.stat()
        (copies / f"{folder.st_dev}-{folder.st_ino}-{path.name}").write_bytes(text.encode())


def stand_in(headers: Mapping[str, str]) -> Path:
    """`headers` are those of the chain's C driver."""
    units = "standin.c", "instance.c", "partition.c", "reference.c", "link.c"
    return _compiled("standin.so", *units, headers=headers)


def stopwatch() -> Path:
    return _compiled("stopwatch.so", "stopwatch.c", "link.c")


def _compiled(name: str, *files: str, headers: Mapping[str, str] | None = None) -> Path:
    paths = [*(_SOURCES / file for file in files), *sorted(_SOURCES.glob("*.h"))]
    sources = {**(headers or {}), **{path.name: path.read_text() for path in paths}}
    flags = ["-std=gnu11", "-O3", "-ldl", "-lm"]
    return shared_library("mrbayes", name, sources, ["cc"], flags)
