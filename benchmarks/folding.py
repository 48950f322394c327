"""What folding costs: `plf` on a Virtex-5 FX200T, mapped by Yosys.

    python benchmarks/folding.py

Added is the LUTs outside the operators, over those inside. Results are cached.
"""

import json
import logging

from streamhw.api.design import Design
from streamhw.designs.plf import plf
from streamhw.devices.synthesis import NETLIST, map_to_cells, read_report, resources_of

TIMEOUT_SECONDS = 3600
#: FCAs and fold. Both take four items a cycle.
CASES = [(64, 16), (4, 1)]


def operator_luts(design, mapped, top):
    """Operators keep their hierarchy through mapping, so a cell's name says whose it is."""
    fca = design.plan.main.fca
    names = {unit.name for unit in fca.units if unit not in fca.stateful_units}
    netlist = json.loads((mapped / NETLIST).read_text(encoding="utf-8"))
    return sum(
        resources_of({cell["type"]: 1})[0]
        for name, cell in netlist["modules"][top]["cells"].items()
        if names.intersection(name.replace("\\", "").split(".")[:-1])
    )


def main():
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    print("| FCAs | Fold | Pipelines | LUT | FF | DSP | LUT in operators | Added |")
    print("| --- " * 8 + "|")
    for fcas, fold in CASES:
        design = Design(plf, fcas=fcas, fold=fold, device="xc5vfx200t")
        rtl, device = design.rtl, design.device
        mapped = map_to_cells(rtl.verilog, rtl.top, device.family, TIMEOUT_SECONDS)
        found, inside = read_report(mapped), operator_luts(design, mapped, rtl.top)
        cells = (
            fcas,
            fold,
            design.plan.main.fcas,
            f"{found.lut:,} ({found.lut / device.lut:.0%})",
            f"{found.ff:,} ({found.ff / device.ff:.0%})",
            found.dsp,
            f"{inside:,.0f}",
            f"{found.lut / inside - 1:.1%}",
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
