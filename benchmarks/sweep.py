"""Time and memory of whole `streamhw sweep` commands, and the gain from a second worker.

Run it on a quiet machine with at least two cores. Each sweep starts from an empty folder, and each
synthesis sweep from a cache that holds only the CPU baseline and Verilator's run-time library.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from streamhw.api.design import Design
from streamhw.designs.plf import plf
from streamhw.devices import load_device
from streamhw.devices.synthesis import synthesise
from streamhw.estimate.baseline import measure_baseline
from streamhw.estimate.kernel import Estimate

DEVICES = "xc5vfx200t,lfe5u-85f,xc7z020,xcu250"
PLF = f"plf --device {DEVICES} --format float32,bfloat16"
MODELLED = {
    1_000: f"{PLF} --fcas 4:100:4 --fold 1,2,4,6,12",
    10_000: f"{PLF} --fcas 4:100:4 --fold 1,2,3,4,5,6,8,9,12,18 --mhz 100:300:50",
}
SYNTHESISED = "saxpy --device lfe5u-25f --fcas 1 --mhz 80:140:20"
CONFIRMED = 4
ONE_REGISTER = "module top(input clk, output reg q); always @(posedge clk) q <= !q; endmodule"


def sweep(arguments, out, cache=None):
    """The command's JSON, its seconds, and the most MB that all its processes held at once."""
    command = [sys.executable, "-m", "streamhw", "sweep", *arguments.split(), "--json"]
    environment = os.environ | ({"STREAMHW_CACHE": str(cache)} if cache else {})
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([*command, "--out", out], stdout=subprocess.PIPE, env=environment)
    while True:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        with suppress(subprocess.TimeoutExpired):
            printed, _ = process.communicate(timeout=0.25)
            break
    seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"streamhw sweep {arguments} failed")
    return json.loads(printed), seconds, peak / 1e6


def seconds_to_open(page):
    if not (chromium := shutil.which("chromium")):
        return "no Chromium"
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page()
        tab.goto(page.as_uri())
        painted = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
        return f"{tab.evaluate(f'{painted}.then(() => performance.now())') / 1000:.2f} s"


def seconds_for_each_point_alone():
    """The peer: a loop over the estimator, in one process, with no report."""
    baseline, points = measure_baseline(plf), [(d, n) for d in DEVICES.split(",") for n in (4, 8)]
    for _ in ("to warm up", "timed"):
        started = time.perf_counter()
        for device, fcas in points:
            design = Design(plf, fcas=fcas, fold=4, device=device)
            estimate = Estimate(design.point, design.search, baseline)
            assert estimate.watts and estimate.steps
    return (time.perf_counter() - started) / len(points)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def modelled(scratch):
    alone = seconds_for_each_point_alone()
    row("`plf`, 1,000 points by a loop over the estimator", f"{1000 * alone:.0f}", "", "from 8")
    first = None
    for count, arguments in MODELLED.items():
        summary, seconds, megabytes = sweep(arguments, scratch / str(count))
        assert summary["computed"] == count
        page = Path(summary["report"])
        notes = f"a page of {page.stat().st_size / 1e6:.1f} MB opens in {seconds_to_open(page)}"
        notes += f"; {seconds / first:.1f}x the time of 1,000" if first else ""
        first = first or seconds
        row(f"`plf`, {count:,} points and the report", f"{seconds:.1f}", f"{megabytes:.0f}", notes)


def synthesised(scratch):
    # YoWASP's tools compile themselves at their first start, which neither run should pay for.
    os.environ["STREAMHW_CACHE"] = str(scratch / "warm")
    synthesise(ONE_REGISTER, "top", load_device("lfe5u-25f"))
    for warming in ("estimate saxpy", "verify saxpy"):
        command = [sys.executable, "-m", "streamhw", *warming.split()]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    first = None
    for workers in (1, 2):
        cache = scratch / f"cache{workers}"
        for kept in ("baseline", "verilator"):
            shutil.copytree(scratch / "warm" / kept, cache / kept)
        arguments = f"{SYNTHESISED} --confirm {CONFIRMED} --workers {workers}"
        summary, seconds, megabytes = sweep(arguments, scratch / f"workers{workers}", cache)
        assert summary["confirmed"] == CONFIRMED
        what = f"`saxpy`, {CONFIRMED} points verified and routed, `--workers {workers}`"
        gain = f"{first / seconds:.2f}x as fast" if first else ""
        first = first or seconds
        row(what, f"{seconds:.1f}", f"{megabytes:.0f}", gain)


def main():
    parts = {part.__name__: part for part in (modelled, synthesised)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(parts))
    only = parser.parse_args().only
    row("Sweep", "Seconds", "Peak MB", "Notes")
    row(*["---"] * 4)
    with tempfile.TemporaryDirectory() as scratch:
        for name in [only] if only else parts:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
