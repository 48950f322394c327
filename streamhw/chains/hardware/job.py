"""What the parts of a chain's hardware share while a job runs."""

from amaranth.hdl import Signal, Value
from amaranth.lib import data

from streamhw.chains.hardware.memories import Memories
from streamhw.chains.instructions import Op
from streamhw.chains.plan import ChainPlan

#: Of the counts of instructions, which wrap. No queue gets 2**23 ahead of another.
COUNT_BITS = 24


class Job:
    def __init__(self, chain: ChainPlan, bank_module: str) -> None:
        self.chain = chain
        self.memories = Memories(bank_module, chain.scratchpad, chain.rows)
        #: From the host.
        self.program_address = Signal(chain.bus.address_bits, reset_less=True)
        self.program_size = Signal(32, reset_less=True)
        self.tiles = Signal(32, reset_less=True)
        self.last_row = Signal(range(chain.rows), reset_less=True)
        #: Instructions of each kind that are done, and rows that the oldest call has written.
        self.done = {op: Signal(COUNT_BITS, name=f"{op.name.lower()}s_done") for op in Op}
        self.rows_written = Signal(range(chain.rows))

        instructions = chain.instructions
        #: Instructions as the queues hold them. Each `*s` is a count that must be done first.
        self.transfer = data.StructLayout(
            {
                "calls": COUNT_BITS,
                "endpoint": range(
                    max(2, len(instructions.destinations), len(instructions.sources))
                ),
                "slot": instructions.slot_bits,
                "size": 32,
                "address": chain.bus.address_bits,
            }
        )
        fields = {k: v for k, v in instructions.call.items() if k != "op" and "_back" not in k}
        counts = dict.fromkeys(("loads", "calls", "stores"), COUNT_BITS)
        self.call = data.StructLayout(counts | fields)
        self.results = data.StructLayout(
            {k: v for k, v in fields.items() if k == "unit" or k.startswith("result")}
        )
        self.held_word = data.StructLayout({"data": 8 * instructions.word_bytes, "last": 1})

    def lead(self, op: Op, count: Value) -> Value:
        """How many more instructions of a kind are done than `count`."""
        return (self.done[op] - count)[:COUNT_BITS].as_signed()

    def has_done(self, op: Op, count: Value) -> Value:
        return ~self.lead(op, count)[-1]
