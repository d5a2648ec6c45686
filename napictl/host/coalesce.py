"""Interrupt coalescing, from the ethtool family. What the driver lacks is left out."""

from napictl.host import ethtool
from napictl.host.base import Entry
from napictl.host.netlink import Namespace

_GET, _SET = 19, 20
ATTRIBUTES = {2: "rx-usecs", 3: "rx-max-frames", 6: "tx-usecs", 7: "tx-max-frames"}
ATTRIBUTES |= {11: "use-adaptive-rx", 12: "use-adaptive-tx"}
_COALESCE = ethtool.message(
    {number: (name, "u8" if "adaptive" in name else "uint") for number, name in ATTRIBUTES.items()}
)


def coalesce(host: Namespace, ifindex: int | None) -> list[Entry]:
    return ethtool.call(host, _GET, _COALESCE, {"ifindex": ifindex})


def set_coalesce(host: Namespace, entry: Entry) -> None:
    ethtool.call(host, _SET, _COALESCE, entry)
