import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp

from streamhw.designs.plf import plf
from streamhw.phylo import load_problem, log_likelihood
from streamhw.util.errors import InputError

SHARED = Path(__file__).parents[3] / "shared" / "phylo"


def fasta(sequences):
    return "".join(f">t{number}\n{letters}\n" for number, letters in enumerate(sequences))


def in_logs(problem):
    """The same likelihood in float64 logarithms, which need no rescaling."""
    model, below = problem.model, {}
    rates = np.append(model.rates, 0)
    with np.errstate(divide="ignore"):
        for clade in reversed(problem.tree.walk()):
            below[clade] = sum(
                logsumexp(
                    np.log(model.transitions(child.length, rates)) + below[child][:, :, None], -1
                )
                for child in clade.children
            )
            if not clade.children:
                below[clade] = np.log(model.alphabet.members(problem.patterns[clade.name]))[:, None]
        prior = np.log(np.outer([*model.weights, model.invariant], model.frequencies))
    return problem.counts @ logsumexp(below[problem.tree] + prior, axis=(1, 2))


@pytest.fixture
def problem(saved):
    return lambda sequences, tree, model: load_problem(saved(fasta(sequences)), saved(tree), model)


@pytest.mark.parametrize(
    "name", ["primates", "ds1", "flua", "rrna150", pytest.param("rbcl500", marks=pytest.mark.long)]
)
def test_real_alignments_give_iqtrees_values(name):
    if not SHARED.is_dir():
        pytest.skip("../shared/phylo is absent")
    (case,) = (c for c in json.loads((SHARED / "cases.json").read_text()) if c["name"] == name)
    for expected in (case["expected"]["hky"], case["expected"]["gtr_i_g4"]):
        real = load_problem(SHARED / case["alignment"], SHARED / case["tree"], expected["model"])
        value = log_likelihood(real, plf)
        assert value == pytest.approx(expected["log_likelihood"], abs=case["tolerance"])


def test_two_taxa_follow_the_formula(problem):
    change = -np.expm1(-4 * 0.3 / 3) / 4
    expected = 2 * np.log((1 - 3 * change) / 4) + np.log(change / 4) + np.log(1 / 4)
    value = log_likelihood(problem(["AACN", "AAGT"], "(t0:0.1,t1:0.2);", "JC"), plf)
    assert value == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "rates", ["", "+I{0.3}", "+G2{1}", "+G4{0.02}", "+I{0.1}+G7{0.4}", "+R3{.2,0,.5,1,.3,4}"]
)
def test_random_trees_match_a_float64_reference(problem, rates):
    random = np.random.default_rng(len(rates))
    sequences = ["A" + "".join(random.choice(list("AAAAACGTRYN-"), 22)) for _ in range(20)]
    clades = [f"t{number}:{random.exponential(0.2)}" for number in range(20)]
    while len(clades) > 1:
        random.shuffle(clades)
        count, length = random.integers(2, 5), random.choice([0, 1e-8, 0.1, 3])
        clades[:count] = [f"({','.join(clades[:count])}):{length}"]
    case = problem(sequences, clades[0], "GTR{2,5,1,0.5,7}" + rates)
    assert log_likelihood(case, plf) == pytest.approx(in_logs(case), abs=1e-7 * 20 * 23)


@pytest.mark.slow
def test_a_deep_tree_needs_no_recursion_and_does_not_underflow(problem):
    taxa = 1500
    tree = "(" * (taxa - 1) + "t0:1" + "".join(f",t{n}:1):0.1" for n in range(1, taxa))
    case = problem(["ACGT"[n % 4] for n in range(taxa)], tree, "JC")
    assert log_likelihood(case, plf) == pytest.approx(in_logs(case), abs=1e-7 * taxa)


def test_a_state_that_falls_far_behind_in_a_polytomy_can_still_win(problem):
    tree = f"({','.join(f't{n}:0.01' for n in range(300))});"
    case = problem(["A"] * 100 + ["C"] * 200, tree, "JC")
    assert log_likelihood(case, plf) == pytest.approx(in_logs(case), abs=1e-7 * 300)


def test_tiny_branches_do_not_underflow(problem):
    case = problem(["A", "C", "G", "G"], "((t0:1e-30,t1:1e-30):1e-30,t2:1e-30,t3:1e-30);", "JC")
    assert log_likelihood(case, plf) == pytest.approx(in_logs(case), abs=1e-5)


def test_an_impossible_site_is_named(problem):
    with pytest.raises(InputError, match="site 3 has a likelihood of zero"):
        log_likelihood(problem(["AAC", "AAG", "ACG"], "(t0:0,t1:0,t2:1);", "JC"), plf)


def test_one_rate_category_fills_the_slots_with_four_sites(problem):
    lengths = []

    def watched(left, *others):
        lengths.append(len(left))
        return plf(left, *others)

    log_likelihood(problem(["AAAACCCCGA", "ACGTACGTAA"], "(t0:1,t1:1);", "JC"), watched)
    assert lengths == [3]
