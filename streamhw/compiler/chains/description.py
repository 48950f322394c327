"""A chain's plan as JSON: all that the driver needs to compile command lists for it."""

from functools import lru_cache
from itertools import accumulate
from typing import Any

from streamhw.compiler.chains.plan import ChainPlan, ChainUnit, ScratchpadBank, endpoint_number
from streamhw.compiler.interface.ports import beat_words, ports_of, words_of
from streamhw.compiler.interface.prototype import describe_control
from streamhw.compiler.interface.registers import RegisterMap
from streamhw.ir.nodes import LENGTH
from streamhw.operators.scalars import IntType
from streamhw.runtime.machine import ChainMachine


def describe_chain(plan: ChainPlan, registers: RegisterMap) -> dict[str, Any]:
    control = describe_control(plan.kernel_set.name, "dma", registers)
    return control | {"alignment": plan.bus.word_bytes, "chain": machine_of(plan).description}


@lru_cache(maxsize=256)
def machine_of(plan: ChainPlan) -> ChainMachine:
    banks, instructions = plan.scratchpad.banks, plan.instructions
    description = {
        "lanes": plan.lanes,
        "rows": plan.rows,
        "bus_bytes": plan.bus.word_bytes,
        "word_bytes": instructions.word_bytes,
        "packed": plan.kernel_set.packed,
        "transfer": list(map(list, instructions.transfer.items())),
        "call": list(map(list, instructions.call.items())),
        "banks": [_bank(plan, bank) for bank in banks],
        "ports": [list(map(banks.index, port.banks)) for port in plan.scratchpad.ports],
        "units": [_unit(plan, number, unit) for number, unit in enumerate(plan.units)],
    }
    return ChainMachine(description, plan.kernel_set.members)


def _bank(plan: ChainPlan, bank: ScratchpadBank) -> dict[str, Any]:
    endpoints = plan.instructions.destinations if bank.is_loaded else plan.instructions.sources
    number = endpoint_number(endpoints, bank)
    return {
        "dtype": bank.kind.dtype.name,
        "shape": list(bank.kind.shape),
        "row_bits": bank.row_bits,
        "slots": bank.slots,
        "endpoint": number,
        "stride": endpoints[number].stride,
    }


def _unit(plan: ChainPlan, number: int, unit: ChainUnit) -> dict[str, Any]:
    scratchpad, main = plan.scratchpad, unit.plan.main
    ports = map(scratchpad.ports.index, scratchpad.ports_of[number])
    loaded = (scratchpad.loaded[unit.member.stream_kinds[at]] for at in unit.operands)
    written = map(scratchpad.banks.index, scratchpad.banks_of[number])
    operands = zip(unit.operands, ports, map(scratchpad.banks.index, loaded), strict=True)
    return {
        "kernel": unit.member.description,
        "is_itemwise": unit.member.is_itemwise,
        "lanes": main.lanes,
        "ii": main.ii,
        "flush_beats": main.flush_beats,
        "delays": list(map(int, unit.delays)),
        "held_bytes": plan.instructions.word_bytes * plan.instructions.held_words[number],
        "operands": list(map(list, operands)),
        "outputs": list(map(list, zip(unit.stream_results, written, strict=True))),
        "parameters": _parameters(plan, number, unit),
        "totals": _totals(plan, number, unit),
    }


def _parameters(plan: ChainPlan, number: int, unit: ChainUnit) -> dict[str, Any] | None:
    if not unit.plan.parameters:
        return None
    channel = ports_of(unit.plan).param
    params = {LENGTH: None} | {each.name: at for at, each in enumerate(unit.member.params)}
    return {
        "endpoint": endpoint_number(plan.instructions.destinations, number),
        "size": 4 * beat_words(channel) * sum(region.size for region in unit.plan.parameters),
        "data_words": words_of(channel.fields[1]),
        "regions": [
            {
                "address": region.address,
                "param": params[region.bank.of if region.bank else region.name],
                "index": region.bank.index.tolist() if region.bank else None,
            }
            for region in unit.plan.parameters
        ],
    }


def _totals(plan: ChainPlan, number: int, unit: ChainUnit) -> dict[str, Any] | None:
    if not (epilogue := unit.plan.epilogue):
        return None
    channel, beats = ports_of(unit.plan).outputs[-1], epilogue.beats(1) + epilogue.flush_beats
    # The last flag comes first, and then a keep flag and the data of each output.
    ends = list(accumulate(4 * words_of(field) for field in channel.fields))
    return {
        "endpoint": endpoint_number(plan.instructions.sources, number),
        "size": beats * ends[-1],
        "beats": beats,
        "fields": [
            {
                "keep": ends[2 * at],
                "data": ends[2 * at + 1],
                "count": len(output.elements),
                "width": output.type.width,
                "signed": isinstance(output.type, IntType) and output.type.signed,
            }
            for at, output in enumerate(epilogue.outputs)
        ],
    }
