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


def test_two_runs_at_once_both_keep_their_timings():
    one, other = History(history_path()), History(history_path())
    one.record("cpu", STAGE).add(4, (0.0, 0.25, 0.0))
    other.record("cpu", STAGE, "another method").add(1, (0.25, 0.5, 0.25))
    one.save()
    other.save()
    assert speeds() == [1, 16]


def test_a_rare_size_outlasts_a_common_one():
    record = History().record("cpu", STAGE)
    for jobs in [1, *range(64, 100)]:
        record.add(jobs, (0.0, 1.0, 0.0))
    assert [jobs for jobs, _ in record.samples] == [1, *range(89, 100)]


def test_a_device_that_is_left_out_for_long_is_timed_afresh():
    record = History().record("cpu", STAGE)
    record.add(1, (0.0, 1.0, 0.0))
    for took_part in [False] * 15 + [True] + [False] * 15:
        record.note_run(took_part)
    assert record.samples
    record.note_run(False)
    assert not record.samples
