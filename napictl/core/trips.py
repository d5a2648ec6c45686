"""The guard's trips, which the daemon publishes for other commands."""

from typing import NamedTuple

from napictl.core.changes import Wanted
from napictl.core.keys import EVERY_SLOT, AppKey
from napictl.core.polling import PREFER


class Trip(NamedTuple):
    """The record that the guard turned suspension off for an app, and why."""

    key: AppKey
    name: str
    cause: str
    message: str

    @property
    def override(self) -> Wanted:
        """The value that keeps suspension off. It outranks the whole wanted state."""
        return Wanted(self.key, self.name, PREFER.name, EVERY_SLOT, "off", "guard", hold=True)
