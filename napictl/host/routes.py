"""Which interfaces the kernel would use to reach an address. No address leaves `host`."""

import errno
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from napictl.host.base import Entry
from napictl.host.netlink import Message, Netlink

_GET_ROUTE, _GET_NEXTHOP = 26, 106
_FIB_MATCH = 0x2000
_LOCAL = 2
# What a lookup gives for no route, and for one of type unreachable, prohibit or blackhole.
_UNROUTABLE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EACCES, errno.EINVAL, errno.ENODEV)

_ROUTE = Message(
    {
        1: ("dst", "bytes"),
        2: ("src", "bytes"),
        4: ("oif", "uint"),
        9: ("multipath", "bytes"),
        16: ("mark", "uint"),
        25: ("uid", "uint"),
        27: ("ip-proto", "uint8"),
        28: ("sport", "be16"),
        29: ("dport", "be16"),
        30: ("nh-id", "uint"),
    },
    (
        *((name, "B") for name in ("family", "dst-len", "src-len", "tos")),
        *((name, "B") for name in ("table", "protocol", "scope", "type")),
        ("flags", "I"),
    ),
)
_NEXTHOP = Message(
    {1: ("id", "uint"), 2: ("group", "bytes"), 5: ("oif", "uint"), 6: ("gateway", "bytes")},
    (("family", "B"), ("scope", "B"), ("protocol", "B"), ("reserved", "B"), ("flags", "I")),
)


class Flow(NamedTuple):
    """The outer packets to one peer, in the fields that routing rules select on."""

    remote: bytes
    local: bytes | None = None
    device: int | None = None
    mark: int | None = None
    protocol: int | None = None
    sport: int | None = None
    dport: int | None = None

    @property
    def ip_version(self) -> int:
        return 4 if len(self.remote) == 4 else 6


class Route(NamedTuple):
    type: str  # "unicast", "local" or "unreachable"
    oif: int | None = None


def look_up(route: Netlink, flow: Flow) -> list[Route]:
    """Every next hop of the route that a flow takes, as its answers may come by any of them."""
    # A plain lookup picks one hop. It is the fallback for multicast, which needs no route.
    reply = _get(route, flow, _FIB_MATCH) or _get(route, flow, 0)
    if reply and reply["type"] == _LOCAL:
        return [Route("local")]
    return [Route("unicast", oif) for oif in _oifs(route, reply)] or [Route("unreachable")]


def _get(route: Netlink, flow: Flow, flags: int) -> Entry:
    request = {
        "family": socket.AF_INET if flow.ip_version == 4 else socket.AF_INET6,
        "flags": flags,
        "dst": flow.remote,
        "dst-len": 8 * len(flow.remote),
        "src": flow.local,
        "src-len": 8 * len(flow.local or b""),
        "oif": flow.device,
        "mark": flow.mark,
        "uid": 0,  # as for the kernel's own packets, whoever asks
        "ip-proto": flow.protocol,
        "sport": flow.sport,
        "dport": flow.dport,
    }
    try:
        return route.request(_GET_ROUTE, _ROUTE, request)[0]
    except OSError as error:
        if error.errno in _UNROUTABLE:
            return {}
        raise


def _oifs(route: Netlink, reply: Entry) -> set[int]:
    if "multipath" in reply:
        return set(_multipath_oifs(reply["multipath"]))
    if "oif" in reply:
        return {reply["oif"]}
    # With nexthop_compat_mode off, a route names only its nexthop object.
    hops = nexthops(route, reply["nh-id"]) if "nh-id" in reply else []
    return {hop["oif"] for hop in hops if "oif" in hop}


def _multipath_oifs(data: bytes) -> Iterator[int]:
    while data:
        length, oif = struct.unpack_from("H2xi", data)  # struct rtnexthop
        yield oif
        data = data[length:]


def nexthops(route: Netlink, nexthop_id: int) -> list[Entry]:
    """A nexthop object, or the members of a group, each with its `oif` or `gateway`."""
    try:
        [nexthop] = route.request(_GET_NEXTHOP, _NEXTHOP, {"id": nexthop_id})
    except FileNotFoundError:  # deleted meanwhile
        return []
    if "group" not in nexthop:
        return [nexthop]
    members = struct.iter_unpack("I4x", nexthop["group"])
    return [hop for (member,) in members for hop in nexthops(route, member)]
