"""All that the checks may know."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from napictl.changes import Change
from napictl.cpuset import CpuSet
from napictl.discover.traffic import Traffic
from napictl.errors import Failure
from napictl.host.base import Entry
from napictl.journal.daemon import DaemonState
from napictl.model import Cpus, Device, Kernel, Napi, Values
from napictl.settings import DEFER, GRO_FLUSH, PREFER, SUSPEND, USECS


class Poller(NamedTuple):
    """One epoll instance."""

    program: str
    selector: str  # the option that names its program
    values: Values
    napis: Mapping[int, int]  # connections by the NAPI that fed them; idle ones are missing
    cpus: CpuSet = frozenset()  # where its workers may run
    traffic: Traffic | None = None  # the whole sample; None if none could be taken

    @property
    def prefers(self) -> bool:
        return self.values[PREFER.name] == "on"

    @property
    def busy_polls(self) -> bool:
        return busy_polls(self.values)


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
    strays: Mapping[int, bool] = field(default_factory=dict)  # see transactions/delivery.py
    busy_poll_sysctl: int = 0
    recorded: bool = False  # a snapshot: no processes, profiles, journal or daemon

    pollers: Sequence[Poller] = ()
    pollers_complete: bool = False  # whether none can have escaped us
    program_named: bool = False
    program_fault: Failure | None = None  # why the named program has no epoll instance

    pinned: frozenset[int] = frozenset()  # IRQs whose CPUs a profile or `pin` has chosen
    drift: Sequence[Change] = ()
    unmatched: Sequence[str] = ()
    obstacles: Sequence[Failure] = ()
    profile_error: Failure | None = None
    daemon: DaemonState | None = None

    gaps: Sequence[Gap] = ()


def busy_polls(epoll: Values) -> bool:
    return epoll[PREFER.name] == "on" or bool(epoll[USECS.name])


def defers(napi: Napi) -> bool:
    return bool(napi.values.get(DEFER.name) and napi.values.get(GRO_FLUSH.name))


def suspend_timeout(napi: Napi) -> int:
    return int(napi.values.get(SUSPEND.name) or 0)
