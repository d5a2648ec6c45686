"""A NIC's channel count: its combined channels, or else both its RX and its TX channels."""

from collections.abc import Mapping

from napictl.core.changes import Address, Change
from napictl.core.cpuset import HIGHEST_INDEX
from napictl.core.model import Device
from napictl.core.settings import Setting, Value
from napictl.host.base import Entry, Host
from napictl.kinds.base import Limit, Section, View
from napictl.kinds.driver import DriverKind

CHANNELS = Setting(
    "channels",
    "How many queues the NIC uses. Resets it.",
    minimum=1,
    maximum=HIGHEST_INDEX,
    plural=True,
)


def _is_split(counts: Entry) -> bool:
    """bnxt and ionic offer combined channels too while they use separate ones."""
    in_use = counts.get("rx-count") and not counts.get("combined-count")
    return bool(in_use or not counts.get("combined-max"))


def _maximum(counts: Entry) -> int:
    if _is_split(counts):
        return int(min(counts.get("rx-max", 0), counts.get("tx-max", 0)))
    return int(counts["combined-max"])


def most_channels(host: Host, device: Device) -> int:
    return _maximum(host.entry("channels", device.ifindex))


class Channels(DriverKind):
    settings = (CHANNELS,)
    group = "channels"
    resets = True
    kept_after_undo = True
    always_shown = True

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        """ "RX/TX" where a device without combined channels has unequal counts."""
        counts = host.entry("channels", device.ifindex)
        if not _is_split(counts):
            return int(counts.get("combined-count", 0))
        rx, tx = counts.get("rx-count", 0), counts.get("tx-count", 0)
        return (rx if rx == tx else f"{rx}/{tx}") if _maximum(counts) else None

    def limit(self, host: Host, device: Device, setting: str) -> Limit:
        return Limit(most_channels(host, device))

    def refusal(self, host: Host, device: Device, change: Change) -> tuple[str, str] | None:
        most = most_channels(host, device)
        if isinstance(change.new, int) and change.new > most:
            message = f"{device.name} has at most {most} channels, not {change.new}"
            return message, f"ask for {most} or fewer"
        return None

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        rx, _, tx = str(values[CHANNELS.name]).partition("/")
        counts = {"rx-count": int(rx), "tx-count": int(tx or rx)}
        if not _is_split(host.entry("channels", address.ifindex)):
            counts = {"combined-count": int(rx)}
        host.netlink_set("channels", {"ifindex": address.ifindex, **counts})

    def export(self, section: Section, view: View, device: Device) -> None:
        if most_channels(view.host, device) > 1:
            count = self.get(view.host, device, CHANNELS.name)
            if isinstance(count, int) and count > 0:
                section.keys[CHANNELS.name] = count
            else:
                section.omissions.append(f"{device.name} has unequal RX and TX channel counts")
