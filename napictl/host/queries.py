"""The kinds of netlink entries that a live host gives, by their name in a snapshot."""

from collections.abc import Callable

from napictl.host import channels, flowhash, links, netdev, tunnels
from napictl.host.base import Entry
from napictl.host.live import LiveHost
from napictl.host.netlink import GENERIC, ROUTE, Netlink

Query = Callable[[LiveHost, int | None], list[Entry]]


def _over(protocol: int, ask: Callable[[Netlink, int | None], list[Entry]]) -> Query:
    return lambda host, ifindex: ask(host.socket(protocol), ifindex)


QUERIES: dict[str, Query] = {
    "link": _over(ROUTE, links.links),
    "napi": _over(GENERIC, netdev.napis),
    "queue": _over(GENERIC, netdev.queues),
    "qstats": _over(GENERIC, netdev.queue_statistics),
    "napi-set-policy": _over(GENERIC, netdev.napi_set_policy),
    "channels": _over(GENERIC, channels.channels),
    "tunnel": tunnels.tunnels,
    "flow-hash": flowhash.flow_hashes,
}
