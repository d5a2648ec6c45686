"""The base class for the settings that a NIC's driver holds and limits."""

from abc import abstractmethod

from napictl.core.changes import Change
from napictl.core.commands import napictl
from napictl.core.model import Device, Subject
from napictl.core.plan import Plan
from napictl.host.base import Host
from napictl.kinds.base import Description, ExportedSection, HostView, Limit
from napictl.kinds.hooks import Settling
from napictl.kinds.scopes import DeviceKind
from napictl.nic.drivers import Capability, lookup


def lacks(host: Host, device: Device, capability: Capability) -> bool:
    """True if the device's hypervisor is known to withhold a capability of its driver."""
    if (bit := lookup(device.driver).feature_bits.get(capability)) is None:
        return False
    return (host.read(f"{device.path}/device/features") or "")[bit : bit + 1] == "0"


class DriverKind(Settling, DeviceKind):
    """Settings that a driver limits. They are written first, as they may reset the NIC."""

    stage = 0
    # A reset saves them all. Holding those values would undo what the kernel or an admin does
    # later, as when LRO goes off for forwarding.
    kept_after_undo = False
    ignored_hint = "the driver ignored that value; try another, or see the kernel's log (dmesg)"

    @abstractmethod
    def limit(self, host: Host, device: Device, setting: str) -> Limit:
        """Return the values that the driver allows for a setting."""

    def describe(self, view: HostView, device: Device) -> Description:
        values = self.values(view, device)
        present = (setting for setting, value in values.items() if value is not None)
        return Description(values, {s: self.limit(view.host, device, s.name) for s in present})

    def refusal(self, host: Host, device: Device, change: Change) -> tuple[str, str] | None:
        """Return why the driver won't take a change, and the next step; None if it will."""
        name, setting = device.name, change.setting
        most, fixed = self.limit(host, device, setting)
        if fixed:
            message = f"{name}: its driver keeps {setting} fixed at {change.old}"
            return message, f"leave it out; '{napictl('show', name, all=True)}' lists the limits"
        if isinstance(change.new, int) and most is not None and change.new > most:
            message = f"{name}: {setting} can be at most {most}, not {change.new}"
            return message, f"ask for {most} or less"
        return None

    def review(self, plan: Plan, view: HostView, subject: Subject, changes: list[Change]) -> None:
        assert isinstance(subject, Device)
        for change in changes:
            if refusal := self.refusal(view.host, subject, change):
                plan.block(subject, *refusal)
            else:
                plan.changes.append(change)

    def has_settled(self, before: Device, after: Device) -> bool:
        """True if the device has its NAPIs back, or may rightly be without any."""
        return bool(after.napis or not before.napis or after.napis_need)

    def export(self, section: ExportedSection, view: HostView, device: Device) -> None:
        values, limits, _ = self.describe(view, device)
        for setting, limit in (limits or {}).items():
            value = values[setting]
            is_invalid = isinstance(value, int) and value < setting.minimum  # as a ring of 0 is
            if value is not None and not (is_invalid or limit.fixed):
                section.keys[setting.name] = value
