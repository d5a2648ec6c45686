"""Interfaces and their alternative names, from rtnetlink."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pyroute2.netlink.rtnl import RTM_DELLINKPROP, RTM_GETLINK, RTM_NEWLINKPROP
from pyroute2.netlink.rtnl.ifinfmsg import ifinfmsg

from napictl.host.base import IFF_UP, Entry
from napictl.host.netlink import ROUTE, LiveNamespace, Message, Nest, attributes_of

SKIP_STATISTICS = 1 << 3  # in IFLA_EXT_MASK


class LinkHeader(Message):
    """The start of a message about a link: its `index` and `flags`."""

    fields = ifinfmsg.fields


class _LinkMessage(LinkHeader):
    """Not ifinfmsg, which in pyroute2 0.7.2 takes every hardware address to have six bytes."""

    nla_map = (
        (1, "address", "cdata"),
        (3, "name", "name"),
        (5, "link", "uint"),
        (10, "master", "uint"),
        (18, "linkinfo", "Info"),
        (29, "ext-mask", "uint"),
        (37, "link-netnsid", "uint"),
        (52, "prop-list", "Properties"),
        (54, "perm-address", "cdata"),
    )

    class Info(Nest):
        nla_map = ((1, "kind", "name"),)

    class Properties(Nest):
        nla_map = ((53, "alt-ifname", "name"),)


def links(host: LiveNamespace, ifindex: int | None) -> list[Entry]:
    """List one interface, or all. Raises ENODEV if that one has gone."""
    values = {"index": ifindex or 0, "ext-mask": SKIP_STATISTICS}
    replies = host.socket(ROUTE).request(RTM_GETLINK, _LinkMessage, values, dump=ifindex is None)
    return list(map(_entry, replies))


def _entry(reply: Any) -> Entry:
    given = attributes_of(reply)
    entry: Entry = {
        "ifindex": reply["index"],
        "up": bool(reply["flags"] & IFF_UP),
        **{key: given[key] for key in ("name", "master", "link", "link-netnsid") if key in given},
    }
    if "linkinfo" in given and (kind := given["linkinfo"].get_attr("kind")):
        entry["kind"] = kind
    if "prop-list" in given and (names := given["prop-list"].get_attrs("alt-ifname")):
        entry["alt-ifnames"] = names
    return entry | {key: given[key].hex(":") for key in ("address", "perm-address") if key in given}


@contextmanager
def temporary_name(host: LiveNamespace, ifindex: int) -> Iterator[str]:
    """Give a device a random alternative name for the block. It stays through any rename."""
    name = f"napictl{os.urandom(4).hex()}"
    route, values = host.socket(ROUTE), {"index": ifindex, "prop-list": {"alt-ifname": name}}
    try:
        route.request(RTM_NEWLINKPROP, _LinkMessage, values)
        yield name
    finally:
        with suppress(OSError):
            route.request(RTM_DELLINKPROP, _LinkMessage, values)
