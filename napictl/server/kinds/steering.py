"""Which NAPI's connections each listener of a reuseport group gets."""

from collections.abc import Iterable, Mapping

from napictl.core.changes import Address, Place
from napictl.core.cpuset import HIGHEST_NAPI_ID, IdList, format_in_order
from napictl.core.keys import Slot
from napictl.core.model import App, Descriptor
from napictl.core.settings import Setting, Value
from napictl.core.sockets import Listener
from napictl.host.base import Host
from napictl.kinds.base import HostView
from napictl.server.kinds.scope import AppKind

STEERING = Setting("steering", syntax="list")
OFF, _STALE = "off", "stale"


def listener_slot(listener: Listener) -> Slot:
    """Return the slot of a reuseport group."""
    return Slot.listener(listener.port, listener.inodes[0])


class Steering(AppKind):
    """The steering of each reuseport group. It is derived from `steer`."""

    settings = (STEERING,)
    options = ()
    stage = 4  # RSS must first have settled which queues get connections
    kept_after_undo = False
    ignored_hint = "the server changed its listeners meanwhile; run the command again"

    def get(self, view: HostView, app: App, setting: str) -> Iterable[Place]:
        for listener, (started, pid, fd), _ in view.listeners(app):
            napis, value = view.host.steering(listener), OFF
            if napis is not None:  # a socket that comes or goes moves others in the group
                is_whole = napis.keys() == set(listener.inodes)
                value = format_in_order([napis[i] for i in listener.inodes]) if is_whole else _STALE
            address = Address(pid=pid, started=started, fd=fd, port=listener.port)
            yield Place(address, (listener_slot(listener),), value)

    def accepts(self, setting: str, wanted: Value, found: Value) -> bool:
        return found == wanted or (wanted, found) == (_STALE, OFF)

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        assert address.pid and address.started is not None and address.fd is not None
        text = str(values[STEERING.name])
        napis = [] if text in (OFF, _STALE) else IdList(text, HIGHEST_NAPI_ID).expand(0)
        host.set_steering(Descriptor(address.started, address.pid, address.fd), napis)

    def label(self, address: Address) -> tuple[str, int]:
        return "port", address.port or 0
