import os
import signal

import pytest

from tests.support.turns import turn


def pytest_configure():
    """A background job or nohup passes on ignored signals, and napictl would honour that."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) is signal.SIG_IGN:
            interrupt = number == signal.SIGINT
            signal.signal(number, signal.default_int_handler if interrupt else signal.SIG_DFL)


def _is_exclusive(item):
    return item.get_closest_marker("exclusive") is not None


def pytest_collection_modifyitems(items):
    """Those that must wait for other runs come last."""
    items.sort(key=_is_exclusive)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    with turn(_is_exclusive(item)):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """In CI a missing prerequisite is a failure, so that no test goes unrun unnoticed."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"skipped, which CI=true forbids: {report.longrepr[2]}"
