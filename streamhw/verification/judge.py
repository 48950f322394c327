"""Judges what the core did in one scenario."""

import numpy as np

from streamhw.design import Design
from streamhw.schedule.timing import MOST_REPLAYED_BEATS, Timeline
from streamhw.sim.driver import Driver, ProtocolError
from streamhw.sim.transfer import BEAT, CYCLE, MOVED, Ending, Trace
from streamhw.verification.comparison import outcome_of
from streamhw.verification.results import ResultJudge
from streamhw.verification.scenarios import Scenario
from streamhw.verification.verdict import Verdict


class Judge(ResultJudge):
    def __init__(
        self, design: Design, driver: Driver, verdict: Verdict, scenario: Scenario
    ) -> None:
        super().__init__(
            design,
            verdict,
            scenario.name,
            scenario.arrays,
            scenario.is_typical,
            scenario.is_extreme,
        )
        self._driver = driver
        self._scenario = scenario

    def judge(self, trace: Trace) -> None:
        self._verdict.scenarios.append(self._name)
        self._verdict.cycles += trace.cycles
        self._check_handshakes(trace)
        if trace.ending is Ending.RESET:
            return
        try:
            self.compare(outcome_of(lambda: self._driver.results(trace), self._errors))
        except ProtocolError as error:
            self.fail(str(error))
            return
        if self._scenario.is_timed:
            self._check_timing(trace)

    def _check_handshakes(self, trace: Trace) -> None:
        """An offer that is not taken stands, unchanged, in the next cycle."""
        for channel, offers in zip(self._design.rtl.ports.outputs, trace.offers, strict=True):
            now, then = offers[:-1], offers[1:]
            same = (then[:, CYCLE] == now[:, CYCLE] + 1) & (then[:, BEAT:] == now[:, BEAT:]).all(
                axis=1
            )
            if (broken := (now[:, MOVED] == 0) & ~same).any():
                cycle = now[broken][0, CYCLE] + 1
                self.fail(f"the {channel.name} port changed or withdrew its offer in cycle {cycle}")

    def _check_timing(self, trace: Trace) -> None:
        plan, verdict = self._design.plan, self._verdict
        array = plan.main
        gaps = np.diff(trace.taken.astype(np.int64))
        if not plan.rate_depends_on_data and (gaps != array.interval).any():
            self.fail(
                f"beats were taken {gaps[gaps != array.interval][0]} cycles apart, "
                f"and the promise is {array.interval}"
            )
        if len(gaps) and verdict.items_per_cycle is None:
            verdict.items_per_cycle = plan.fcas / array.steps / float(gaps.mean())
        if array.outputs:
            beats = min(len(trace.taken), len(trace.offers[0]))
            latencies = trace.offers[0][:beats, CYCLE].astype(np.int64) - trace.taken[:beats]
            verdict.latency_cycles = int(latencies.max())
            if (late := latencies != array.latency).any():
                self.fail(
                    f"a result took {latencies[late][0]} cycles, and the promise is {array.latency}"
                )
        is_first = len(verdict.scenarios) == 1
        if is_first and not plan.rate_depends_on_data and len(trace.taken) <= MOST_REPLAYED_BEATS:
            promised = Timeline(plan).call(self._length)
            if trace.cycles != promised:
                self.fail(f"the call took {trace.cycles} cycles, and the promise is {promised}")
