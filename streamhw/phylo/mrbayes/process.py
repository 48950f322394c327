"""Starting `mb` on a script, with our libraries loaded into it."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from streamhw.phylo.mrbayes import libraries
from streamhw.phylo.mrbayes.script import Script
from streamhw.util.errors import InputError
from streamhw.util.programs import find_program

#: MrBayes holds a name in 100 bytes, and makes longer ones from it for its results.
_LONGEST_NAME = 75
_UNREADABLE = re.compile(r"[^A-Za-z0-9 _.,+=@#()~/-]")


@contextmanager
def running(
    script: Script,
    library: Path,
    variables: Mapping[str, str],
    *,
    out: Path | None = None,
    turned_on: Sequence[str] = (),
    shared: Sequence[int] = (),
    **streams: Any,
) -> Iterator["subprocess.Popen[bytes]"]:
    """`library` comes before the real BEAGLE. The process never outlives the block."""
    program = find_program("mb")
    with ExitStack() as stack:

        def opened(path: Path) -> int:
            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            return descriptor

        # By descriptor, as LD_PRELOAD cannot name a path with a space, nor MrBayes a long one.
        preloaded = [opened(library), opened(libraries.overlay())]
        folder = opened(script.path.parent)
        name = _name_for_mrbayes(script.path, folder)
        copies = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamhw-")))
        for path, text in script.copies(*turned_on).items():
            _write_copy(copies, Path(name) if path == script.path else path, text)
        environment = {
            **os.environ,
            **variables,
            "LD_PRELOAD": " ".join(f"/proc/self/fd/{each}" for each in preloaded),
            "STREAMHW_COPIES": str(copies),
            **({"STREAMHW_OUT": str(out.absolute())} if out else {}),
        }
        descriptors = [*shared, *preloaded, folder]
        command = [program, f'"{name}"']
        process = subprocess.Popen(command, env=environment, pass_fds=descriptors, **streams)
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
