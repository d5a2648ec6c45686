"""The running host, as one network namespace sees it."""

import errno
import os
import stat
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING, Self

from napictl.core.errors import Failure
from napictl.core.model import Descriptor
from napictl.core.polls import WatchedNapi
from napictl.core.sockets import Listener, Socket
from napictl.host import netns
from napictl.host.base import Entry, Events, Host, PacketSample, PollMeter

if TYPE_CHECKING:
    from napictl.host.netlink import Netlink

_INTERFACES = "/sys/class/net/"
_PER_NAMESPACE = ("/sys/class/net", "/sys/devices/")


class LiveHost(Host):
    """The running host. `Host` describes its methods; most import their module at first use."""

    def __init__(self, namespace_fd: int | None = None) -> None:
        """Open the namespace of `namespace_fd`, which this closes later, or else the caller's."""
        self._namespace_fd = namespace_fd
        self._sockets: dict[int, Netlink] = {}
        self._sysfs_fd: int | None = None
        self._not_in_sysfs: set[str] = set()  # links whose names mean another device in /sys
        self._drained: deque[int] = deque(maxlen=256)  # see steering.early_connections
        try:
            with self.inside():
                self.namespace = netns.identity()
        except Failure:  # as in the daemon's sandbox; the descriptor would keep the namespace alive
            self.__exit__()
            raise

    @classmethod
    def named(cls, name: str | None) -> Self:
        """Open the namespace that --netns names, or for None the caller's."""
        return cls(None if name is None else netns.open_named(name))

    def entering(self, namespace: str) -> AbstractContextManager[Host]:
        """Open the namespace with this identity, or the caller's if that one has ended.

        When a namespace ends, its NICs return to the initial one and its other links vanish.
        """
        if namespace == self.namespace:
            return nullcontext(self)
        return LiveHost(None if namespace == netns.identity() else netns.find(namespace))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._sockets.values():
            connection.close()
        for fd in (self._namespace_fd, self._sysfs_fd):
            if fd is not None:
                os.close(fd)

    def inside(self) -> AbstractContextManager[None]:
        """Run the block in this network namespace. Sockets opened there stay there."""
        return netns.inside(self._namespace_fd)

    def locate(self, path: str) -> str:
        """Return the path under which this process reaches the namespace's view of a file."""
        if self._sysfs_fd is not None and path.startswith(_PER_NAMESPACE):
            return f"/proc/self/fd/{self._sysfs_fd}{path.removeprefix('/sys')}"
        if path.startswith(_INTERFACES) and path.split("/")[4] in self._not_in_sysfs:
            raise FileNotFoundError(errno.ENOENT, "/sys belongs to another network namespace")
        return path

    def read(self, path: str) -> str | None:
        try:
            if path.startswith("/proc/net/"):
                with self.inside():
                    return _read(f"/proc/thread-self/{path.removeprefix('/proc/')}")
            return _read(self.locate(path))
        except OSError:
            return None

    def listdir(self, path: str) -> list[str]:
        try:
            return os.listdir(self.locate(path))
        except OSError:
            return []

    def readlink(self, path: str) -> str | None:
        try:
            return os.readlink(self.locate(path))
        except OSError:
            return None

    def mode(self, path: str) -> int | None:
        try:
            return stat.S_IMODE(os.stat(self.locate(path)).st_mode)
        except OSError:
            return None

    def services(self) -> list[Entry]:
        from napictl.host.services import running_services

        return running_services(self)

    def rescan_irqbalance(self) -> None:
        from napictl.host.services import rescan_irqbalance

        rescan_irqbalance(self)

    def processes(self, pids: Sequence[int]) -> list[Entry]:
        from napictl.host.epoll import read_processes

        return read_processes(pids)

    def set_epoll(self, pid: int, started: int, fd: int, numbers: Mapping[str, int]) -> None:
        from napictl.host.epoll import set_parameters

        set_parameters(pid, started, fd, numbers)

    def listeners(self) -> list[Listener]:
        from napictl.host.listeners import read_listeners
        from napictl.host.probes import local_address

        return [found for found in read_listeners(self) if local_address(self, found)]

    def sockets(self, connected: bool) -> Iterable[Socket]:
        from napictl.host.listeners import held_sockets

        return held_sockets(self, connected)

    def clients(self, listener: Listener) -> list[bytes]:
        from napictl.host.listeners import remote_connections

        return [connection.remote for connection in remote_connections(self, listener)]

    def is_local(self, address: bytes) -> bool:
        from napictl.host.packets import is_local

        return is_local(self, address)

    def sample_packets(self, seconds: float) -> AbstractContextManager[PacketSample]:
        from napictl.host.packets import PacketSampler

        return PacketSampler(self, seconds)

    def meter_polls(
        self, napis: Sequence[WatchedNapi], counts_timers: bool = False
    ) -> AbstractContextManager[PollMeter]:
        from napictl.host.polls import metering

        return metering(napis, counts_timers)

    def contains(self, pid: int) -> bool | None:
        inode = netns.inode_of(pid)
        return None if inode is None else inode == netns.inode_in(self.namespace)

    def namespaces_of(self, pids: Iterable[int]) -> Iterable[AbstractContextManager[Host]]:
        for pid in {netns.inode_of(pid): pid for pid in pids}.values():
            if self.contains(pid) is False:
                with suppress(OSError):  # it has ended
                    yield LiveHost(os.open(f"/proc/{pid}/ns/net", os.O_RDONLY))

    def descriptor_count(self, pid: int) -> int:
        try:
            return os.stat(f"/proc/{pid}/fd").st_size
        except OSError:
            return 0

    def core_sysctl(self, name: str) -> int | None:
        """Read a sysctl of net.core, in the initial namespace if it shows only there."""
        if (value := super().core_sysctl(name)) is None:
            with (
                suppress(OSError, Failure),
                open("/proc/1/ns/net", "rb") as initial,
                netns.inside(initial.fileno()),
            ):
                return super().core_sysctl(name)
        return value

    def events(self) -> AbstractContextManager[Events]:
        from napictl.host.events import subscribed

        return subscribed(self)

    def steering(self, listener: Listener) -> dict[int, int] | None:
        from napictl.host.steering import read_steering

        return read_steering(self, listener)

    def early_connections(self, listener: Listener) -> list[int]:
        from napictl.host.steering import early_connections

        return early_connections(self, listener, self._drained)

    def set_steering(self, holder: Descriptor, napis: Sequence[int]) -> None:
        from napictl.host.steering import set_steering

        set_steering(self, holder, napis)

    def set_affinity(self, thread: int, cpus: Collection[int]) -> None:
        os.sched_setaffinity(thread, cpus)

    def set_scheduler(self, thread: int, policy: int, priority: int) -> None:
        os.sched_setscheduler(thread, policy, os.sched_param(priority))

    def write(self, path: str, text: str, ifindex: int | None = None) -> None:
        from napictl.host.writes import write_file

        write_file(self, self.locate, path, text, ifindex)

    def netlink_set(self, kind: str, entry: Entry) -> None:
        from napictl.host.writes import SETTERS

        SETTERS[kind](self, entry)

    def socket(self, protocol: int) -> "Netlink":
        """Return this namespace's socket of a netlink protocol, opening it at first use."""
        if protocol not in self._sockets:
            from napictl.host.netlink import Netlink

            with self.inside():
                self._sockets[protocol] = Netlink(protocol)
        return self._sockets[protocol]

    def netlink(self, kind: str, ifindex: int | None = None) -> list[Entry] | None:
        from napictl.host.queries import FROM_DRIVER, QUERIES

        try:
            entries = QUERIES[kind](self, ifindex)
        except OSError as error:
            if error.errno == errno.ENODEV:
                return []
            if error.errno == errno.EOPNOTSUPP or kind in FROM_DRIVER:
                return None
            raise Failure(
                f"cannot read the kernel's {kind} list: {error.strerror}",
                "run the command again; a sandbox must allow AF_NETLINK sockets",
            ) from None
        if kind == "link":
            self._match_sysfs(entries)
        return entries

    def _match_sysfs(self, links: list[Entry]) -> None:
        """Make sure that sysfs describes these very links.

        It shows the namespace that mounted it. After --netns or a bare nsenter, a name there
        may belong to another NIC, which we must neither describe nor write to.
        """
        if self._sysfs_fd is not None:
            return
        self._not_in_sysfs -= {link["name"] for link in links}
        self._not_in_sysfs |= {link["name"] for link in links if not self._is_in_sysfs(link)}
        if self._not_in_sysfs or self._namespace_fd is not None:
            from napictl.host.syscalls import mount_detached_sysfs

            with self.inside(), suppress(OSError):
                self._sysfs_fd = mount_detached_sysfs()

    def _is_in_sysfs(self, link: Entry) -> bool:
        """True if the device of this name in sysfs has this link's ifindex and address."""
        folder = _INTERFACES + link["name"]
        address = (self.read(f"{folder}/address") or "").strip()
        return (self.read_int(f"{folder}/ifindex"), address) == (
            link["ifindex"],
            link.get("address", ""),
        )


def _read(path: str) -> str:
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.fsdecode(b"".join(iter(lambda: os.read(fd, 1 << 16), b"")))
    finally:
        os.close(fd)
