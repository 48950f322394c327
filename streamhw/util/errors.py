"""The errors that users see. The command line prints each without a traceback."""

import linecache
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SourceLine:
    """A line of the user's code."""

    file: str
    line: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    @property
    def short(self) -> str:
        """Without the directory, so that generated files do not depend on where they were built."""
        return f"{Path(self.file).name}:{self.line}"

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class StreamhwError(Exception):
    """A failure that the user can mend from its message alone."""


class InputError(StreamhwError, ValueError):
    """An option, argument or file that cannot be used."""


class LimitError(InputError, IndexError):
    """Values that NumPy takes but the hardware cannot, such as an index that would add a bin."""


class ToolError(StreamhwError):
    """An outside program is missing, or failed."""


class ResourceError(ToolError):
    """Memory or disk ran out, or the cache cannot be written. The same work may succeed later."""


class SimulationError(StreamhwError):
    """A simulated design hung or broke a rule of its bus, or its simulator stopped."""


class KernelError(StreamhwError):
    """A kernel that cannot be built right: what is wrong, where, and what to write instead."""

    def __init__(self, problem: str, source: SourceLine | None = None, instead: str = "") -> None:
        super().__init__(problem, source, instead)
        self.problem = problem
        self.source = source
        self.instead = instead

    def __str__(self) -> str:
        lines = [f"{self.source}: {self.problem}" if self.source else self.problem]
        if self.source and self.source.text:
            lines.append(f"    {self.source.text}")
        if self.instead:
            lines.append(f"Instead: {self.instead}")
        return "\n".join(lines)
