"""A host that writes down what is asked of it, which makes a snapshot."""

import re
from collections.abc import Sequence

from napictl.host.base import Entry, Host
from napictl.host.recorded import VERSION


class Recorder(Host):
    """Passes questions on to a host, and keeps the answers for a snapshot.

    Each file is read once, so that whoever reads the snapshot sees what we saw.
    """

    def __init__(self, host: Host) -> None:
        self.namespace = host.namespace
        self._host = host
        self._files: dict[str, str | None] = {}
        self._symlinks: dict[str, str] = {}
        self._modes: dict[str, str] = {}
        self._netlink: dict[str, dict[int | None, list[Entry]]] = {}
        self._services: list[Entry] | None = None

    def read(self, path: str) -> str | None:
        if path not in self._files:
            self._files[path] = self._host.read(path)
        return self._files[path]

    def listdir(self, path: str) -> list[str]:
        return self._host.listdir(path)

    def readlink(self, path: str) -> str | None:
        if (target := self._host.readlink(path)) is not None:
            self._symlinks[path] = target
        return target

    def mode(self, path: str) -> int | None:
        if (mode := self._host.mode(path)) is not None:
            self._modes[path] = f"{mode:04o}"
        return mode

    def netlink(self, kind: str, ifindex: int | None = None) -> list[Entry] | None:
        if (entries := self._host.netlink(kind, ifindex)) is not None:
            self._netlink.setdefault(kind, {})[ifindex] = entries
        return entries

    def services(self) -> list[Entry] | None:
        self._services = self._host.services()
        return self._services

    def processes(self, pids: Sequence[int]) -> None:
        """Return None: a snapshot goes into bug reports, so it doesn't say what the host runs."""

    def document(self, macs: bool) -> Entry:
        """Return the snapshot. It holds MAC addresses only if `macs` is true."""
        netlink = {
            kind: answers.get(None) or [entry for part in answers.values() for entry in part]
            for kind, answers in self._netlink.items()
        }
        netlink["link"] = [_without_addresses(link, macs) for link in netlink.get("link", [])]
        return {
            "version": VERSION,
            "files": {path: text for path, text in sorted(self._files.items()) if text is not None},
            "symlinks": dict(sorted(self._symlinks.items())),
            "modes": dict(sorted(self._modes.items())),
            "netlink": netlink,
            "services": self._services,
        }


def _without_addresses(link: Entry, keep_mac: bool) -> Entry:
    """Return a link's entry without its addresses, but for the permanent MAC if that is wanted.

    A tunnel's hardware address is its IP address, and udev spells a MAC into an alternative name.
    """
    kept = {key: value for key, value in link.items() if key not in ("address", "perm-address")}
    if not keep_mac:
        names = kept.pop("alt-ifnames", [])
        if names := [name for name in names if not re.fullmatch("..x[0-9a-f]{12}", name)]:
            kept["alt-ifnames"] = names
    elif link.get("perm-address", "").count(":") == 5:
        kept["perm-address"] = link["perm-address"]
    return kept
