"""The pytest plugin of a guest: records results, and carries a run across reboots."""

from collections.abc import Callable

import pytest

from tests.lab import events
from tests.lab.events import EXCHANGE
from tests.lab.guest import running_kernel
from tests.lab.kernels import KERNELS


class LabPlugin:
    def __init__(self) -> None:
        self._outcomes: dict[str, str] = {}
        reboots = events.read(EXCHANGE, "reboot")
        self._prepared_by = reboots[-1]["prepare"] if reboots else None

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "kernels(*names): run on these kernels only")
        config.addinivalue_line("markers", "reboot(prepare): call prepare(), reboot, then test")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            events.record("result", test=report.nodeid, outcome=report.outcome)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        done = {event["test"] for event in events.read(EXCHANGE, "result")}
        items[:] = [item for item in items if item.nodeid not in done and _wants_kernel(item)]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        events.record("expect", tests=[item.nodeid for item in session.items])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        marker = item.get_closest_marker("reboot")
        if marker is None:
            return
        prepare: Callable[[], object] = marker.kwargs["prepare"]
        # The line tells lambdas apart; a closure's values are only told apart by the test.
        name = f"{prepare.__module__}:{prepare.__code__.co_firstlineno}"
        if prepare.__closure__:
            name += f":{item.nodeid}"
        if name != self._prepared_by:
            prepare()
            events.record("reboot", prepare=name)
            (EXCHANGE / "reboot").touch()
            pytest.exit("rebooting", returncode=0)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.passed:
            self._outcomes.setdefault(report.nodeid, report.outcome)
        if report.when == "teardown":
            outcome = self._outcomes.get(report.nodeid, "passed")
            events.record("result", test=report.nodeid, outcome=outcome)


def _wants_kernel(item: pytest.Item) -> bool:
    marker = item.get_closest_marker("kernels")
    if marker is None:
        return True
    if not marker.args or not set(marker.args) <= set(KERNELS):
        raise pytest.UsageError(f"{item.nodeid}: kernels() takes some of {', '.join(KERNELS)}")
    return running_kernel() in marker.args
