"""Interfaces, from rtnetlink."""

from napictl.host.base import IFF_UP, Entry
from napictl.host.netlink import Message, Netlink

GET_LINK = 18
SKIP_STATISTICS = 1 << 3

_LINK = Message(
    {
        1: ("address", "bytes"),
        3: ("name", "text"),
        5: ("link", "uint"),
        10: ("master", "uint"),
        18: ("linkinfo", {1: ("kind", "text")}),
        29: ("ext-mask", "uint"),
        37: ("link-netnsid", "uint"),
        52: ("prop-list", {53: ("alt-ifname[]", "text")}),
        54: ("perm-address", "bytes"),
    },
    header="4xiI4x",  # struct ifinfomsg
    fields=("index", "flags"),
)


def links(route: Netlink, ifindex: int | None) -> list[Entry]:
    request = {"ext-mask": SKIP_STATISTICS}
    if ifindex is None:
        return [_entry(reply) for reply in route.dump(GET_LINK, _LINK, request)]
    return [_entry(reply) for reply in route.request(GET_LINK, _LINK, request | {"index": ifindex})]


def _entry(reply: Entry) -> Entry:
    entry: Entry = {
        "ifindex": reply["index"],
        "up": bool(reply["flags"] & IFF_UP),
        **{key: reply.get(key) for key in ("name", "master", "link", "link-netnsid")},
        "kind": reply.get("linkinfo", {}).get("kind"),
        "alt-ifnames": reply.get("prop-list", {}).get("alt-ifname"),
        **{key: reply[key].hex(":") for key in ("address", "perm-address") if key in reply},
    }
    return {key: value for key, value in entry.items() if value is not None}
