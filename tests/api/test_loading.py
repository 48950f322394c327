import pytest

from streamhw import InputError
from streamhw.api.design import ChainDesign, Design
from streamhw.api.loading import design_from, load, load_kernel

SOURCE = """
import numpy as np
from streamhw import Chain, Stream, kernel

double = kernel(x=Stream(np.int8))(lambda x: x + x)
negate = kernel(x=Stream(np.int8))(lambda x: -x)
both = Chain([double, negate], fcas=2, device="xc7z020", tile=32, backend="cpu")
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "two.py").write_text(SOURCE)
    return tmp_path / "two.py"


def load_design(name, **options):
    return design_from(load(name), name, None, **options)


def test_a_name_is_a_kernel_or_a_chain(file):
    assert isinstance(load_design(f"{file}:double"), Design)
    assert isinstance(load_design(f"{file}:both"), ChainDesign)
    assert isinstance(load_design(str(file)), ChainDesign)


def test_options_override_a_chains_own_and_leave_the_rest(file):
    design = load_design(f"{file}:both", fcas=4)
    assert (design.plan.lanes, design.plan.rows, design.device.name) == (4, 8, "xc7z020")


def test_a_chain_is_refused_where_only_a_kernel_will_do(file):
    with pytest.raises(InputError, match="is a chain"):
        load_kernel(f"{file}:both")
