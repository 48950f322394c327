"""The two compiled libraries: the system, built once, and the model of each design."""

import ctypes
import os
import weakref
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path

from streamhw.sim.verilator import verilated
from streamhw.util.cache import cached_directory, digest
from streamhw.util.programs import compiler_version, run_program
from streamhw.util.progress import working

POINTER, COUNT, STATUS = ctypes.c_void_p, ctypes.c_uint64, ctypes.c_int64

_SYSTEM_SOURCES = "system.cpp bus.h competitor.h dram.h port.h store.h streams.h".split()
#: Without fused arithmetic, every processor counts the same cycles.
_SYSTEM_FLAGS = "-std=c++17 -O2 -ffp-contract=off -fPIC -shared -fvisibility=hidden".split()
_SYSTEM_FUNCTIONS = {
    "open": (POINTER, POINTER, POINTER, COUNT, COUNT),
    "close": (None, POINTER),
    "add_master": (None, POINTER, POINTER),
    "add_competitor": (None, POINTER, POINTER, POINTER, POINTER),
    "add_stream": (None, POINTER, POINTER),
    "begin_packet": (None, POINTER, COUNT, POINTER, COUNT),
    "packet_bytes": (COUNT, POINTER, COUNT),
    "map": (None, POINTER, COUNT, POINTER, COUNT),
    "fail": (None, POINTER, COUNT, COUNT),
    "read": (STATUS, POINTER, COUNT),
    "write": (STATUS, POINTER, COUNT, COUNT),
    "write_words": (STATUS, POINTER, COUNT, POINTER, COUNT),
    "run": (STATUS, POINTER, COUNT, COUNT),
    "cycles": (COUNT, POINTER),
    "violation": (ctypes.c_char_p, POINTER),
    "count": (None, POINTER, POINTER),
}


class Port(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("value", POINTER), ("bytes", COUNT), ("bits", COUNT))


class Model:
    """One instance of a design, with its `ports` by name."""

    def __init__(
        self, verilog: str, top: str, blocks: tuple[str, ...], waveform: Path | None
    ) -> None:
        library = _model_library(verilog, top, blocks, trace=waveform is not None)
        self.handle = POINTER(library.model_open(os.fsencode(waveform) if waveform else None))
        self.evaluate = ctypes.cast(library.model_evaluate, POINTER)
        self.close = weakref.finalize(self, library.model_close, self.handle)
        self.ports: dict[str, Port] = {}
        for port in library.model_ports(self.handle):
            if port.name is None:
                break
            # Verilator puts this before a name that some C++ compilers reserve: `interrupt`.
            self.ports[port.name.decode().removeprefix("__SYM__")] = port


@cache
def system_library() -> ctypes.CDLL:
    sources = {name: _source(name) for name in _SYSTEM_SOURCES}

    def build(entry: Path) -> None:
        for name, text in sources.items():
            (entry / name).write_text(text, encoding="utf-8")
        with working("Compiling the memory model"):
            run_program(["g++", *_SYSTEM_FLAGS, "system.cpp", "-o", "system.so"], entry)

    key = digest(compiler_version("g++"), *_SYSTEM_FLAGS, *sources.values())
    library = ctypes.CDLL(str(cached_directory("systems", key, build) / "system.so"))
    for name, (result, *arguments) in _SYSTEM_FUNCTIONS.items():
        function = getattr(library, f"system_{name}")
        function.restype, function.argtypes = result, arguments
    return library


@lru_cache(maxsize=16)
def _model_library(verilog: str, top: str, blocks: tuple[str, ...], trace: bool) -> ctypes.CDLL:
    # Hidden, so that several designs in one process do not share Verilator's globals.
    options = ["-CFLAGS", "-fvisibility=hidden -I..", "-LDFLAGS", "-shared"]
    sources = {"model.cpp": _source("model.cpp")}
    library = ctypes.CDLL(str(verilated(verilog, top, blocks, sources, options, trace)))
    library.model_open.restype = POINTER
    library.model_ports.restype = ctypes.POINTER(Port)
    return library


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
