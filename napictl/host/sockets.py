"""The namespace's sockets, for tunnels whose own reports leave out where they listen."""

import socket
from collections import defaultdict
from collections.abc import Mapping

from napictl.host.base import Entry, Host
from napictl.host.netlink import Message, Netlink
from napictl.host.routes import Flow

SOCK_DIAG = 4
_BY_FAMILY = 20
_ESTABLISHED, _ANY_STATE = 1 << 1, 0xFFFFFFFF
_V4_MAPPED = bytes(10) + b"\xff\xff"


class Asymmetric(Message):
    """A request whose replies have a layout of their own."""

    def __init__(self, fields: tuple[tuple[str, str], ...], reply: Message) -> None:
        super().__init__({}, fields)
        self._reply = reply

    def decode(self, data: bytes) -> Entry:
        return self._reply.decode(data)


_SOCKET = Message(
    {15: ("mark", "uint")},
    (
        *((name, "B") for name in ("family", "state", "timer", "retransmits")),
        *((name, ">H") for name in ("sport", "dport")),
        *((name, "16s") for name in ("src", "dst")),
        ("device", "I"),
        ("rest", "28s"),
    ),
)
_SOCKETS = Asymmetric(
    (("family", "B"), ("protocol", "B"), ("extensions", "H"), ("states", "I"), ("id", "48s")),
    _SOCKET,
)


def address(packed: bytes | None) -> bytes | None:
    """An address as routing sees it: None for the wildcard, and IPv4 where it is mapped."""
    if packed and len(packed) == 16:
        packed = packed.removeprefix(_V4_MAPPED)
    return packed if packed and any(packed) else None


def has_udp_port(host: Host, port: int) -> bool:
    tables = (host.read(f"/proc/net/{name}") or "" for name in ("udp", "udp6"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    return any(row[1].endswith(f":{port:04X}") for row in rows)


def flows_by_port(diag: Netlink, protocol: int) -> Mapping[int, list[Flow]]:
    """UDP sockets or TCP connections by local port. An unconnected one has an empty `remote`."""
    states = _ESTABLISHED if protocol == socket.IPPROTO_TCP else _ANY_STATE
    flows = defaultdict(list)
    for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        request = {"family": family, "protocol": protocol, "states": states, "id": bytes(48)}
        try:
            replies = diag.dump(_BY_FAMILY, _SOCKETS, request)
        except FileNotFoundError:  # a kernel without tcp_diag or udp_diag
            continue
        for reply in replies:
            flows[reply["sport"]].append(
                Flow(
                    remote=address(reply["dst"][:size]) or b"",
                    local=address(reply["src"][:size]),
                    device=reply["device"] or None,
                    mark=reply.get("mark"),
                    protocol=protocol,
                    sport=reply["sport"],
                    dport=reply["dport"],
                )
            )
    return flows
