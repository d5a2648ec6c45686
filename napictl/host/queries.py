"""The kinds of netlink entries that a live host gives, by their name in a snapshot."""

from collections.abc import Callable

from napictl.host import channels, coalesce, features, flowhash, flowrules, links, netdev, rings
from napictl.host.base import Entry
from napictl.host.netlink import GENERIC, ROUTE, Namespace, Netlink

Query = Callable[[Namespace, int | None], list[Entry]]


def _over(protocol: int, ask: Callable[[Netlink, int | None], list[Entry]]) -> Query:
    return lambda host, ifindex: ask(host.socket(protocol), ifindex)


def _tunnels(host: Namespace, ifindex: int | None) -> list[Entry]:
    from napictl.host.tunnels import tunnels  # late, as it loads pyroute2

    return tunnels(host, ifindex)


QUERIES: dict[str, Query] = {
    "link": _over(ROUTE, links.links),
    "napi": _over(GENERIC, netdev.napis),
    "queue": _over(GENERIC, netdev.queues),
    "qstats": _over(GENERIC, netdev.queue_statistics),
    "napi-set-policy": _over(GENERIC, netdev.napi_set_policy),
    "channels": channels.channels,
    "rings": rings.rings,
    "coalesce": coalesce.coalesce,
    "features": features.features,
    "tunnel": _tunnels,
    "flow-hash": flowhash.flow_hashes,
    "rss": flowhash.tables,
    "flow-table": flowrules.rule_tables,
    "flow-rule": flowrules.rules,
}
# These come from the driver, which may be busy or in recovery.
FROM_DRIVER = {"channels", "rings", "coalesce", "features"}
