"""Finds the interfaces by which the kernel would reach an address, for tunnels.py."""

import errno
import socket
from ipaddress import ip_address
from typing import Any, NamedTuple

from pyroute2.netlink.rtnl import RTM_GETROUTE
from pyroute2.netlink.rtnl.rtmsg import rtmsg

from napictl.host.base import Entry
from napictl.host.netlink import Message, Netlink, attributes_of, extended

_GET_NEXTHOP = 106
_FIB_MATCH = 0x2000
_LOCAL = 2
# What a lookup gives for no route, and for one of type unreachable, prohibit or blackhole.
_UNROUTABLE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EACCES, errno.EINVAL, errno.ENODEV)

_RouteMessage = extended(
    rtmsg,
    {25: ("RTA_UID", "uint32"), 27: ("RTA_IP_PROTO", "uint8"), 30: ("RTA_NH_ID", "uint32")}
    | {28: ("RTA_SPORT", "be16"), 29: ("RTA_DPORT", "be16")},
)


class _NexthopMessage(Message):
    """A nexthop object, for which pyroute2 0.7.2 has no class."""

    fields = (("nhmsg", "Q"),)  # all zero in a request, and of no interest in a reply
    nla_map = (
        (1, "id", "uint"),
        (2, "group", "array(I)"),
        (5, "oif", "uint"),
        (6, "gateway", "cdata"),
    )


def routed_address(given: str | bytes | None) -> str | None:
    """Return an address as routing sees it: None for the wildcard, and IPv4 where it is mapped."""
    parsed = ip_address(given or 0)
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return None if parsed.is_unspecified else str(parsed)


class OuterFlow(NamedTuple):
    """A tunnel's outer packets to one peer, in the fields that routing rules select on."""

    remote: str
    local: str | None = None
    device: int | None = None
    mark: int | None = None
    protocol: int | None = None
    sport: int | None = None
    dport: int | None = None

    @property
    def ip_version(self) -> int:
        """Return 4 or 6."""
        return 6 if ":" in self.remote else 4


class NextHop(NamedTuple):
    """Where a flow goes: the type of its route, and the ifindex by which it leaves."""

    type: str  # "unicast", "local", "unreachable", or "bound" for a tunnel that names its device
    oif: int | None = None


def next_hops(route: Netlink, flow: OuterFlow) -> list[NextHop]:
    """List every next hop of a flow's route, as the peer's answers may come by any of them."""
    # A plain lookup picks one hop. It is the fallback for multicast, which needs no route.
    reply = _matching_route(route, flow, _FIB_MATCH) or _matching_route(route, flow, 0)
    if reply and reply["type"] == _LOCAL:
        return [NextHop("local")]
    oifs = _output_interfaces(route, reply) if reply else ()
    return [NextHop("unicast", oif) for oif in oifs] or [NextHop("unreachable")]


def _matching_route(route: Netlink, flow: OuterFlow, flags: int) -> Any:
    """Ask the kernel for a flow's route; None if it has none."""
    family, bits = (socket.AF_INET, 32) if flow.ip_version == 4 else (socket.AF_INET6, 128)
    local = flow.local if flow.local and ip_address(flow.local).version == flow.ip_version else None
    request = {
        "family": family,
        "flags": flags,
        "dst_len": bits,
        "src_len": bits if local else 0,
        "RTA_DST": flow.remote,
        "RTA_SRC": local,
        "RTA_OIF": flow.device,
        "RTA_MARK": flow.mark,
        "RTA_UID": 0,  # as for the kernel's own packets, whoever asks
        "RTA_IP_PROTO": flow.protocol,
        "RTA_SPORT": flow.sport,
        "RTA_DPORT": flow.dport,
    }
    try:
        return next(route.request(RTM_GETROUTE, _RouteMessage, request))
    except OSError as error:
        if error.errno in _UNROUTABLE:
            return None
        raise


def _output_interfaces(route: Netlink, reply: Any) -> set[int]:
    if hops := reply.get_attr("RTA_MULTIPATH"):
        return {hop["oif"] for hop in hops}
    if oif := reply.get_attr("RTA_OIF"):
        return {oif}
    # With nexthop_compat_mode off, a route names only its nexthop object.
    hops = nexthop_members(route, group) if (group := reply.get_attr("RTA_NH_ID")) else []
    return {hop["oif"] for hop in hops if "oif" in hop}


def nexthop_members(route: Netlink, nexthop_id: int) -> list[Entry]:
    """List the members of a nexthop group, or a lone nexthop, each with `oif` or `gateway`."""
    try:
        [reply] = route.request(_GET_NEXTHOP, _NexthopMessage, {"id": nexthop_id})
    except FileNotFoundError:  # deleted meanwhile
        return []
    nexthop = attributes_of(reply)
    if "group" not in nexthop:
        return [nexthop]
    members = nexthop["group"][::2]  # the word after each id holds its weight
    return [hop for member in members for hop in nexthop_members(route, member)]
