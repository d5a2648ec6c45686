"""A NIC's channel count: its combined channels, or else both its RX and its TX channels."""

from collections.abc import Mapping

from napictl.changes import Address, Change
from napictl.cpuset import HIGHEST_INDEX
from napictl.host.base import Entry, Host
from napictl.kinds.base import DeviceKind, Section, View
from napictl.model import Device, Subject
from napictl.plan import Plan
from napictl.settings import Setting, Value

CHANNELS = Setting(
    "channels", "How many queues the NIC uses. Resets it.", minimum=1, maximum=HIGHEST_INDEX
)


def _counts(host: Host, ifindex: int | None) -> Entry:
    return next(iter((ifindex and host.netlink("channels", ifindex)) or ()), {})


def _maximum(counts: Entry) -> int:
    return int(counts.get("combined-max") or min(counts.get("rx-max", 0), counts.get("tx-max", 0)))


def most_channels(host: Host, device: Device) -> int:
    return _maximum(_counts(host, device.ifindex))


class Channels(DeviceKind):
    settings = (CHANNELS,)
    group = "channels"
    stage = 0
    resets = True

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        """ "RX/TX" where a device without combined channels has unequal counts."""
        counts = _counts(host, device.ifindex)
        if counts.get("combined-max"):
            return int(counts.get("combined-count", 0))
        rx, tx = counts.get("rx-count", 0), counts.get("tx-count", 0)
        return (rx if rx == tx else f"{rx}/{tx}") if _maximum(counts) else None

    def review(self, plan: Plan, view: View, subject: Subject, changes: list[Change]) -> None:
        for change in changes:
            limit = _maximum(_counts(view.host, change.address.ifindex))
            if isinstance(change.new, int) and change.new > limit:
                message = f"{subject.name} has at most {limit} channels, not {change.new}"
                plan.block(subject, message, f"ask for {limit} or fewer")
                continue
            plan.changes.append(change)
            plan.warn(
                f"{subject.name}: changing channels resets the NIC and disrupts its traffic; "
                "its other settings are planned on the new queues"
            )

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        rx, _, tx = str(values[CHANNELS.name]).partition("/")
        counts = {"rx-count": int(rx), "tx-count": int(tx or rx)}
        if _counts(host, address.ifindex).get("combined-max"):
            counts = {"combined-count": int(rx)}
        host.netlink_set("channels", {"ifindex": address.ifindex, **counts})

    def has_settled(self, before: Subject, after: Subject) -> bool:
        """Some drivers, such as iavf, create their NAPIs only after the call returns."""
        assert isinstance(before, Device) and isinstance(after, Device)
        return bool(after.napis or not before.napis)

    def export(self, section: Section, view: View, device: Device) -> None:
        if most_channels(view.host, device) > 1:
            count = self.get(view.host, device, CHANNELS.name)
            if isinstance(count, int) and count > 0:
                section.keys[CHANNELS.name] = count
            else:
                section.omissions.append(f"{device.name} has unequal RX and TX channel counts")
