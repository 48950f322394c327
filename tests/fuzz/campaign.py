"""Seeded runs of the fuzzer."""

from collections import Counter
from functools import partial

from hypothesis import HealthCheck, Phase, given, seed, settings

from streamhw.sim.cocotb.simulators import CocotbSimulator
from tests.fuzz.compare import TooLarge, check
from tests.fuzz.kernels import cases

#: For designs this small, Icarus has finished before Verilator has compiled.
SIMULATOR = partial(CocotbSimulator, simulator="icarus")


class Campaign:
    """Checks each distinct kernel once, and counts how those that passed compared with NumPy."""

    def __init__(self, rtl, shrink=True):
        self.phases = [Phase.generate, *[Phase.shrink] * shrink]
        self.simulator = SIMULATOR if rtl else None
        self.most_lines = 4 if rtl else 6
        self.passed = {}
        self.too_large = set()

    @property
    def tally(self):
        return Counter(self.passed.values())

    def run(self, number, examples):
        """Raises the first fault, with its case in a note."""

        @seed(number)
        @settings(
            max_examples=examples,
            database=None,
            deadline=None,
            phases=self.phases,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        @given(cases(self.most_lines))
        def agrees(case):
            if case.source not in self.passed and case.source not in self.too_large:
                try:
                    self.passed[case.source] = check(case, self.simulator)
                except TooLarge:
                    self.too_large.add(case.source)

        agrees()
