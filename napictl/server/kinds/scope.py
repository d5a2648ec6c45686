"""The base class for a setting that an app's processes hold."""

from abc import abstractmethod
from collections.abc import Iterable

from napictl.core.changes import Address, Place, Wanted
from napictl.core.model import App, Subject
from napictl.core.plan import Plan
from napictl.kinds.base import HostView, Kind


class AppKind(Kind):
    """Settings of an app's threads, sockets or epoll instances, which come and go.

    A subclass lists its `settings`, and writes `get` and `write`. An export gives what is wanted
    of an app rather than what it has, so that needs nothing from the kind.
    """

    applies_to = App
    transient = True

    @abstractmethod
    def get(self, view: HostView, app: App, setting: str) -> Iterable[Place]:
        """List the app's places that hold a setting, with their values."""

    def read(self, view: HostView, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, App)
        return self.get(view, subject, setting)

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        assert isinstance(subject, App)
        if not self.options:
            return
        if subject.unknown:  # still pending, as it may be installed later
            plan.warn("; ".join(subject.unknown))
        if not subject.processes:
            plan.block(subject, f"{subject.name} is not running", "start it first", pending=True)
        elif not places:
            self.refuse(plan, subject, asked)

    def refuse(self, plan: Plan, app: App, asked: list[Wanted]) -> None:
        """Block the plan, as the app runs but has no place for the setting yet."""
        message = f"{app.name} has nothing that takes {asked[0].setting}"
        plan.block(app, message, "wait until it has started up, or leave that out", pending=True)

    def label(self, address: Address) -> tuple[str, int]:
        return "PID", address.pid or 0
