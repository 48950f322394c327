"""Model checking: Yosys turns Verilog into a netlist, and ABC searches it.

A harness has one-bit outputs and no assumptions: it makes legal stimuli out of free inputs. The
one question is whether an output can ever be 1.
"""

import re
from pathlib import Path

import jinja2

from streamhw.devices.synthesis import find_tool
from streamhw.util.cache import cached_directory, digest
from streamhw.util.programs import run_program

# The design's registers lose their initial values, so that only its reset is relied on.
_SCRIPT = """
read_verilog design.v; proc; delete t:$meminit_v2; memory_collect; memory_map
setattr -unset init; setattr -mod -unset keep_hierarchy
read_verilog -sv harness.sv; hierarchy -check -top harness; proc; flatten
check -assert; opt_clean; techmap; setundef -anyseq; opt -keepdc -fast
dffunmap; aigmap; setundef -anyseq; opt_clean; write_aiger -zinit -map ports.map model.aig
"""
_ASSERTED = re.compile(r"was asserted in frame \d+")


class Model:
    def __init__(self, design, harness):
        tool = find_tool("yosys")

        def convert(directory):
            files = {"design.v": design, "harness.sv": harness, "model.ys": _SCRIPT}
            for name, text in files.items():
                (directory / name).write_text(text)
            tool.run(["-q", "model.ys"], directory, "Reading Verilog", 900)

        key = digest(design, harness, _SCRIPT, tool.version)
        self._directory = cached_directory("aiger", key, convert)
        lines = map(str.split, (self._directory / "ports.map").read_text().splitlines())
        self.outputs = {words[3]: int(words[1]) for words in lines if words[0] == "output"}

    def can_raise(self, output, seconds=1800):
        """By PDR. False is a proof for runs of every length."""
        printed = self._abc(output, f"dc2; scorr; dc2; pdr -T {seconds}")
        if "Property proved" in printed:
            return False
        if _ASSERTED.search(printed):
            return True
        raise TimeoutError(f"{output} was neither proved nor refuted:\n{printed}")

    def can_reach(self, output, seconds=1800):
        """As `can_raise`, by decision diagrams, which do better where items are counted."""
        printed = self._abc(output, f"dc2; scorr; dc2; reach -B 20000000 -F 10000 -T {seconds}")
        if "proved unreachable" in printed:
            return False
        if _ASSERTED.search(printed):
            return True
        raise TimeoutError(f"{output} was neither proved nor refuted:\n{printed}")

    def raises_within(self, output, cycles):
        printed = self._abc(output, f"dc2; bmc3 -F {cycles}")
        assert _ASSERTED.search(printed) or "No output asserted" in printed, printed
        return bool(_ASSERTED.search(printed))

    def stays_low_by_induction(self, output, cycles):
        """It is 0 in the first `cycles`, and in the cycle after any such run, from any state."""
        step = self._abc(output, f"dc2; ind -F {cycles}")
        return "Networks are equivalent" in step and not self.raises_within(output, cycles)

    def _abc(self, output, script):
        cone = f"read model.aig; cone -s -O {self.outputs[output]}; scleanup"
        return run_program(["berkeley-abc", "-c", f"{cone}; {script}"], self._directory)


def harness(name, **values):
    """The monitors, and the harness of this name with these values filled in."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined)
    return "\n".join(templates.get_template(each).render(values) for each in ("monitors.sv", name))
