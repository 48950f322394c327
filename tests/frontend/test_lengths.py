import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamhw.frontend.domains import Domain
from streamhw.frontend.lengths import N, length
from tests.frontend.harness import assert_matches_numpy

bounds = st.none() | st.integers(-9, 9)
slices = st.lists(st.tuples(bounds, bounds, st.integers(1, 4)), min_size=1, max_size=4)


@settings(derandomize=True, deadline=None, database=None)
@given(slices)
def test_a_chain_of_slices_has_pythons_length_and_start_for_every_n(chain):
    domain = Domain(length(0), N)
    for part in chain:
        domain = domain.sliced(*part)
    for n in [*range(200), 10**9 + 7]:
        expected = range(n)
        for part in chain:
            expected = expected[slice(*part)]
        assert domain.count.at(n) == len(expected)
        assert not expected or domain.first.at(n) == expected[0]


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(slices)
def test_a_chain_of_slices_reads_and_writes_numpys_items(chain):
    part = "".join("[{}:{}:{}]".format(*each) for each in chain[:3])
    code = f"o = k.copy(); o{part} += k{part}; o, k{part}, len(k{part})"
    assert_matches_numpy(code, lengths=np.r_[0:14, 40, 41])
