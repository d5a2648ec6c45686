"""Whether the daemon guards an app."""

from collections.abc import Mapping

from napictl.core.keys import (
    AppKey,
)
from napictl.core.polling import PREFER
from napictl.core.settings import Setting, Value
from napictl.kinds.base import Intent

GUARD = Setting(
    "guard",
    "Let the daemon end harmful suspension (on).",
    syntax="choice",
    choices=("off", "on"),
)


AppValues = Mapping[AppKey, Mapping[str, Value]]  # what is wanted of each, by its key


def guarded_keys(wanted: AppValues) -> list[AppKey]:
    return [
        key
        for key, values in wanted.items()
        if values.get(PREFER.name) == "on" and values.get(GUARD.name) != "off"
    ]


class GuardSwitch(Intent):
    settings = options = (GUARD,)
