"""The feature that flow rules need. It has no option: `ports` turns it on, and undo off."""

from collections.abc import Iterable, Mapping

from napictl.core.changes import Address, Place, Wanted
from napictl.core.model import Device, Subject
from napictl.core.plan import Plan
from napictl.core.settings import Setting, Value
from napictl.host.base import Entry, Host
from napictl.kinds.base import DeviceKind, Disturbance, View
from napictl.kinds.features import Features
from napictl.kinds.rss import GROUP, read_rss

NTUPLE = Setting("ntuple", syntax="choice", choices=("off", "on"))

_FEATURE = "ntuple-filter"
_RESETS = ("bnxt_en", "i40e", "ixgbe")


def takes_rules(host: Host, device: Device) -> bool:
    """ice has no table while the feature is off; with it on, some drivers only steer for RFS."""
    return bool(host.entry("flow-table", device.ifindex)) or _state(host, device) == "off"


def _state(host: Host, device: Device) -> Value | None:
    fixed = Features().limit(host, device, _FEATURE).fixed
    return None if fixed else Features().get(host, device, _FEATURE)


def flow_rules(host: Host, ifindex: int | None) -> list[Entry]:
    return (host.netlink("flow-rule", ifindex) or []) if ifindex else []


def delete_rules(host: Host, rules: Iterable[Entry]) -> None:
    """Those among them that napictl made."""
    for rule in rules:
        if rule["own"]:
            host.netlink_set("flow-rule", rule)


class Ntuple(DeviceKind):
    settings = (NTUPLE,)
    group = GROUP
    kept_after_undo = False
    ignored = "the driver refused; the kernel's log (dmesg) may say why"

    def __init__(self) -> None:
        self.options = ()

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        """Out of reach while others have rules, which many drivers drop when it goes off."""
        ours = all(rule["own"] for rule in flow_rules(host, device.ifindex))
        return _state(host, device) if ours else None

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        """Some drivers take rules without it."""

    def disturbs(self, subject: Subject, setting: str) -> Disturbance | None:
        return "reset" if isinstance(subject, Device) and subject.driver in _RESETS else None

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        value, before = values[NTUPLE.name], read_rss(host, address.ifindex)
        if value == "off":
            delete_rules(host, flow_rules(host, address.ifindex))
        Features().write(host, address, {_FEATURE: value})
        if before and read_rss(host, address.ifindex) != before:  # ixgbe resets the table
            before.write(host, before.table)

    def describe(self, view: View, device: Device) -> dict[Setting, Value | None]:
        return {}
