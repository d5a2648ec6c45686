"""The TCP and UDP sockets of a network namespace."""

import socket
import struct
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from napictl.host.netlink import SOCK_DIAG, Message, Namespace, split_attributes

# The kernel's TCP_* states. A UDP socket is ESTABLISHED if it is connected, and else CLOSE.
ESTABLISHED, CLOSE, LISTEN = 1, 7, 10
_SOCK_DIAG_BY_FAMILY, _MARK = 20, 15
_V4_MAPPED = bytes(10) + b"\xff\xff"


class InetSocket(NamedTuple):
    local: bytes  # as in a packet, where IPv4 is never mapped
    local_port: int
    remote: bytes
    remote_port: int
    device: int | None  # the ifindex that it is bound to
    inode: int  # 0 if no file holds it, as before accept() and in TIME_WAIT
    attributes: bytes

    @property
    def mark(self) -> int | None:
        """Told only to CAP_NET_ADMIN."""
        mark = dict(split_attributes(self.attributes)).get(_MARK)
        return None if mark is None else int.from_bytes(mark, sys.byteorder)


class _Diag(Message):
    """Not pyroute2's classes, which take 1.5 s for a server's 10,000 connections."""

    _ENDS, _OWNER = struct.Struct("!20xHH16s16s"), struct.Struct("56xI24xI")

    def decode(self, data: bytes) -> Any:
        return (
            *self._ENDS.unpack_from(data),
            *self._OWNER.unpack_from(data),
            data[self._OWNER.size :],
        )


def inet_sockets(host: Namespace, protocol: int, states: Iterable[int]) -> Iterator[InetSocket]:
    """IPv4's and IPv6's. Raises FileNotFoundError if the kernel lacks tcp_diag or udp_diag."""
    layout = _Diag({}, "BB2xI48x", ("family", "protocol", "states"))
    request = {"protocol": protocol, "states": sum(1 << state for state in states)}
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        replies = host.socket(SOCK_DIAG).dump(
            _SOCK_DIAG_BY_FAMILY, layout, request | {"family": family}
        )
        for port, peer_port, own, peer, device, inode, attributes in replies:
            own, peer = own[:size].removeprefix(_V4_MAPPED), peer[:size].removeprefix(_V4_MAPPED)
            yield InetSocket(own, port, peer, peer_port, device or None, inode, attributes)


def has_udp_port(host: Namespace, port: int) -> bool:
    tables = (host.read(f"/proc/net/{name}") or "" for name in ("udp", "udp6"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return any(row[1].endswith(f":{port:04X}") for row in rows)
