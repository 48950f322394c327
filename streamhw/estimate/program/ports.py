"""What the cycle models of tasks and engines know of the movers, and of the ports behind them."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from typing import Any, Self, TypeAlias

import numpy as np

from streamhw.compiler.program import plan as p
from streamhw.compiler.program.interface import sharing
from streamhw.estimate.memory import MemoryPath

#: An array, with an entry for each way in which a statement is reached.
Numbers: TypeAlias = Any

#: From a task's start to its first burst's address, and from a word on the bus to its beat.
ASKING, UNPACKING = 4, 6
#: From a beat to its burst's first word.
PACKING = 7
#: A writer takes one row at a time, and so many cycles between two.
BETWEEN_ROWS = 4
#: An arbiter passes an address in so many cycles.
ADDRESS = 2
#: What the striper adds to the memory's latency; and a bank's own, for a read and for a write.
_STRIPING, _BANK_LATENCIES = 4, (3, 1)


def most(*numbers: Numbers) -> Numbers:
    return reduce(np.maximum, numbers, 0)


class Ports:
    """Which movers share a master. Any of them may read any array, so all share the channels."""

    def __init__(self, plan: p.ProgramPlan, path: MemoryPath) -> None:
        latency, masters = path.latency + _STRIPING * (plan.channels > 1), path.bus.masters or 1
        self.path, self._plan = path._replace(latency=latency), plan
        #: The movers that are at a bank for the while.
        self.banked: Mapping[p.Mover, p.Bank] = {}
        self.groups = [each for way in (False, True) for each in sharing(plan, masters, way)]
        self.numbers = {m: k % masters for k, each in enumerate(self.groups) for m in each}
        self._shared = {mover for each in self.groups if each[1:] for mover in each}
        beats = defaultdict(set)
        for each in (s for task in plan.tasks for s in task.writes if s.kind == "burst"):
            beats[each.mover].add(p.Beat.of(each))
        word = path.bus.word_bytes
        #: The bytes of each writer's ring.
        self.rings = {mover: word * p.ring_of(word, [*beats[mover]])[0] for mover in beats}
        #: A word's time on the board's port.
        self.word = path.bus.word_bytes / path.port_bytes

    def with_banks(self, banked: Mapping[p.Mover, p.Bank]) -> Self:
        """For one task or access. Each way of a bank is a port of its own."""
        other, ways = copy.copy(self), defaultdict(list)
        for mover, bank in banked.items():
            ways[bank, mover.is_write].append(mover)
        left = ([each for each in group if each not in banked] for group in self.groups)
        other.groups, other.banked = [*left, *ways.values()], banked
        return other

    def is_shared(self, mover: p.Mover) -> bool:
        if bank := self.banked.get(mover):
            return len(self._plan.users_of(bank, mover.is_write)) > 1
        return mover in self._shared

    def latency_of(self, mover: p.Mover) -> float:
        return _BANK_LATENCIES[mover.is_write] if mover in self.banked else self.path.latency

    def word_of(self, mover: p.Mover) -> float:
        return 1 if mover in self.banked else self.word

    def turn(self, mover: p.Mover) -> float:
        """What its arbiter adds: a register, and as often as not a cycle to change the turn."""
        return 1.5 * self.is_shared(mover)
