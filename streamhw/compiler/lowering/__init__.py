"""From a kernel's graph of arrays to the scalar work of one FCA."""

from streamhw.compiler import loops
from streamhw.compiler.lowering.phases import split_phases
from streamhw.compiler.lowering.scalarise import Work, work_of
from streamhw.compiler.lowering.tables import gather_from_leaves
from streamhw.ir.graph import Graph
from streamhw.ir.nodes import Reduce
from streamhw.ir.simplify import simplify


def lower(graph: Graph, lanes: int) -> tuple[Work, Work | None]:
    """The work of the main array's FCAs, and of the epilogue's one if there is any."""
    main, epilogue = split_phases(graph)
    return _lower_phase(main, lanes), _lower_phase(epilogue, 1) if epilogue else None


def depends_on_lanes(graph: Graph) -> bool:
    return loops.takes_turns(split_phases(graph)[0])


def _lower_phase(graph: Graph, lanes: int) -> Work:
    graph = simplify(gather_from_leaves(graph))
    is_spread = any(port.spread is not None for port in graph.ports)
    in_order = any(
        isinstance(accumulator, Reduce) and accumulator.in_order
        for _, accumulator in graph.accumulators
    )
    if not (is_spread or graph.unrolled) and (in_order or loops.is_large(graph)):
        graph = loops.roll(graph, lanes)
    return work_of(graph)
