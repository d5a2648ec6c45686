"""The TCP and UDP sockets of a network namespace."""

import socket
import struct
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from napictl.host.base import Entry
from napictl.host.netlink import SOCK_DIAG, Message, Namespace, split_attributes

# The kernel's TCP_* states. A UDP socket is ESTABLISHED if it is connected, and else CLOSE.
ESTABLISHED, SYN_RECV, CLOSE, LISTEN = 1, 3, 7, 10
_SOCK_DIAG_BY_FAMILY, _MARK = 20, 15
_WITH_CLASS_AND_MEMORY, _NO_COOKIE = 0x60, 2**64 - 1
_V4_MAPPED = bytes(10) + b"\xff\xff"


class InetSocket(NamedTuple):
    local: bytes  # as in a packet, where IPv4 is never mapped
    local_port: int
    remote: bytes
    remote_port: int
    device: int | None  # the ifindex that it is bound to
    cookie: int  # its own from the first SYN on
    inode: int  # 0 if no file holds it, as before accept() and in TIME_WAIT
    attributes: bytes

    @property
    def mark(self) -> int | None:
        """Told only to CAP_NET_ADMIN."""
        mark = dict(split_attributes(self.attributes)).get(_MARK)
        return None if mark is None else int.from_bytes(mark, sys.byteorder)


class _Diag(Message):
    """Not pyroute2's classes, which take 1.5 s for a server's 10,000 connections."""

    _ENDS, _OWNER = struct.Struct("!20xHH16s16s"), struct.Struct("=56xIQ16xI")

    def decode(self, data: bytes) -> Any:
        return (
            *self._ENDS.unpack_from(data),
            *self._OWNER.unpack_from(data),
            data[self._OWNER.size :],
        )


_REQUEST = _Diag(
    {},
    "=BBBxI4s16s16s4xQ",
    ("family", "protocol", "more", "states", "ports", "own", "peer", "cookie"),
)


def _request(protocol: int, port: int, peer_port: int = 0, address: bytes = b"") -> Entry:
    ports = struct.pack("!HH", port, peer_port)
    ends = {"ports": ports, "own": address, "peer": address}
    return {"protocol": protocol, "cookie": _NO_COOKIE, **ends}


def inet_sockets(
    host: Namespace, protocol: int, states: Iterable[int], port: int = 0, detailed: bool = False
) -> Iterator[InetSocket]:
    """IPv4's and IPv6's. Raises FileNotFoundError if the kernel lacks tcp_diag or udp_diag."""
    request = _request(protocol, port) | {
        "states": sum(1 << state for state in states),
        "more": _WITH_CLASS_AND_MEMORY * detailed,
    }
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        replies = host.socket(SOCK_DIAG).dump(
            _SOCK_DIAG_BY_FAMILY, _REQUEST, request | {"family": family}
        )
        for own_port, peer_port, own, peer, device, *rest in replies:
            own, peer = own[:size].removeprefix(_V4_MAPPED), peer[:size].removeprefix(_V4_MAPPED)
            yield InetSocket(own, own_port, peer, peer_port, device or None, *rest)


def listener_by_hash(host: Namespace, address: bytes, source_port: int, port: int) -> int:
    """The inode of the listener that a local client would get, were there no reuseport program."""
    family = socket.AF_INET if len(address) == 4 else socket.AF_INET6
    request = _request(socket.IPPROTO_TCP, port, source_port, address) | {"family": family}
    [(*_, inode, _)] = host.socket(SOCK_DIAG).request(_SOCK_DIAG_BY_FAMILY, _REQUEST, request)
    return int(inode)


def has_udp_port(host: Namespace, port: int) -> bool:
    tables = (host.read(f"/proc/net/{name}") or "" for name in ("udp", "udp6"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return any(row[1].endswith(f":{port:04X}") for row in rows)
