"""The sockets that another process's epoll instance watches, and their addresses."""

import errno
import os
import re
import socket
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from napictl.errors import Failure
from napictl.host.base import Entry
from napictl.host.netlink import SOCK_DIAG, Message, Namespace
from napictl.host.processes import read_file

Address = tuple[bytes, int]  # as in a packet, where IPv4 is never mapped; and a port

_SOCK_DIAG_BY_FAMILY = 20
_V4_MAPPED = bytes(10) + b"\xff\xff"


def descriptor_count(pid: int) -> int:
    try:
        return os.stat(f"/proc/{pid}/fd").st_size
    except OSError:
        return 0


def watched_sockets(pid: int, epoll_fd: int) -> list[int]:
    """Their inodes. The kernel locks the instance while it lists them, holding up epoll_wait."""
    with socket.socket(socket.AF_UNIX) as own:
        sockfs = os.minor(os.fstat(own.fileno()).st_dev)
    pattern = rf" ino:([0-9a-f]+) sdev:{sockfs:x}$"
    inodes = re.findall(pattern, read_file(f"/proc/{pid}/fdinfo/{epoll_fd}"), re.M)
    return [int(inode, 16) for inode in inodes]


class _Diag(Message):
    """Not pyroute2's classes, which take 1.5 s for a server's 10,000 connections."""

    _IDENTITY, _INODE = struct.Struct("!20xHH16s16s"), struct.Struct("84xI")

    def __init__(self) -> None:
        super().__init__({}, "BB2xI48x", ("family", "protocol", "states"))

    def decode(self, data: bytes) -> Any:
        return self._INODE.unpack_from(data) + self._IDENTITY.unpack_from(data)


def socket_addresses(
    host: Namespace, protocol: int, states: Iterable[int]
) -> Iterator[tuple[int, Address, Address]]:
    """The inode, local and remote address of each socket in these states that a file holds."""
    request: Entry = {"protocol": protocol, "states": sum(1 << state for state in states)}
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        try:
            replies = host.socket(SOCK_DIAG).dump(
                _SOCK_DIAG_BY_FAMILY, _Diag(), request | {"family": family}
            )
        except OSError as error:
            if protocol == socket.IPPROTO_UDP and error.errno == errno.ENOENT:
                return  # a kernel without udp_diag can still tell of TCP
            raise Failure(
                f"cannot list the sockets: {error.strerror}",
                "load the module tcp_diag, or use a kernel with CONFIG_INET_DIAG",
            ) from None
        for inode, port, peer_port, own, peer in replies:
            if inode:
                local = own[:size].removeprefix(_V4_MAPPED), port
                yield inode, local, (peer[:size].removeprefix(_V4_MAPPED), peer_port)
