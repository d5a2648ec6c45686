"""All that napictl may ask of a host, live or recorded, and all that it may do to one."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from napictl.core.errors import Failure
from napictl.core.model import Descriptor
from napictl.core.polls import Polls, WatchedNapi
from napictl.core.sockets import Flow, Listener, Socket

Entry = dict[str, Any]
IFF_UP = 0x1  # in a link's flags, from netlink or sysfs
_MAX_SYMLINKS = 40


class PacketSample(Protocol):
    """A sample of a namespace's received packets that is under way."""

    def flows(self) -> list[Flow]:
        """Wait for its end, and list its flows. One that came from two NAPIs is listed twice."""


class PollMeter(Protocol):
    """A measurement of some NAPIs' polls that is under way."""

    def read(self, napis: Iterable[int] | None = None) -> dict[int, Polls]:
        """Return, by id, what these NAPIs, or else all, have done since each was last read."""

    def late(self) -> set[int]:
        """List the NAPIs that have had a late wait since the previous call. It is cheap."""


class News(NamedTuple):
    """What happened while the daemon slept."""

    links: frozenset[int] = frozenset()  # those that changed, by ifindex
    overflow: bool = False  # notifications were lost, so any link may have changed
    exits: bool = False  # a watched process has ended
    reload: bool = False
    stop: bool = False


class Events(Protocol):
    """The notifications, signals and exits on which the daemon sleeps."""

    def wait(self, timeout_s: float) -> News:
        """Sleep until something happens or the time is up."""

    def watch_processes(self, pids: Collection[int]) -> None:
        """From now on, also wake when one of these processes ends."""


class Host(ABC):
    """One network namespace of a machine. The defaults are those of a snapshot."""

    namespace: str  # tells network namespaces apart within one boot
    is_snapshot = False  # then this machine's journal, profiles and daemon say nothing about it

    @abstractmethod
    def read(self, path: str) -> str | None:
        """Return a file's text; None if it is missing or unreadable."""

    @abstractmethod
    def listdir(self, path: str) -> list[str]:
        """List a folder's entries; none if it is missing."""

    @abstractmethod
    def readlink(self, path: str) -> str | None:
        """Return a symlink's text; None for anything else."""

    @abstractmethod
    def mode(self, path: str) -> int | None:
        """Return a file's permission bits; None if it is missing."""

    @abstractmethod
    def netlink(self, kind: str, ifindex: int | None = None) -> list[Entry] | None:
        """List one kind of entries (see queries.py), of one device or all; None if unsupported."""

    @abstractmethod
    def services(self) -> list[Entry] | None:
        """List the running programs that tune the same things (see services.py)."""

    @abstractmethod
    def processes(self, pids: Sequence[int]) -> list[Entry] | None:
        """List those of these processes that run, with their epoll instances (see epoll.py)."""

    def core_sysctl(self, name: str) -> int | None:
        """Read one of net.core's sysctls that apply to every network namespace."""
        return self.read_int(f"/proc/sys/net/core/{name}")

    # What it takes to observe a server.

    def listeners(self) -> list[Listener]:
        """List the TCP listeners and the unconnected UDP sockets, by address and port."""
        return []

    def sockets(self, connected: bool) -> Iterable[Socket]:
        """List the sockets that a process holds: the connections, or else those without a peer."""
        return ()

    def clients(self, listener: Listener) -> list[bytes]:
        """List the remote address of each of a listener's connections from other hosts."""
        return []

    def steering(self, listener: Listener) -> dict[int, int] | None:
        """Map each of a listener's sockets, by inode, to its NAPI; None if it isn't steered."""
        return None

    def early_connections(self, listener: Listener) -> list[int]:
        """List the inodes of the connections from before the steering; 0 if not yet accepted."""
        return []

    def is_local(self, address: bytes) -> bool:
        """True if packets to this address stay in the namespace, rather than being forwarded."""
        return True

    def contains(self, pid: int) -> bool | None:
        """True if a process is in this network namespace; None if it has ended or is hidden."""
        return True

    def namespaces_of(self, pids: Iterable[int]) -> "Iterable[AbstractContextManager[Host]]":
        """Open each other network namespace in which one of these processes runs."""
        return ()

    def descriptor_count(self, pid: int) -> int:
        """Return how many files a process has open, without listing them; 0 if unknown."""
        return 0

    def sample_packets(self, seconds: float) -> AbstractContextManager[PacketSample]:
        """Sample the packets that arrive from now on. Raises Failure if that is impossible."""
        raise NotImplementedError

    def meter_polls(
        self, napis: Sequence[WatchedNapi], counts_timers: bool = False
    ) -> AbstractContextManager[PollMeter]:
        """Measure these NAPIs' polls from now on. Raises Failure if that is impossible.

        Without any NAPI, it only finds that out.
        """
        raise Failure("a snapshot records no polls", "run napictl on the host itself")

    # A host that can be changed overrides the rest. Its writes raise OSError.

    def write(self, path: str, text: str, ifindex: int | None = None) -> None:
        """Write a file. With `ifindex`, the path is relative to that device's folder in sysfs."""
        raise NotImplementedError

    def netlink_set(self, kind: str, entry: Entry) -> None:
        """Write one netlink entry (see writes.py)."""
        raise NotImplementedError

    def set_affinity(self, thread: int, cpus: Collection[int]) -> None:
        """Confine a thread to these CPUs."""
        raise NotImplementedError

    def set_scheduler(self, thread: int, policy: int, priority: int) -> None:
        """Give a thread a scheduling policy and a real-time priority."""
        raise NotImplementedError

    def set_epoll(self, pid: int, started: int, fd: int, numbers: Mapping[str, int]) -> None:
        """Set the named parameters of an epoll instance. Does nothing if it has gone."""
        raise NotImplementedError

    def set_steering(self, holder: Descriptor, napis: Sequence[int]) -> None:
        """Give each socket of this one's reuseport group a NAPI, in the order of their inodes.

        Without any NAPI, end the steering.
        """
        raise NotImplementedError

    def rescan_irqbalance(self) -> None:
        """Make irqbalance read the list of pinned IRQs again."""
        raise NotImplementedError

    def events(self) -> AbstractContextManager[Events]:
        """Subscribe to the events that concern the daemon."""
        raise NotImplementedError

    def entering(self, namespace: str) -> "AbstractContextManager[Host]":
        """Open this host as the network namespace that a transaction names sees it."""
        return nullcontext(self)

    def entry(self, kind: str, ifindex: int | None) -> Entry:
        """Return a device's only netlink entry of this kind; empty if it has none."""
        return next(iter((ifindex and self.netlink(kind, ifindex)) or ()), {})

    def read_int(self, path: str, base: int = 10) -> int | None:
        """Return the number in a file; None if it is missing or holds something else."""
        try:
            return int(self.read(path) or "", base)
        except ValueError:
            return None

    def follow(self, path: str) -> str | None:
        """Return the real path behind a symlink in a real folder; None if it is no symlink."""
        real = None
        for _ in range(_MAX_SYMLINKS):
            target = self.readlink(path)
            if target is None:
                return real
            real = path = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        return None
