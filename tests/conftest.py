import os

import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """In CI a missing prerequisite is a failure, so that no test goes unrun unnoticed."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"skipped, which CI=true forbids: {report.longrepr[2]}"
