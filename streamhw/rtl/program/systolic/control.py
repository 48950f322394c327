"""Walks a product's tiles, loads their factors, issues their groups and drains their results.

The tiler describes each *block*: a tile's rows and columns, and some of a lap's terms. Each other
part takes these from a queue of its own, so the loads run ahead of the sums and the stores behind.
"""

from collections.abc import Mapping
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data

from streamhw.compiler.program.engines.systolic import RESULT, SIZE, Side, SystolicArray
from streamhw.compiler.program.plan import ADDRESS
from streamhw.ir.program.statements import GROUP
from streamhw.rtl.blocks import SYNC_LEAD, delayed, increment_mod, one_hot, strobe_after
from streamhw.rtl.core.netlist import Library
from streamhw.rtl.program.engines import Setup, hardware_of
from streamhw.rtl.program.rows import Packer, Unpacker
from streamhw.rtl.program.systolic import grid
from streamhw.rtl.streams import Fifo, fire, log2, lowest, pipe, scaled, total, wire

#: Tiles that wait to be drained.
_QUEUED = 2


@hardware_of.register
def add_systolic_array(array: SystolicArray, m: Module, setup: Setup, library: Library) -> Value:
    return _Control(m, array, setup, library).is_busy


class _Control:
    def __init__(self, m: Module, array: SystolicArray, setup: Setup, library: Library) -> None:
        self._m, self._array, self._setup, self._library = m, array, setup, library
        self._registers: Mapping[str, Value] = {
            name: setup.registers[each] for name, each in array.registers.items()
        }
        # A band is the tiles side by side. `moves` has the level of laps or of the stack that goes
        # on after the block, and a packet is the elements of its joined rows.
        self._loops = [name for name in array.levels if name not in ("terms", "columns", "rows")]
        longest = max(array.block, array.left.tile, array.right.tile)
        self._block = data.StructLayout(
            {
                "rows": range(array.left.tile + 1),
                "columns": range(array.right.tile + 1),
                "terms": range(array.block + 1),
                **dict.fromkeys(("is_first", "is_last", "ends_lap", "starts_band", "ends_band"), 1),
                "moves": len(self._loops),
                **{f"{n}_packet": range((k + 1) * longest) for n, k in array.most_steps.items()},
            }
        )
        names = ("left_asking", "right_asking", "left_filling", "right_filling", "issuing")
        queues = [self._queue(name, self._block, array.queued) for name in names]
        is_tiling = self._tile([each.input for each in queues])
        asking, filling, issuing = queues[:2], queues[2:4], queues[4].output

        released, writes, filled = Signal(name="released"), [], []
        for name, side, asks, fills in zip(
            ("left", "right"), array.sides, asking, filling, strict=True
        ):
            self._ask_for_factors(name, side, asks.output)
            write, is_full = self._fill(name, side, fills.output, released)
            writes.append(write)
            filled.append(is_full)
        tiles = [self._queue(name, self._block, _QUEUED) for name in ("storing", "draining")]
        is_held = Signal(name="results_are_held")
        token, reads, ended = self._issue(issuing, filled, is_held, tiles[0].input.ready, released)
        for each in tiles:
            m.d.comb += [each.input.valid.eq(ended), each.input.p.eq(issuing.p)]

        factors = [
            grid.add_feeders(m, array, *each)
            for each in zip(array.sides, writes, reads, strict=True)
        ]
        drain = Signal(grid.drain_layout(array), reset_less=True)
        results = grid.add_grid(m, array, library, factors, delayed(m, token, grid.FEEDING), drain)
        self._ask_for_results(tiles[0].output)
        self._drain(tiles[1].output, ended, is_held, drain, results)

        # A tile is under way from its first block until its last row has been asked for.
        tiles_left = Signal(range(array.queued + 6 * _QUEUED))
        begun = fire(queues[0].input) & queues[0].input.p.is_first
        m.d.sync += tiles_left.eq(tiles_left + begun - fire(tiles[0].output))
        self.is_busy = is_tiling | tiles_left.any()

    def _queue(self, name: str, shape: Any, depth: int) -> Fifo:
        self._m.submodules[name] = queue = Fifo(shape, depth)
        return queue

    def _is_across(self, name: str, side: Side) -> Value:
        return self._registers.get(f"{name}_is_across", Const(True in side.orders, 1))

    def _is_joined(self, name: str) -> Value:
        return self._registers.get(f"{name}_step", Const(0)).any()

    def _has_windows(self, name: str, side: Side) -> Value:
        if not side.window:
            return Const(0)
        return wire(self._m, self._is_joined(name) & ~self._is_across(name, side), "has_windows")

    def _rows(self, name: str, block: Any) -> tuple[Value, Value, Value]:
        """Of a matrix's block in memory: its rows, and the length of one and of a packet."""
        rows, length = block.rows, block.columns
        if name != "result":
            own = block.rows if name == "left" else block.columns
            is_across = self._is_across(name, getattr(self._array, name))
            rows, length = Mux(is_across, block.terms, own), Mux(is_across, own, block.terms)
        return rows, length, block[f"{name}_packet"] if name in self._array.most_steps else length

    def _tile(self, queues: list[Any]) -> Value:
        """Describes a block in every few cycles, for as long as every queue has room."""
        m, array, names = self._m, self._array, self._array.levels
        left = {name: Signal(SIZE.width, name=f"{name}_left", reset_less=True) for name in names}
        block, is_tiling, waited = Signal(self._block), Signal(), Signal(array.tiling - 1)
        ends = {name: delayed(m, ~left[name][1:].any()) for name in self._loops}
        for name, (most, grain) in zip(("rows", "columns", "terms"), array.cuts, strict=True):
            ends[name], rest = delayed(m, left[name] <= most), left[name][: most.bit_length() + 1]
            half = (rest + (2 * grain - 1)).shift_right(log2(2 * grain)).shift_left(log2(grain))
            size = Mux(delayed(m, left[name] < 2 * most), delayed(m, half), most)
            m.d.comb += block[name].eq(Mux(ends[name], rest, size))
        for name in array.most_steps:
            rows, length, packet = self._rows(name, block)
            earlier, step = delayed(m, (rows - 1)[: len(rows)]), self._registers[f"{name}_step"]
            # By adding, so that it takes no DSP block.
            between = total([Mux(bit, earlier, 0).shift_left(k) for k, bit in enumerate(step)])
            m.d.comb += packet.eq(delayed(m, delayed(m, between) + length))
        inner = {name: Cat(ends[each] for each in names[:k]).all() for k, name in enumerate(names)}
        is_taken = wire(m, waited[-1] & Cat(each.ready for each in queues).all(), "block_is_taken")
        is_first, starts_band = Signal(), Signal()
        m.d.comb += [
            block.is_first.eq(is_first),
            block.starts_band.eq(starts_band),
            block.ends_lap.eq(ends["terms"]),
            block.is_last.eq(inner["columns"]),
            block.ends_band.eq(ends["columns"]),
            block.moves.eq(Cat(inner[name] & ~ends[name] for name in self._loops)),
        ]
        for each in queues:
            m.d.comb += [each.valid.eq(is_taken), each.p.eq(block)]

        m.d.sync += waited.eq(Mux(is_tiling & ~is_taken, Cat(1, waited), 0))
        moves = is_taken
        for name in names:
            with m.If(self._setup.start | moves & ends[name]):
                m.d.sync += left[name].eq(self._registers[name])
            with m.Elif(moves):
                m.d.sync += left[name].eq(left[name] - (1 if name in self._loops else block[name]))
            moves = wire(m, moves & ends[name], f"{name}_wrap")
        with m.If(is_taken):
            m.d.sync += is_first.eq(block.is_last)
            with m.If(block.is_last):
                m.d.sync += starts_band.eq(block.ends_band)
        with m.If(moves):
            m.d.sync += is_tiling.eq(0)
        with m.If(self._setup.start):
            m.d.sync += [is_tiling.eq(1), is_first.eq(1), starts_band.eq(1)]
        return is_tiling

    # Addresses

    def _ask_for_factors(self, name: str, side: Side, blocks: Any) -> None:
        block, is_left = blocks.p, side is self._array.left
        goes_down, goes_across = block.is_last & block.ends_band, block.is_last & ~block.ends_band
        self._ask(
            name,
            side.mover,
            blocks,
            is_across=self._is_across(name, side),
            sweep=(block.is_first, block.ends_lap),
            advances=goes_down if is_left else goes_across,
            rewinds=Const(0) if is_left else goes_down,
        )

    def _ask_for_results(self, tiles: Any) -> None:
        sweep = (tiles.p.starts_band, tiles.p.ends_band)
        self._ask(
            "result",
            RESULT,
            tiles,
            is_across=Const(0),
            sweep=sweep,
            advances=Const(1),
            rewinds=Const(0),
        )

    def _ask(
        self,
        name: str,
        mover: Any,
        blocks: Any,
        *,
        is_across: Value,
        sweep: tuple[Value, Value],
        advances: Value,
        rewinds: Value,
    ) -> None:
        """Asks the mover for each block's rows. No address needs a product.

        The blocks of a sweep lie side by side, or if `is_across` one below the other. After it, the
        next begins at the same place, or `advances` to the next, or `rewinds` to the first. Another
        lap, or another matrix of the stack, lies a jump from there.
        """
        m, requests, block = self._m, self._setup.links[mover].requests, blocks.p
        start, stride = (self._registers[f"{name}_{each}"] for each in ("start", "stride"))
        corner, origin, following, row, beside = (
            Signal(ADDRESS.width, name=f"{name}_{each}", reset_less=True)
            for each in ("corner", "origin", "following", "row", "beside")
        )
        rows, length, packet = self._rows(name, block)
        shift, left = log2(self._array.element_bytes), Signal(len(rows))
        size = asked = delayed(m, length.shift_left(shift))
        if name in self._array.most_steps:
            step, is_joined = self._registers[f"{name}_step"], self._is_joined(name)
            reach = delayed(m, (packet - length + step)[: len(packet) + 1].shift_left(shift))
            asked, stride = delayed(m, packet.shift_left(shift)), Mux(is_joined, reach, stride)
            rows = Mux(is_joined, 1, rows)
        levels = dict(zip(self._loops, block.moves, strict=True))
        levels["columns"] = block.is_last & ~block.ends_band
        jumps = [
            (moves, self._registers[key])
            for level, moves in levels.items()
            if (key := f"{name}_{level}_jump") in self._registers
        ]
        first, ends_matrix = start, block.moves[self._array.laps :].any()
        if self._array.stack:
            first = Signal(ADDRESS.width, name=f"{name}_first", reset_less=True)
        place = Mux(rewinds | ends_matrix, first, Mux(advances, following, origin))
        if jumps:
            place = wire(m, place + delayed(m, one_hot(jumps, is_zero_otherwise=True)), "place")

        m.d.comb += [requests.p.address.eq(row), requests.p.size.eq(asked)]
        m.d.sync += beside.eq(corner + size)
        with m.FSM(name=f"{name}_asking"):
            with m.State("waiting"):
                m.d.sync += [row.eq(corner), left.eq(rows)]
                with m.If(blocks.valid):
                    m.next = "asking"
            with m.State("asking"):
                m.d.comb += requests.valid.eq(1)
                with m.If(requests.ready):
                    m.d.sync += [row.eq(row + stride), left.eq(left - 1)]
                    with m.If(left == 1):
                        m.next = "moving"
            with m.State("moving"):
                m.d.sync += corner.eq(Mux(is_across, row, beside))
                with m.If(sweep[0]):
                    m.d.sync += following.eq(Mux(is_across, beside, row))
                m.next = "leaving"
            with m.State("leaving"):
                m.d.comb += blocks.ready.eq(1)
                with m.If(sweep[1]):
                    m.d.sync += [corner.eq(place), origin.eq(place)]
                m.next = "waiting"
        with m.If(self._setup.start):
            m.d.sync += [corner.eq(start), origin.eq(start)]
        if self._array.stack:
            with m.If(self._setup.start | blocks.ready & ends_matrix):
                m.d.sync += first.eq(Mux(self._setup.start, start, place))

    # From memory to the feeders

    def _fill(self, name: str, side: Side, blocks: Any, released: Value) -> tuple[Any, Any]:
        """Gives the feeders' writes, and whether a half is full."""
        m, array, block = self._m, self._array, blocks.p
        is_across, lanes = self._is_across(name, side), side.lanes
        m.submodules[f"{name}_rows"] = ring = Unpacker(
            self._setup.word_bytes, [array.beats[side.mover]]
        )
        pipe(m, self._setup.links[side.mover].data, ring.words)
        (lines, length, packet), has_windows = (
            self._rows(name, block),
            self._has_windows(name, side),
        )
        if side.window:
            lines, length = Mux(has_windows, 1, lines), Mux(has_windows, packet, length)
        m.d.comb += [ring.count.eq(packet), ring.shape.eq(1)]

        is_filling, half, taken = Signal(), Signal(), Signal(range(3))
        lines_left, left = Signal(len(lines), reset_less=True), Signal(len(length), reset_less=True)
        feeder, row = Signal(range(side.feeders)), Signal(log2(array.capacity(side) // array.block))
        term = Signal(log2(array.block))
        begins, moves = blocks.valid & ~is_filling & (taken != 2), fire(ring.beats)
        ends_line = wire(m, left <= lanes, f"{name}_ends_line")
        ends = wire(m, moves & ends_line & (lines_left == 1), f"{name}_is_full")
        m.d.comb += [ring.start.eq(begins), ring.beats.ready.eq(is_filling), blocks.ready.eq(ends)]
        m.d.sync += taken.eq(taken + begins - released)
        with m.If(moves):
            m.d.sync += left.eq(Mux(ends_line, length, left - lanes))
            m.d.sync += lines_left.eq(lines_left - ends_line)
            with m.If(is_across & ends_line):
                m.d.sync += [feeder.eq(0), row.eq(0), term.eq(term + 1)]
            with m.Elif(is_across | ends_line):
                step = Mux(is_across, lanes, 1)
                wraps = feeder + step == side.feeders
                m.d.sync += [feeder.eq(Mux(wraps, 0, feeder + step)), row.eq(row + wraps)]
            with m.If(~is_across):
                m.d.sync += term.eq(Mux(ends_line, 0, term + lanes))
            if side.window:
                with m.If(has_windows):
                    m.d.sync += Cat(term, row).eq(Cat(term, row) + lanes)
        with m.If(ends):
            m.d.sync += [is_filling.eq(0), half.eq(~half)]
        with m.If(begins):
            m.d.sync += [is_filling.eq(1), left.eq(length), lines_left.eq(lines)]
            m.d.sync += [feeder.eq(0), row.eq(0), term.eq(0)]

        write, late = Signal(grid.write_layout(array, side)), 1 + array.unpacking
        word = Cat(term[log2(GROUP) :], row, half)
        m.d.comb += [
            write.valid.eq(strobe_after(m, moves, late)),
            write.is_across.eq(delayed(m, is_across)),
            write.is_for_all.eq(delayed(m, has_windows)),
            Cat(write.feeder, write.bank, write.word).eq(
                delayed(m, Cat(feeder, term[: log2(GROUP)], word), late)
            ),
        ]
        for lane, factor in enumerate(write.factors):
            number = delayed(m, ring.beats.p.word_select(lane, 8 * array.element_bytes))
            if array.unpacker:
                unpacked = self._library.operate(m, array.unpacker, [number[: array.type.width]])
                number = delayed(m, unpacked, array.unpacking - array.unpacker.latency)
            m.d.comb += factor.eq(number)
        full = Signal(range(3), name=f"{name}_full")
        m.d.sync += full.eq(full + strobe_after(m, ends, late) - released)
        return write, full.any()

    # Through the array

    def _issue(
        self, blocks: Any, filled: list[Any], is_held: Value, has_room: Value, released: Signal
    ) -> tuple[Value, list[Any], Value]:
        """For each group of a block, each of an element's totals in turn.

        Gives the token, both sides' reads, and a pulse with a tile's last.
        """
        m, array, block = self._m, self._array, blocks.p
        ii = array.group.ii
        phase = Signal(range(ii))
        m.d.sync += phase.eq(increment_mod(phase, ii))
        rows = [Signal(log2(side.share), name="row") for side in array.sides]
        # The tile's rows or columns that the feeders have, up to this one of theirs.
        dealt = [Signal(range(side.tile + 1), init=side.feeders) for side in array.sides]
        group, half = Signal(log2(array.block // GROUP)), Signal()
        restarts, waiting = Signal(init=1), Signal(range(array.least_round))

        terms = wire(m, block.terms - group.shift_left(log2(GROUP)), "terms")[: len(block.terms)]
        ends_block = terms <= GROUP
        wraps = [wire(m, dealt[k] >= block[n], "wraps") for k, n in enumerate(("rows", "columns"))]
        is_last = wire(m, block.is_last & ends_block, "is_last_group")
        is_loaded = blocks.valid & filled[0] & filled[1]
        must_wait = restarts & (waiting.any() | is_last & (is_held | ~has_room))
        issues = wire(m, is_loaded & ~must_wait & (phase == 0), "issues")
        ends_group = wire(m, issues & wraps[0] & wraps[1], "ends_group")
        m.d.comb += [released.eq(ends_group & ends_block), blocks.ready.eq(released)]
        m.d.sync += waiting.eq(
            Mux(issues & restarts, array.least_round - 1, waiting - waiting.any())
        )
        with m.If(issues):
            m.d.sync += restarts.eq(ends_group)
        with m.If(ends_group):
            m.d.sync += [group.eq(Mux(ends_block, 0, group + 1)), half.eq(half ^ ends_block)]

        token = Signal(grid.TOKEN)
        m.d.sync += [
            token.valid.eq(issues),
            token.restarts.eq(restarts),
            token.is_first.eq(block.is_first & (group == 0)),
            token.is_last.eq(is_last),
            token.sync.eq(phase == -SYNC_LEAD % ii),
        ]
        reads, moves = [], (issues & wraps[1], issues)
        for k, (name, side) in enumerate(zip(("left", "right"), array.sides, strict=True)):
            with m.If(moves[k]):
                m.d.sync += rows[k].eq(Mux(wraps[k], 0, rows[k] + 1))
                m.d.sync += dealt[k].eq(Mux(wraps[k], 0, dealt[k]) + side.feeders)
            read = Signal(grid.read_layout(array, side), reset_less=True)
            place = Cat(read.bank, read.word.group, read.word.row)
            m.d.sync += [read.bank.eq(0), read.word.group.eq(group), read.word.row.eq(rows[k])]
            m.d.sync += [read.word.half.eq(half), read.mask.eq(lowest(terms, GROUP))]
            if side.window:
                has_windows, window = self._has_windows(name, side), Signal(len(place))
                m.d.sync += read.step.eq(Mux(has_windows, self._registers[f"{name}_step"], 0))
                apart = delayed(m, scaled(read.step, side.feeders))
                with m.If(moves[k]):
                    m.d.sync += window.eq(Mux(wraps[k], 0, window + apart))
                with m.If(has_windows):
                    m.d.sync += place.eq(window + group.shift_left(log2(GROUP)))
            reads.append(read)
        return Value.cast(token), reads, released & block.is_last

    def _drain(self, tiles: Any, ended: Value, is_held: Signal, drain: Any, results: Value) -> None:
        """Asks for a tile's results row by row, once its last total is in."""
        m, array, tile = self._m, self._array, tiles.p
        lanes, depth = array.right.lanes, array.drained
        m.submodules.result_rows = ring = Packer(self._setup.word_bytes, [array.beats[RESULT]])
        pipe(m, ring.words, self._setup.links[RESULT].data)
        beats = self._queue("drained", len(ring.beats.p), depth)
        pipe(m, beats.output, ring.beats)

        settling = Signal(range(array.summing + array.adding + grid.FEEDING + 1))
        m.d.sync += settling.eq(
            Mux(ended, array.summing + array.adding + grid.FEEDING, settling - settling.any())
        )
        is_draining, under_way = Signal(), Signal(range(depth + 1))
        columns, rows_left, left = (
            Signal.like(tile[each]) for each in ("columns", "rows", "columns")
        )
        packet = self._rows("result", tile)[2]
        count = Signal.like(packet, reset_less=True) if "result" in array.most_steps else columns
        now, base = Signal.like(drain), Signal.like(drain.place)
        begins = wire(m, tiles.valid & ~is_draining & ~settling.any() & ~under_way.any(), "begins")
        asks, ends_row = wire(m, is_draining & (under_way != depth), "asks"), left <= lanes
        m.d.sync += [under_way.eq(under_way + asks - fire(ring.beats)), drain.eq(now)]
        m.d.comb += [
            tiles.ready.eq(begins),
            ring.start.eq(begins),
            ring.count.eq(Mux(begins, packet, count)),
            ring.shape.eq(1),
            beats.input.valid.eq(strobe_after(m, asks, array.draining)),
            beats.input.p.eq(results),
        ]
        with m.If(asks & ends_row):
            wraps = now.row == array.left.feeders - 1
            place = Mux(wraps, now.place + 1, base)
            m.d.sync += [now.row.eq(Mux(wraps, 0, now.row + 1)), now.part.eq(0)]
            m.d.sync += [now.place.eq(place), base.eq(place), left.eq(columns)]
            m.d.sync += rows_left.eq(rows_left - 1)
            with m.If(rows_left == 1):
                m.d.sync += [is_draining.eq(0), is_held.eq(0)]
        with m.Elif(asks):
            wraps = now.part == array.right.feeders // lanes - 1
            m.d.sync += [now.part.eq(Mux(wraps, 0, now.part + 1)), now.place.eq(now.place + wraps)]
            m.d.sync += left.eq(left - lanes)
        with m.If(begins):
            m.d.sync += [is_draining.eq(1), now.eq(0), base.eq(0), rows_left.eq(tile.rows)]
            m.d.sync += [columns.eq(tile.columns), left.eq(tile.columns), count.eq(packet)]
        with m.If(ended):
            m.d.sync += is_held.eq(1)
