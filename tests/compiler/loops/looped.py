"""Interprets a graph with both of its phases rolled into loops, however small they are."""

import numpy as np

from streamhw.compiler.loops.rolling import prepared, roll
from streamhw.compiler.loops.sizing import LoopSizes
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


def interpret_rolled(graph, arrays, lanes=1, share=None):
    """`share` of the way from the least trip count to twice the usual one, on a log scale."""
    bits, length = encode_arguments(graph, arrays)
    main, *epilogues = split_epilogue(graph)
    trip_count = None
    if share is not None:
        sizes = LoopSizes(prepared(main, lanes))
        trip_count = round(sizes.least * (2 * sizes.usual / sizes.least) ** share)
    main = roll(main, lanes, trip_count)
    values = evaluate(main, bits, length)
    streams, finals = _results(main, values), iter(())
    for epilogue in map(roll, epilogues):
        bits |= {name: values[accumulator] for name, accumulator in main.accumulators}
        finals = (only for (only,) in _results(epilogue, evaluate(epilogue, bits, 1)))
    return [next(finals if result.mask is None else streams) for result in graph.results]
