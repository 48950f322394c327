import errno
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamhw.util.cache import cached_directory, load_record, store_record
from streamhw.util.errors import ResourceError


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMHW_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Maker:
    calls = 0

    def __call__(self, entry):
        self.calls += 1
        (entry / "inner").mkdir()
        (entry / "inner" / "text").write_text("0123456789")
        (entry / "program").write_text("true")
        (entry / "program").chmod(0o755)

    def check(self):
        entry = cached_directory("kind", "key", self)
        assert (entry / "inner" / "text").read_text() == "0123456789"
        assert (entry / "program").read_text() == "true"
        assert (entry / "program").stat().st_mode & 0o100


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def swap_file_and_folder(path):
    was_folder = path.is_dir()
    remove(path)
    path.write_text("stray") if was_folder else (path / "stray").mkdir(parents=True)


def link_to_nothing(path):
    remove(path)
    path.symlink_to("nothing")


def empty(path):
    path.write_bytes(b"")


def truncate(path):
    path.write_bytes(path.read_bytes()[:-1])


def alter(path):
    data = bytearray(path.read_bytes())
    data[-4] ^= 1
    path.write_bytes(data)


OF_ANYTHING = (remove, swap_file_and_folder, link_to_nothing)
OF_FILES = (*OF_ANYTHING, empty, truncate, alter)
FILES = ("kind/key/inner/text", "kind/key/program", "kind/key/.checksums")
FOLDERS = ("kind/key/inner", "kind/key", "kind")


@pytest.mark.parametrize(
    ("name", "damage"),
    [(name, damage) for name in FILES for damage in OF_FILES]
    + [(name, damage) for name in FOLDERS for damage in OF_ANYTHING]
    + [("kind/key/program", lambda path: path.chmod(0o644))],
)
def test_a_damaged_entry_is_made_again_once_for_all_who_wait(root, name, damage):
    maker = Maker()
    maker.check()
    maker.check()
    assert maker.calls == 1
    damage(root / name)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Maker.check, [maker] * 4))
    assert maker.calls == 2


def test_an_entry_under_anothers_name_is_made_again(root):
    cached_directory("kind", "other", lambda entry: None).rename(root / "kind" / "key")
    Maker().check()


def test_a_folder_in_place_of_the_lock_is_cleared(root):
    (root / "kind" / "key.lock").mkdir(parents=True)
    Maker().check()


def test_a_file_in_place_of_a_kinds_folder_is_kept_aside(root):
    root.mkdir()
    (root / "kind").write_text("my notes")
    Maker().check()
    assert [path.read_text() for path in root.glob("kind.*")] == ["my notes"]


@pytest.mark.parametrize("damage", OF_FILES)
def test_a_damaged_record_is_absent_and_can_be_stored_again(root, damage):
    store_record("kind", "key", {"seconds": 1234.5})
    damage(root / "kind" / "key.json")
    assert load_record("kind", "key") is None
    store_record("kind", "key", {"seconds": 2.5})
    assert load_record("kind", "key") == {"seconds": 2.5}


def test_a_full_disk_leaves_no_entry(root):
    def fill(entry):
        (entry / "half").write_text("01234")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(ResourceError, match="out of disk space"):
        cached_directory("kind", "key", fill)
    assert not any(path.is_dir() for path in (root / "kind").iterdir())
