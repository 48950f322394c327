"""The verdict on one call: the FPGA against the CPU and the roofline, and what would change it.

It is made of plain numbers, and "verdict.txt" words it for every report.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamhw.estimate.roofline import Roofline
from streamhw.util.rendering import render


class CpuTime(NamedTuple):
    """The best code's seconds for the call."""

    one_core: float
    all_cores: float
    cores: int
    is_extrapolated: bool = False
    #: In words, what has no native code, if anything.
    left_to_numpy: str = ""


class Steps(NamedTuple):
    """The seconds of a call's steps, each by itself."""

    send: float
    run: float
    fetch: float
    host: float = 0
    reconfiguration: float = 0
    #: The host's time to lay out the data that it sends and fetches.
    layout: float = 0
    #: What the driver saves by working on several pieces at once, and whether those cross the
    #: link both ways together.
    overlap: float = 0
    is_duplex: bool = False

    @property
    def in_turn(self) -> float:
        return self.transfers + self.resident

    @property
    def seconds(self) -> float:
        return self.in_turn - self.overlap

    @property
    def link(self) -> float:
        """For which the link is busy."""
        return max(self.send, self.fetch) if self.is_duplex else self.send + self.fetch

    @property
    def transfers(self) -> float:
        return self.send + self.fetch + self.layout

    @property
    def resident(self) -> float:
        """With data that stays on the device."""
        return self.run + self.host + self.reconfiguration


class Alternative(NamedTuple):
    """Another design, which fits."""

    #: What to change on the command line.
    flags: str
    steps: Steps


@dataclass(frozen=True)
class Verdict:
    """A speedup is over the best code on one core, for a whole call from the host's arrays."""

    #: In words, as "saxpy with 8 FCAs at fold 1" and "1,000,000 elements".
    design: str
    size: str
    device: str
    #: With none, nothing is known of the transfers, and `steps` has no time for them.
    board: str | None
    #: Why it does not fit, if it does not.
    misfit: str
    steps: Steps
    #: What paces the run: "compute", "memory", "overhead" or another that `detail` puts in words.
    pace: str
    detail: str
    cpu: CpuTime | None
    roofline: Roofline
    resident_roofline: Roofline
    #: The jobs that it is cut into, and whether that is needed to fit the board's memory.
    pieces: int = 1
    is_too_large: bool = False
    #: In words, why the driver leaves it one job, where that is not its size.
    obstacle: str = ""
    #: "kernel", "chain" or "program".
    kind: str = "kernel"
    #: The board has its own host, and the link is only a copy within their one memory.
    shares_memory: bool = False
    #: In words, what the time takes for granted of the data.
    assumption: str = ""
    #: Sentences on where the time comes from, where that is in doubt.
    remark: str = ""
    #: False if the call was not followed to its end, so that `steps` are only a part of it.
    is_whole: bool = True
    #: The fastest on this board, the fastest with resident data, and one on another board.
    faster: Alternative | None = None
    faster_resident: Alternative | None = None
    elsewhere: Alternative | None = None
    #: The size, in words, from which this design beats one core.
    break_even: str = ""
    #: The roofline of every bundled board loses to one core.
    no_board_could_win: bool = False

    def speedup_of(self, seconds: float) -> float | None:
        """Of this design, if a call takes so long. One that does not fit has none."""
        return self.cpu.one_core / seconds if self.cpu and not self.misfit else None

    @property
    def speedup(self) -> float | None:
        return self.speedup_of(self.steps.seconds)

    @property
    def speedup_all_cores(self) -> float | None:
        return self.cpu.all_cores / self.steps.seconds if self.cpu and not self.misfit else None

    @property
    def resident_speedup(self) -> float | None:
        return self.speedup_of(self.steps.resident)

    @property
    def could_win(self) -> bool | None:
        """Whether the roofline leaves room for any design to beat one core."""
        return self.cpu and self.roofline.seconds < self.cpu.one_core

    @property
    def limit(self) -> str:
        """The longest step: "link", "host", "layout", "reconfiguration", or what paces the run."""
        steps = {n: getattr(self.steps, n) for n in ("host", "reconfiguration", "layout", "link")}
        longest = max(steps, key=steps.__getitem__)
        return longest if steps[longest] > self.steps.run else self.pace

    def uses_to_win(self, steps: Steps) -> int | None:
        """The fewest calls for each transfer of the data that beat one core, if any number does."""
        if not self.cpu or steps.resident >= self.cpu.one_core:
            return None
        if steps.seconds < self.cpu.one_core:
            return 1
        return math.floor(steps.transfers / (self.cpu.one_core - steps.resident)) + 1

    def sentences(self, short: bool = False) -> list[str]:
        """The first is the answer. `short` leaves out what would change it."""
        text = render(__package__, "verdict.txt", verdict=self, short=short, **vars(self))
        return [" ".join(part.split()) for part in text.split("\n\n") if part.strip()]

    def as_json(self, short: bool = False) -> dict[str, Any]:
        def alternative(other: Alternative | None) -> dict[str, Any] | None:
            return other and {
                "flags": other.flags,
                "seconds": other.steps.seconds,
                "resident_seconds": other.steps.resident,
                "uses_to_win": self.uses_to_win(other.steps),
            }

        is_known = bool(self.board and self.speedup)
        data = {
            "text": self.sentences(short),
            "wins": (self.speedup or 0) > 1 if is_known else None,
            "could_win": self.could_win,
            "limit": self.limit,
            "uses_to_win": self.uses_to_win(self.steps) if is_known else None,
            "roofline": self.roofline._asdict(),
            "resident_roofline": self.resident_roofline._asdict(),
        }
        others = () if short else ("faster", "faster_resident", "elsewhere")
        return data | {name: alternative(getattr(self, name)) for name in others}
