"""Whether the daemon guards an app. Only the wanted state holds it, so it has no place."""

from collections.abc import Iterable, Mapping

from napictl.changes import Address, Place
from napictl.host.base import Host
from napictl.kinds.base import Kind
from napictl.kinds.epoll import PREFER
from napictl.model import App, Subject
from napictl.settings import Setting, Value

GUARD = Setting(
    "guard",
    "Let the daemon end suspension that starves a queue (on).",
    syntax="choice",
    choices=("off", "on"),
)


AppValues = Mapping[str, Mapping[str, Value]]  # what is wanted of each, by its key


def guarded_keys(wanted: AppValues) -> list[str]:
    return [
        key
        for key, values in wanted.items()
        if values.get(PREFER.name) == "on" and values.get(GUARD.name) != "off"
    ]


class GuardSwitch(Kind):
    settings = options = (GUARD,)
    applies_to = App

    def read(self, host: Host, subject: Subject, setting: str) -> Iterable[Place]:
        return ()

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        raise AssertionError("a setting without a place is never written")
