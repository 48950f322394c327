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
    """A failure that the user can mend from its message alone. The base of streamhw's errors.

    >>> import streamhw
    >>> try:
    ...     streamhw.build(print)
    ... except streamhw.StreamhwError as error:
    ...     print(error)
    'print' is not a kernel: ...
    """


class InputError(StreamhwError, ValueError):
    """An option, argument or file that cannot be used. It is a `ValueError` too.

    >>> import streamhw
    >>> from streamhw.designs.saxpy import saxpy
    >>> streamhw.build(saxpy, device="lfe5u85f")
    Traceback (most recent call last):
    streamhw.util.errors.InputError: unknown device 'lfe5u85f'. Did you mean lfe5u-85f? ...
    """


class LimitError(InputError, IndexError):
    """Values that NumPy takes but the hardware cannot, such as an index that would add a bin."""


class FixedPointOverflow(StreamhwError, OverflowError):
    """A result of a call depends on a value that its fixed-point format cannot hold."""


class ToolError(StreamhwError):
    """An outside program is missing, or failed.

    >>> from streamhw.util.programs import run_program
    >>> run_program(["false"])
    Traceback (most recent call last):
    streamhw.util.errors.ToolError: false failed with status 1:...
    """


class ResourceError(ToolError):
    """Memory or disk ran out, or the cache cannot be written. The same work may succeed later."""


class SimulationError(StreamhwError):
    """A simulated design hung or broke a rule of its bus, or its simulator stopped."""


class KernelError(StreamhwError):
    """A kernel that cannot be built right: what is wrong, where, and what to write instead.

    >>> import numpy as np, streamhw
    >>> @streamhw.kernel(x=streamhw.Stream(np.float32))
    ... def rectified(x):
    ...     return x if x > 0 else 0
    >>> try:
    ...     streamhw.build(rectified)
    ... except streamhw.KernelError as error:
    ...     print(error.source.line, "np.where" in error.instead)
    3 True
    """

    #: It is not about what one pass can do, so the kernel is not tried as a program.
    is_final = False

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
