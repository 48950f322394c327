"""What MrBayes prints, which is the only account of each division's model that it gives."""

import codecs
import os
import re
import select
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Lock
from typing import TextIO

from streamhw import InputError
from streamhw.phylo.engine import STATES

#: For the others, MrBayes 3.2.7 gives BEAGLE no rates or drops the result, without a word.
_SOUND_RATES = ("Equal", "Gamma", "LNorm", "Propinv", "Invgamma")
_RUNS = ("mcmc", "ss")
#: The commands after which MrBayes sets its model up anew.
_SETUPS = "calibrate delete exclude include link lset matrix prset report restore unlink".split()
#: CalcLikeAdgamma indexes a division's scalers by the site's place among all the divisions.
_ADGAMMA_FAULT = (
    "with rates=adgamma in any division but the first, MrBayes 3.2.7 reads outside its arrays and"
    " gives wrong likelihoods, with or without BEAGLE. Name that division first in the partition,"
    " or use rates=gamma"
)

_LINE = re.compile(
    r" +(?:(?P<run>Running Markov chain)$"
    r"|Settings for partition (?P<described>\d+) --"
    r"|Rates += (?P<rates>\w+)"
    r"|Parsmodel += (?P<parsimony>Yes)"
    r"|Setting reweighting parameter to \((?P<reweighting>[\d.]+ v, [\d.]+) \^"
    r"|Using BEAGLE .* for division (?P<accepted>\d+)"
    r"|Using standard .* calculator for division (?P<own>\d+))"
)


class Transcript:
    """Relays the pipe `output` to `screen`, and decides which divisions the engine takes.

    Before a run MrBayes describes the model. It then asks BEAGLE for an instance for one division
    after another, and uses its own code where that fails. `commands` are those of its script.
    """

    def __init__(
        self,
        output: int,
        commands: Sequence[str],
        screen: TextIO | None,
        notice: Callable[[str], None],
    ) -> None:
        os.set_blocking(output, False)
        self._output, self._screen, self._notice = output, screen, notice
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._lock, self._line = Lock(), ""
        self._continued = _continued_runs(commands)
        self._run = self._described = self._settled = 0
        self._reweights = self._has_misread = False
        self._rates: dict[int, str] = {}
        self._reasons: dict[int, str] = {}

    def relay(self) -> None:
        """Until MrBayes ends."""
        poll = select.poll()
        poll.register(self._output, select.POLLIN)
        while poll.poll() and self._catch_up():
            pass

    def accepts(self, states: int) -> bool:
        """Whether the engine takes the division that MrBayes is waiting for an instance for."""
        self._catch_up()
        with self._lock:
            if self._misreads_scalers():
                raise InputError(_ADGAMMA_FAULT)
            division = self._settled + 1
            if not self._rates and states in STATES:
                self._notice("MrBayes has printed no model, so it computes on the CPU itself.")
            if reason := self._objection(states, self._rates.get(division)):
                self._reasons[division] = reason
        return not reason

    def check(self) -> None:
        """Once MrBayes has ended, raises if it computed a model that it gets wrong."""
        if self._has_misread:
            raise InputError(_ADGAMMA_FAULT)

    def _misreads_scalers(self) -> bool:
        return any(rates == "Adgamma" and at > 1 for at, rates in self._rates.items())

    def _objection(self, states: int, rates: str | None) -> str | None:
        if states not in STATES:
            return f"the engine has no design for {states} states"
        if rates is None:
            return "it has not printed the division's model"
        if rates not in _SOUND_RATES:
            return f"with BEAGLE it gets rates={rates.lower()} wrong"
        if self._reweights:
            return "with BEAGLE it ignores `reweight`"
        if self._run in self._continued:
            return "after a run with BEAGLE it starts no other until the model is set again"
        return None

    def _catch_up(self) -> bool:
        """MrBayes flushes all that it prints. False once it has ended."""
        with self._lock, suppress(BlockingIOError):
            while data := os.read(self._output, 1 << 16):
                text = self._decoder.decode(data)
                # Not by lines, as a question ends in none. A reader may have seen enough.
                with suppress(BrokenPipeError):
                    if self._screen:
                        print(text, end="", file=self._screen, flush=True)
                *lines, self._line = (self._line + text).split("\n")
                for found in filter(None, map(_LINE.match, lines)):
                    self._note(found)
            return False
        return True

    def _note(self, line: re.Match[str]) -> None:
        if line["run"]:
            self._run, self._described, self._settled = self._run + 1, 1, 0
            self._rates, self._reasons = {}, {}
        elif line["described"]:
            self._described = int(line["described"])
        elif line["rates"]:
            self._rates[self._described] = line["rates"]
        elif line["parsimony"]:
            self._notice("MrBayes computes the parsimony model itself, on the CPU.")
        elif line["reweighting"]:
            self._reweights = bool(re.search("[1-9]", line["reweighting"]))
        elif line["accepted"]:
            self._settled = int(line["accepted"])
        else:
            self._settled = division = int(line["own"])
            reason = f": {self._reasons[division]}" if division in self._reasons else ""
            self._notice(f"MrBayes computes division {division} itself, on the CPU{reason}.")
            # A run that asks BEAGLE for nothing cannot be stopped in time.
            self._has_misread |= self._misreads_scalers()


def _continued_runs(commands: Sequence[str]) -> set[int]:
    """The runs, counted from 1, that another follows with no new setup in between."""
    continued, runs, is_set_up = set(), 0, True
    for command in filter(None, commands):
        if command in _RUNS:
            if not is_set_up:
                continued.add(runs)
            runs, is_set_up = runs + 1, False
        elif any(setup.startswith(command) for setup in _SETUPS):
            is_set_up = True
    return continued
