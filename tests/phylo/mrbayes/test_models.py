"""Each kind of analysis follows the trace of `mb` with its own calculator and the same seed."""

import io
import itertools
import subprocess
from pathlib import Path

import numpy as np
import pytest

from streamhw.phylo.mrbayes.analysis import analyse, measure
from streamhw.phylo.mrbayes.script import Script
from streamhw.phylo.mrbayes.supervisor import Supervisor

STOPS = ("TAA", "TAG", "TGA")
CODONS = [c for c in map("".join, itertools.product("ACGT", repeat=3)) if c not in STOPS]
#: The data type, the symbols, those that are ambiguous, the taxa and the sites.
DATA = {
    "dna": ("dna", "ACGT", "", 6, 60),
    "ambiguous": ("dna", "ACGT", "RYKMSWBDHVN-?", 6, 60),
    "rna": ("rna", "ACGU", "-", 6, 60),
    "deep": ("dna", "ACGT", "", 130, 12),
    "codons": ("dna", CODONS, "", 5, 16),
    "protein": ("protein", "ARNDCQEGHILKMFPSTWYV", "X-", 5, 20),
    "deep protein": ("protein", "ARNDCQEGHILKMFPSTWYV", "", 50, 6),
    "restriction": ("restriction", "01", "", 6, 40),
    "standard": ("standard", "012", "?", 6, 40),
}
RATES = ("equal", "gamma", "lnorm", "propinv", "invgamma")
CHAIN = "ngen=40 samplefreq=1 nruns=1 nchains=1"
THIRDS = "charset a=1-18; charset b=19-36; charset c=37-.; partition p=3:a,b,c; set partition=p;"
UNLINKED = "unlink shape=(all) statefreq=(all); prset ratepr=variable;"
PAIRS = "pairs " + ",".join(f"{site}:{site + 1}" for site in range(1, 60, 2)) + ";"
CLOCK = "prset brlenspr=clock:uniform"
#: Who computes the likelihoods.
ENGINE, MRBAYES, BOTH = (True, False), (False, True), (True, True)

