"""The small C libraries that MrBayes loads, each compiled when it is first needed."""

from pathlib import Path

from streamhw.util.cache import cached_directory, digest
from streamhw.util.programs import compiler_version, run_program

BEAGLE = "libhmsbeagle.so.1"
_SOURCES = Path(__file__).with_name("native")
_FLAGS = ("-O1", "-shared", "-fPIC")


def stand_in() -> Path:
    return _compiled(BEAGLE, "standin.c", "wire.c")


def overlay() -> Path:
    return _compiled("overlay.so", "overlay.c")


def stopwatch() -> Path:
    return _compiled("stopwatch.so", "stopwatch.c", "wire.c")


def _compiled(name: str, *files: str) -> Path:
    sources = [_SOURCES / file for file in files]
    texts = [path.read_text() for path in (*sources, *sorted(_SOURCES.glob("*.h")))]

    def build(entry: Path) -> None:
        run_program(["cc", *_FLAGS, f"-Wl,-soname,{name}", "-o", entry / name, *sources, "-ldl"])

    key = digest(name, compiler_version("cc"), *_FLAGS, *texts)
    return cached_directory("mrbayes", key, build) / name
