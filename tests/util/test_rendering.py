import pytest

from streamhw.util import rendering


@pytest.fixture
def rendered(tmp_path, monkeypatch):
    """Renders a text as a new process would: with the cache on disk, and none in memory."""
    (folder := tmp_path / tmp_path.name / "templates").mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("STREAMHW_CACHE", str(tmp_path / "cache"))

    def render(text, **values):
        (folder / "t.txt").write_text(text)
        rendering._environment.cache_clear()
        return rendering.render(tmp_path.name, "t.txt", **values)

    return render


def test_columns_are_aligned_and_a_bar_in_a_name_is_text(rendered):
    text = "{% filter columns %}\n| LUT | FF\n{{ name }} | {{ [1000, 2]|cells }}\n{% endfilter %}"
    assert rendered(text, name="a|b") == "       LUT  FF\na|b  1,000   2"


def test_a_compiled_template_is_used_only_while_it_is_current_and_whole(rendered, tmp_path):
    assert [rendered(text, n=2) for text in ("{{ n }}", "{{ n }}", "{{ n + 1 }}")] == list("223")
    (entry,) = (tmp_path / "cache" / "templates").glob("*.json")
    entry.write_text(entry.read_text().replace("0000", "0001"))
    assert rendered("{{ n + 1 }}", n=2) == "3"


def test_a_cache_that_cannot_be_written_stops_no_report(rendered, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert rendered("{{ n }}", n=2) == "2"