QUICK = [
    ("dna", "lset nst=6 rates=gamma covarion=yes;", MRBAYES),
    ("codons", "lset nucmodel=codon;", MRBAYES),
    ("dna", f"{THIRDS} lse app=(1) ra=adg; lset applyto=(3) rates=k; {UNLINKED}", BOTH),
    ("ambiguous", f"lset rates=adgamma; mcmc {CHAIN} file=first; lset rates=invgamma;", BOTH),
    ("dna", f"mcmc {CHAIN} file=first;", BOTH),
]
SCALED = [
    *(("ambiguous", f"lset nst={n} rates={r};", ENGINE) for n in (1, 2, 6, "mixed") for r in RATES),
    *(("dna", f"lset nst={n} rates={r};", MRBAYES) for n in (1, 6) for r in ("adgamma", "kmix")),
    *(("dna", f"lset nst=2 covarion=yes rates={r};", MRBAYES) for r in ("equal", "gamma")),
    *(("protein", f"lset covarion=yes rates={r};", MRBAYES) for r in ("equal", "gamma")),
    *(("protein", f"prset aamodelpr=fixed(wag); lset rates={r};", ENGINE) for r in RATES),
    *(("protein", f"lset rates={r};", MRBAYES) for r in ("adgamma", "kmixture")),
    *(("protein", f"prset aamodelpr={m};", ENGINE) for m in ("mixed", "fixed(gtr)", "fixed(eq)")),
    *(("codons", f"lset nucmodel=codon omegavar={o};", MRBAYES) for o in ("equal", "ny98", "m3")),
    ("codons", "lset nucmodel=protein;", ENGINE),
    ("dna", f"{PAIRS} lset nucmodel=doublet nst=6 rates=gamma;", MRBAYES),
    ("rna", "lset nst=2 rates=gamma ngammacat=7;", ENGINE),
    ("restriction", "lset coding=noabsencesites rates=gamma;", MRBAYES),
    ("standard", "lset rates=gamma;", MRBAYES),
    ("dna", f"{CLOCK}; lset rates=invgamma;", ENGINE),
    *(("dna", f"{CLOCK} clockvarpr={c};", ENGINE) for c in ("igr", "tk02", "cpp", "mixed")),
    ("dna", f"{CLOCK}; lset covarion=yes rates=gamma;", MRBAYES),
    ("deep", "lset nst=6 rates=invgamma;", ENGINE),
    ("deep", "lset covarion=yes;", MRBAYES),
    ("deep protein", "lset rates=gamma;", ENGINE),
    ("dna", "lset nst=6 rates=gamma; mcmcp nchains=3 nruns=2;", ENGINE),
]
OTHERS = [
    ("dna", "lset rates=gamma; report siterates=yes;", MRBAYES),
    ("dna", "constraint c=1-3; prset topologypr=constraints(c); report ancstates=yes;", MRBAYES),
    ("codons", "lset nucmodel=codon omegavar=ny98; report possel=yes siteomega=yes;", MRBAYES),
    ("dna", "mcmcp nchains=3 reweight=(20,20,1);", MRBAYES),
    ("dna", "mcmcp nchains=3 reweight=(0,0,1);", ENGINE),
    ("dna", "mcmcp ngen=1200;", ENGINE),
    ("dna", "set beaglefreq=7 beaglefloattips=yes beagleprecision=double;", ENGINE),
    ("dna", "set beagleprecision=double; lset covarion=yes;", MRBAYES),
    ("dna", "set usebeagle=no; lset rates=gamma; exclude 1-9; delete 2;", ENGINE),
    ("dna", f"{THIRDS} lset rates=gamma; {UNLINKED} unlink brlens=(all);", ENGINE),
    ("dna", f"{THIRDS} lset rates=gamma; lset applyto=(1) rates=adgamma; {UNLINKED}", BOTH),
    ("dna", f"set beagleresource=0; {THIRDS} lset applyto=(1,3) rates=kmixture;", BOTH),
    ("dna", f"{THIRDS} lset applyto=(2) covarion=yes rates=gamma; mcmcp nchains=2;", BOTH),
    ("dna", f"{THIRDS} lset rates=gamma; report applyto=(1) siterates=yes;", BOTH),
    ("codons", f"{THIRDS} lset applyto=(1) nucmodel=codon; lset applyto=(2) nucmodel=pro;", BOTH),
    ("dna", "mcmc file=first; lset rates=kmixture; mcmc file=second; lset rates=gamma;", BOTH),
    ("dna", "mcmc file=first; lset nst=6;", ENGINE),
    ("dna", "ss ngen=120 nsteps=3 file=first; lset covarion=yes;", BOTH),
    ("dna", "mcmc file=first; ss ngen=120 nsteps=3 file=second;", BOTH),
]
LONG = OTHERS + [
    (data, f"set beaglescaling={scheme}; {model}", who)
    for data, model, who in SCALED
    for scheme in ("dynamic", "always")
]


def data_block(name):
    datatype, symbols, ambiguous, taxa, sites = DATA[name]
    random = np.random.default_rng(1)
    ancestor = random.choice(list(symbols), sites)
    # Unrelated sequences underflow float32 soonest.
    changed = random.random((taxa, sites)) < (1 if "deep" in name else 0.25)
    rows = np.where(changed, random.choice(list(symbols), changed.shape), ancestor)
    if ambiguous:
        codes = random.choice(list(ambiguous), rows.shape)
        rows[1:] = np.where(random.random(rows.shape) < 0.1, codes, rows)[1:]
    lines = "".join(f"t{number} {''.join(row)}\n" for number, row in enumerate(rows))
    return (
        f"begin data; dimensions ntax={taxa} nchar={sites * len(symbols[0])};\n"
        f"format datatype={datatype} gap=- missing=?; matrix\n{lines};\nend;\n"
    )


