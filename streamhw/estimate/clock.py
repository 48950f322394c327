"""The clock: the plan's slowest stage, or in a full device the wires that cross it."""

import math
from collections.abc import Iterator

from streamhw.compiler.schedule import stateful
from streamhw.compiler.schedule.datapath import Datapath, Tap
from streamhw.compiler.schedule.plan import Plan
from streamhw.devices import Device
from streamhw.estimate.calibration import calibration_of
from streamhw.operators.base import Cost, Family, Operator, family_named
from streamhw.util.integers import ceil_div

#: Levels of LUTs in the control unit's longest path.
_CONTROL_LEVELS = 3
#: Of the smooth maximum of the two.
_SHARPNESS = 6


def clock_mhz(plan: Plan, cost: Cost, device: Device) -> float:
    return clock_of_stage(stage_ns(plan, cost), plan.target.family, cost, device)


def clock_of_stage(stage: float, family: str, cost: Cost, device: Device) -> float:
    """Before the data sheet's limits. No wire from die to die has a register of its own."""
    fill = min(cost.lut / device.lut, 1) * device.dies
    stretch = calibration_of(family).stretch
    lut_ns = family_named(family).lut_ns
    return 1000 * device.pace / period_ns(stage, lut_ns, fill, *stretch)


def period_ns(stage: float, lut_ns: float, fill: float, stretch: float, crossing: float) -> float:
    """`fetch` and the longest data wires grow with the design's side: the root of its area."""
    wire = crossing * lut_ns * math.sqrt(fill)
    return float(((stage * stretch) ** _SHARPNESS + wire**_SHARPNESS) ** (1 / _SHARPNESS))


def stage_ns(plan: Plan, cost: Cost) -> float:
    family = family_named(plan.target.family)
    delays = [_CONTROL_LEVELS * family.lut_ns]
    if cost.bram:
        delays.append(family.bram_ns + family.lut_ns * _levels_behind_ram(plan))
    for array in plan.arrays:
        delays += logic_ns(array.fca, family)
        for accumulator in array.accumulators:
            is_in_a_loop = not accumulator.operator.latency
            delays.append(accumulator.operator.delay_ns + family.lut_ns * is_in_a_loop)
    return family.register_ns + max(delays)


def _levels_behind_ram(plan: Plan) -> int:
    """Of multiplexers, which bring in a word that was written too late to be read."""
    if plan.main.stalling_accumulators:
        return 2
    return any(isinstance(unit.part, stateful.Scratchpad) for unit in plan.main.fca.units)


def logic_ns(datapath: Datapath, family: Family) -> Iterator[float]:
    if datapath.setup:
        yield from logic_ns(datapath.setup, family)
    arrivals: dict[Tap, float] = {}
    for unit in datapath.units:
        part = unit.part
        taps = (tap for use in unit.uses for tap in use.operands)
        arrival = max((arrivals.get(tap, 0.0) for tap in taps), default=0.0)
        if unit.shared:
            choices = max(len(unit.choices(place)) for place in range(len(unit.uses[0].operands)))
            select_bits = (choices - 1).bit_length()
            yield arrival + family.lut_ns * ceil_div(select_bits, 2)
        if isinstance(part, Operator) and not part.latency:
            arrivals[unit.results[0]] = arrival + part.delay_ns
            yield arrival + part.delay_ns
        elif isinstance(part, Operator):
            yield part.delay_ns
        elif isinstance(part, stateful.PrefixNetwork):
            yield part.operator.delay_ns + family.lut_ns * (not part.operator.latency)
        elif isinstance(part, stateful.Recurrence):
            yield from logic_ns(part.step, family)
