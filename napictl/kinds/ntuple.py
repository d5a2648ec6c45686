"""The feature that flow rules need. It has no option: `ports` turns it on, and undo off."""

from collections.abc import Iterable, Mapping

from napictl.core.changes import Address
from napictl.core.model import Device
from napictl.core.settings import Setting, Value
from napictl.host.base import Entry, Host
from napictl.kinds.features import Features
from napictl.kinds.rss import GROUP, read_rss
from napictl.kinds.scopes import DeviceKind

NTUPLE = Setting("ntuple", syntax="choice", choices=("off", "on"))

_FEATURE = "ntuple-filter"


def takes_rules(host: Host, device: Device) -> bool:
    """True if the device has a table for flow rules, or the feature can be turned on.

    Some drivers have no table while it is off; with it on, others only steer for RFS.
    """
    return bool(host.entry("flow-table", device.ifindex)) or _state(host, device) == "off"


def _state(host: Host, device: Device) -> Value | None:
    """Return whether the feature is "on" or "off"; None if it cannot be changed."""
    fixed = Features().limit(host, device, _FEATURE).fixed
    return None if fixed else Features().get(host, device, _FEATURE)


def flow_rules(host: Host, ifindex: int | None) -> list[Entry]:
    """List a device's flow rules, whoever made them."""
    return (host.netlink("flow-rule", ifindex) or []) if ifindex else []


def delete_rules(host: Host, rules: Iterable[Entry]) -> None:
    """Delete those of these rules that napictl made."""
    for rule in rules:
        if rule["own"]:
            host.netlink_set("flow-rule", rule)


class Ntuple(DeviceKind):
    """The switch for a NIC's flow rules."""

    settings = (NTUPLE,)
    options = ()
    group = GROUP
    kept_after_undo = False
    ignored_hint = "the driver refused; the kernel's log (dmesg) may say why"

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        """Return "on" or "off"; None while others have rules, which turning it off may drop."""
        ours = all(rule["own"] for rule in flow_rules(host, device.ifindex))
        return _state(host, device) if ours else None

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        value, before = values[NTUPLE.name], read_rss(host, address.ifindex)
        if value == "off":
            delete_rules(host, flow_rules(host, address.ifindex))
        Features().write(host, address, {_FEATURE: value})
        if before and read_rss(host, address.ifindex) != before:  # some drivers reset the table
            before.write(host, before.table)
