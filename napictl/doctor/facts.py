"""The facts that doctor's checks work from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from napictl.core.changes import Change, Wanted
from napictl.core.commands import Chain, Command, Fix
from napictl.core.errors import Failure
from napictl.core.keys import DeviceKey
from napictl.core.model import App, Cpus, Device, Kernel
from napictl.discover.survey import Survey
from napictl.server.harm import Harm, assess
from napictl.server.measure import Measurement
from napictl.server.model import Gap, Observation, Worker
from napictl.state.daemon import DaemonStatus


@dataclass(frozen=True)
class Facts:
    """What `gather` has found. Checks read anything else of the host through `survey`."""

    survey: Survey
    devices: Sequence[Device]  # those under examination
    names: Sequence[str] = ()  # as they were given
    other_devices: Sequence[Device] = ()  # the other devices that receive packets
    strays: Mapping[int, bool] = field(default_factory=dict)  # see IrqReader.strays
    busy_poll_sysctl: int = 0
    rfs_queues: Mapping[DeviceKey, Sequence[int]] = field(default_factory=dict)
    recorded: bool = False  # a snapshot: no processes, profiles, journal or daemon

    measured: Measurement = field(default_factory=Measurement)
    saw_every_worker: bool = False  # true if the sample can't have missed a worker
    app_named: bool = False
    app_fault: Failure | None = None  # why the named program has no epoll instance
    children: Sequence[int] = ()  # if a named process has no traffic: its children with epoll
    enabling: Mapping[str, Command] = field(default_factory=dict)  # a fitting `enable`, by program

    wanted: Sequence[Wanted] = ()  # by the profiles, and then by the overrides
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

    @property
    def kernel(self) -> Kernel:
        return self.survey.kernel

    @property
    def cpus(self) -> Cpus:
        return self.survey.cpus

    @cached_property
    def workers(self) -> list[Worker]:
        """The workers of every server that was sampled."""
        return [worker for server in self.measured.servers for worker in server.workers]

    @cached_property
    def harms(self) -> list[tuple[Observation, Harm]]:
        """Each harm that `assess` finds, with its server."""
        return [(server, harm) for server in self.measured.servers for harm in assess(server)]

    def polls(self, worker: Worker) -> bool:
        """True if a worker busy polls, of its own accord or by the sysctl."""
        return worker.epoll.busy_polls or bool(self.busy_poll_sysctl)

    def with_gap(self, what: str, why: str, hint: Fix | None) -> "Facts":
        """Return these facts with one more thing that could not be checked."""
        return replace(self, gaps=[*self.gaps, Gap(what, why, hint)])
