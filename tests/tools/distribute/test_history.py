import platform
import shutil
from pathlib import Path
from types import SimpleNamespace

from streamhw.tools.distribute.history import History, history_path

STAGE = SimpleNamespace(key="key", name="work")


def save_a_timing():
    history = History(history_path())
    history.record("cpu", STAGE).add(4, (0.0, 0.25, 0.0))
    history.save()


def speeds():
    return [record.jobs_per_second for record in History(history_path()).of("cpu")]


def test_another_machine_does_not_see_the_timings(monkeypatch):
    save_a_timing()
    assert speeds() == [16]
    monkeypatch.setattr(platform, "node", lambda: "another")
    assert speeds() == []


def test_an_altered_history_starts_afresh(history_file):
    save_a_timing()
    history_file.write_text(history_file.read_text().replace("0.25", "0.75"))
    assert speeds() == []
    save_a_timing()
    assert speeds() == [16]


def test_a_folder_in_the_historys_place_is_replaced(history_file):
    history_file.mkdir(parents=True)
    save_a_timing()
    assert speeds() == [16]


def test_the_first_machine_to_look_takes_over_a_history_that_names_none(history_file):
    released = Path(__file__).parents[2] / "released" / "0.1.0" / "history.json"
    history_file.parent.mkdir(parents=True)
    shutil.copy(released, history_file.parent)
    assert history_path().read_bytes() == released.read_bytes()
    assert not history_file.with_name("history.json").exists()
