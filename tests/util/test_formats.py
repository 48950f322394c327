import json
import math
from dataclasses import dataclass

import pytest

from streamhw.tools.advisor.machines import MachineProfile
from streamhw.tools.traces.sampling import DIMENSIONS, FEATURES, Representative, Selection
from streamhw.util.errors import InputError
from streamhw.util.formats import MACHINE, Format, NewerVersionError

SELECTION = {
    "format": "streamhw-selection",
    "version": 1,
    "trace": "abc",
    "max_error": 0.05,
    "division": "sync",
    "features": FEATURES[0],
    "centres": [[-0.5] * DIMENSIONS],
    "representatives": [[0, 3, 2]],
}


def saved(folder, data):
    path = folder / "mine.json"
    path.write_text(data if isinstance(data, str) else json.dumps(data))
    return path


def test_a_selection_is_read_with_its_types(tmp_path):
    (representative,) = Selection.load(saved(tmp_path, SELECTION)).representatives
    assert representative == Representative(0, 3, 2) and representative.first_job == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": "1"}, "version is the text '1', but must be the number 1"),
        ({"version": 2}, "version is 2, but must be 1"),
        ({"format": "other"}, "format is the text 'other', but must be 'streamhw-selection'"),
        ({"max_error": "5%"}, "max_error is the text '5%', but must be a number"),
        ({"max_error": 5}, "max_error is 5.0, but must be between 0 and 1"),
        ({"maxerror": 5}, "'maxerror'.*Did you mean max_error"),
        ({"division": "day"}, "'day', but must be sync or"),
        ({"centres": [[1, 2]]}, rf"centres\[0\] is the list \[1.0, 2.* of {DIMENSIONS} numbers"),
        ({"representatives": [[0, 3]]}, r"representatives\[0\] is.*a list of 3 values"),
        ({"representatives": [[0, None, 2]]}, r"\[0\]\[1\] is null, but must be a whole number"),
        ({"representatives": [[1, 3, 2]]}, "cluster 0 is not among"),
    ],
)
def test_a_bad_selection_says_what_was_found_and_what_is_wanted(tmp_path, change, message):
    with pytest.raises(InputError, match=f"mine.json: .*{message}"):
        Selection.load(saved(tmp_path, SELECTION | change))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "not JSON.*the file's end"),
        ("{'version': 1}", "not JSON.*line 1 column 2.*'version'"),
        ([], r"it is the list \[\], but must be an object"),
        ({"version": 1}, 'lacks "format": "streamhw-'),
        (SELECTION, "format is the text 'streamhw-selection', but must be"),
    ],
)
def test_another_kind_of_file_is_not_taken_for_a_profile(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        MACHINE.load(MachineProfile, saved(tmp_path, data))


@dataclass
class Shelf:
    weights: dict[str, list[float]]
    label: str = ""


@dataclass
class Room:
    shelves: dict[str, Shelf]


@pytest.mark.parametrize(
    ("shelf", "message"),
    [
        ({"weights": {"a": [1], "b.c": [2, "3"], "d": ["4"]}}, r"top.weights.b.c\[1\] is the text"),
        ({"weights": {"a": [-1]}}, r"top.weights.a\[0\] is -1, but must be a number, 0 or more"),
        ({"weights": {"a": [math.inf]}}, r"a\[0\] is inf, but must be a number"),
        ({"weights": {}, "lable": "x"}, "'lable' is not .* shelves.top. Did you mean label"),
        ({"wieghts": {}}, "shelves.top lacks weights, but has 'wieghts'"),
        (7, "shelves.top is 7, but must be an object"),
    ],
)
def test_a_fault_deep_in_a_file_is_named_by_its_keys(tmp_path, shelf, message):
    room, good = Format("room"), {"weights": {"a": [1.5]}}
    text = room.dumps({"shelves": {"low": good, "top": shelf, "last": good}})
    with pytest.raises(InputError, match=f"mine.json: .*{message}"):
        room.load(Room, saved(tmp_path, text))


def test_an_old_file_goes_through_each_later_migration(tmp_path):
    steps = {1: lambda data: {"sizes": data["size"]}, 2: lambda data: {"weights": data}}
    newest, expected = Format("shelf", 3, steps), Shelf({"sizes": [2.0]})
    for version, data in [(1, {"size": [2]}), (2, {"sizes": [2]}), (3, expected)]:
        assert newest.load(Shelf, saved(tmp_path, Format("shelf", version).dumps(data))) == expected
    with pytest.raises(NewerVersionError, match="version is 4, but must be 3, the newest"):
        newest.load(Shelf, saved(tmp_path, Format("shelf", 4).dumps(expected)))
