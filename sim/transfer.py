"""What every simulator does: it runs transfers over a design's channels, and records them.

A beat is a row of 32-bit words that holds the channel's fields in order, each padded to whole
words.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from streamhw.compiler.interface.ports import Words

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
class Trace:
    ending: Ending
    cycles: int
    #: The cycle in which each input beat was taken.
    taken: NDArray[np.uint32]
    #: For each output channel, a record of every cycle in which it was valid.
    offers: tuple[Words, ...]

    def beats(self, output: int) -> Words:
        offers = self.offers[output]
        return offers[offers[:, MOVED] == 1, BEAT:]


class Simulator(Protocol):
    def run(self, transfers: Sequence[Transfer], waveform: Path | None = None) -> list[Trace]:
        """Runs transfers back to back, up to the first that hangs or runs on.

        A `waveform` is a VCD file that holds at least the last of them, all run from a fresh reset.
        """
