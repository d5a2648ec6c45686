"""The kinds of netlink entries that a live host gives, by their name in a snapshot."""

from collections.abc import Callable

from napictl.host import ethtool, flowhash, flowrules, links, netdev
from napictl.host.base import Entry
from napictl.host.netlink import LiveNamespace


def _tunnels(host: LiveNamespace, ifindex: int | None) -> list[Entry]:
    from napictl.host.tunnels import tunnels  # late, as most hosts have none

    return tunnels(host, ifindex)


# Each lists the entries of the device with an ifindex, or of all devices for None.
QUERIES: dict[str, Callable[[LiveNamespace, int | None], list[Entry]]] = {
    "link": links.links,
    "napi": netdev.napis,
    "queue": netdev.queues,
    "qstats": netdev.queue_statistics,
    "napi-set-policy": netdev.napi_set_policy,
    "channels": ethtool.CHANNELS.read,
    "rings": ethtool.RINGS.read,
    "coalesce": ethtool.COALESCE.read,
    "features": ethtool.features,
    "tunnel": _tunnels,
    "flow-hash": flowhash.flow_hashes,
    "rss": flowhash.tables,
    "flow-table": flowrules.rule_tables,
    "flow-rule": flowrules.rules,
}
# These come from the driver, which may be busy or in recovery.
FROM_DRIVER = {"channels", "rings", "coalesce", "features"}
