"""What placing a server may ask of a survey."""

from collections.abc import Sequence
from typing import Protocol

from napictl.core.errors import Failure
from napictl.core.keys import AppKey
from napictl.core.model import App, Link
from napictl.kinds.base import HostView
from napictl.nic.survey import Selection
from napictl.server.model import Observation
from napictl.server.observe import Observer


class ServerView(HostView, Protocol):
    """A survey, with the servers that were observed before planning began."""

    observations: dict[AppKey, Observation | Failure]  # or why observing failed

    @property
    def observer(self) -> Observer: ...

    def app(self, key: AppKey) -> App: ...

    def select(self, names: Sequence[str]) -> Selection: ...

    def receiving_links(self) -> list[Link]: ...
