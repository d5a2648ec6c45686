"""What the settings of a NIC's driver share: they come first, and the driver limits them."""

from abc import abstractmethod

from napictl.core.changes import Change
from napictl.core.commands import napictl
from napictl.core.model import Device, Subject
from napictl.core.plan import Plan
from napictl.core.settings import Setting
from napictl.host.base import Host
from napictl.kinds.base import DeviceKind, Limit, Section, View


def virtio_lacks(host: Host, device: Device, feature_bit: int) -> bool:
    """virtio_net reports the same to ethtool, whatever its hypervisor offers."""
    bits = device.driver == "virtio_net" and host.read(f"{device.path}/device/features")
    return bool(bits and bits[feature_bit : feature_bit + 1] == "0")


class DriverKind(DeviceKind):
    stage = 0
    # A reset saves them all. Holding those values would undo what the kernel or an admin does
    # later, as when LRO goes off for forwarding.
    kept_after_undo = False
    ignored = "the driver ignored that value; try another, or see the kernel's log (dmesg)"

    @abstractmethod
    def limit(self, host: Host, device: Device, setting: str) -> Limit: ...

    def limits(self, view: View, device: Device) -> dict[Setting, Limit]:
        present = (setting for setting in self.settings if view.places(device, setting.name))
        return {setting: self.limit(view.host, device, setting.name) for setting in present}

    def refusal(self, host: Host, device: Device, change: Change) -> tuple[str, str] | None:
        """Why the driver won't take a value, and what to do."""
        name, setting = device.name, change.setting
        most, fixed = self.limit(host, device, setting)
        if fixed:
            message = f"{name}: its driver keeps {setting} fixed at {change.old}"
            return message, f"leave it out; '{napictl('show', name, all=True)}' lists the limits"
        if isinstance(change.new, int) and most is not None and change.new > most:
            message = f"{name}: {setting} can be at most {most}, not {change.new}"
            return message, f"ask for {most} or less"
        return None

    def review(self, plan: Plan, view: View, subject: Subject, changes: list[Change]) -> None:
        assert isinstance(subject, Device)
        for change in changes:
            if refusal := self.refusal(view.host, subject, change):
                plan.block(subject, *refusal)
            else:
                plan.changes.append(change)

    def has_settled(self, before: Subject, after: Subject) -> bool:
        """Some drivers, such as iavf, create their NAPIs only after the call returns."""
        assert isinstance(before, Device) and isinstance(after, Device)
        return bool(after.napis or not before.napis or after.driver == "veth")

    def export(self, section: Section, view: View, device: Device) -> None:
        limits = self.limits(view, device)
        for setting, value in self.describe(view, device).items():
            unsayable = isinstance(value, int) and value < setting.minimum  # netdevsim's rings
            if value is not None and not (unsayable or limits[setting].fixed):
                section.keys[setting.name] = value
