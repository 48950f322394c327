import pytest

from streamhw.designs.plf import plf
from streamhw.phylo import load_problem, log_likelihood

MODEL = "HKY{4}+F+I{0.1}+G4{0.5}"


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a.fasta").write_text(">a\nACGTRAC\n>b\nACGA-AC\n>c\nTCGAGAC\n>d\nTCUAGGC\n")
    (tmp_path / "t.nwk").write_text("((a:0.1,b:0.2):0.05,c:0.3,d:0);")
    return tmp_path / "a.fasta", tmp_path / "t.nwk"


@pytest.mark.slow
def test_the_hardware_gives_numpys_likelihood(command, files):
    found = command("likelihood", *files, "--model", MODEL, "--fcas", 1, "--fold", 8, "--json").json
    expected = log_likelihood(load_problem(*files, MODEL), plf)
    assert found["log_likelihood"] == pytest.approx(expected, abs=1e-7 * 4 * 7)
    assert (found["taxa"], found["sites"], found["patterns"]) == (4, 7, 6)
    assert found["cycles"] > 3 * 6 * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "GTR+G4"], "never estimated"),
        (["--model", "JC", "--fcas", 0], "fcas"),
        (["--model", "JC", "--min-branch", -1], "0 or more"),
    ],
)
def test_bad_options_are_bad_input(command, files, options, message):
    finished = command("likelihood", *files, *options)
    assert finished.status == 2
    assert message in finished.err


def test_a_missing_taxon_is_named(command, files):
    files[1].write_text("(a:0.1,b:0.2,c:0.3);")
    finished = command("likelihood", *files, "--model", "JC")
    assert (finished.status, finished.out) == (2, "")
    assert "Missing from the tree: d" in finished.err


def test_the_sites_add_up_to_the_total(command, files):
    options = ["--model", MODEL, "--per-site", "--backend", "cpu", "--json"]
    found = command("likelihood", *files, *options).json
    assert len(found["site_log_likelihoods"]) == 7
    assert sum(found["site_log_likelihoods"]) == pytest.approx(found["log_likelihood"], abs=1e-6)
