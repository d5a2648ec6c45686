"""What discovery may ask of a host, live or recorded."""

import posixpath
from abc import ABC, abstractmethod
from typing import Any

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
