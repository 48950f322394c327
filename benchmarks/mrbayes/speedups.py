"""Projected speedups of MrBayes over taxa and sites, against its AVX code and against BEAGLE.

    python -m benchmarks.mrbayes.speedups SOURCE [--out DIR]    # on an idle machine

SOURCE is the folder of MrBayes 3.2.7a's source, which `apt-get source mrbayes` fetches: Debian's
program has no SIMD. Each size is run three times: on MrBayes's AVX code, on BEAGLE,
and on the engine's CPU back end, which gives the traversals to model and our driver's time.
"""

import argparse
import io
import re
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from matplotlib.figure import Figure

from streamhw.cli import main as command
from streamhw.phylo.mrbayes.analysis import measure
from streamhw.phylo.mrbayes.hosting import host
from streamhw.phylo.mrbayes.script import Script
from streamhw.phylo.mrbayes.supervisor import Supervisor
from streamhw.phylo.projection import project
from streamhw.util.cache import cached_directory, digest
from streamhw.util.charts import GREY, SERIES, house_style, svg_of
from streamhw.util.files import write_own_files
from streamhw.util.machine import processor_name
from streamhw.util.programs import run_program

#: By taxa, the numbers of sites; and by those, the generations that are timed.
SITES = {20: (1000, 10_000), 60: (1000, 10_000, 50_000), 100: (1000, 10_000)}
GENERATIONS = {1000: 6000, 10_000: 1000, 50_000: 400}
DEVICES = ("xc5vfx200t", "xc7z020", "xck26", "xcu250")
RATES = 4
COMMANDS = (
    "set seed=1 swapseed=1 autoclose=yes nowarnings=yes; lset nst=6 rates=gamma; "
    "mcmc ngen={0} samplefreq={0} printfreq={0} nchains=1 nruns=1 checkpoint=no"
)


def avx_program(source):
    flags = ["-O3", "-march=native", "-w", "-DHAVE_CONFIG_H", "-I."]
    features = ("SSE", "AVX", "FMA3", "UNISTD_H")

    def build(folder):
        defined = [f"#define HAVE_{name} 1" for name in features] + ["#define UNIX_VERSION 1"]
        texts = ("PACKAGE_VERSION", "COMPILER_VENDOR", "COMPILER_VERSION", "HOST_TYPE", "HOST_CPU")
        defined += [f'#define {name} ""' for name in texts]
        (folder / "config.h").write_text("\n".join(defined) + "\n")
        run_program(["cc", *flags, *sorted(source.glob("src/*.c")), "-o", "mb", "-lm"], folder)

    return cached_directory("benchmark-mrbayes", digest(str(source), *flags), build) / "mb"


def data_set(folder, taxa, sites):
    with redirect_stdout(io.StringIO()):
        command(f"sequences --taxa {taxa} --sites {sites} --distinct --out {folder}".split())
    return folder / f"{taxa}_{sites}.nex"


def avx_seconds(program, data, commands):
    script = f"#NEXUS\nbegin mrbayes;\nexecute {data.name};\n{commands};\nend;\n"
    (data.parent / "avx.nex").write_text(script)
    printed = run_program([program, "avx.nex"], data.parent)
    assert re.search("Using standard (AVX|FMA)", printed), printed
    return float(re.search(r"Analysis used (\S+) seconds", printed)[1])


def measured(program, taxa, sites):
    """BEAGLE's times, the seconds on AVX, and our run's traversals, driver's time and joins."""
    commands, supervisor = COMMANDS.format(GENERATIONS[sites]), Supervisor("cpu", compares=False)
    supervisor.times_driver = True
    with tempfile.TemporaryDirectory() as folder:
        data = data_set(Path(folder), taxa, sites)
        host(Script(data, commands), supervisor, None)
        beagle, avx = measure(Script(data, commands)), avx_seconds(program, data, commands)
    (engine,) = supervisor.engines
    joins = supervisor.joins + supervisor.likelihoods
    return beagle, avx, engine.work, engine.driver_seconds, joins


