import threading

from streamhw.util.progress import working


def announcers(what):
    before = set(threading.enumerate())
    with working(what):
        return len(set(threading.enumerate()) - before)


def test_a_step_within_work_of_the_same_name_is_not_announced_again():
    with working("Writing"):
        assert [announcers(what) for what in ("Writing", "Reading", "Writing")] == [0, 1, 0]
    assert announcers("Writing") == 1
