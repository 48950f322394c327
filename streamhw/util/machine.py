"""This machine: what tells it from others, its caches, and C libraries compiled for it."""

import math
import os
import platform
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.util.cache import cached_directory, digest
from streamhw.util.errors import ResourceError, ToolError
from streamhw.util.programs import compiler_version, package_versions, run_program

_CACHE_LINE = 64
_PAGE = 4096
#: For a system that does not say.
_USUAL_CACHE_BYTES = 32 << 20


@cache
def processor_name() -> str:
    named = re.search(r"model name[ \t:]*(.*)", _system_file("/proc/cpuinfo"))
    return named[1].strip(" \t:") if named else platform.processor() or platform.machine()


@cache
def instruction_set() -> str:
    """What `-march=native` sees. A hypervisor may give unlike processors one name."""
    described = _system_file("/proc/cpuinfo").partition("\n\n")[0]
    facts = re.findall(r"(?m)^(?:cpu family|model|flags|Features|CPU part|isa)\s*:.*", described)
    return f"{processor_name()} {facts or np.show_config('dicts').get('SIMD Extensions')}"


def machine_key() -> str:
    """For timings. Differs between machines that share a home folder, even if they are alike."""
    installation = _system_file("/etc/machine-id")
    software = package_versions("numpy", "scipy")
    return digest(installation, platform.node(), platform.release(), instruction_set(), software)


def _system_file(path: str) -> str:
    """Empty on a system that has none."""
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def compiler_command() -> list[str]:
    return os.environ.get("CC", "").split() or ["cc"]


def shared_library(
    kind: str,
    name: str,
    sources: Mapping[str, str],
    compiler: Sequence[str],
    *flags: Sequence[str],
) -> Path:
    """The library `name`, compiled once from texts by file name, and kept in the cache's `kind`.

    Each list of flags is tried in turn, until one compiles. Raises ToolError if none does.
    """

    def build(entry: Path) -> None:
        for file, text in sources.items():
            (entry / file).write_text(text, encoding="utf-8")
        units = [file for file in sources if not file.endswith(".h")]
        for each in flags:
            try:
                run_program([*compiler, "-shared", "-fPIC", *units, "-o", name, *each], entry)
                return
            except ToolError as error:
                # A lack of memory or disk must not leave slower code in the cache.
                if each is flags[-1] or isinstance(error, ResourceError):
                    raise

    command = [*compiler, *(" ".join(each) for each in flags)]
    processor = instruction_set() if any("-march=native" in each for each in flags) else ""
    key = digest(name, compiler_version(*compiler), processor, *command, *sources.values())
    return cached_directory(kind, key, build) / name


def core_count() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def aligned_zeros(
    shape: tuple[int, ...], dtype: np.dtype[Any], is_input: bool, before: int = 0
) -> NDArray[Any]:
    """Starts on a cache line, with room for so many more rows `before` the first.

    Inputs start half a page from the rest: a load waits for a store to its place in another page.
    """
    size, room = (dtype.itemsize * rows * math.prod(shape[1:]) for rows in (shape[0], before))
    boundary = _PAGE if size >= _PAGE else _CACHE_LINE
    raw = np.zeros(room + boundary + size, np.uint8)
    start = room + (is_input * _PAGE // 2 - raw.ctypes.data - room) % boundary
    return raw[start : start + size].view(dtype).reshape(shape)


@cache
def cache_bytes() -> int:
    """What the last level of cache holds, in all its copies that this process may use."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    copies = {}
    for core in cores:
        if levels := sorted(Path(f"/sys/devices/system/cpu/cpu{core}/cache").glob("index*")):
            size = re.match(r"(\d+)K", _system_file(f"{levels[-1]}/size"))
            copies[_system_file(f"{levels[-1]}/shared_cpu_list")] = (
                int(size[1]) << 10 if size else 0
            )
    return sum(copies.values()) or _USUAL_CACHE_BYTES