def rows_of(taxa, sites, beagle, avx, work, drivers, joins):
    left = beagle.chain_seconds - beagle.likelihood_seconds
    # The runs differ, so for as many joins as BEAGLE made, and one on each root's edge.
    scale = (beagle.joins + beagle.likelihoods) / joins
    for device in DEVICES:
        found = project(work, 4, drivers, device=device)
        driver, link = drivers[found.keep] * scale, found.link_seconds
        engine = (found.seconds - link) * scale + link * beagle.likelihoods / work.total()
        ours = driver + engine
        kernel = beagle.joins * sites * RATES * found.fold / (found.fcas * found.mhz * 1e6)
        yield {
            "taxa": taxa,
            "sites": sites,
            "device": device,
            "design": f"{found.fcas}/{found.fold} at {found.mhz:.0f} MHz"
            + f" in {found.copies} copies" * (found.copies > 1)
            + f", keeps {found.keep}"
            + ", too large" * (not found.fits),
            "fits": found.fits,
            "kernel": beagle.partials_seconds / kernel,
            "milliseconds": [1e3 * each / beagle.likelihoods for each in (driver, engine)],
            "likelihood": ((avx - left) / ours, beagle.likelihood_seconds / ours),
            "program": (avx / (left + ours), beagle.chain_seconds / (left + ours)),
            "limit": (avx / left, beagle.chain_seconds / left),
            "bottleneck": found.bottleneck.partition(":")[0].replace(
                ", whose scarcest resource is", ":"
            ),
        }


def chart(rows):
    figure = Figure(figsize=(9, 2.6 * len(SITES)), layout="constrained")
    grid = figure.subplots(len(SITES), 3, sharex=True, squeeze=False)
    titles = {"kernel": "Kernel, over BEAGLE", "likelihood": "Likelihood, over AVX"}
    titles["program"] = "Whole program, over AVX"
    for taxa, line in zip(SITES, grid, strict=True):
        for (key, title), axes in zip(titles.items(), line, strict=True):
            for device, colour in zip(DEVICES, SERIES, strict=False):
                own = [row for row in rows if (row["taxa"], row["device"]) == (taxa, device)]
                own = [row for row in own if row["fits"]]
                values = [row[key] if key == "kernel" else row[key][0] for row in own]
                sites = [row["sites"] for row in own]
                axes.loglog(sites, values, "o-", color=colour, label=device)
            axes.axhline(1, color=GREY, linewidth=0.6)
            axes.set_title(f"{title}: {taxa} taxa", fontsize=8)
            axes.yaxis.set_major_formatter("{x:g}x")
            axes.yaxis.set_minor_formatter("")
            axes.xaxis.set_major_formatter("{x:,.0f}")
        limits = [row["limit"][0] for row in own]
        axes.plot(sites, limits, "--", color=GREY, label="Amdahl limit, measured")
    figure.supxlabel("Sites. The FPGA's times are modelled; the rest are measured.", fontsize=8)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return svg_of(figure)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--out", type=Path, default=Path("build"))
    args = parser.parse_args()
    program, rows = avx_program(args.source.resolve()), []
    print(f"One core of {processor_name()}. Pairs are over AVX / over BEAGLE.\n")
    print(
        "| Set | Device | FCAs/fold | Kernel | Driver, engine (ms a likelihood) | Likelihood"
        " | Program | Amdahl limit | The engine is limited by |"
    )
    print("| --- " * 9 + "|")
    for taxa, counts in SITES.items():
        for sites in counts:
            rows += rows_of(taxa, sites, *measured(program, taxa, sites))
            for row in rows[-len(DEVICES) :]:
                pairs = (
                    "{:.3g} / {:.3g}".format(*row[k]) for k in ("likelihood", "program", "limit")
                )
                cells = [f"{taxa}_{sites}", row["device"], row["design"], f"{row['kernel']:.2g}"]
                cells.append("{:.3g}, {:.3g}".format(*row["milliseconds"]))
                print("|", " | ".join([*cells, *pairs, row["bottleneck"]]), "|", flush=True)
    with house_style():
        write_own_files({args.out / "mrbayes.svg": chart(rows)})


if __name__ == "__main__":
    main()
