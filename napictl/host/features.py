"""Receive offloads, from the ethtool family. They go by name, as their bit numbers are no ABI."""

from napictl.host import ethtool
from napictl.host.base import Entry
from napictl.host.netlink import Attributes, Namespace

_GET, _SET = 11, 12
_NAMES = ("rx-gro", "rx-lro", "rx-ntuple-filter")
_BITSET: Attributes = {3: ("bits", {1: ("bit[]", {2: ("name", "text"), 3: ("value", "bytes")})})}
_FEATURES = ethtool.message({2: ("hw", _BITSET), 3: ("wanted", _BITSET), 4: ("active", _BITSET)})


def features(host: Namespace, ifindex: int | None) -> list[Entry]:
    """Those that are `wanted`, those that are `active`, and in `hw` those that can be changed."""
    return [
        {
            "ifindex": reply["ifindex"],
            "hw": [bit["name"] for bit in _bits(reply["hw"]) if "value" in bit],
            # These two list only the bits that are set.
            **{key: [bit["name"] for bit in _bits(reply[key])] for key in ("wanted", "active")},
        }
        for reply in ethtool.call(host, _GET, _FEATURES, {"ifindex": ifindex})
    ]


def _bits(bitset: Entry) -> list[Entry]:
    return [bit for bit in bitset.get("bits", {}).get("bit", ()) if bit.get("name") in _NAMES]


def set_features(host: Namespace, entry: Entry) -> None:
    """`wanted` maps names to true or false."""
    bits = [{"name": name, "value": b"" if on else None} for name, on in entry["wanted"].items()]
    ethtool.call(host, _SET, _FEATURES, entry | {"wanted": {"bits": {"bit": bits}}})
