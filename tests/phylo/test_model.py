import numpy as np
import pytest

from streamhw.errors import InputError
from streamhw.phylo.model import parse_model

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
