"""Whether the daemon guards an app. Only the wanted state holds it, so it has no place."""

from collections.abc import Iterable, Mapping

from napictl.changes import Address, Place
from napictl.host.base import Host
from napictl.kinds.base import Kind
from napictl.model import App, Subject
from napictl.settings import Setting, Value

GUARD = Setting(
    "guard",
    "Let the daemon end suspension that starves a queue (on).",
    syntax="choice",
    choices=("off", "on"),
)


class GuardSwitch(Kind):
    settings = options = (GUARD,)
    applies_to = App

    def read(self, host: Host, subject: Subject, setting: str) -> Iterable[Place]:
        return ()

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        raise AssertionError("a setting without a place is never written")
