"""Whether the daemon guards an app."""

from napictl.core.changes import AppValues
from napictl.core.keys import AppKey
from napictl.core.polling import PREFER
from napictl.core.settings import Setting
from napictl.kinds.base import IntentKind

GUARD = Setting(
    "guard",
    "The daemon ends harmful suspension. Default: on.",
    syntax="choice",
    choices=("off", "on"),
)


def guarded_keys(wanted: AppValues) -> list[AppKey]:
    """List the apps that are to prefer busy polling, and whose guard is not turned off."""
    return [
        key
        for key, values in wanted.items()
        if values.get(PREFER.name) == "on" and values.get(GUARD.name) != "off"
    ]


class GuardSwitch(IntentKind):
    """The `guard` option."""

    settings = (GUARD,)
