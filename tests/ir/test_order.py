import numpy as np
import pytest

from streamhw.ir.order import reduce_axis, reduce_terms, tree_levels


def bracketed(left, right):
    return "(" + left + right + ")"


def by_halves(terms):
    """The same tree from the top: the left part is the largest power of two short of the whole."""
    if len(terms) == 1:
        return terms[0]
    half = 1 << (len(terms) - 1).bit_length() - 1
    return bracketed(by_halves(terms[:half]), by_halves(terms[half:]))


def test_an_odd_term_waits_at_each_level():
    assert reduce_terms("abcde", bracketed, lambda odd: f"{odd}'") == "(((ab)(cd))e'')"


@pytest.mark.parametrize("count", [*range(1, 20), 63, 64, 65])
def test_terms_and_arrays_follow_one_tree(count):
    terms = [f"<{number}>" for number in range(count)]
    rows = np.array([terms, terms[::-1]], object)
    expected = [by_halves(terms), by_halves(terms[::-1])]
    assert reduce_terms(terms, bracketed) == expected[0]
    assert reduce_axis(rows, bracketed, axis=-1).tolist() == expected
    assert reduce_axis(rows.T, bracketed).tolist() == expected
    assert tree_levels(count) == expected[0].index("<")
