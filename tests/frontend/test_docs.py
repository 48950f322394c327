import re
import shlex
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

from streamhw import Kernel
from streamhw.cli import main
from streamhw.frontend import context, lengths
from streamhw.frontend.program import library as program_library
from streamhw.frontend.program.tracers import FUNCTIONS
from streamhw.frontend.supported import table
from tests.frontend.harness import assert_matches_numpy

DOCS = Path(__file__).parents[2] / "docs"
LANGUAGE = (DOCS / "language.md").read_text(encoding="utf-8")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="the table has functions from NumPy 2.2")
def test_the_table_of_supported_numpy_is_current():
    assert table() in LANGUAGE, "paste in the output of python -m streamhw.frontend.supported"


def test_the_stated_limits_are_the_real_ones():
    limits = [value for name, value in vars(context).items() if name.startswith("MAX_")]
    limits.append(lengths.MAX_REACH)
    assert all(f"| {limit:,} " in LANGUAGE for limit in limits)


def test_the_language_pages_kernels_give_numpys_results():
    scope = {}
    exec("\n".join(code for kind, code in blocks(LANGUAGE) if kind == "python"), scope)
    kernels = [each for each in scope.values() if isinstance(each, Kernel)]
    assert kernels
    for kernel in kernels:
        assert_matches_numpy(kernel)


def test_programs_have_the_functions_that_their_page_adds():
    program_library.load()
    page = (DOCS / "programs.md").read_text(encoding="utf-8")
    rows = page.split("| Kind | Functions |")[1].split("\n\n")[0].splitlines()[2:]
    names = {name.strip() for row in rows for name in row.split("|")[2].split(",")}
    assert all(attrgetter(name)(np) in FUNCTIONS for name in names - {"their inverses"})


@pytest.mark.slow
def test_the_tutorial_runs_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("rod", "meter"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    scope = {}
    for kind, code in blocks((DOCS / "tutorial.md").read_text(encoding="utf-8")):
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)
        elif kind == "python":
            Path(cell := f"cell{len(scope)}.py").write_text(code)
            exec(compile(code, str(tmp_path / cell), "exec"), scope)
        elif kind == "sh":
            assert main(shlex.split(code)[1:]) == 0
        else:
            assert code in capsys.readouterr().out
    assert list(Path("build").glob("*.v"))
