"""Channel counts, from the ethtool family."""

from napictl.host.base import Entry
from napictl.host.netlink import Message, Netlink

_GET, _SET = 17, 18
_COUNTS = {2: "rx-max", 3: "tx-max", 5: "combined-max", 6: "rx-count", 7: "tx-count"}
_CHANNELS = Message(
    {
        1: ("header", {1: ("dev-index", "uint")}),
        **{number: (name, "uint") for number, name in _COUNTS.items()},
        9: ("combined-count", "uint"),
    }
)


def channels(generic: Netlink, ifindex: int | None) -> list[Entry]:
    ask = generic.call_dump if ifindex is None else generic.call
    replies = ask("ethtool", _GET, _CHANNELS, {"header": {"dev-index": ifindex}})
    return [{"ifindex": reply.pop("header")["dev-index"], **reply} for reply in replies]


def set_channels(generic: Netlink, entry: Entry) -> None:
    generic.call("ethtool", _SET, _CHANNELS, {"header": {"dev-index": entry["ifindex"]}, **entry})
