"""What the parts of a chain share while a job runs: the scratchpad's memories and the counters."""

from importlib.resources import files

from amaranth.hdl import Cat, ClockSignal, Instance, Module, Signal, Value
from amaranth.lib import data

from streamhw.compiler.chains.plan import ChainPlan, ChainScratchpad, ScratchpadBank
from streamhw.rtl.streams import log2
from streamhw.runtime.instructions import Op

#: Of the counts of instructions, which wrap. No queue gets 2**23 ahead of another.
COUNT_BITS = 24


def bank_verilog(module: str) -> str:
    return (files(__package__) / "bank.v").read_text(encoding="utf-8").replace("NAME", module)


class Memories:
    """The scratchpad's RAMs. A bank is written from one place, and each `read` makes a copy."""

    def __init__(self, module: str, scratchpad: ChainScratchpad, rows: int) -> None:
        self.row_bits = log2(rows)
        self._module = module
        self._writes = {
            bank: {
                "write": Signal(name=f"bank{number}_write"),
                "write_address": Signal(log2(rows * bank.slots), name=f"bank{number}_address"),
                "write_data": Signal(bank.row_bits, name=f"bank{number}_data"),
            }
            for number, bank in enumerate(scratchpad.banks)
        }

    def write(
        self, m: Module, bank: ScratchpadBank, when: Value, slot: Value, row: Value, data: Value
    ) -> None:
        values = (when, self._address(bank, slot, row), data)
        m.d.comb += map(Signal.eq, self._writes[bank].values(), values)

    def read(self, m: Module, bank: ScratchpadBank, when: Value, slot: Value, row: Value) -> Signal:
        """The row, from the next cycle until the next read."""
        data = Signal(bank.row_bits, name="row_read")
        address = self._address(bank, slot, row)
        m.submodules += Instance(
            self._module,
            p_WIDTH=bank.row_bits,
            p_ADDRESS_BITS=len(address),
            i_clk=ClockSignal(),
            **{f"i_{name}": line for name, line in self._writes[bank].items()},
            i_read=when,
            i_read_address=address,
            o_read_data=data,
        )
        return data

    def _address(self, bank: ScratchpadBank, slot: Value, row: Value) -> Value:
        return Cat(row[: self.row_bits], slot[: log2(bank.slots)])


class ChainState:
    """A job's arguments, the scratchpad, and the counts of instructions that are done."""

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
