"""A back end that runs a chain's encoded programs in NumPy, for kernels that work item by item.

It reads only the description and the bytes in its memory. Its three queues take turns at random,
held back by nothing but the instructions' own waits, so a missing wait gives a wrong result.
"""

from collections import deque

import numpy as np

LOAD, CALL, STORE = range(3)
WAITS = {"loads_back": LOAD, "calls_back": CALL, "stores_back": STORE}


class Block:
    def __init__(self, memory, address):
        self.memory, self.address = memory, address

    def write(self, octets):
        self.memory[self.address : self.address + len(octets)] = octets

    def read(self, size):
        return self.memory[self.address : self.address + size].copy()

    def free(self):
        pass


class Sequencer:
    def __init__(self, description, kernels, seed):
        self.chain, self.kernels = description["chain"], kernels
        self.names = {each["offset"]: name for name, each in description["registers"].items()}
        self.registers = {"signature": description["registers"]["signature"]["reset"]}
        self.random = np.random.default_rng(seed)
        self.memory, self.top = self.random.integers(256, size=1 << 20, dtype=np.uint8), 1

    def allocate(self, size):
        """At odd addresses, which the driver has to align."""
        self.top += size + size % 2
        return Block(self.memory, self.top - size - size % 2)

    def read_register(self, offset):
        return self.registers.get(self.names.get(offset), 0) if offset else 0b110

    def write_register(self, offset, value):
        if offset:
            self.registers[self.names.get(offset)] = value
        elif value & 1:
            self.run()

    def run(self):
        queues, self.slots = [deque(), deque(), deque()], {}
        for tile in range(self.registers["tiles"]):
            for each in self.instructions():
                needs = {op: len(queues[op]) - each[n] for n, op in WAITS.items() if n in each}
                queues[each["op"]].append((each, tile, needs))
        done, eagerness = [0, 0, 0], self.random.permutation([1, 30, 900])
        while any(queues):
            ready = [bool(q) and all(done[op] >= n for op, n in q[0][2].items()) for q in queues]
            assert any(ready), "deadlock"
            op = self.random.choice(3, p=eagerness * ready / (eagerness * ready).sum())
            each, tile, _ = queues[op].popleft()
            (self.call if op == CALL else self.transfer)(each, tile)
            done[op] += 1

    def instructions(self):
        at, size = self.registers["program_address"], self.chain["word_bytes"]
        assert at % self.chain["bus_bytes"] == 0
        end = at + self.registers["program_size"]
        while at < end:
            word, fields = int.from_bytes(self.memory[at : at + size].tobytes(), "little"), {}
            for name, width in self.chain["call" if word & 3 == CALL else "transfer"]:
                word, fields[name] = divmod(word, 1 << width)
            held = self.chain["units"][fields["unit"]]["held_bytes"] if "unit" in fields else 0
            yield fields | {"held": self.memory[at + size : at + size + held]}
            at += size + held

    def slot(self, bank, number, tile):
        return bank, number ^ (tile % 2 * self.chain["banks"][bank]["slots"] // 2)

    def transfer(self, each, tile):
        banks, units = self.chain["banks"], self.chain["units"]
        roles = "operands" if each["op"] == LOAD else "outputs"
        numbers = {entry[-1] for unit in units for entry in unit[roles]}
        (bank,) = (n for n in numbers if banks[n]["endpoint"] == each["endpoint"])
        start = each["address"] + tile * banks[bank]["stride"]
        assert start % self.chain["bus_bytes"] == 0
        place, slot = slice(start, start + each["size"]), self.slot(bank, each["slot"], tile)
        if each["op"] == LOAD:
            self.slots[slot] = self.memory[place].copy()
        else:
            self.memory[place] = self.slots[slot]

    def call(self, each, tile):
        unit, items = self.chain["units"][each["unit"]], self.chain["lanes"]
        items *= self.registers["last_row"] + 1
        arguments, held, operands = [], each["held"], iter(unit["operands"])
        for argument in unit["kernel"]["arguments"]:
            dtype = np.dtype(argument["dtype"])
            if not argument["is_stream"]:
                arguments.append(held[: dtype.itemsize].view(dtype)[0])
                held = held[dtype.itemsize :]
            elif choice := each[f"bank{(port := next(operands)[1])}"]:
                bank = self.chain["ports"][port][choice - 1]
                octets = self.slots[self.slot(bank, each[f"operand{port}"], tile)]
                is_packed = dtype.name in self.chain["packed"]
                nibbles = np.stack([octets & 15, octets >> 4], axis=1).ravel()
                arguments.append(nibbles if is_packed else octets.view(dtype))
            else:
                arguments.append(np.zeros(items, dtype))
        results = self.kernels[each["unit"]].results_for(arguments)
        for at, bank in unit["outputs"]:
            value, number = results[at], each[f"result{self.chain['banks'][bank]['endpoint']}"]
            if value.dtype.name in self.chain["packed"]:
                value = value[::2] | value[1::2] << 4
            self.slots[self.slot(bank, number, tile)] = value.view(np.uint8)
