"""A network namespace's listeners, and the connections that they have accepted."""

import errno
import socket
import struct
import sys
from collections.abc import Iterator
from ipaddress import ip_address

from napictl.core.changes import grouped
from napictl.core.errors import Failure
from napictl.core.sockets import Listener, Socket
from napictl.host.netlink import Namespace, split_attributes
from napictl.host.sockets import CLOSE, ESTABLISHED, LISTEN, SYN_RECV, InetSocket, inet_sockets

_SKMEMINFO, _V6ONLY, _CLASS_ID = 7, 11, 17
_TIME_WAIT, _CLOSING = 6, 11
_WITH_PEER = set(range(ESTABLISHED, _CLOSING + 1)) - {SYN_RECV, _TIME_WAIT, CLOSE, LISTEN}
_DROPS = struct.Struct("32xI")


def read_listeners(host: Namespace) -> list[Listener]:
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


def _listeners(host: Namespace, name: str, protocol: int, state: int) -> Iterator[Listener]:
    def group(own: InetSocket) -> tuple[bytes, int, int | None, bool]:
        v6only = dict(split_attributes(own.attributes)).get(_V6ONLY) == b"\1"
        return own.local, own.local_port, own.device, own.local == bytes(16) and not v6only

    for key, sockets in grouped(inet_sockets(host, protocol, [state]), group).items():
        yield Listener(name, *key, tuple(sorted(own.inode for own in sockets)))


def _attribute(host: Namespace, listener: Listener, number: int) -> dict[int, bytes]:
    sockets = inet_sockets(host, socket.IPPROTO_TCP, [LISTEN], listener.port, detailed=True)
    return {
        own.inode: dict(split_attributes(own.attributes)).get(number, b"")
        for own in sockets
        if own.inode in listener.inodes
    }


def drops(host: Namespace, listener: Listener) -> dict[int, int]:
    """By inode, the packets that each of its sockets has discarded."""
    memory = _attribute(host, listener, _SKMEMINFO)
    return {inode: _DROPS.unpack_from(data)[0] for inode, data in memory.items()}


def has_class(host: Namespace, listener: Listener) -> bool:
    """A net_cls class or, failing that, a priority: the kernel reports them as one."""
    classes = _attribute(host, listener, _CLASS_ID).values()
    return any(int.from_bytes(data, sys.byteorder) for data in classes)


def remote_connections(host: Namespace, listener: Listener) -> list[InetSocket]:
    """Also those that it has yet to accept, whose inode is 0."""
    sockets = inet_sockets(host, socket.IPPROTO_TCP, [ESTABLISHED, SYN_RECV], listener.port)
    return [
        own
        for own in sockets
        if listener.takes(own.local)
        and own.remote != own.local
        and not ip_address(own.remote).is_loopback
    ]


def held_sockets(host: Namespace, connected: bool) -> Iterator[Socket]:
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
