import os
import signal
from pathlib import Path

import pytest

from tests.lab.guest import running_kernel

if not running_kernel():
    raise RuntimeError("these tests crash the machine: they are for `tests.lab selfcheck` alone")


@pytest.fixture
def broken_teardown():
    yield
    raise RuntimeError("on purpose")


def test_passes():
    assert running_kernel() == "series"


def test_fails():
    pytest.fail("on purpose")


def test_skips():
    pytest.skip("on purpose")


def test_breaks_in_teardown(broken_teardown):
    pass


def test_warns():
    Path("/sys/kernel/debug/provoke-crash/DIRECT").write_text("WARNING")


def test_panics():
    Path("/proc/sysrq-trigger").write_text("c")


def test_exits_with_success():
    os._exit(0)


def test_resets_the_machine():
    Path("/proc/sysrq-trigger").write_text("b")


def test_hangs():
    signal.pause()
