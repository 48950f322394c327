import json

import pytest

from streamhw.tools.advisor import files
from streamhw.tools.advisor.machines.profile import MachineProfile
from streamhw.tools.traces.intervals import DIMENSIONS, FEATURES
from streamhw.tools.traces.sampling import Representative, Selection
from streamhw.util.errors import InputError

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
        ({"max_error": 5}, "max_error is 5, but must be between 0 and 1"),
        ({"maxerror": 5}, "'maxerror'.*Did you mean max_error"),
        ({"division": "day"}, "'day', but must be sync or"),
        ({"centres": [[1, 2]]}, rf"centres\[0\] is the list \[1, 2\].* of {DIMENSIONS} numbers"),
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
        files.load(MachineProfile, saved(tmp_path, data))
