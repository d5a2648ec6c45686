"""The TCP and UDP sockets of a network namespace."""

import socket
import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pyroute2.netlink.diag import SOCK_DIAG_BY_FAMILY, inet_diag_req

from napictl.host.base import Entry
from napictl.host.netlink import SOCK_DIAG, LiveNamespace, Message, decode

# The kernel's TCP_* states. A UDP socket is ESTABLISHED if it is connected, and else CLOSE.
ESTABLISHED, SYN_RECV, CLOSE, LISTEN = 1, 3, 7, 10
_WITH_CLASS_AND_MEMORY, _NO_COOKIE = 0x60, 2**64 - 1
_V4_MAPPED = bytes(10) + b"\xff\xff"
# The fields of a reply. A server has 10,000 connections, for which pyroute2's classes take many
# times as long as these: see benchmarks/speed.py.
_ENDS, _OWNER = struct.Struct("!20xHH16s16s"), struct.Struct("=56xIQ16xI")


class _DiagReply(Message):
    """The attributes that follow a struct inet_diag_msg."""

    fields = (("inet_diag_msg", "72s"),)
    nla_map = (
        (7, "memory", "array(I)"),
        (11, "v6only", "uint"),
        (15, "mark", "uint"),  # told only to CAP_NET_ADMIN
        (17, "class", "uint"),
    )


class InetSocket(NamedTuple):
    """A TCP or UDP socket, as sock_diag describes it."""

    local: bytes  # as in a packet, where IPv4 is never mapped
    local_port: int
    remote: bytes
    remote_port: int
    device: int | None  # the ifindex that it is bound to
    cookie: int  # its own from the first SYN on
    inode: int  # 0 if no file holds it, as before accept() and in TIME_WAIT
    reply: bytes

    def attribute(self, name: str) -> Any:
        """Return one of the attributes in `_DiagReply`; None if the kernel didn't send it."""
        return decode(_DiagReply, self.reply).get_attr(name)


def inet_sockets(
    host: LiveNamespace, protocol: int, states: Iterable[int], port: int = 0, detailed: bool = False
) -> Iterator[InetSocket]:
    """Yield the IPv4 and IPv6 sockets in these states, on one local port or on any.

    `detailed` adds the attributes "memory" and "class". Raises FileNotFoundError if the kernel
    lacks tcp_diag or udp_diag.
    """
    values = {
        "sdiag_protocol": protocol,
        "idiag_sport": port,
        "idiag_states": sum(1 << state for state in states),
        "idiag_ext": _WITH_CLASS_AND_MEMORY * detailed,
    }
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        for reply in _ask(host, values | {"sdiag_family": family}, b"", dump=True):
            own_port, peer_port, own, peer = _ENDS.unpack_from(reply)
            device, cookie, inode = _OWNER.unpack_from(reply)
            own, peer = own[:size].removeprefix(_V4_MAPPED), peer[:size].removeprefix(_V4_MAPPED)
            yield InetSocket(own, own_port, peer, peer_port, device or None, cookie, inode, reply)


def listener_by_hash(host: LiveNamespace, address: bytes, source_port: int, port: int) -> int:
    """Return the inode of the listener that a local client would get from the kernel's hash."""
    family = socket.AF_INET if len(address) == 4 else socket.AF_INET6
    values: Entry = {"sdiag_family": family, "sdiag_protocol": socket.IPPROTO_TCP}
    values |= {"idiag_sport": port, "idiag_dport": source_port}
    [reply] = _ask(host, values, address, dump=False)
    *_, inode = _OWNER.unpack_from(reply)
    return int(inode)


def _ask(host: LiveNamespace, values: Entry, address: bytes, dump: bool) -> list[bytes]:
    """Send a request with `address` at both ends, and return the replies undecoded."""
    words = struct.unpack(">4I", address.ljust(16, b"\0"))
    values = {"idiag_src": words, "idiag_dst": words, "idiag_cookie": _NO_COOKIE, **values}
    return host.socket(SOCK_DIAG).exchange(SOCK_DIAG_BY_FAMILY, inet_diag_req, values, dump=dump)


def has_udp_port(host: LiveNamespace, port: int) -> bool:
    """True if a UDP socket has this local port, even a kernel's own. Needs no udp_diag."""
    tables = (host.read(f"/proc/net/{name}") or "" for name in ("udp", "udp6"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return any(row[1].endswith(f":{port:04X}") for row in rows)
