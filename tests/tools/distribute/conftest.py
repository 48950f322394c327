import pytest

from streamhw.tools.distribute import history


@pytest.fixture(autouse=True)
def history_file(tmp_path, monkeypatch):
    """A history of the test's own. Compiled code still comes from the shared cache."""
    monkeypatch.setattr(history, "cache_root", lambda: tmp_path / "cache")
    return history.history_path()
