"""Reductions in the order of `order.tree`, for any length, at a term a cycle on each lane."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from streamhw import operators
from streamhw.compiler.program.passes.nests import COLUMNS, MOST_TERMS
from streamhw.compiler.program.plan import PAIRS, RESULTS, Task
from streamhw.operators.base import Operator
from streamhw.operators.scalars import FloatType
from streamhw.rtl.blocks import collision_free_memory, delayed, one_hot, tapped
from streamhw.rtl.core.netlist import Library
from streamhw.rtl.streams import Fifo, fire, log2, pipe, wire

_LEVELS = log2(MOST_TERMS)


class Reducer(wiring.Component):
    """Combines the `terms` of the `active` task, and gives `results` in order.

    Each lane has one operator. A term is numbered by its place in its tree's level. One with an
    even number waits in a RAM; the next takes it to the operator, and their result is a term of the
    level above. Terms of level 0 queue in pairs for the cycles that the others leave free.

    Across lanes, each lane and each beat of a row has a tree of its own. Along them, lanes 1 and
    up first combine a beat as a heap, whose root is then a term for lane 0.
    """

    def __init__(self, tasks: Sequence[Task], library: Library) -> None:
        self._tasks, self._library = tasks, library
        self._reductions = [task.reduction for task in tasks if task.reduction]
        across = [task.lanes for task in tasks if task.reduction and task.reduction.is_across]
        self._lanes, self._trees = max(task.lanes for task in tasks), max(across, default=1)
        self._columns = COLUMNS if across else 1
        self._channels = max(each.terms for each in self._reductions)
        self._bits = max(each.operator.signature.result.width for each in self._reductions)
        lane = data.ArrayLayout(self._bits, self._channels)
        self._values = data.ArrayLayout(lane, self._trees)
        self._token = data.StructLayout(
            {
                "number": _LEVELS,
                "level": log2(_LEVELS - 1),
                "column": log2(self._columns),
                "ends": 1,
            }
        )
        # `ends` marks the last term of its result.
        beat = {"values": data.ArrayLayout(lane, self._lanes), "mask": self._lanes}
        super().__init__(
            {
                "start": In(1),
                "active": In(len(tasks)),
                "terms": In(
                    stream.Signature(data.StructLayout({**beat, "ends_row": 1, "ends": 1}))
                ),
                "results": Out(stream.Signature(self._values)),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        actives = list(zip(self.active, self._tasks, self._reductions, strict=True))
        identities = ((on, Const(_identity(r.operator), self._bits)) for on, _, r in actives)
        identity = delayed(m, one_hot(identities))
        is_across = delayed(m, Cat(on for on, _, r in actives if r.is_across).any())
        heaped = [(on, t, r) for on, t, r in actives if not r.is_across and t.lanes > 1]
        is_heap = delayed(m, Cat(on for on, _, _ in heaped).any())
        outputs = Signal(self.terms.p.values.shape())

        m.submodules.pairs = pairs = Fifo(
            data.StructLayout({"left": self._values, "right": self._values, "token": self._token}),
            PAIRS,
        )
        m.submodules.done = done = Fifo(self._values, RESULTS)
        pipe(m, done.output, self.results)
        terms, token, is_taken = self._take(m, identity, is_across, fire(pairs.output))
        leaves = max((task.lanes for _, task, _ in heaped), default=1)
        depths = [(on, log2(t.lanes) * (_latency(r.operator) + 1)) for on, t, r in heaped]
        token, is_taken = self._later(m, token, is_taken, [*depths, (~is_heap, 0)])
        firsts = Signal(self._values)
        m.d.comb += firsts.eq(terms)
        if heaped:
            m.d.comb += firsts[0].eq(Mux(is_heap, outputs[1], terms[0]))
        self._pair(m, firsts, token, is_taken, identity, pairs.input)

        # A result comes back as a term, and has the operator before any pair does.
        issued, is_issued = Signal(self._token, reset_less=True), Signal()
        latencies = [(on, _latency(r.operator)) for on, _, r in actives]
        back, is_back = self._later(m, issued, is_issued, latencies)
        is_final = back.ends & (back.number == 0)
        is_waiting = ~back.number[0] & ~back.ends
        values = Value.cast(outputs)[: self._values.size]
        m.submodules.partial = partial = collision_free_memory(
            len(values), (_LEVELS - 1) * self._columns
        )
        write, read = partial.write_port(), partial.read_port()
        m.d.comb += [
            write.en.eq(is_back & is_waiting),
            write.addr.eq(Cat(back.column, back.level)),
            write.data.eq(values),
            read.addr.eq(write.addr),
            done.input.valid.eq(is_back & is_final),
            done.input.p.eq(self._without_negative_zero(m, outputs)),
        ]
        is_again = delayed(m, is_back & ~is_final & ~is_waiting, reset=True)
        again, pair = self._token(delayed(m, Value.cast(back))), pairs.output.p
        m.d.comb += pairs.output.ready.eq(~is_again)
        m.d.sync += [is_issued.eq(is_again | pairs.output.valid), issued.eq(pair.token)]
        with m.If(is_again):
            m.d.sync += [
                issued.eq(again),
                issued.number.eq(again.number[1:]),
                issued.level.eq(again.level + 1),
            ]
        earlier = Mux(again.number[0], read.data, identity.replicate(self._trees * self._channels))
        sides = [Signal(outputs.shape(), name=name, reset_less=True) for name in ("left", "right")]
        m.d.sync += sides[0].eq(Mux(is_again, earlier, pair.left))
        m.d.sync += sides[1].eq(Mux(is_again, delayed(m, values), pair.right))
        heap = [
            *(outputs[lane] for lane in range(leaves)),
            *(terms[lane] for lane in range(leaves)),
        ]
        for lane in range(1, leaves):
            with m.If(is_heap if lane < self._trees else 1):
                m.d.sync += [side[lane].eq(heap[2 * lane + k]) for k, side in enumerate(sides)]
        self._operate(m, sides[0], sides[1], outputs)
        return m

    def _take(
        self, m: Module, identity: Value, is_across: Value, has_left: Value
    ) -> tuple[Any, Any, Value]:
        """Takes a beat when there is room for all that comes of it, and numbers it."""
        beat, is_taken = self.terms.p, fire(self.terms)
        token = Signal(self._token)
        pairs, results = Signal(range(PAIRS + 1)), Signal(range(RESULTS + 1))
        m.d.sync += [
            pairs.eq(pairs + (is_taken & (token.number[0] | beat.ends)) - has_left),
            results.eq(results + (is_taken & beat.ends) - fire(self.results)),
        ]
        m.d.comb += [
            self.terms.ready.eq((pairs != PAIRS) & (results != RESULTS)),
            self.idle.eq(results == 0),
        ]
        with m.If(is_taken & is_across & ~beat.ends_row):
            m.d.sync += token.column.eq(token.column + 1)
        with m.Elif(is_taken):
            m.d.sync += [token.column.eq(0), token.number.eq(Mux(beat.ends, 0, token.number + 1))]
        terms, taken = (
            Signal(beat.values.shape(), reset_less=True),
            Signal(self._token, reset_less=True),
        )
        m.d.sync += [taken.eq(token), taken.ends.eq(beat.ends)]
        for lane, is_there in enumerate(beat.mask):
            m.d.sync += terms[lane].eq(
                Mux(is_there, beat.values[lane], identity.replicate(self._channels))
            )
        return terms, taken, delayed(m, is_taken, reset=True)

    def _later(
        self, m: Module, token: Any, valid: Value, cycles: Sequence[tuple[Value, int]]
    ) -> tuple[Any, Value]:
        moved = tapped(m, Value.cast(token), cycles)
        return self._token(moved), tapped(m, valid, cycles, clear=self.start)

    def _pair(
        self, m: Module, terms: Any, token: Any, valid: Value, identity: Value, pairs: Any
    ) -> None:
        m.submodules.even = even = Memory(shape=self._values.size, depth=self._columns, init=[])
        write, read = even.write_port(), even.read_port(domain="comb")
        alone = identity.replicate(self._trees * self._channels)
        m.d.comb += [
            write.en.eq(valid),
            write.addr.eq(token.column),
            write.data.eq(terms),
            read.addr.eq(token.column),
            pairs.valid.eq(valid & (token.number[0] | token.ends)),
            pairs.p.left.eq(Mux(token.number[0], read.data, alone)),
            pairs.p.right.eq(terms),
            pairs.p.token.eq(token),
            pairs.p.token.number.eq(token.number[1:]),
        ]

    def _operate(self, m: Module, left: Any, right: Any, outputs: Any) -> None:
        for lane in range(self._lanes):
            for channel in range(self._channels):
                made: dict[Operator, Value] = {}
                choices = []
                for on, task, each in zip(self.active, self._tasks, self._reductions, strict=True):
                    if lane < task.lanes and channel < each.terms:
                        if each.operator not in made:
                            bits = each.operator.signature.result.width
                            sides = (side[lane][channel][:bits] for side in (left, right))
                            made[each.operator] = self._library.combine(m, each.operator, *sides)
                        choices.append((on, made[each.operator]))
                m.d.comb += outputs[lane][channel].eq(one_hot(choices))

    def _without_negative_zero(self, m: Module, outputs: Any) -> Value:
        signs = []
        for on, each in zip(self.active, self._reductions, strict=True):
            type_ = each.operator.signature.result
            is_sum = each.operator.signature.name == "add" and isinstance(type_, FloatType)
            signs.append((on, Const((1 << type_.width - 1) * is_sum, self._bits)))
        zero = wire(m, one_hot(signs), "negative_zero")
        values = (each for lane in range(self._trees) for each in outputs[lane])
        return Cat(value & ~Mux(value == zero, zero, 0) for value in values)


def _identity(operator: Operator) -> int:
    return operators.identity(operator.signature.name, operator.signature.result)


def _latency(operator: Operator) -> int:
    return max(1, operator.latency)
