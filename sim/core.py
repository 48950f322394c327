"""Simulates a bare core: it runs transfers over the core's channels, and records them.

A beat is a row of 32-bit words that holds the channel's fields in order, each padded to whole
words.
"""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.interface.ports import Words, beat_words, words_of
from streamhw.rtl.core.top import Rtl
from streamhw.sim.native import COUNT, VerilatedModel, testbench_library
from streamhw.sim.verilator import blocks_of
from streamhw.util.progress import working

#: Operator-cycles between two returns to Python, where Ctrl-C is heard.
_WORK_PER_SLICE = 2_000_000
#: The columns of a record, ahead of the beat: the cycle, and whether the beat moved in it.
CYCLE, MOVED, BEAT = 0, 1, 2


@dataclass(frozen=True)
class Transfer:
    """Writes the parameters, sends the beats, and waits for the last beat of each output."""

    parameters: Words
    beats: Words
    #: What the input fields hold while no beat is offered.
    idle: Words
    #: The most beats that any output may bring, and the most cycles in which nothing may move.
    most_beats: int
    timeout_cycles: int
    #: For each cycle, repeating: bit k holds channel k back. An offer, once made, stands.
    stalls: NDArray[np.uint8] = field(default_factory=lambda: np.zeros(1, np.uint8))
    #: Cycles to watch the outputs after the end.
    linger: int = 0
    #: Give up so many cycles after the first beat is taken, and reset for one. 0 for never.
    reset_after: int = 0


class Ending(IntEnum):
    RUNNING = 0
    COMPLETE = 1
    RESET = 2
    HUNG = 3
    RAN_ON = 4


@dataclass(frozen=True)
class TransferRecord:
    """What a transfer did."""

    ending: Ending
    cycles: int
    #: The cycle in which each input beat was taken.
    taken: NDArray[np.uint32]
    #: For each output channel, a record of every cycle in which it was valid.
    offers: tuple[Words, ...]

    def beats(self, output: int) -> Words:
        offers = self.offers[output]
        return offers[offers[:, MOVED] == 1, BEAT:]


class Testbench(Protocol):
    """One instance of a core, from reset."""

    def run(self, transfer: Transfer, is_last: bool) -> TransferRecord:
        """A waveform need not begin before the transfer that `is_last`."""

    @property
    def close(self) -> Callable[[], object]: ...


class Simulator(ABC):
    """Keeps the core's state from one run to the next, unless a run is interrupted."""

    def __init__(self, rtl: Rtl) -> None:
        self._rtl = rtl
        self._lock = threading.Lock()
        self._kept: Testbench | None = None

    def run(
        self, transfers: Sequence[Transfer], waveform: Path | None = None
    ) -> list[TransferRecord]:
        """Runs transfers back to back, up to the first that hangs or runs on.

        A `waveform` is a VCD file that holds at least the last of them, all run from a fresh reset.
        """
        with self._lock:
            if waveform:
                bench = self._open(waveform)
            else:
                bench = self._kept = self._kept or self._open(None)
            traces: list[TransferRecord] = []
            # A notice of progress would cost a short call a thread.
            is_short = sum(len(each.beats) + len(each.parameters) for each in transfers) < 32
            try:
                with nullcontext() if is_short else working("Simulating"):
                    for number, transfer in enumerate(transfers, start=1):
                        traces.append(bench.run(transfer, is_last=number == len(transfers)))
                        if traces[-1].ending in (Ending.HUNG, Ending.RAN_ON):
                            break
            except BaseException:
                self._kept = None
                raise
            finally:
                if bench is not self._kept:
                    bench.close()
            return traces

    @abstractmethod
    def _open(self, waveform: Path | None) -> Testbench: ...


class CompiledSimulator(Simulator):
    """The core under Verilator, in this process, driven by core.cpp."""

    def _open(self, waveform: Path | None) -> Testbench:
        return _CompiledTestbench(self._rtl, waveform)


class _CompiledTestbench:
    def __init__(self, rtl: Rtl, waveform: Path | None) -> None:
        self._rtl, self._waveform = rtl, waveform
        self._model = model = VerilatedModel(
            rtl.for_simulation, rtl.top, blocks_of(rtl), trace=waveform is not None
        )
        self._library = library = testbench_library("core")
        ports = model.ports
        self._handle = handle = library.core_open(
            model.evaluate, model.handle, ports["clk"].value, ports["rst"].value
        )
        self.close = weakref.finalize(self, lambda: (library.core_close(handle), model.close()))
        for channel in rtl.ports.channels:
            valid, ready = ports[f"{channel.name}_valid"], ports[f"{channel.name}_ready"]
            library.core_add_channel(handle, valid.value, ready.value)
            for each in channel.fields:
                port = ports[each.port]
                library.core_add_field(handle, port.value, port.bytes, words_of(each))

    def run(self, transfer: Transfer, is_last: bool) -> TransferRecord:
        if self._waveform and is_last:
            self._model.record(self._waveform)
        arrays = (transfer.parameters, transfer.beats, transfer.idle, transfer.stalls)
        parameters, beats, idle, stalls = map(np.ascontiguousarray, arrays)
        # The members of `struct Transfer`, which are all 64 bits wide.
        members = [
            *(parameters.ctypes.data, len(parameters), beats.ctypes.data, len(beats)),
            *(idle.ctypes.data, stalls.ctypes.data, len(stalls)),
            *(transfer.most_beats, transfer.timeout_cycles, transfer.linger, transfer.reset_after),
        ]
        self._library.core_start(self._handle, (COUNT * len(members))(*members))
        cycles = 1 + _WORK_PER_SLICE // (self._rtl.fcas * (1 + self._rtl.operators_per_fca))
        ending = Ending.RUNNING
        while ending == Ending.RUNNING:
            ending = self._library.core_run(self._handle, cycles)
        offers = (
            self._record(number).reshape(-1, BEAT + beat_words(channel))
            for number, channel in enumerate(self._rtl.ports.outputs, start=2)
        )
        elapsed = self._library.core_cycles(self._handle)
        return TransferRecord(Ending(ending), elapsed, self._record(1), tuple(offers))

    def _record(self, channel: int) -> Words:
        words = np.empty(self._library.core_record(self._handle, channel, None), "<u4")
        self._library.core_record(self._handle, channel, words.ctypes.data)
        return words
