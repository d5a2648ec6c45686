"""The TCP listeners that an app holds, and that remote clients can reach."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from napictl.core.model import App, Descriptor
from napictl.core.sockets import HeldListener, Listener
from napictl.host.base import Host

_MOST_APPS = 256


# The search reads a link for each of a server's connections, and the daemon asks at every round.
_found: WeakKeyDictionary[Host, dict[str, tuple[object, list[HeldListener]]]] = WeakKeyDictionary()


def held_listeners(host: Host, app: App) -> list[HeldListener]:
    public = [e for e in host.listeners() if e.protocol == "tcp" and not e.is_loopback]
    known = _found.setdefault(host, {})
    conditions, held = known.get(app.key, (None, []))
    if conditions != (set(public), app.processes) or not all(_is_open(host, e) for e in held):
        held = list(_search(host, app, public))
        if len(known) > _MOST_APPS:
            known.clear()
        known[app.key] = (set(public), app.processes), held
    return held


def _is_open(host: Host, held: HeldListener) -> bool:
    link = host.readlink(f"/proc/{held.holder.pid}/fd/{held.holder.fd}")
    return link in {f"socket:[{inode}]" for inode in held.inodes}


def _search(host: Host, app: App, listeners: list[Listener]) -> Iterator[HeldListener]:
    missing = {f"socket:[{inode}]": inode for listener in listeners for inode in listener.inodes}
    holders: dict[int, Descriptor] = {}
    for pid, started, _ in sorted(app.processes, key=lambda p: (p.started, p.pid)):
        for fd in host.listdir(f"/proc/{pid}/fd") if missing else ():
            if inode := missing.pop(host.readlink(f"/proc/{pid}/fd/{fd}") or "", None):
                holders[inode] = Descriptor(started, pid, int(fd))
    for listener in sorted(listeners, key=lambda listener: (listener.port, listener.inodes)):
        if own := holders.keys() & listener.inodes:
            yield HeldListener(listener, min(holders[inode] for inode in own), frozenset(own))
