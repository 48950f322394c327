"""A plan's resources, with the fitted corrections, and whether they fit a device."""

import math
from dataclasses import replace

from streamhw.compiler.chains.plan import QUEUE_DEPTH, ChainPlan, ChainScratchpad
from streamhw.compiler.schedule.plan import Plan
from streamhw.devices import Device
from streamhw.estimate.calibration import calibration_of
from streamhw.estimate.counting import Fabric, counted, flip_flops, total
from streamhw.operators.base import Cost

#: The share of each resource that a design can take and still be likely to route, as FINN plans.
MARGINS = {"lut": 0.7, "ff": 0.8, "dsp": 0.8, "bram": 0.8}
#: A chain's registers, counters and state machines, whatever the kernels and the bus.
_CONTROL = Cost(lut=3000, ff=2500)
#: Two readers and a writer, each with a queue of bursts and this many registers of a word.
_MASTERS, _WORD_REGISTERS = 3, 4
#: The most that a scratchpad takes, unless the user sets its tile.
_SHARE_OF_BLOCK_RAM = 0.75


def resources(plan: Plan | ChainPlan) -> Cost:
    return total(breakdown(plan).values())


def breakdown(plan: Plan | ChainPlan) -> dict[str, Cost]:
    """The resources by what they are for, with LUTs and flip-flops scaled as fitted."""
    if isinstance(plan, ChainPlan):
        return _chain_parts(plan)
    scales = calibration_of(plan.target.family).scales
    return {
        part: replace(
            cost,
            lut=cost.lut * scales["lut"].get(part, 1),
            ff=cost.ff * scales["ff"].get(part, 1),
        )
        for part, cost in counted(plan).items()
    }


def shares(cost: Cost, device: Device) -> dict[str, float]:
    """How much of each resource the design takes. Infinite for one that the device lacks."""
    found = {}
    for name in MARGINS:
        used, available = getattr(cost, name), getattr(device, name)
        found[name] = used / available if available else float("inf") if used else 0.0
    return found


def _chain_parts(chain: ChainPlan) -> dict[str, Cost]:
    """Its kernels as they are modelled alone, and a count of what surrounds them."""
    family = chain.target.family
    return {
        "kernels": total(resources(unit.plan) for unit in chain.units),
        "scratchpad": scratchpad_cost(chain.scratchpad, chain.rows, family),
        "sequencer": _pipeline(chain, Fabric(family)),
        "bus": _bus(chain, Fabric(family)),
    }


def has_room(device: Device, scratchpad: ChainScratchpad, rows: int) -> bool:
    room = _SHARE_OF_BLOCK_RAM * device.bram
    return scratchpad_cost(scratchpad, rows, device.family).bram <= room


def scratchpad_cost(scratchpad: ChainScratchpad, rows: int, family: str) -> Cost:
    fabric = Fabric(family)
    return total(fabric.memory(bank.row_bits, bank.slots * rows) for bank in scratchpad.copies())


def _pipeline(chain: ChainPlan, fabric: Fabric) -> Cost:
    scratchpad, instructions = chain.scratchpad, chain.instructions
    word, held = 8 * instructions.word_bytes, max(instructions.held_words)
    costs = [_CONTROL, flip_flops(2 * held * word), fabric.memory(word, held_queue_depth(held))]
    costs += [fabric.memory(word, QUEUE_DEPTH)] * 3
    for port in scratchpad.ports:
        costs += [fabric.multiplexer(port.row_bits, len(port.banks) + 1), flip_flops(port.row_bits)]
    for bank in scratchpad.computed:
        writers = sum(bank in banks for banks in scratchpad.banks_of)
        costs += [fabric.multiplexer(bank.row_bits, writers), flip_flops(bank.row_bits)]
    return total(costs)


def _bus(chain: ChainPlan, fabric: Fabric) -> Cost:
    bus, instructions = chain.bus, chain.instructions
    bits = 8 * bus.word_bytes
    master = fabric.memory(bits, bus.in_flight * bus.burst_words)
    master += Cost(lut=bits, ff=bits * _WORD_REGISTERS)
    gearboxes = [(bits, 8 * instructions.word_bytes)]
    gearboxes += [(bits, each.row_bits) for each in instructions.destinations]
    gearboxes += [(each.row_bits, bits) for each in instructions.sources]
    costs = [master * _MASTERS, fabric.multiplexer(bits, len(instructions.sources))]
    for taken, given in gearboxes:
        cells = taken + given + min(taken, given)
        positions = min(taken, cells - taken) // math.gcd(taken, given)
        rotation = fabric.multiplexer(taken, 2) * (positions - 1).bit_length()
        costs += [flip_flops(cells), fabric.multiplexer(cells, 3), rotation]
    return total(costs)


def held_queue_depth(words_of_a_call: int) -> int:
    """Room for the dispatcher to run some calls ahead, within one block RAM's depth."""
    return min(512, QUEUE_DEPTH * words_of_a_call)
