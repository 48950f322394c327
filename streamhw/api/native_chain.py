"""Runs command lists on the CPU: each kernel's graph as native code, on whole arrays."""

import numpy as np

from streamhw.api.design import ChainDesign
from streamhw.compiler.passes import run_passes
from streamhw.ir.cpu import Function, compile_cpu
from streamhw.ir.graph import Graph
from streamhw.runtime.chain import Usage
from streamhw.runtime.commands import ZEROS, BoundList
from streamhw.runtime.memory import DeviceArray
from streamhw.util.progress import log


class NativeChain:
    """Takes a `ChainDriver`'s place. It counts lists and calls, and no cycles or bytes."""

    def __init__(self, design: ChainDesign) -> None:
        self._members = design.kernel_set.members
        self._functions = [
            _compiled(run_passes(member.graph, "format", "narrow", options))
            for member, options in zip(self._members, design.kernel_options, strict=True)
        ]
        self.usage = Usage()

    def execute(self, bound: BoundList) -> dict[int, DeviceArray]:
        commands, values = bound.commands, dict(enumerate(bound.inputs))
        last_use = {v: step for step in commands.steps for v in (*step.streams, *step.totals)}
        for value in (ZEROS, *commands.keep):
            last_use.pop(value, None)
        for number, step in enumerate(commands.steps):
            member, length = self._members[step.kernel], len(values[max(step.streams)])
            streams = (
                np.zeros((length, *kind.shape), kind.dtype) if at == ZEROS else values[at].host
                for at, kind in zip(step.streams, member.stream_kinds, strict=True)
            )
            params = iter(bound.params_of(number, values))
            arrays = [next(streams if each.is_stream else params) for each in member.arguments]
            results = map(np.asarray, self._functions[step.kernel](arrays))
            values.update(zip(step.results, map(DeviceArray.of, results), strict=True))
            for value in (*step.streams, *step.totals):
                if last_use.get(value) is step:
                    values.pop(value, None)
        self.usage += Usage(lists=1, calls=len(commands.steps))
        return {value: values[value] for value in commands.keep}


def _compiled(graph: Graph) -> Function:
    # NumPy's own functions would round unlike the hardware.
    function, _, why = compile_cpu(graph, ("native", "interpreter"))
    if why:
        log.warning("%s runs in the interpreter, as it has no native code: %s", graph.name, why)
    return function
