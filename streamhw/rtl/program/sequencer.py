"""The state machine that goes through a program's steps, and the registers that they set."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from amaranth.hdl import Cat, Module, Mux, Signal, Value

from streamhw.compiler.program.plan import ProgramPlan, Setting, Step, stored
from streamhw.ir.program.indices import Variable
from streamhw.rtl.blocks import one_hot
from streamhw.rtl.streams import wire
from streamhw.util.names import identifier


class Sequencer:
    """One-hot. It starts when reset ends, and has no state left once the program has.

    A step with a datapath lasts for its latency and one cycle more. One with an action lasts until
    that is done, and at least two cycles; `is_new` marks the first.
    """

    def __init__(self, m: Module, plan: ProgramPlan, registers: Mapping[Variable, Value]) -> None:
        self._m, self._plan, self._registers = m, plan, dict(registers)
        self.states = {
            step: Signal(name=f"step_{number}", init=not number)
            for number, step in enumerate(plan.steps)
        }
        self.is_new = Signal(init=1)
        self._writes: dict[Variable, list[tuple[Value, Value]]] = defaultdict(list)

    def __getitem__(self, variable: Variable) -> Value:
        if variable not in self._registers:
            width, name = stored(variable).width, identifier(variable.name)
            self._registers[variable] = Signal(width, name=name, reset_less=True)
        return self._registers[variable]

    def setting(self, setting: Setting) -> Value:
        variable = self._plan.settings.get(setting)
        return Cat() if variable is None else self[variable]

    def write(self, variable: Variable, when: Value, value: Value) -> None:
        self._writes[variable].append((when, value))

    def run(self, outputs: Mapping[Step, Sequence[Value]], is_done: Value) -> tuple[Value, Value]:
        """Gives the number of a check that fails, and a pulse as the last step ends."""
        m, failures = self._m, []
        latencies = {step: step.datapath.latency if step.datapath else 0 for step in self.states}
        elapsed = Signal(range(max(latencies.values()) + 1))
        entries: dict[Step | None, list[Value]] = defaultdict(list)
        endings = []
        for step, state in self.states.items():
            is_over = is_done & ~self.is_new if step.action else elapsed == latencies[step]
            ends, values = wire(m, state & is_over, "ends"), list(outputs.get(step, ()))
            for variable in step.latches:
                self.write(variable, ends, values.pop(0))
            if step.checks:
                failed, values = values[: len(step.checks)], values[len(step.checks) :]
                number: Value = Cat()
                for check, has_failed in reversed(list(zip(step.checks, failed, strict=True))):
                    number = Mux(has_failed, check, number)
                failures.append((ends, number))
            endings.append(ends)
            with m.If(ends):
                m.d.sync += state.eq(0)
            goes_on = ends & ~Cat(failed).any() if step.checks else ends
            entries[step.following].append(goes_on & values[0] if step.is_branch else goes_on)
            if step.is_branch:
                entries[step.otherwise].append(goes_on & ~values[0])
        for step, state in self.states.items():
            with m.If(Cat(entries[step]).any()):
                m.d.sync += state.eq(1)
        has_moved = Cat(endings).any()
        m.d.sync += [self.is_new.eq(has_moved), elapsed.eq(Mux(has_moved, 0, elapsed + 1))]
        for variable, writes in self._writes.items():
            with m.If(Cat(when for when, _ in writes).any()):
                m.d.sync += self[variable].eq(one_hot(writes))
        return one_hot(failures, is_zero_otherwise=True), Cat(entries[None]).any()
