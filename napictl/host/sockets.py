"""The TCP and UDP sockets of a network namespace."""

import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from napictl.host.netlink import SOCK_DIAG, Namespace, Pyroute2Message

# The kernel's TCP_* states. A UDP socket is ESTABLISHED if it is connected, and else CLOSE.
ESTABLISHED, CLOSE, LISTEN = 1, 7, 10
_ANY_STATE = range(32)


class InetSocket(NamedTuple):
    family: int
    state: int
    local: str  # as inet_ntop writes it, so the wildcard is "0.0.0.0" or "::"
    local_port: int
    remote: str
    remote_port: int
    device: int | None  # the ifindex that it is bound to
    mark: int | None  # told only to CAP_NET_ADMIN
    inode: int  # 0 if no file holds it, as before accept() and in TIME_WAIT


def inet_sockets(
    host: Namespace, protocol: int, states: Iterable[int] = _ANY_STATE
) -> list[InetSocket]:
    """The IPv4 and IPv6 sockets in these states; none if the kernel lacks tcp_diag or udp_diag."""
    from pyroute2.netlink.diag import SOCK_DIAG_BY_FAMILY, inet_diag_msg, inet_diag_req

    layout = Pyroute2Message(inet_diag_req, inet_diag_msg)
    request = {"sdiag_protocol": protocol, "idiag_states": sum({1 << state for state in states})}
    diag, replies = host.socket(SOCK_DIAG), []
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(FileNotFoundError):
            replies += diag.dump(SOCK_DIAG_BY_FAMILY, layout, request | {"sdiag_family": family})
    return [_inet_socket(reply) for reply in replies]


def _inet_socket(reply: Any) -> InetSocket:
    mark = reply.get_attr("INET_DIAG_MARK")  # pyroute2 gives a hex dump
    return InetSocket(
        family=reply["idiag_family"],
        state=reply["idiag_state"],
        local=reply["idiag_src"],
        local_port=reply["idiag_sport"],
        remote=reply["idiag_dst"],
        remote_port=reply["idiag_dport"],
        device=reply["idiag_if"] or None,
        mark=mark and int.from_bytes(bytes.fromhex(mark.replace(":", "")), sys.byteorder),
        inode=reply["idiag_inode"],
    )


def has_udp_port(host: Namespace, port: int) -> bool:
    tables = (host.read(f"/proc/net/{name}") or "" for name in ("udp", "udp6"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return any(row[1].endswith(f":{port:04X}") for row in rows)
