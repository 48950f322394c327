"""A chain's Verilog for long simulations: the same cycles, with less for Verilator to evaluate.

Verilator evaluates all of a design in every cycle, but skips what a stopped clock drives, and in a
chain one kernel works at a time. An FCA is a pipeline with no loop. All that counts or waits lies
outside it and keeps its clock.
"""

import re
from typing import TYPE_CHECKING, NamedTuple

from streamhw.sim.verilator import blocks_of
from streamhw.util.rendering import render

if TYPE_CHECKING:
    from streamhw.rtl.chains.top import ChainSystem


class Gated(NamedTuple):
    verilog: str
    #: The modules to compile once for all their instances.
    blocks: tuple[str, ...]


def gated(system: "ChainSystem", needs_results: bool) -> Gated:
    """An idle FCA's clock stops. Without results, FCAs that cannot change a cycle are left out."""
    verilog, kept = system.for_simulation, []
    needs_data = needs_results or any(plan.main.stalling_accumulators for plan in system.core_plans)
    for unit, core in zip(system.plan.units, system.cores, strict=True):
        top = re.search(rf"^module {core.top}\b.*?^endmodule", verilog, re.M | re.S)
        assert top
        main, instance = unit.plan.main, rf"^ +{core.fca_module} [^;]*"
        ports, end, body = top[0].partition("\n);\n")
        if unit.member.is_itemwise and not needs_data:
            body = re.sub(f"{instance};", "", body, flags=re.M)
        else:
            kept.append(core)
            # A folded FCA counts phases, and so never rests.
            if main.ii == 1:
                gate = render(__package__, "gate.v", cycles=main.latency + main.settle + 2)
                body = re.sub(rf"({instance}\.clk)\(clk\)", r"\1(gated_clk)", body, flags=re.M)
                body = f"{gate}\n{body}"
        verilog = verilog.replace(top[0], f"{ports}{end}{body}")
    return Gated(verilog, blocks_of(*kept))
