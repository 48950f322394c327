"""Verifies a chain: seeded random command lists, through the driver that is generated for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamhw.api.design import ChainDesign
from streamhw.api.verification.core import DEFAULT_ITEMS, new_verdict
from streamhw.api.verification.interfaces import BusSession, verify_sessions
from streamhw.api.verification.results import ResultJudge
from streamhw.api.verification.verdict import Outcome, Verdict, outcome_of
from streamhw.ir.interpret import interpret
from streamhw.ir.samples import Sampler
from streamhw.rtl.chains.top import ChainSystem
from streamhw.runtime.calls import Kind, Operand
from streamhw.util.errors import InputError

Arrays = list[NDArray[Any]]

_LEAST_RANDOM_LISTS = 8
#: Of the arguments of a call in a random list: the share that are earlier values, and zeros.
_CHAINED, _ZEROS = 0.8, 0.1


@dataclass(frozen=True)
class _ExpectedCall:
    kernel: int
    #: By argument: a buffer's name, a `Param`'s value, or None for zeros.
    given: dict[str, Any]
    results: list[str]
    arrays: Arrays
    #: By the interpreter.
    outcome: Outcome


def verify_chain(
    design: ChainDesign,
    system: ChainSystem,
    *,
    seed: int = 0,
    simulator: str = "compiled",
    items: int | None = None,
    out: Path | None = None,
) -> Verdict:
    """As `verify_system`. The lists call each kernel alone, and then all of them at random."""
    verdict = partial(new_verdict, design, simulator, seed)
    return verify_sessions(system, verdict, partial(_ChainSession, design, system, items), out)


class _ChainSession(BusSession):
    def __init__(
        self,
        design: ChainDesign,
        system: ChainSystem,
        items: int | None,
        verdict: Verdict,
        simulator: Any,
    ) -> None:
        super().__init__(system, verdict, simulator, alignment=system.plan.bus.word_bytes)
        self._plan, self._members = system.plan, design.kernel_set.members
        self._designs = design.kernel_designs
        self._samplers = [Sampler(member.graph, self._random) for member in self._members]
        self._items = items or DEFAULT_ITEMS[verdict.simulator]
        self._names = (f"v{number}" for number in count())
        #: The inputs of the list that is being drawn, and those together with its results.
        self._inputs: dict[str, NDArray[Any]] = {}
        self._values: dict[str, NDArray[Any]] = {}
        self._totals: set[str] = set()

    def _drive(self) -> None:
        module, description = self._module, self._module.DESCRIPTION
        # The generated driver cannot place results whose mask is an expression, so it gets ours.
        members = [
            module.Prototype(unit["kernel"]) if member.is_described else member
            for member, unit in zip(self._members, description["chain"]["units"], strict=True)
        ]
        machine = module.ChainMachine(description["chain"], members)
        self._chain = module.ChainDriver(description, self._backend, machine)
        lanes, tile = self._plan.lanes, self._plan.lanes * self._plan.rows
        for kernel, member in enumerate(self._members):
            long = 2 * tile + lanes + 1 + member.graph.lead
            self._run(f"{member.name} alone", self._drawn([kernel], long), is_typical=True)
            special = self._drawn([kernel], tile // 2 + member.graph.lead, special=0.08)
            self._run(f"{member.name} on special values", special)
        lengths = [0, 1, lanes + 1, tile - 1, tile, tile + 1, 3 * tile + 2, tile // 2]
        most_calls = 2 * max(self._plan.kernel_set.slots, len(self._members))
        wanted = self._verdict.items + self._items
        for number in range(_LEAST_RANDOM_LISTS + self._items):
            if number >= _LEAST_RANDOM_LISTS and self._verdict.items >= wanted:
                break
            # One is long enough to run out of slots.
            calls = min(most_calls, 32) if number == _LEAST_RANDOM_LISTS - 1 else 6
            kernels = self._random.integers(len(self._members), size=calls).tolist()
            length = lengths[number % len(lengths)]
            self._run(f"random list {number}, length {length}", self._drawn(kernels, length))
        self._meet_bus_errors()

    def _meet_bus_errors(self) -> None:
        calls = self._drawn([0], self._plan.lanes + self._members[0].graph.lead)
        before = self._backend.allocations
        self._run("sizing the buffers", calls, is_typical=True)
        if not calls:
            return
        # A list's last buffer is its program, and the one before that takes a result.
        last = self._backend.allocations - before - 1
        for way, what, number in (("read", "the program", last), ("write", "a result", last - 1)):
            self._expect_bus_error(way, what, number, partial(self._outcomes, calls, True))
            self._run(f"the list after {self._step}", calls)

    def _drawn(
        self, kernels: Sequence[int], length: int, special: float = 0
    ) -> list[_ExpectedCall]:
        """A list that ends early if a call raises."""
        self._inputs, self._values = {}, {}
        calls: list[_ExpectedCall] = []
        for kernel in kernels:
            calls += self._drawn_call(kernel, length, special)
            if calls and isinstance(calls[-1].outcome, Exception):
                break
        return calls

    def _drawn_call(self, kernel: int, length: int, special: float) -> Iterator[_ExpectedCall]:
        """Nothing, if the chain would refuse the length."""
        member, sampler, random = self._members[kernel], self._samplers[kernel], self._random
        first = self._earlier(member.streams[0], None, ())
        length = len(self._values[first]) if first else sampler.allowed_length(length)
        refusals: tuple[type[Exception], ...] = (InputError, *member.graph.errors)
        try:
            member.places(member.checked_length({"": length}))
        except refusals:
            return
        given: dict[str, Any] = {}
        arrays = (
            sampler.special(length, special, special / 2) if special else sampler.ordinary(length)
        )
        for at, argument in enumerate(member.arguments):
            is_first = argument is member.streams[0]
            taken = [first, *(each for each in given.values() if isinstance(each, str))]
            if name := first if is_first else self._earlier(argument, length, taken):
                given[argument.name], arrays[at] = name, self._values[name]
            elif not argument.is_stream:
                given[argument.name] = arrays[at][()]
            elif not is_first and random.random() < _ZEROS:
                given[argument.name], arrays[at] = None, np.zeros_like(arrays[at])
            else:
                if bits := self._plan.kernel_set.packed.get(argument.dtype.name):
                    arrays[at] = arrays[at] & argument.dtype.type((1 << bits) - 1)
                name = given[argument.name] = next(self._names)
                self._inputs[name] = self._values[name] = arrays[at]
        graph = self._designs[kernel].reference
        outcome = outcome_of(partial(interpret, graph, arrays), graph.errors)
        results = [next(self._names) for _ in member.results]
        yield _ExpectedCall(kernel, given, results, arrays, outcome)
        if not isinstance(outcome, Exception):
            self._values.update(zip(results, outcome, strict=True))
            kinds = zip(results, member.result_kinds, strict=True)
            self._totals.update(name for name, kind in kinds if kind is None)

    def _earlier(self, argument: Operand, length: int | None, taken: Sequence[Any]) -> str | None:
        """Mostly a value of the list so far, if one fits."""
        fitting = [
            name
            for name, array in self._values.items()
            if name not in taken
            and (name not in self._totals) == argument.is_stream
            and Kind(array.dtype, array.shape[argument.is_stream :]) == Kind.of(argument)
            and (not argument.is_stream or length in (None, len(array)))
        ]
        is_chained = fitting and self._random.random() < _CHAINED
        return fitting[self._random.integers(len(fitting))] if is_chained else None

    def _run(self, name: str, calls: Sequence[_ExpectedCall], is_typical: bool = False) -> None:
        self._step = name
        self._verdict.scenarios.append(name)
        before = self._chain.usage.cycles
        outcomes = self._outcomes(calls, keeps_all=is_typical)
        self._verdict.cycles += self._chain.usage.cycles - before
        for number, (call, outcome) in enumerate(zip(calls, outcomes, strict=True)):
            design = self._designs[call.kernel]
            where = f"{name}: call {number}, {design.name}" if len(calls) > 1 else name
            judge = ResultJudge(
                design, self._verdict, where, call.arrays, is_typical, not is_typical
            )
            judge.compare(outcome)
        self._chain.driver.memory.collect()
        self._backend.check()

    def _outcomes(self, calls: Sequence[_ExpectedCall], keeps_all: bool) -> list[Outcome]:
        """Of each call. A result that never left the chip is judged by the later ones."""
        chain, listed = self._chain, self._module.Call
        read = {each for call in calls for each in call.given.values() if isinstance(each, str)}
        made = (name for call in calls for name in call.results)
        keep = [n for n in made if keeps_all or n not in read or self._random.random() < 0.3]
        for name, array in self._inputs.items():
            chain[name] = array
        error = self._error_of(
            lambda: chain.run([listed(c.kernel, c.results, **c.given) for c in calls], keep)
        )
        outcomes: list[Outcome] = [call.outcome for call in calls]
        if error:
            outcomes[-1] = error
        else:
            for number, call in enumerate(calls):
                outcomes[number] = [
                    np.asarray(chain[name]) if name in keep else self._values[name]
                    for name in call.results
                ]
        for name in filter(chain.__contains__, (*self._inputs, *keep)):
            del chain[name]
        return outcomes
