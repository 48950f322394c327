"""The compiled harness: the design under Verilator, in this process, keeping its state."""

import ctypes
import os
import threading
import weakref
from collections.abc import Sequence
from functools import cached_property
from importlib.resources import files
from pathlib import Path

import numpy as np

from streamhw.compiler.interface.ports import Channel, Words, beat_words, words_of
from streamhw.rtl.core.top import Rtl
from streamhw.sim.transfer import BEAT, Ending, Trace, Transfer
from streamhw.sim.verilator import compiled
from streamhw.util.progress import working

#: Operator-cycles between two returns to Python, where Ctrl-C is heard.
_WORK_PER_SLICE = 2_000_000
_POINTER, _COUNT = ctypes.c_void_p, ctypes.c_uint64


class CompiledSimulator:
    def __init__(self, rtl: Rtl) -> None:
        self._rtl = rtl
        self._lock = threading.Lock()

    @cached_property
    def _harness(self) -> "_Harness":
        return _Harness(self._rtl, trace=False)

    def run(self, transfers: Sequence[Transfer], waveform: Path | None = None) -> list[Trace]:
        with self._lock:
            harness = _Harness(self._rtl, trace=True) if waveform else self._harness
            traces: list[Trace] = []
            try:
                with working("Simulating"):
                    for transfer in transfers:
                        if waveform and transfer is transfers[-1]:
                            harness.record_waveform(waveform)
                        traces.append(harness.run(transfer))
                        if traces[-1].ending in (Ending.HUNG, Ending.RAN_ON):
                            break
            except BaseException:
                # Interrupted in mid-call: the next run starts afresh.
                self.__dict__.pop("_harness", None)
                raise
            finally:
                if waveform:
                    harness.close()
            return traces


class _Harness:
    def __init__(self, rtl: Rtl, trace: bool) -> None:
        self._rtl = rtl
        sources = {
            "harness.cpp": files(__package__).joinpath("harness.cpp").read_text(),
            "channels.h": _channels_header(rtl),
        }
        # Hidden, so that several designs in one process do not share Verilator's globals.
        options = ["-CFLAGS", "-fvisibility=hidden -I..", "-LDFLAGS", "-shared"]
        self._library = library = ctypes.CDLL(str(compiled(rtl, sources, options, trace)))
        library.harness_open.restype = _POINTER
        library.harness_cycles.restype = library.harness_record.restype = _COUNT
        self._handle = _POINTER(library.harness_open())
        self.close = weakref.finalize(self, library.harness_close, self._handle)

    def record_waveform(self, path: Path) -> None:
        self._library.harness_record_waveform(self._handle, os.fsencode(path))

    def run(self, transfer: Transfer) -> Trace:
        arrays = (transfer.parameters, transfer.beats, transfer.idle, transfer.stalls)
        parameters, beats, idle, stalls = map(np.ascontiguousarray, arrays)
        # The members of `struct Transfer`, which are all 64 bits wide.
        members = [
            *(parameters.ctypes.data, len(parameters), beats.ctypes.data, len(beats)),
            *(idle.ctypes.data, stalls.ctypes.data, len(stalls)),
            *(transfer.most_beats, transfer.timeout_cycles, transfer.linger, transfer.reset_after),
        ]
        self._library.harness_start(self._handle, (_COUNT * len(members))(*members))
        cycles = _COUNT(1 + _WORK_PER_SLICE // (self._rtl.fcas * (1 + self._rtl.operators_per_fca)))
        ending = Ending.RUNNING
        while ending == Ending.RUNNING:
            ending = self._library.harness_run(self._handle, cycles)
        offers = (
            self._record(number).reshape(-1, BEAT + beat_words(channel))
            for number, channel in enumerate(self._rtl.ports.outputs, start=2)
        )
        elapsed = self._library.harness_cycles(self._handle)
        return Trace(Ending(ending), elapsed, self._record(1), tuple(offers))

    def _record(self, channel: int) -> Words:
        words = np.empty(self._library.harness_record(self._handle, _COUNT(channel), None), "<u4")
        self._library.harness_record(self._handle, _COUNT(channel), _POINTER(words.ctypes.data))
        return words


def _channels_header(rtl: Rtl) -> str:
    def described(channel: Channel) -> str:
        fields = ", ".join(
            f"{{&top.{field.port}, sizeof top.{field.port}, {words_of(field)}}}"
            for field in channel.fields
        )
        return f"    {{&top.{channel.name}_valid, &top.{channel.name}_ready, {{{fields}}}}},\n"

    channels = "".join(map(described, rtl.ports.channels))
    return f"std::vector<Channel> channels_of(Vdesign& top) {{\n  return {{\n{channels}  }};\n}}\n"
