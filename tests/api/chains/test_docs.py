import re
from pathlib import Path

import streamhw


def test_the_manuals_example_runs(monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "chains.md").read_text()
    monkeypatch.setitem(streamhw.Chain.__init__.__kwdefaults__, "backend", "cpu")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert names["chain"]["largest"] == abs(names["x"]).max()
