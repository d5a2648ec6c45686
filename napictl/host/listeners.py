"""A network namespace's listeners, and the connections that they have accepted."""

import errno
import socket
from collections.abc import Iterator
from ipaddress import ip_address

from napictl.core.changes import grouped
from napictl.core.errors import Failure
from napictl.core.sockets import Listener, Socket
from napictl.host.netlink import LiveNamespace
from napictl.host.sockets import CLOSE, ESTABLISHED, LISTEN, SYN_RECV, InetSocket, inet_sockets

_TIME_WAIT, _CLOSING = 6, 11
_WITH_PEER = set(range(ESTABLISHED, _CLOSING + 1)) - {SYN_RECV, _TIME_WAIT, CLOSE, LISTEN}
_SK_MEMINFO_DROPS = 8


def read_listeners(host: LiveNamespace) -> list[Listener]:
    """List the TCP listeners and unconnected UDP sockets, grouped by address, port and device."""
    try:
        found = list(_listeners(host, "tcp", socket.IPPROTO_TCP, LISTEN))
    except OSError as error:
        raise Failure(
            f"cannot list the listeners: {error.strerror}",
            "load the module tcp_diag, or use a kernel with CONFIG_INET_DIAG",
        ) from None
    try:
        return found + list(_listeners(host, "udp", socket.IPPROTO_UDP, CLOSE))
    except FileNotFoundError:  # no udp_diag
        return found


def _listeners(host: LiveNamespace, name: str, protocol: int, state: int) -> Iterator[Listener]:
    def group(own: InetSocket) -> tuple[bytes, int, int | None, bool]:
        is_dual = own.local == bytes(16) and not own.attribute("v6only")
        return own.local, own.local_port, own.device, is_dual

    for key, sockets in grouped(inet_sockets(host, protocol, [state]), group).items():
        yield Listener(name, *key, tuple(sorted(own.inode for own in sockets)))


def _detailed_sockets(host: LiveNamespace, listener: Listener) -> list[InetSocket]:
    sockets = inet_sockets(host, socket.IPPROTO_TCP, [LISTEN], listener.port, detailed=True)
    return [own for own in sockets if own.inode in listener.inodes]


def drops(host: LiveNamespace, listener: Listener) -> dict[int, int]:
    """Map each of a listener's sockets, by inode, to the number of packets it has discarded."""
    sockets = _detailed_sockets(host, listener)
    return {own.inode: own.attribute("memory")[_SK_MEMINFO_DROPS] for own in sockets}


def has_class(host: LiveNamespace, listener: Listener) -> bool:
    """True if a listener has a net_cls class or a priority, which the kernel reports as one."""
    return any(own.attribute("class") for own in _detailed_sockets(host, listener))


def remote_connections(host: LiveNamespace, listener: Listener) -> list[InetSocket]:
    """List a listener's connections from other hosts. One not yet accepted has inode 0."""
    sockets = inet_sockets(host, socket.IPPROTO_TCP, [ESTABLISHED, SYN_RECV], listener.port)
    return [
        own
        for own in sockets
        if listener.takes(own.local)
        and own.remote != own.local
        and not ip_address(own.remote).is_loopback
    ]


def held_sockets(host: LiveNamespace, connected: bool) -> Iterator[Socket]:
    """List the sockets that a process holds: the connections, or else those without a peer."""
    for protocol, unconnected in ((socket.IPPROTO_TCP, LISTEN), (socket.IPPROTO_UDP, CLOSE)):
        try:
            for own in inet_sockets(host, protocol, _WITH_PEER if connected else [unconnected]):
                if own.inode:
                    ends = (own.local, own.local_port), (own.remote, own.remote_port)
                    yield Socket(protocol, own.inode, *ends)
        except OSError as error:
            if protocol == socket.IPPROTO_UDP and error.errno == errno.ENOENT:
                return  # a kernel without udp_diag can still tell of TCP
            raise Failure(
                f"cannot list the sockets: {error.strerror}",
                "load the module tcp_diag, or use a kernel with CONFIG_INET_DIAG",
            ) from None
