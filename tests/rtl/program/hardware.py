"""Holds a program's Verilog to the interpreter."""

import copy

import numpy as np

from streamhw.compiler.choices import Schedule
from streamhw.compiler.interface.bus import BusOptions
from streamhw.compiler.program.passes import run_passes
from streamhw.compiler.program.planning import plan_of
from streamhw.frontend.program.tracing import trace_program
from streamhw.ir.program.interpret import interpret
from streamhw.operators.base import Target
from streamhw.rtl.program.top import ProgramSystem
from streamhw.runtime.program import ProgramDriver
from streamhw.runtime.trees import flattened
from streamhw.sim.memory import Ideal
from streamhw.sim.system import compiled_simulator
from tests.frontend.program.harness import assert_same

TARGET = Target("ultrascale", 300)
STEADY, STALLING = Ideal(latency=30), Ideal(latency=3, pauses=0.4)


class Hardware:
    def __init__(self, function, inputs, fcas=1, fold=1, schedule=None, **bus):
        self.trace = trace_program(function, inputs)
        self.reference = run_passes(self.trace.program)
        self.plan = plan_of(self.reference, fcas, fold, TARGET, Schedule.of(schedule))
        self.system = ProgramSystem(self.plan, BusOptions(**bus), self.trace.call)

    @classmethod
    def of(cls, design):
        """With the bus and the clock that its estimate has."""
        self = object.__new__(cls)
        self.trace, self.reference, self.plan = design.trace, design.reference, design.plan
        self.system = design.system()
        return self

    def driver(self, memory=STEADY, seed=0):
        simulator = compiled_simulator(self.system, memory=memory, seed=seed, timeout_cycles=50_000)
        return ProgramDriver(self.system.description, simulator)

    def agrees(self, driver, *args):
        """Gives the cycles, or None if both raise."""
        args = copy.deepcopy(args)
        given = self.trace.leaves(*args)
        try:
            wanted = interpret(self.reference, given)
        except (IndexError, ValueError, ArithmeticError):
            with np.testing.assert_raises((IndexError, ValueError, ArithmeticError)):
                driver(*args)
            wanted = None
        else:
            found = flattened(driver(*args))[1].values()
            for ours, theirs in zip(found, wanted.results, strict=True):
                assert_same(ours, theirs)
            for name, theirs in wanted.arguments.items():
                assert_same(given[name], theirs)
        counts = driver.backend.traffic
        assert (counts.stray_reads, counts.stray_writes, counts.in_flight) == (0, 0, 0)
        return wanted and driver.counters.cycles
