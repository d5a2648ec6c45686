"""Mixins for what only a few kinds need. The engine finds those kinds with `isinstance`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from napictl.core.changes import Address, Change, Rule, Wanted
from napictl.core.keys import SubjectKey
from napictl.core.model import Device
from napictl.core.plan import Plan
from napictl.host.base import Host
from napictl.kinds.base import HostView, Kind, OptionHandler


class PublicFiles(Protocol):
    """The journal's folder, which other programs may read."""

    def read(self, name: str) -> str: ...

    def replace(self, name: str, text: str) -> None: ...


class StaysOnTunnel(OptionHandler):
    """Options that a tunnel takes itself, rather than passing them to the NIC beneath it."""


class SkipsPorts(OptionHandler, ABC):
    """Options that leave out those ports of a bond or a bridge that cannot take them."""

    @abstractmethod
    def why_skipped(self, rule: Rule, device: Device) -> str | None:
        """Return why a port cannot take the rule, as words to follow its name; None if it can."""


class RememberedByDriver(Kind):
    """A kind whose place, such as a NAPI, may disappear and later return with its old value."""


class HostWide(Kind):
    """A kind whose places belong to the host, as IRQs do.

    Several devices may reach one place, and after a restart its address may be another's.
    """

    @abstractmethod
    def host_number(self, address: Address) -> int | None:
        """Return the number by which the host knows a place."""


class Published(Kind):
    """A kind whose wanted values other programs must know, so that they leave them alone."""

    @abstractmethod
    def publish(
        self, files: PublicFiles, view: HostView, wanted: list[Wanted], only: set[SubjectKey] | None
    ) -> None:
        """Tell other programs what napictl keeps, on every subject or `only` on these."""


class Confirmed(Kind):
    """A kind whose values can read back correctly and yet not be in force."""

    @abstractmethod
    def confirm(self, plan: Plan, host: Host, changes: list[Change]) -> None:
        """After a command, add a notice for each change that has not taken effect."""


class Settling(Kind):
    """A kind whose writes a driver may finish only after the call has returned."""

    @abstractmethod
    def has_settled(self, before: Device, after: Device) -> bool:
        """True if the driver has finished what a write began."""


class ResetAware(Kind):
    """A kind whose values can stand in the way of a write that resets the NIC."""

    @abstractmethod
    def around_reset(
        self, view: HostView, change: Change, coming: Sequence[Change]
    ) -> AbstractContextManager[None]:
        """Make way for such a change, and tidy up after it. `coming` is all that is planned."""


class Inherited(Kind):
    """A kind whose values can outlive their process, in its children."""

    @abstractmethod
    def inheritance_warning(self, host: Host, records: list[Change]) -> str | None:
        """Return a warning if what was written to a process that has ended may live on."""
