"""The sockets that another process's epoll instance watches, and their addresses."""

import errno
import os
import re
import socket
from collections.abc import Iterable, Iterator

from napictl.errors import Failure
from napictl.host.base import Host
from napictl.host.netlink import Namespace
from napictl.host.sockets import inet_sockets

Address = tuple[bytes, int]  # as in a packet, where IPv4 is never mapped; and a port


def descriptor_count(pid: int) -> int:
    try:
        return os.stat(f"/proc/{pid}/fd").st_size
    except OSError:
        return 0


def watched_sockets(host: Host, pid: int, epoll_fd: int) -> list[int]:
    """Their inodes. The kernel locks the instance while it lists them, holding up epoll_wait."""
    with socket.socket(socket.AF_UNIX) as own:
        sockfs = os.minor(os.fstat(own.fileno()).st_dev)
    pattern = rf" ino:([0-9a-f]+) sdev:{sockfs:x}$"
    inodes = re.findall(pattern, host.read(f"/proc/{pid}/fdinfo/{epoll_fd}") or "", re.M)
    return [int(inode, 16) for inode in inodes]


def socket_addresses(
    host: Namespace, protocol: int, states: Iterable[int]
) -> Iterator[tuple[int, Address, Address]]:
    """The inode, local and remote address of each socket in these states that a file holds."""
    try:
        for found in inet_sockets(host, protocol, states):
            if found.inode:
                yield (
                    found.inode,
                    (found.local, found.local_port),
                    (found.remote, found.remote_port),
                )
    except OSError as error:
        if protocol == socket.IPPROTO_UDP and error.errno == errno.ENOENT:
            return  # a kernel without udp_diag can still tell of TCP
        raise Failure(
            f"cannot list the sockets: {error.strerror}",
            "load the module tcp_diag, or use a kernel with CONFIG_INET_DIAG",
        ) from None
