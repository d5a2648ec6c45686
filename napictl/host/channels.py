"""Channel counts, from the ethtool family."""

from napictl.host import ethtool
from napictl.host.base import Entry
from napictl.host.netlink import Namespace

_GET, _SET = 17, 18
_COUNTS = {2: "rx-max", 3: "tx-max", 5: "combined-max"}
_COUNTS |= {6: "rx-count", 7: "tx-count", 9: "combined-count"}
_CHANNELS = ethtool.message({number: (name, "uint") for number, name in _COUNTS.items()})


def channels(host: Namespace, ifindex: int | None) -> list[Entry]:
    return ethtool.call(host, _GET, _CHANNELS, {"ifindex": ifindex})


def set_channels(host: Namespace, entry: Entry) -> None:
    ethtool.call(host, _SET, _CHANNELS, entry)
