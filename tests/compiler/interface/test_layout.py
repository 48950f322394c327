import numpy as np
import pytest

from streamhw import Param, Stream, kernel
from streamhw.api.design import Design


@pytest.mark.parametrize("name", ["a_bytes", "a_address", "A_bytes"])
def test_no_names_of_arguments_give_two_registers_one_name(name):
    declared = {"param_a": Stream(np.int8), name: Param(np.int8)}
    function = eval(f"lambda param_a, {name}: param_a + {name}")
    registers = Design(kernel(**declared)(function)).system().description["registers"]
    assert len({each.lower() for each in registers}) == len(registers)
