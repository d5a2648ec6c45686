"""Finding the TCP listeners that an app holds, and that remote clients can reach."""

from collections.abc import Iterable, Iterator

from napictl.core.model import App, Descriptor
from napictl.core.sockets import HeldListener, Listener
from napictl.host import procfs
from napictl.host.base import Host


def reachable(listeners: Iterable[Listener], protocol: str) -> list[Listener]:
    """Select the "tcp" or "udp" listeners that aren't bound to a loopback address."""
    return [each for each in listeners if each.protocol == protocol and not each.is_loopback]


def is_still_held(host: Host, held: HeldListener) -> bool:
    """True if the descriptor through which a listener was found still leads to it."""
    link = host.readlink(f"/proc/{held.holder.pid}/fd/{held.holder.fd}")
    return link in {f"socket:[{inode}]" for inode in held.inodes}


def find_held(host: Host, app: App, listeners: list[Listener]) -> Iterator[HeldListener]:
    """Find those of the listeners that the app holds. It may read a link for each connection."""
    missing = {f"socket:[{inode}]": inode for listener in listeners for inode in listener.inodes}
    holders: dict[int, Descriptor] = {}
    for pid, started, _ in sorted(app.processes, key=lambda p: (p.started, p.pid)):
        for fd, link in procfs.descriptors(host, pid) if missing else ():
            if inode := missing.pop(link or "", None):
                holders[inode] = Descriptor(started, pid, fd)
    for listener in sorted(listeners, key=lambda listener: (listener.port, listener.inodes)):
        if own := holders.keys() & listener.inodes:
            yield HeldListener(listener, min(holders[inode] for inode in own), frozenset(own))
