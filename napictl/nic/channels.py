"""A NIC's channel counts, as ethtool gives them."""

from napictl.core.model import Device
from napictl.host.base import Entry, Host


def is_split(counts: Entry) -> bool:
    """True if the NIC uses separate RX and TX channels. Some then offer combined ones too."""
    in_use = counts.get("rx-count") and not counts.get("combined-count")
    return bool(in_use or not counts.get("combined-max"))


def maximum(counts: Entry) -> int:
    """Return the highest channel count that these counts allow; 0 if they tell none."""
    if is_split(counts):
        return int(min(counts.get("rx-max", 0), counts.get("tx-max", 0)))
    return int(counts["combined-max"])


def most_channels(host: Host, device: Device) -> int:
    """Return the highest channel count that a device can have; 0 if it doesn't tell."""
    return maximum(host.entry("channels", device.ifindex))
