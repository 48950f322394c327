"""Counts what `hardware` builds for a plan, part by part, before any fitted correction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from streamhw.compiler.schedule import stateful
from streamhw.compiler.schedule.datapath import Datapath, Literal, StatefulUnit, width_of
from streamhw.compiler.schedule.plan import Array, Bins, Plan, Reducer, bus_widths
from streamhw.compiler.schedule.stateful import MOST_HISTORY_REGISTERS, registered_latency
from streamhw.estimate.fabric import Fabric, bits_for, counter, flip_flops
from streamhw.estimate.logic import Logic, logic_of, logic_of_operator
from streamhw.ir.order import tree, tree_levels
from streamhw.operators.base import Cost, Operator
from streamhw.util.integers import ceil_div

#: The handshakes and flags of one control unit.
_CONTROL = Cost(lut=25, ff=12)

Parts = Iterator[tuple[str, Cost]]


def total(costs: Iterable[Cost]) -> Cost:
    return sum(costs, Cost())


def counted(plan: Plan) -> dict[str, Cost]:
    fabric = Fabric(plan.target.family)
    final_bus = bus_widths(plan.parameters + plan.accumulators)
    parts = [*_array(fabric, plan.main, bus_widths(plan.parameters))]
    for accumulator in plan.main.accumulators:
        if isinstance(accumulator, Bins):
            parts += _bins(fabric, accumulator, plan.main)
        else:
            parts += _reducer(fabric, accumulator, plan.main)
        parts.append(("reductions", Cost(lut=final_bus[1], ff=sum(final_bus) + 4)))
    if plan.epilogue:
        parts += _array(fabric, plan.epilogue, final_bus)
    merged: dict[str, Cost] = defaultdict(Cost)
    for name, cost in parts:
        merged[name] += cost
    return {name: cost for name, cost in merged.items() if cost != Cost()}


def _times(parts: Parts, count: int) -> Parts:
    return ((name, cost * count) for name, cost in parts)


def _operators(fabric: Fabric, operator: Operator, count: int = 1) -> Parts:
    if operator.latency:
        yield "operators", operator.cost * count
    else:
        yield from _times(_logic(fabric, logic_of_operator(operator)), count)


def _logic(fabric: Fabric, logic: Logic) -> Parts:
    yield "carry chains", Cost(lut=logic.carry_luts)
    yield "simple logic", Cost(lut=logic.gate_luts)
    for length, bits in logic.delays.items():
        yield "delay lines", fabric.delay(bits, length)


def _array(fabric: Fabric, array: Array, bus: tuple[int, int]) -> Parts:
    yield from _times(_datapath(fabric, array.fca), array.fcas)
    for unit in array.fca.units:
        if isinstance(unit.part, StatefulUnit):
            yield from _times(_stateful_unit(fabric, unit.part, array), array.planes)
    if array.fca.parameters:
        banks = _bank(fabric, array.fca, bus[0]) * (array.planes * array.banks)
        yield "parameters", banks + flip_flops(sum(bus))
    if array.fca.setup:
        yield from _times(_datapath(fabric, array.fca.setup), array.planes * array.banks)
    if array.queued:
        width = sum(width_of(tap) for tap in array.fca.outputs[: array.queued])
        pointers = Cost(lut=2, ff=2) * bits_for(array.queue_depth) + flip_flops(1)
        yield "queues", (fabric.memory(width, array.queue_depth) + pointers) * array.fcas
    accounts = bool(array.queued) + len(array.stalling_accumulators)
    counts = [array.ii, array.trip_count, max(1, array.flush_beats)]
    counters = total(map(counter, counts + [array.credits + 1] * 2 * accounts))
    valid_bits = array.latency + array.fca.latency * bool(array.accumulators)
    yield "control", _CONTROL + counters + flip_flops(valid_bits)


def _bank(fabric: Fabric, datapath: Datapath, address_bits: int) -> Cost:
    decoder = fabric.gates(address_bits + 1) + flip_flops(1)
    cost = flip_flops(max(wire.width for wire in datapath.parameters))
    cost += total(flip_flops(wire.width) + decoder for wire in datapath.stored)
    for coefficient_ram in datapath.coefficient_rams:
        width, entries = coefficient_ram.wire.width, len(coefficient_ram.entries)
        addresses = Cost(lut=2, ff=2) * bits_for(entries)
        cost += fabric.memory(width, entries, registered=False) + flip_flops(width)
        cost += decoder + addresses
    return cost + counter(datapath.ii) * bool(datapath.coefficient_rams)


def _datapath(fabric: Fabric, datapath: Datapath) -> Parts:
    yield from _logic(fabric, logic_of(datapath, fabric.family))
    for unit in datapath.units:
        if isinstance(unit.part, Operator) and unit.part.latency:
            yield "operators", unit.part.cost
        for place in range(len(unit.uses[0].operands) if unit.shared else 0):
            choices = unit.choices(place)
            width, varying = width_of(choices[0]), sum(not isinstance(t, Literal) for t in choices)
            if varying or len(choices) > 1:
                inputs = varying + (varying < len(choices))
                select = Cost(lut=1, ff=1) * bits_for(len(choices))
                yield "multiplexers", fabric.multiplexer(width, inputs) + flip_flops(width) + select
    if datapath.has_phases:
        enables = len({line.phase for line in datapath.lines} - {None})
        yield "multiplexers", counter(datapath.ii) + Cost(lut=1, ff=1) * enables


def _combiners(fabric: Fabric, operator: Operator, count: int, waiting: int = 0) -> Parts:
    """Operators with registered results, and values that wait beside them."""
    width = operator.signature.result.width
    yield from _operators(fabric, operator, count)
    yield "delay lines", flip_flops(0 if operator.latency else width * count)
    yield "delay lines", fabric.delay(width, registered_latency(operator)) * waiting


def _tree(fabric: Fabric, operator: Operator, leaves: int) -> Parts:
    waiting = sum(level.is_odd for level in tree(leaves))
    return _combiners(fabric, operator, leaves - 1, waiting)


def _stateful_unit(fabric: Fabric, stateful_unit: StatefulUnit, array: Array) -> Parts:
    """For all the lanes of one plane."""
    if isinstance(stateful_unit, stateful.PrefixNetwork):
        joins = sum(lane.bit_count() for lane in range(array.lanes))
        waiting = tree_levels(array.lanes) * array.lanes - joins
        yield from _combiners(fabric, stateful_unit.operator, joins + array.lanes, waiting)
    elif isinstance(stateful_unit, stateful.Recurrence):
        yield from _datapath(fabric, stateful_unit.step)
    yield "stations", _stateful_unit_without_operators(fabric, stateful_unit, array)


def _stateful_unit_without_operators(
    fabric: Fabric, stateful_unit: StatefulUnit, array: Array
) -> Cost:
    lanes, width = array.lanes, stateful_unit.result_widths[0]
    match stateful_unit:
        case stateful.SpanMask():
            counters = counter(ceil_div(stateful_unit.start, lanes) + 1) + counter(
                stateful_unit.step
            )
            beats, rest = divmod(stateful_unit.overhang, lanes)
            carried = rest + lanes * bool(beats)
            return counters + counter(beats + 1) + Cost(lut=1, ff=1) * (lanes + carried)
        case stateful.PositionCounter():
            return counter(array.trip_count) + Cost(lut=width, ff=width) * lanes
        case stateful.BeatCounter():
            return counter(stateful_unit.every) + counter(stateful_unit.count)
        case stateful.Window():
            histories = stateful_unit.histories(lanes, array.trip_count)
            gaps = [older - younger for ages in histories for younger, older in pairwise(ages)]
            cleared = sum(past.blank > 0 for past in stateful_unit.pasts)
            entry = Cost(lut=width * cleared, ff=width) * lanes
            return entry + total(_history(fabric, width, gap) for gap in gaps)
        case stateful.Rom():
            return (fabric.rom(width, len(stateful_unit.contents)) + flip_flops(width)) * lanes
        case stateful.Table():
            write = flip_flops(width + bits_for(stateful_unit.entries) + 1)
            return (fabric.memory(width, stateful_unit.entries) + flip_flops(width)) * lanes + write
        case stateful.Scratchpad():
            return (fabric.ordered_memory(width, stateful_unit.entries) + flip_flops(width)) * lanes
        case stateful.PrefixNetwork():
            return Cost(lut=width, ff=width)
        case stateful.Recurrence():
            state = sum(stateful_unit.result_widths)
            operands = sum(stateful_unit.operand_widths) - state
            rows = Cost(lut=operands * (lanes - 1), ff=(operands + state) * lanes)
            rows += _history(fabric, state, stateful_unit.period - 1)
            kept = _history(fabric, state, stateful_unit.period - 1)
            return rows + kept + Cost(lut=state, ff=state + stateful_unit.cycles_per_item)
    raise TypeError(f"{stateful_unit} has no cost")


def _history(fabric: Fabric, width: int, beats: int) -> Cost:
    if beats <= MOST_HISTORY_REGISTERS:
        return fabric.delay(width, beats)
    words = beats - 1
    return fabric.memory(width, words) + counter(words) + flip_flops(width + bits_for(words))


def _reducer(fabric: Fabric, reducer: Reducer, array: Array) -> Parts:
    operator, lanes = reducer.operator, array.lanes
    width, columns = operator.signature.result.width, reducer.columns(lanes)
    yield from _tree(fabric, operator, columns)
    yield from _operators(fabric, operator)
    cost = flip_flops(width * (lanes + 1))
    if columns != lanes:
        cost += Cost(lut=width, ff=width) * (columns * (bits_for(columns) + 2))
    if not reducer.accumulates:
        cost += fabric.memory(2 * width, reducer.waiting_pairs, registered=False)
        cost += fabric.memory(width, reducer.levels, registered=False)
        cost += counter(reducer.waiting_pairs) * 3
        cost += fabric.delay(bits_for(reducer.levels) + 1, registered_latency(operator) + 1)
        cost += Cost(lut=4 * width + 3 * reducer.levels, ff=3 * width + reducer.levels)
    yield "reductions", cost


def _bins(fabric: Fabric, bins: Bins, array: Array) -> Parts:
    width, index = bins.operator.signature.result.width, bins.index_width
    updates = array.lanes * len(bins.updates)
    cost = counter(bins.size) * 2
    if bins.in_order:
        yield from _combiners(fabric, bins.operator, 1)
        update, depth = index + 2 * width + 1, array.credits * updates
        cost += Cost(lut=update * (updates - 1), ff=update * updates)
        cost += fabric.memory(update + 2, depth) + counter(depth) * 3
        cost += (flip_flops(index + 1) + fabric.gates(2 * index)) * (bins.busy_cycles - 1)
        cost += fabric.ordered_memory(width + 1, bins.size) + Cost(
            lut=3 * width + 2 * index, ff=4 * width
        )
    else:
        yield from _tree(fabric, bins.operator, updates)
        yield from _operators(fabric, bins.operator, updates)
        around = Cost(lut=4 * width + 5 * index, ff=7 * width + 4 * index + 6)
        cost += (fabric.memory(width, bins.size) + around) * updates
    yield "reductions", cost