def block(commands):
    return f"begin mrbayes;\n{commands}\nend;\n"


def write(folder, data, commands, setting=""):
    first = block(f"set autoclose=yes nowarnings=yes seed=7 swapseed=8 precision=9 {setting};")
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "a.nex").write_text(f"#NEXUS\n{first}{data_block(data)}{block(commands)}")


def traces(folder):
    files = sorted(Path(folder).glob("*.p"))
    return {path.name: np.loadtxt(path, skiprows=2, usecols=1) for path in files}


def assert_follows_stock(command, data, commands, who, *options):
    write("stock", data, commands, "usebeagle=no")
    subprocess.run(
        ["mb", "a.nex"], cwd="stock", check=True, stdin=subprocess.DEVNULL, capture_output=True
    )
    quick = ["--backend", "cpu", "--no-projection", "--json"]
    finished = command("mrbayes", "a.nex", "--out", "ours", *quick, *options)
    assert finished.status == 0, finished.err
    found, expected = traces("ours"), traces("stock")
    assert expected
    assert found.keys() == expected.keys()
    # Both sides compute in float32.
    tolerance = 2e-6 * np.prod(DATA[data][-2:])
    for name, trace in expected.items():
        assert len(set(trace)) > 2
        np.testing.assert_allclose(found[name], trace, rtol=0, atol=tolerance, err_msg=name)
    on_cpu = any("itself, on the CPU" in notice for notice in finished.json["notices"])
    assert (finished.json["calls"] > 0, on_cpu) == who


@pytest.mark.parametrize(
    ("data", "model", "who"), QUICK + [pytest.param(*each, marks=pytest.mark.long) for each in LONG]
)
def test_a_model_follows_stock_mrbayes(command, data, model, who):
    commands = f"mcmcp {CHAIN}; {model} mcmc file=last;"
    write(".", data, commands)
    assert_follows_stock(command, data, commands, who)


def test_a_model_may_come_from_executed_files_and_from_the_command_line(command):
    inner, outer = f"{THIRDS} lset applyto=(1) rates=adg;", f"mcmc {CHAIN} file=first;"
    last = "lset applyto=(1) rates=gamma; lset applyto=(2) rates=kmixture; mcmc file=last;"
    Path("inner.nex").write_text(f"#NEXUS\n{block(inner)}")
    Path("outer.nex").write_text("#NEXUS\n" + block(f"exe inner.nex;\n{outer}"))
    write(".", "dna", "execute outer.nex;")
    assert_follows_stock(command, "dna", inner + outer + last, BOTH, "--commands", last)


@pytest.mark.parametrize("report", ["", "report siterates=yes;"])
def test_adgamma_is_refused_where_no_calculator_of_mrbayes_gets_it_right(command, report):
    write(".", "dna", f"{THIRDS} lset applyto=(2) rates=adgamma; {report} mcmc {CHAIN};")
    finished = command("mrbayes", "a.nex", "--backend", "cpu")
    assert finished.status == 2
    assert "Name that division first" in finished.err
    assert not traces(".")


def test_the_stock_run_times_the_divisions_that_the_engine_took(command):
    write(".", "dna", f"{THIRDS} lset app=(1) rates=adg; lset app=(2) covarion=yes; mcmc {CHAIN};")
    script, supervisor = Script(Path("a.nex")), Supervisor("cpu", compares=False)
    analyse(script, supervisor, io.StringIO())
    assert measure(script).likelihoods == supervisor.likelihoods > 0


def test_new_data_between_two_runs_lets_the_engine_take_both(command):
    first, last = (f"mcmc {CHAIN} file={name};" for name in ("first", "last"))
    commands = f"{first}\nend;\n{data_block('rna')}begin mrbayes; {last}"
    write(".", "dna", commands)
    assert_follows_stock(command, "dna", commands, ENGINE)
