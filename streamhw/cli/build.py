"""Write the Verilog of a kernel or a chain, with its manifest and its report."""

import argparse

from streamhw.cli.options import Outcome, add_design, add_out, any_design_of, out_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_design(parser)
    add_out(parser, "the Verilog, manifest and report")


def run(args: argparse.Namespace) -> Outcome:
    from streamhw.api.saving import save

    design = any_design_of(args)
    saved, point = save(design, out_of(args, design)), design.point
    data = {
        "verilog": [str(path.absolute()) for path in saved.verilog],
        "manifest": str(saved.manifest.absolute()),
        "report": str(saved.report.absolute()),
        "top": design.rtl.top,
        "fcas": point.fcas,
        "fold": point.fold,
        "latency_cycles": point.latency,
        "items_per_cycle": point.items_per_cycle,
        "gives_up": design.concessions,
        "estimate": saved.estimate.summary(),
    }
    written = "".join(f"\nWrote {path}" for path in saved.paths)
    return Outcome(data, f"{saved.report_text}\n{written}")
