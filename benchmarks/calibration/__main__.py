"""Regenerates the estimator's data, fits its coefficients, and measures its error.

    python benchmarks/calibration

A design whose Verilog has not changed is not synthesised again, so a run can be stopped and
resumed. It writes measured.csv here, and calibration.json in streamhw/estimate.
"""

import argparse
import csv
import io
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

import fitted
import fitting
import unseen

from streamhw.api.design import Design
from streamhw.api.loading import load_kernel
from streamhw.devices.synthesis import synthesise
from streamhw.util.cache import digest, replace_file
from streamhw.util.errors import ToolError
from streamhw.util.progress import log

DATA = Path(__file__).with_name("measured.csv")
FIGURES = ("lut", "ff", "dsp", "bram", "mhz")


def named(*tables):
    designs = {}
    for device, rows in (item for table in tables for item in table.items()):
        for given, options in rows:
            kernel = load_kernel(given) if isinstance(given, str) else given
            name = " ".join([kernel.name, device, *(f"{k}={v}" for k, v in options.items())])
            designs[name] = Design(kernel, **{"fold": 1, **options}, device=device)
    return designs


class Measurements:
    def __init__(self, names):
        text = DATA.read_text(encoding="utf-8") if DATA.exists() else ""
        rows = csv.DictReader(io.StringIO(text))
        self.rows = {row["design"]: row for row in rows if row["design"] in names}
        self._lock = Lock()

    def update(self, name, design, timeout):
        with self._lock:
            rtl = design.rtl
        if self.rows.get(name, {}).get("verilog") == digest(rtl.verilog):
            return
        mhz = design.plan.target.mhz
        try:
            found = synthesise(
                rtl.verilog, rtl.top, design.device, mhz=mhz, timeout_seconds=timeout
            )
        except ToolError as error:
            log.warning("%s is only mapped: %s", name, error)
            found = synthesise(rtl.verilog, rtl.top, design.device, route=False)
        figures = (found.lut, found.ff, found.dsp, found.bram, found.fmax_mhz or "")
        row = {"design": name, **dict(zip(FIGURES, figures, strict=True))}
        log.warning("%s", row)
        with self._lock:
            self.rows[name] = row | {
                "tools": "; ".join(found.tools),
                "verilog": digest(rtl.verilog),
            }
            self._save()

    def cases(self, designs):
        return [
            fitting.Case(name, design, {k: float(self.rows[name][k] or "nan") for k in FIGURES})
            for name, design in designs.items()
            if name in self.rows
        ]

    def _save(self):
        text = io.StringIO()
        writer = csv.DictWriter(text, ["design", *FIGURES, "tools", "verilog"], lineterminator="\n")
        writer.writeheader()
        writer.writerows(row for _, row in sorted(self.rows.items()))
        replace_file(DATA, text.getvalue())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=1, help="tools to run at once")
    parser.add_argument("--timeout", type=float, default=3600, help="seconds for each tool")
    parser.add_argument("--full", action="store_true", help="add the designs that fill a device")
    parser.add_argument("--keep", action="store_true", help="keep rows whose Verilog has changed")
    parser.add_argument("--refit", action="store_true", help="run no tool: use measured.csv")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    for_fitting, for_testing = (named(each.DESIGNS, each.FULL) for each in (fitted, unseen))
    assert not {d.kernel for d in for_fitting.values()} & {d.kernel for d in for_testing.values()}
    designs = for_fitting | for_testing
    measurements = Measurements(designs)
    skipped = set() if args.full else set(named(fitted.FULL, unseen.FULL))
    skipped |= set(measurements.rows) if args.keep else set()
    wanted = [item for item in designs.items() if item[0] not in skipped]
    if not args.refit:
        with ThreadPoolExecutor(args.jobs) as pool:
            list(pool.map(lambda item: measurements.update(*item, args.timeout), wanted))
    fitting.calibrate(measurements.cases(for_fitting), measurements.cases(for_testing))


if __name__ == "__main__":
    main()
