"""A NIC's channel count: its combined channels, or else both its RX and its TX channels."""

from collections.abc import Mapping

from napictl.core.changes import Address, Change
from napictl.core.cpuset import HIGHEST_INDEX
from napictl.core.model import Device
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import ExportedSection, HostView, Limit
from napictl.kinds.driver import DriverKind
from napictl.nic.channels import is_split, maximum, most_channels

CHANNELS = Setting(
    "channels",
    "How many queues the NIC uses. Resets the NIC.",
    minimum=1,
    maximum=HIGHEST_INDEX,
    plural=True,
    usually_resets=True,
)


class Channels(DriverKind):
    """The channel count."""

    settings = (CHANNELS,)
    kept_after_undo = True
    always_shown = True

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        """Return the count, or "RX/TX" for unequal counts of separate channels."""
        counts = host.entry("channels", device.ifindex)
        if not is_split(counts):
            return int(counts.get("combined-count", 0))
        rx, tx = counts.get("rx-count", 0), counts.get("tx-count", 0)
        return (rx if rx == tx else f"{rx}/{tx}") if maximum(counts) else None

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
        if not is_split(host.entry("channels", address.ifindex)):
            counts = {"combined-count": int(rx)}
        host.netlink_set("channels", {"ifindex": address.ifindex, **counts})

    def export(self, section: ExportedSection, view: HostView, device: Device) -> None:
        if most_channels(view.host, device) > 1:
            count = self.get(view.host, device, CHANNELS.name)
            if isinstance(count, int) and count > 0:
                section.keys[CHANNELS.name] = count
            else:
                section.omissions.append(f"{device.name} has unequal RX and TX channel counts")
