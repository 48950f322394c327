import numpy as np
import pytest

from streamhw import InputError
from streamhw.estimate.sweep import check_folder, undominated


@pytest.mark.parametrize("seed", range(5))
def test_the_front_is_every_row_that_no_other_dominates(seed):
    costs = np.random.default_rng(seed).integers(0, 6, (60, 2 + seed % 3))
    expected = [not any((b <= a).all() and (b < a).any() for b in costs) for a in costs]
    assert undominated(costs.tolist()).tolist() == expected


@pytest.mark.parametrize(("there", "ours"), [("points", "ranking"), ("ranking", "points")])
def test_a_folder_that_holds_the_other_kind_of_sweep_is_refused(tmp_path, there, ours):
    (tmp_path / f"{there}.json").write_text("{}")
    with pytest.raises(InputError, match="'s sweep: choose another folder"):
        check_folder(tmp_path, f"{ours}.json")


def test_a_rounding_error_is_no_lead():
    costs = [(-1635156250.0000002, 2, np.inf), (-1635156250.0, 1, np.inf), (-1635157e3, 3, np.inf)]
    assert undominated(costs).tolist() == [False, True, True]
