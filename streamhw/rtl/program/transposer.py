"""Turns square tiles in RAM: rows go into one half while columns leave the other.

Element (row, column) lies in bank `row + column`, modulo the lanes. So the neighbours along either
axis are in different banks, and a beat needs only to be rotated.
"""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data

from streamhw.compiler.program.engines.transposer import SOURCE, TARGET, Transposer
from streamhw.compiler.program.plan import ADDRESS, Mover
from streamhw.rtl.blocks import collision_free_memory, delayed, rotated_down, strobe_after
from streamhw.rtl.core.netlist import Library
from streamhw.rtl.program.engines import Setup, hardware_of
from streamhw.rtl.program.movers import Walker
from streamhw.rtl.program.rows import Packer, Unpacker
from streamhw.rtl.streams import Fifo, fire, log2, pipe, wire

#: Tiles whose rows may have been asked for before they are taken in.
_AHEAD = 4


@hardware_of.register
def add_transposer(engine: Transposer, m: Module, setup: Setup, library: Library) -> Value:
    return _Transposer(m, engine, setup).is_busy


class _Transposer:
    def __init__(self, m: Module, engine: Transposer, setup: Setup) -> None:
        self._m, self._engine, self._setup = m, engine, setup
        self._registers = {name: setup.registers[v] for name, v in engine.registers.items()}
        self._side, self._lanes = log2(engine.side), log2(engine.lanes)
        # Of a tile, as the source has it.
        self._shape = data.StructLayout({"last_column": self._side, "last_row": self._side})
        self._banks = [
            collision_free_memory(8 * engine.span, 2 * engine.side**2 // engine.lanes)
            for _ in range(engine.lanes)
        ]
        for number, bank in enumerate(self._banks):
            m.submodules[f"bank_{number}"] = bank
        m.submodules.asked = asked = Fifo(self._shape, _AHEAD)
        m.submodules.full = full = Fifo(self._shape, 2)

        shape, begins, _ = self._ask("source", SOURCE, asked.input.ready)
        m.d.comb += [asked.input.valid.eq(begins), asked.input.p.eq(shape)]
        self._fill(asked.output, full.input, released=fire(full.output))
        self._drain(full.output)
        _, _, self.is_busy = self._ask("target", TARGET, Const(1))

    def _ask(self, name: str, mover: Mover, has_room: Value) -> tuple[Value, Value, Value]:
        """Asks for each tile's rows. Gives the next tile, a pulse as it begins, and busy."""
        m, engine, requests = self._m, self._engine, self._setup.links[mover].requests
        stride, way = self._registers[f"{name}_stride"], -1 if mover.is_write else 1
        lasts = [self._registers[f"last_{level}"] for level in range(2 + engine.outer)]
        steps = [Const(engine.side * engine.span), stride.shift_left(self._side)][::way]
        steps += [self._registers[f"{name}_step_{2 + level}"] for level in range(engine.outer)]
        m.submodules[f"{name}_tiles"] = tiles = Walker(len(lasts))
        m.d.comb += [tiles.start.eq(self._setup.start)]
        m.d.comb += tiles.first.eq(self._registers[f"{name}_start"])
        for level, (last, step) in enumerate(zip(lasts, steps, strict=True)):
            m.d.comb += tiles.lasts[level].eq(last[self._side :] if level < 2 else last)
            m.d.comb += tiles.strides[level].eq(step)
        shape = [Mux(tiles.ends[k], lasts[k][: self._side], engine.side - 1) for k in range(2)]
        along, down = shape[::way]

        is_asking, left = Signal(name=f"{name}_is_asking"), Signal(self._side, reset_less=True)
        row = Signal(ADDRESS.width, name=f"{name}_row", reset_less=True)
        length = Signal(self._side + 1, reset_less=True)
        m.d.comb += [
            tiles.points.ready.eq(~is_asking & has_room),
            requests.valid.eq(is_asking),
            requests.p.address.eq(row),
            requests.p.size.eq(length.shift_left(log2(engine.span))),
        ]
        with m.If(fire(requests)):
            m.d.sync += [row.eq(row + stride), left.eq(left - 1), is_asking.eq(left.any())]
        with m.If(fire(tiles.points)):
            m.d.sync += [row.eq(tiles.points.p), left.eq(down), length.eq(along + 1)]
            m.d.sync += is_asking.eq(1)
        return Cat(shape), fire(tiles.points), tiles.points.valid | is_asking

    def _count(self, moves: Value, along: Value, down: Value) -> tuple[Value, Value, Value, Value]:
        """A tile's beats: the part of its line, the line, the half, and a pulse with the last."""
        m = self._m
        part, line, half = Signal(self._side - self._lanes), Signal(self._side), Signal()
        ends_line = wire(m, moves & (part == along[self._lanes :]), "ends_line")
        ends = wire(m, ends_line & (line == down), "ends_tile")
        with m.If(moves):
            m.d.sync += part.eq(Mux(ends_line, 0, part + 1))
        with m.If(ends_line):
            m.d.sync += [line.eq(Mux(ends, 0, line + 1)), half.eq(half ^ ends)]
        return part, line, half, ends

    def _fill(self, tiles: Any, full: Any, released: Value) -> None:
        m, engine, tile = self._m, self._engine, tiles.p
        m.submodules.source_rows = ring = Unpacker(self._setup.word_bytes, [engine.beats[SOURCE]])
        pipe(m, self._setup.links[SOURCE].data, ring.words)
        is_filling, taken, moves = Signal(), Signal(range(3)), fire(ring.beats)
        begins = wire(m, tiles.valid & ~is_filling & (taken != 2), "begins_filling")
        part, row, half, ends = self._count(moves, tile.last_column, tile.last_row)
        m.d.sync += [
            is_filling.eq(begins | is_filling & ~ends),
            taken.eq(taken + begins - released),
        ]
        m.d.comb += [
            ring.start.eq(begins),
            ring.count.eq(tile.last_column + 1),
            ring.shape.eq(1),
            ring.beats.ready.eq(is_filling),
            tiles.ready.eq(ends),
            full.valid.eq(ends),
            full.p.eq(tile),
        ]
        is_written, address = strobe_after(m, moves), delayed(m, Cat(part, row, half))
        turn = delayed(m, (-row)[: self._lanes])
        beat = rotated_down(m, delayed(m, ring.beats.p), turn, 8 * engine.span)
        for number, bank in enumerate(self._banks):
            port = bank.write_port()
            m.d.comb += [port.en.eq(is_written), port.addr.eq(address)]
            m.d.comb += port.data.eq(beat.word_select(number, 8 * engine.span))

    def _drain(self, tiles: Any) -> None:
        """Three stages, which stall together: the banks, a register, and the rotation."""
        m, engine, tile, lanes = self._m, self._engine, tiles.p, self._lanes
        m.submodules.target_rows = ring = Packer(self._setup.word_bytes, [engine.beats[TARGET]])
        pipe(m, ring.words, self._setup.links[TARGET].data)
        is_draining, stages = Signal(), Signal(3)
        advances = wire(m, ~stages[-1] | ring.beats.ready, "advances")
        begins = wire(m, tiles.valid & ~is_draining & ~stages.any(), "begins_draining")
        part, column, half, ends = self._count(
            is_draining & advances, tile.last_row, tile.last_column
        )
        last = Signal.like(tile.last_row, reset_less=True)
        m.d.sync += is_draining.eq(begins | is_draining & ~ends)
        with m.If(begins):
            m.d.sync += last.eq(tile.last_row)

        ports = [bank.read_port() for bank in self._banks]
        for number, port in enumerate(ports):
            row = Cat((number - column[:lanes])[:lanes], part)
            m.d.comb += [port.en.eq(advances), port.addr.eq(Cat(column[lanes:], row, half))]
        fetched, beat = (Signal(len(ring.beats.p), reset_less=True) for _ in range(2))
        early, turn = (Signal(lanes, reset_less=True) for _ in range(2))
        turned = rotated_down(m, fetched, turn, 8 * engine.span)
        with m.If(advances):
            m.d.sync += [stages.eq(Cat(is_draining, stages)), early.eq(column), turn.eq(early)]
            m.d.sync += [fetched.eq(Cat(port.data for port in ports)), beat.eq(turned)]
        m.d.comb += [
            tiles.ready.eq(ends),
            ring.start.eq(begins),
            ring.count.eq(Mux(begins, tile.last_row, last) + 1),
            ring.shape.eq(1),
            ring.beats.valid.eq(stages[-1]),
            ring.beats.p.eq(beat),
        ]
