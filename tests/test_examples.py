"""Each public name has an example in its docstring, and it runs."""

import doctest

import pytest

import streamhw
import streamhw.phylo

PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (streamhw, streamhw.phylo)
    for name in package.__all__
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(PUBLIC[name], name, globs={}):
        runner.run(example)
    assert runner.tries and not runner.failures
