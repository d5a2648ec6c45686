"""All that napictl may ask of a host, live or recorded, and all that it may do to one."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from napictl.model import Descriptor, Listener

Entry = dict[str, Any]

IFF_UP = 0x1  # in a link's flags, from netlink or sysfs
_MAX_SYMLINKS = 40


class Host(ABC):
    namespace: str  # tells network namespaces apart within one boot

    @abstractmethod
    def read(self, path: str) -> str | None:
        """A file's text; None if it is missing or unreadable."""

    @abstractmethod
    def listdir(self, path: str) -> list[str]:
        """A folder's entries; none if it is missing."""

    @abstractmethod
    def readlink(self, path: str) -> str | None:
        """A symlink's text; None for anything else."""

    @abstractmethod
    def mode(self, path: str) -> int | None:
        """A file's permission bits."""

    @abstractmethod
    def netlink(self, kind: str, ifindex: int | None = None) -> list[Entry] | None:
        """One kind of entries (see queries.py), of one device or all; None if unsupported."""

    @abstractmethod
    def services(self) -> list[Entry] | None:
        """The running programs that tune the same things (see services.py)."""

    @abstractmethod
    def processes(self, pids: Sequence[int]) -> list[Entry] | None:
        """Those that run, with their epoll instances (see epoll.py); None if none is recorded."""

    def listeners(self) -> list[Listener]:
        """A recording has none, as it holds no addresses."""
        return []

    def steering(self, listener: Listener) -> dict[int, int] | None:
        """By inode, the NAPI that feeds each of its sockets; None if napictl doesn't steer it."""
        return None

    def early_connections(self, listener: Listener) -> list[int]:
        """The inodes of those that predate its steering; 0 for one that is yet to be accepted."""
        return []

    # A host that can be changed overrides the rest. Its writes raise OSError.

    def write(self, path: str, text: str, ifindex: int | None = None) -> None:
        """With `ifindex`, the path is relative to that device's folder in sysfs."""
        raise NotImplementedError

    def netlink_set(self, kind: str, entry: Entry) -> None:
        raise NotImplementedError

    def set_affinity(self, thread: int, cpus: Collection[int]) -> None:
        raise NotImplementedError

    def set_scheduler(self, thread: int, policy: int, priority: int) -> None:
        raise NotImplementedError

    def set_epoll(self, pid: int, started: int, fd: int, numbers: Mapping[str, int]) -> None:
        """The parameters that aren't named stay. An instance that has gone needs none."""
        raise NotImplementedError

    def set_steering(self, holder: Descriptor, napis: Sequence[int]) -> None:
        """For the group of this socket, a NAPI for each in the order of their inodes; or none."""
        raise NotImplementedError

    def rescan_irqbalance(self) -> None:
        raise NotImplementedError

    def entering(self, namespace: str) -> "AbstractContextManager[Host]":
        """This host, as the network namespace that a transaction names sees it."""
        return nullcontext(self)

    def read_int(self, path: str, base: int = 10) -> int | None:
        try:
            return int(self.read(path) or "", base)
        except ValueError:
            return None

    def follow(self, path: str) -> str | None:
        """The real path behind a symlink in a real folder; None if there is no such link."""
        real = None
        for _ in range(_MAX_SYMLINKS):
            target = self.readlink(path)
            if target is None:
                return real
            real = path = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        return None
