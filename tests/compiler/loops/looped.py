"""Interprets a graph with both of its phases rolled into loops, however small they are."""

import numpy as np

from streamhw.compiler.loops.rolling import roll
from streamhw.compiler.lowering import split_epilogue
from streamhw.ir.interpret import decode_result, encode_arguments, evaluate


def _results(graph, values):
    for result in graph.results:
        mask, value = values[result.mask].astype(bool), values[result.value]
        (beats,) = np.broadcast_shapes(mask.shape, value.shape[:1])
        mask, value = (
            np.broadcast_to(mask, beats),
            np.broadcast_to(value, (beats, *value.shape[1:])),
        )
        yield decode_result(result, value[mask])


def interpret_rolled(graph, arrays, lanes=1):
    bits, length = encode_arguments(graph, arrays)
    main, *epilogues = split_epilogue(graph)
    main = roll(main, lanes)
    values = evaluate(main, bits, length)
    streams, finals = _results(main, values), iter(())
    for epilogue in map(roll, epilogues):
        bits |= {name: values[accumulator] for name, accumulator in main.accumulators}
        finals = (only for (only,) in _results(epilogue, evaluate(epilogue, bits, 1)))
    return [next(finals if result.mask is None else streams) for result in graph.results]
