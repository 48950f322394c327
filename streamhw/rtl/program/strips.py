"""Takes a stencil pipeline over a grid in strips, and asks its movers for each strip's part.

A strip is a window along axis 1. Of each array it is one run of elements for each index of axis 0.
"""

from collections.abc import Callable
from typing import Any

from amaranth.hdl import Module, Mux, Signal, Value

from streamhw.compiler.program.engines.stencils import StencilPipeline
from streamhw.compiler.program.plan import COUNT, Mover
from streamhw.ir.program.indices import Index
from streamhw.rtl.blocks import delayed
from streamhw.rtl.program.engines import Setup, ring_for
from streamhw.rtl.program.movers import Walker
from streamhw.rtl.streams import log2


class Strips:
    """Goes to the first strip at `restarts`, and to the next at `advances`.

    What it says of a strip holds from `blocking.SETTLING` cycles after either.
    """

    def __init__(
        self, m: Module, pipeline: StencilPipeline, size: Callable[[Index], Value]
    ) -> None:
        self._m, self._pipeline, self._size = m, pipeline, size
        self.restarts, self.advances = Signal(name="restarts"), Signal(name="advances")
        width = size(pipeline.width)
        self.origin, self.is_first = Signal(len(width), name="origin"), Signal(name="is_first")
        with m.If(self.restarts | self.advances):
            m.d.sync += self.origin.eq(Mux(self.restarts, 0, self.origin + pipeline.step))
            m.d.sync += self.is_first.eq(self.restarts)
        self.is_last = delayed(m, self.origin + pipeline.window >= width)
        self.is_only = delayed(m, width <= pipeline.window)
        #: Whether the arrays that are written are in their shadows, as this sweep finds them.
        self.is_flipped = Signal(name="is_flipped")
        #: Each is true while a writer has runs left to ask for.
        self.asking: list[Value] = []

    def has(self, place: Value, is_write: bool) -> Value:
        """Whether that place of the window is read, or written. Its halos are only read."""
        pipeline = self._pipeline
        if not is_write:
            return place < pipeline.window
        before, _ = pipeline.halos
        return (self.is_first | (place >= before)) & (
            self.is_last | (place < before + pipeline.step)
        )

    def ring(self, setup: Setup, mover: Mover) -> Any:
        """Asks for the strip's runs at each `start`, and gives the beats' side."""
        m, pipeline, array = self._m, self._pipeline, self._pipeline.movers[mover]
        last, pitch, stride, first_end = map(self._size, pipeline.runs_of(mover))
        begin, end = (Signal(COUNT.width + 1, name=name) for name in ("begin", "end"))
        with m.If(self.advances):
            m.d.sync += [begin.eq(end if mover.is_write else begin + stride), end.eq(end + stride)]
        with m.If(self.restarts):
            m.d.sync += [begin.eq(0), end.eq(first_end)]
        stop = delayed(m, Mux(self.is_last | (end > pitch), pitch, end))
        count, has_any = delayed(m, (stop - begin)[: len(pitch)]), delayed(m, stop > begin)

        base, shift = setup.registers[pipeline.addresses[array]], log2(pipeline.point_bytes(array))
        if shadow := pipeline.shadows.get(array):
            is_there = ~self.is_flipped & ~self.is_only if mover.is_write else self.is_flipped
            base = Mux(is_there, setup.registers[pipeline.addresses[shadow]], base)
        m.submodules[f"{mover}_walker"] = walker = Walker(1)
        requests = setup.links[mover].requests
        m.d.comb += [
            walker.start.eq(setup.start & has_any),
            walker.first.eq(delayed(m, (base + begin.shift_left(shift))[: len(walker.first)])),
            walker.lasts[0].eq(last),
            walker.strides[0].eq(pitch.shift_left(shift)),
            walker.points.ready.eq(requests.ready),
            requests.valid.eq(walker.points.valid),
            requests.p.address.eq(walker.points.p),
        ]
        self.asking += [walker.points.valid] * mover.is_write
        return ring_for(m, setup, mover, pipeline.beats[mover], count)
