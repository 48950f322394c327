"""Running Yosys and nextpnr: a native build if one is installed, else YoWASP's."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from streamhw.util.errors import ToolError
from streamhw.util.programs import check_ending, program_version
from streamhw.util.progress import working

#: Calls YoWASP's module, since its scripts are on the path only in an activated environment.
_LAUNCHER = "import sys, {0} as tool; sys.exit(tool.run_{1}(sys.argv[1:]))"


@dataclass(frozen=True)
class Tool:
    name: str
    command: tuple[str, ...]
    version: str
    #: Said with the progress of its work.
    remark: str = ""

    def run(self, arguments: Sequence[str], directory: Path, what: str, seconds: float) -> None:
        """Runs in `directory`, which is all that YoWASP's tools can see, and keeps a log there."""
        log = directory / f"{self.name}.log"
        with working(what + self.remark), log.open("wb") as output:
            try:
                status = subprocess.call(
                    [*self.command, *arguments],
                    cwd=directory,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    timeout=seconds,
                )
            except subprocess.TimeoutExpired:
                raise ToolError(f"{self.name} did not finish in {seconds:g} s") from None
        printed = log.read_text(encoding="utf-8", errors="replace")
        check_ending(self.name, status, printed, directory)


@cache
def find_tool(name: str, shipped_with: str | None = None) -> Tool:
    """`shipped_with` is the tool whose YoWASP package holds this one, if it has none itself."""
    if path := shutil.which(name):
        return Tool(name, (path,), program_version(path).strip().splitlines()[-1])
    package = f"yowasp-{shipped_with or name}"
    try:
        described = f"{package} {version(package)}"
    except PackageNotFoundError:
        raise ToolError(
            f"{name} is not installed. Install it with: pip install {package}"
        ) from None
    launcher = _LAUNCHER.format(package, name).replace("-", "_")
    command = (sys.executable, "-c", launcher)
    return Tool(name, command, described, f" ({name} also compiles itself at its first start)")
