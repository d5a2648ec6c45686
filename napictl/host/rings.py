"""Ring sizes, from the ethtool family."""

from napictl.host import ethtool
from napictl.host.base import Entry
from napictl.host.netlink import Namespace

_GET, _SET = 15, 16
ATTRIBUTES = {2: "rx-max", 5: "tx-max", 6: "rx", 9: "tx"}
_RINGS = ethtool.message({number: (name, "uint") for number, name in ATTRIBUTES.items()})


def rings(host: Namespace, ifindex: int | None) -> list[Entry]:
    return ethtool.call(host, _GET, _RINGS, {"ifindex": ifindex})


def set_rings(host: Namespace, entry: Entry) -> None:
    ethtool.call(host, _SET, _RINGS, entry)
