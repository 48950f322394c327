"""Loads C++ into this process: a Verilated design, and the testbenches that drive its ports.

A testbench reaches a design through pointers alone, so it is compiled once for all designs.
"""

import ctypes
import os
import weakref
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import count
from pathlib import Path

from streamhw.sim.verilator import cpp_sources, verilated
from streamhw.util.machine import shared_library
from streamhw.util.progress import working

POINTER, COUNT = ctypes.c_void_p, ctypes.c_uint64

#: Without fused arithmetic, every processor counts the same cycles.
_FLAGS = "-std=c++17 -O2 -ffp-contract=off -fvisibility=hidden".split()
#: As in export.h.
_NO_MEMORY = -(1 << 63)
_HEADERS = {
    "core": (),
    "system": ("bus.h", "competitor.h", "dram.h", "port.h", "store.h", "streams.h"),
}
#: The arguments of each library's functions. All return a signed number of 64 bits.
_FUNCTIONS: Mapping[str, Mapping[str, Sequence[type]]] = {
    "model": {
        "open": (),
        "close": (POINTER,),
        "ports": (POINTER,),
        "record": (POINTER, ctypes.c_char_p),
    },
    "core": {
        "open": (POINTER, POINTER, POINTER, POINTER),
        "close": (POINTER,),
        "add_channel": (POINTER, POINTER, POINTER),
        "add_field": (POINTER, POINTER, COUNT, COUNT),
        "start": (POINTER, POINTER),
        "run": (POINTER, COUNT),
        "cycles": (POINTER,),
        "record": (POINTER, COUNT, POINTER),
    },
    "system": {
        "open": (POINTER, POINTER, COUNT, COUNT),
        "close": (POINTER,),
        "add_master": (POINTER, POINTER),
        "add_competitor": (POINTER, POINTER, POINTER, POINTER),
        "add_stream": (POINTER, POINTER),
        "begin_packet": (POINTER, COUNT, POINTER, COUNT),
        "packet_bytes": (POINTER, COUNT),
        "map": (POINTER, COUNT, POINTER, COUNT),
        "fail": (POINTER, COUNT, COUNT),
        "read": (POINTER, COUNT),
        "write": (POINTER, COUNT, COUNT),
        "write_words": (POINTER, COUNT, POINTER, COUNT),
        "run": (POINTER, COUNT, COUNT),
        "cycles": (POINTER,),
        "violation": (POINTER,),
        "count": (POINTER, POINTER),
    },
}


class VerilatedPort(ctypes.Structure):
    """Where a port's value lies in the model's memory."""

    _fields_ = (("name", ctypes.c_char_p), ("value", POINTER), ("bytes", COUNT), ("bits", COUNT))


class VerilatedModel:
    """One instance of a design, with its `ports` by name. C++ calls `evaluate(handle)`."""

    def __init__(self, verilog: str, top: str, blocks: Sequence[str], trace: bool) -> None:
        self._library = library = _model_library(verilog, top, tuple(blocks), trace)
        self.handle = POINTER(library.model_open())
        self.evaluate = ctypes.cast(library.model_evaluate, POINTER)
        self.close = weakref.finalize(self, library.model_close, self.handle)
        self.ports: dict[str, VerilatedPort] = {}
        listed = ctypes.cast(library.model_ports(self.handle), ctypes.POINTER(VerilatedPort))
        for port in map(listed.__getitem__, count()):
            if port.name is None:
                break
            # Verilator puts this before a name that some C++ compilers reserve: `interrupt`.
            self.ports[port.name.decode().removeprefix("__SYM__")] = port

    def record(self, waveform: Path) -> None:
        """Writes a VCD file from now until `close`. The model must have been made with `trace`."""
        self._library.model_record(self.handle, os.fsencode(waveform))


@cache
def testbench_library(name: str) -> ctypes.CDLL:
    """`core.cpp` or `system.cpp`, compiled."""
    sources = cpp_sources(f"{name}.cpp", "export.h", *_HEADERS[name])
    with working("Compiling the testbench"):
        return _load(shared_library("testbenches", "testbench.so", sources, ["g++"], _FLAGS), name)


@lru_cache(maxsize=16)
def _model_library(verilog: str, top: str, blocks: tuple[str, ...], trace: bool) -> ctypes.CDLL:
    # Hidden, so that several designs in one process do not share Verilator's globals.
    options = ["-CFLAGS", "-fvisibility=hidden -I..", "-LDFLAGS", "-shared"]
    sources = cpp_sources("model.cpp", "export.h")
    return _load(verilated(verilog, top, blocks, sources, options, trace), "model")


def _load(path: Path, name: str) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    for suffix, arguments in _FUNCTIONS[name].items():
        function = getattr(library, f"{name}_{suffix}")
        function.restype, function.argtypes, function.errcheck = ctypes.c_int64, arguments, _checked
    return library


def _checked(result: int, _function: object, _arguments: object) -> int:
    if result == _NO_MEMORY:
        raise MemoryError("the simulator ran out of memory")
    return result
