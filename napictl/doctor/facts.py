"""All that the checks may know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from napictl.changes import Change
from napictl.discover.arrivals import Arrival
from napictl.errors import Failure
from napictl.host.base import Entry
from napictl.kinds.napi import DEFER, GRO_FLUSH, SUSPEND
from napictl.model import Cpus, Device, Kernel, Napi
from napictl.state.daemon import DaemonStatus


class Gap(NamedTuple):
    """Something that could not be checked."""

    what: str
    why: str
    hint: str | None


@dataclass(frozen=True)
class Facts:
    kernel: Kernel
    cpus: Cpus
    devices: Sequence[Device]  # those under examination
    other_devices: Sequence[Device] = ()  # the rest that receive
    services: Sequence[Entry] = ()
    strays: Mapping[int, bool] = field(default_factory=dict)  # see IrqReader.strays
    busy_poll_sysctl: int = 0
    recorded: bool = False  # a snapshot: no processes, profiles, journal or daemon

    arrivals: Sequence[Arrival] = ()
    arrivals_complete: bool = False  # whether none can have escaped us
    app_named: bool = False
    app_fault: Failure | None = None  # why the named program has no epoll instance

    pinned: frozenset[int] = frozenset()  # IRQs whose CPUs a profile or `pin` has chosen
    drift: Sequence[Change] = ()
    unmatched: Sequence[str] = ()
    obstacles: Sequence[Failure] = ()
    unfinished: Sequence[Failure] = ()
    profile_error: Failure | None = None
    daemon: DaemonStatus | None = None

    gaps: Sequence[Gap] = ()


def defers(napi: Napi) -> bool:
    return bool(napi.values.get(DEFER.name) and napi.values.get(GRO_FLUSH.name))


def suspend_timeout(napi: Napi) -> int:
    return int(napi.values.get(SUSPEND.name) or 0)
