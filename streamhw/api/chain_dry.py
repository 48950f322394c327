"""A dry run: all that the host does to run a list on a board, with no board."""

from functools import cached_property
from typing import Any

import numpy as np

from streamhw.api.chain import Chain
from streamhw.api.chain_backends import SimulatedBoard
from streamhw.api.chain_calls import Buffer
from streamhw.compiler.chains.image import Bytes
from streamhw.compiler.chains.program import Instruction, Program
from streamhw.sim.system import Dram, Ideal
from streamhw.sim.system.simulator import Traffic


class DryChain(Chain):
    """It plans and encodes each list and packs its data, to be timed. Every result is zero."""

    @cached_property
    def _board(self) -> SimulatedBoard:
        return _DryBoard(self._design)


class _DryBoard(SimulatedBoard):
    def _connect(self, memory: Ideal | Dram | None, seed: int) -> Any:
        return _Absent()

    def _stored(self, program: Program, store: Instruction, space: Any) -> dict[int, Buffer]:
        if store.value is not None:
            return super()._stored(program, store, space)
        # Zeros are no valid beat of the `final` channel, so there is none to decode.
        step = store.call.step
        results = self._plan.units[step.kernel].plan.graph.results
        return {
            value: Buffer.of(np.zeros(result.shape, result.dtype))
            for value, result in zip(step.results, results, strict=True)
            if result.mask is None
        }


class _Absent:
    """A system, or a block of its memory, that takes every write and reads as zeros."""

    address = 0
    traffic = Traffic(*[0] * len(Traffic.__dataclass_fields__))

    def allocate(self, size: int) -> "_Absent":
        return self

    def write(self, data: Bytes) -> None:
        pass

    def read(self, size: int) -> Bytes:
        return np.zeros(size, np.uint8)

    def write_register(self, offset: int, value: int) -> None:
        pass

    def read_register(self, offset: int) -> int:
        return 0

    def wait(self) -> None:
        pass
