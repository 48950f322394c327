import re
import shutil
import subprocess

import numpy as np
import pytest

from streamhw.designs.plf import plf
from streamhw.phylo import TreeEngine, load_problem, log_likelihood
from streamhw.phylo.alphabets import DNA
from streamhw.phylo.likelihood import WholeTree
from streamhw.phylo.model import model_alphabet, parse_model
from streamhw.phylo.simulation import newick_of, random_tree
from streamhw.util.errors import InputError

# Five A, two C, one G and two T
STATES = np.array([[1, 1, 1, 1, 1], [2, 2, 4, 8, 8]], np.uint8)


@pytest.mark.parametrize("length", [0, 1e-12, 0.3, 50, 1e300])
def test_jukes_cantor_follows_its_formula(length):
    (matrix,) = parse_model("JC", STATES).transitions(length, np.ones(1))
    assert matrix[0, 1] == pytest.approx(-np.expm1(-4 * length / 3) / 4, rel=1e-8, abs=0)


def test_gamma_rates_are_the_means_that_yang_tabulates():
    rates = parse_model("JC+G4{0.5}", STATES).rates
    assert rates == pytest.approx([0.0334, 0.2519, 0.8203, 2.8944], abs=1e-4)


def test_invariant_sites_leave_the_mean_rate_at_one():
    model = parse_model("HKY{2}+I{0.25}+G{0.3}", STATES)
    assert model.weights @ model.rates == pytest.approx(1)
    assert model.weights.sum() == pytest.approx(0.75)


@pytest.mark.parametrize("text", ["HKY{4}", "hky85{4} + f", "GTR{1,4,1,1,4}+F{.5,.2,.1,2e-1}"])
def test_frequencies_are_counted_unless_given(text):
    model = parse_model(text, STATES)
    assert model.frequencies == pytest.approx([0.5, 0.2, 0.1, 0.2])
    assert model.rate_matrix[0, 2] / model.rate_matrix[0, 1] == pytest.approx(4 * 0.1 / 0.2)


def test_equal_frequencies_stay_equal_with_a_warning(caplog):
    assert parse_model("JC+F", STATES).frequencies.tolist() == [0.25] * 4
    assert "+F is ignored" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "cannot read"),
        ("C10+G4{1}", "C10 is not one of the nucleotide models.*WAG"),
        ("LG{2}", "expected 0 numbers"),
        ("LG+F{.5,.5,0,0}", "expected 20 numbers"),
        ("matrices/mine.dat+G4{1}", "no file matrices/mine.dat"),
        ("GTR+G4", "expected 5 numbers.*never estimated"),
        ("JC+G4", r"\+G4\{0.5\}"),
        ("JC+I", r"\+I\{0.1\}"),
        ("JC+I{1}", "below 1"),
        ("JC+G4{0}", "gamma shape"),
        ("JC+G99{1}", "from 1 to 32"),
        ("JC+G4{1}+G4{2}", "repeats"),
        ("JC+ASC", "not supported"),
        ("HKY{4", "cannot read"),
        ("HKY{x}", "not a number"),
        ("HKY{-1}", "0 or more"),
        ("HKY{nan}", "finite"),
        ("HKY{2}+F{1,1,1,1}", "add up to 4"),
        ("HKY{2}+F{.5,.3,.2,0}", "has T, whose frequency is given as 0"),
        ("GTR{0,0,0,0,0,0}", "no substitution"),
    ],
)
def test_a_bad_model_says_what_to_write(text, message):
    with pytest.raises(InputError, match=message):
        parse_model(text, STATES)


@pytest.mark.skipif(not shutil.which("iqtree2"), reason="IQ-TREE is not installed")
@pytest.mark.parametrize(
    ("letters", "text"),
    [
        ("ACG", "HKY{3}+F"),
        ("AACCRYN-", "GTR{1,4,2,1,5}+I{0.2}+G4{0.5}"),
        ("AAAAAAGGGGGGGGN", "F81+G4{1}"),
        ("ACG", "HKY{2}+F{0.3,0.3,0.4,0}+I{0.1}"),
        pytest.param("ARNDCEGILKMFPSTV", "LG+F", marks=pytest.mark.long),
        ("EFLLLLPPPPBZX-", "WAG+F+I{0.1}+G4{0.7}"),
        pytest.param("EF", "JTT+F+G4{1}", marks=pytest.mark.long),
    ],
)
def test_absent_states_give_iqtrees_value(tmp_path, letters, text):
    random = np.random.default_rng(0)
    sites = random.choice(list(letters), (12, 100))
    sites[:, :20] = sites[0, :20]
    (tmp_path / "a").write_text("".join(f">t{n + 1}\n{''.join(s)}\n" for n, s in enumerate(sites)))
    (tmp_path / "t").write_text(newick_of(random_tree(12, 0.2, random), ""))
    kind = "DNA" if model_alphabet(text) is DNA else "AA"
    options = ["-s", "a", "-st", kind, "-te", "t", "-blfix", "-keep-ident", "-quiet", "-m", text]
    subprocess.run(["iqtree2", *options], cwd=tmp_path, check=True)
    right = re.search(r"Log-likelihood of the tree: (\S+)", (tmp_path / "a.iqtree").read_text())[1]
    problem = load_problem(tmp_path / "a", tmp_path / "t", text)
    assert WholeTree(problem).is_in_range()
    found = log_likelihood(problem, TreeEngine(len(problem.model.alphabet), "cpu"))
    assert found == pytest.approx(float(right), abs=5e-4)


def test_an_alignment_of_one_state_is_certain(saved):
    problem = load_problem(saved(">a\nAAA\n>b\nAAA\n"), saved("(a:1,b:1);"), "HKY{2}+G4{1}")
    assert log_likelihood(problem, plf) == pytest.approx(0, abs=1e-6)
