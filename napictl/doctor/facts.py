"""All that the checks may know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from napictl.core.changes import Change
from napictl.core.commands import Chain, Command, Fix
from napictl.core.errors import Failure
from napictl.core.keys import (
    DeviceKey,
)
from napictl.core.model import App, Cpus, Device, Kernel, Napi
from napictl.core.polling import DEFER, GRO_FLUSH, SUSPEND
from napictl.host.base import Entry
from napictl.monitor.activity import Activity
from napictl.server.arrivals import Arrival
from napictl.server.waits.starvation import Starvation
from napictl.state.daemon import DaemonStatus


class Gap(NamedTuple):
    """Something that could not be checked."""

    what: str
    why: str
    hint: Fix | None


@dataclass(frozen=True)
class Facts:
    kernel: Kernel
    cpus: Cpus
    devices: Sequence[Device]  # those under examination
    other_devices: Sequence[Device] = ()  # the rest that receive
    services: Sequence[Entry] = ()
    strays: Mapping[int, bool] = field(default_factory=dict)  # see IrqReader.strays
    busy_poll_sysctl: int = 0
    rfs_queues: Mapping[DeviceKey, Sequence[int]] = field(default_factory=dict)  # by device key
    recorded: bool = False  # a snapshot: no processes, profiles, journal or daemon

    arrivals: Sequence[Arrival] = ()
    arrivals_complete: bool = False  # whether none can have escaped us
    app_named: bool = False
    app_fault: Failure | None = None  # why the named program has no epoll instance
    children: Sequence[int] = ()  # those of a named process without traffic that use epoll
    enabling: Mapping[str, Command] = field(default_factory=dict)  # commands, by the program's name
    spare_workers: Sequence[Arrival] = ()

    activity: Activity | None = None  # during the sample, if a program suspends IRQs
    starved: Mapping[int, Starvation] | None = None  # by PID; None if nothing was watched
    dry_run: bool = False  # the values are those that a command would set

    pinned: frozenset[int] = frozenset()  # IRQs whose CPUs a profile or `pin` has chosen
    drift: Sequence[Change] = ()
    unmatched: Sequence[str] = ()
    obstacles: Sequence[Failure] = ()
    held_off: Sequence[Failure] = ()  # why steered apps have only deferral for now
    drop_in_fix: Chain | None = None
    unknown_units: Sequence[App] = ()
    unfinished: Sequence[Failure] = ()
    profile_error: Failure | None = None
    ignored_files: Sequence[str] = ()  # in the profile folders
    daemon: DaemonStatus | None = None

    gaps: Sequence[Gap] = ()

    def polls(self, arrival: Arrival) -> bool:
        return arrival.busy_polls or bool(self.busy_poll_sysctl)

    def with_gap(self, what: str, why: str, hint: Fix | None) -> "Facts":
        return replace(self, gaps=[*self.gaps, Gap(what, why, hint)])

    @cached_property
    def suspending(self) -> frozenset[int]:
        """The examined NAPIs that a program can suspend."""
        return frozenset(n.id for device in self.devices for n in device.napis if suspends(n))

    @cached_property
    def napis(self) -> frozenset[int]:
        """All in this namespace."""
        return frozenset(n.id for d in (*self.devices, *self.other_devices) for n in d.napis)


def defers(napi: Napi) -> bool:
    return bool(napi.values.get(DEFER.name) and napi.values.get(GRO_FLUSH.name))


def suspends(napi: Napi) -> bool:
    return defers(napi) and bool(suspend_timeout(napi))


def suspend_timeout(napi: Napi) -> int:
    return int(napi.values.get(SUSPEND.name) or 0)
