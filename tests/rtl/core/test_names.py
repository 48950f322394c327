import itertools
import re
import subprocess

import numpy as np
import pytest

import streamhw
from streamhw import Param, Stream
from streamhw.api.design import Design
from streamhw.compiler.interface.bus import BusOptions
from streamhw.util.names import design_name


def named(name, function, dtype=np.float32):
    function.__name__ = function.__qualname__ = name
    return streamhw.kernel(x=Stream(dtype))(function)


def test_different_names_stay_different_and_legal():
    pieces = ["a", "A", "e", "é", "_", "1", "x", "λ", "lamda", "ж", "滤", "波", "q" * 47]
    names = {"".join(each) for n in (1, 2, 3) for each in itertools.product(pieces, repeat=n)}
    given = set(map(design_name, names))
    assert len(given) == len(names)
    assert all(re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9]){0,47}", each) for each in given)


def test_names_are_stable_and_readable():
    assert design_name("fir_16") == "fir_16"
    assert design_name("фильтр") == "filtr_43f548d4"


@pytest.mark.slow
def test_arguments_that_are_spelt_alike_stay_apart():
    words = {"λ": Stream(np.int16), "lamda": Stream(np.int16), "滤": Param(np.int16)}

    @streamhw.kernel(**words, 波=Param(np.int16))
    def 滤波(λ, lamda, 滤, 波):
        return λ - 2 * lamda + 滤 - 波

    arguments = np.int16([1, 2]), np.int16([30, 40]), np.int16(500), np.int16(7)
    assert streamhw.build(滤波)(*arguments).tolist() == 滤波(*arguments).tolist()


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Of designs that share kernels, primitives, or the start of a name."""
    total = named("k", lambda x: x.sum() + 1, np.int16)
    square = named("k_final", lambda x: x * x, np.int16)
    texts = []
    for design in (Design(total), Design(square)):
        texts += [design.rtl.verilog, design.rtl.models]
    for interface, fcas in (("dma", 1), ("stream", 2)):
        system = Design(square, fcas=fcas).system(BusOptions(interface))
        texts += [system.verilog, system.models]
    assert sum("module MULT18X18D" in text for text in texts) > 1
    folder = tmp_path_factory.mktemp("designs")
    for number, text in enumerate(texts):
        (folder / f"{number}.v").write_text(text)
    return sorted(folder.glob("*.v"))


def compiles(tool, sources):
    options = {"iverilog": ["-t", "null"], "verilator": ["--lint-only", "-Wno-MULTITOP"]}
    done = subprocess.run([tool, *options[tool], *sources], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["iverilog", "verilator"])
def test_builds_and_packages_compile_together(sources, tool):
    compiles(tool, sources)


@pytest.mark.long
@pytest.mark.parametrize("tool", ["iverilog", "verilator"])
def test_chains_with_a_kernel_in_common_compile_together(sources, tool, tmp_path):
    shared = named("k", lambda x: x * x)
    for first in (named("up", lambda x: x + 1), named("down", lambda x: x - 1)):
        streamhw.Chain([first, shared]).save(tmp_path)
    compiles(tool, [*sources, *tmp_path.glob("*.v")])
