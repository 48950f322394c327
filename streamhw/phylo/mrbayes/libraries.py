"""The small C libraries that MrBayes loads, each compiled when it is first needed."""

from pathlib import Path

from streamhw.util.machine import shared_library

BEAGLE = "libhmsbeagle.so.1"
_SOURCES = Path(__file__).with_name("native")


def stand_in() -> Path:
    return _compiled(BEAGLE, "standin.c", "wire.c")


def overlay() -> Path:
    return _compiled("overlay.so", "overlay.c")


def stopwatch() -> Path:
    return _compiled("stopwatch.so", "stopwatch.c", "wire.c")


def _compiled(name: str, *files: str) -> Path:
    paths = [*(_SOURCES / file for file in files), *sorted(_SOURCES.glob("*.h"))]
    sources = {path.name: path.read_text() for path in paths}
    return shared_library("mrbayes", name, sources, ["cc"], ["-O1", f"-Wl,-soname,{name}", "-ldl"])
