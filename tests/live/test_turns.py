"""Test runs share the machine, except with a test that is marked `exclusive`."""

import fcntl

import pytest

from tests.support import turns


def another_run_may_start(kind):
    with open(turns.__file__) as lock:
        try:
            fcntl.flock(lock, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.mark.exclusive
def test_an_exclusive_test_keeps_all_others_waiting():
    assert not another_run_may_start(fcntl.LOCK_SH)


def test_an_ordinary_test_keeps_only_exclusive_ones_waiting():
    assert another_run_may_start(fcntl.LOCK_SH)
    assert not another_run_may_start(fcntl.LOCK_EX)
