"""The CPUs that an IRQ may arrive on."""

import errno
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from napictl.core.changes import Address, Change, Place, Wanted, grouped, slots_of, winners
from napictl.core.commands import napictl, systemctl
from napictl.core.cpuset import format_cpus, format_list
from napictl.core.errors import Failure
from napictl.core.keys import Slot, SubjectKey, parse_key
from napictl.core.model import Device, Irq, Subject
from napictl.core.plan import Obstacle, Plan
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds.base import HostView
from napictl.kinds.hooks import Confirmed, HostWide, PublicFiles, Published
from napictl.kinds.queues import lacks_places, queue_address, queue_slots

IRQ_CPUS = Setting("irq-cpus", syntax="cpus")
PINS_FILE = "pinned-irqs"
IRQBALANCE_FIX = (
    f"run '{systemctl('restart', 'irqbalance')}', or stop it; if its unit has a policy script or a "
    "wrapper of yours, see napictl's install.md"
)


class PinnedIrq(NamedTuple):
    """A line of the list that irqbalance's policy script reads."""

    irq: int
    actions: str  # as in /sys/kernel/irq/N/actions, so that a reused number matches no longer
    subject: SubjectKey


def read_pins(files: PublicFiles) -> list[PinnedIrq]:
    """List the IRQs that irqbalance has been told to leave alone."""
    rows = (line.split("\t") for line in files.read(PINS_FILE).splitlines())
    pins = []
    for row in rows:
        with suppress(ValueError):
            irq, actions, key = row
            pins.append(PinnedIrq(int(irq), actions, parse_key(key)))
    return pins


def pinned_irqs(view: HostView, device: Device, wanted: Iterable[Wanted]) -> list[Irq]:
    """List those of a device's IRQs whose CPUs are among the wanted values."""
    own = (w for w in wanted if (w.subject, w.setting) == (device.key, IRQ_CPUS.name))
    places = view.places(device, IRQ_CPUS.name)
    return [device.irqs[place.address.irq or 0] for place, _ in winners(places, own)]


class IrqCpus(HostWide, Published, Confirmed):
    """The affinity of each of a device's IRQs. `pin` and a profile's `cpus` set it."""

    settings = (IRQ_CPUS,)
    options = ()
    group = "cpus"
    kept_after_undo = False

    def read(self, view: HostView, subject: Subject, setting: str) -> Iterable[Place]:
        assert isinstance(subject, Device)
        served = grouped(subject.queues, lambda queue: queue.irq)
        namesakes: Counter[str] = Counter()
        for irq in subject.irqs.values():
            if not (slots := queue_slots(served[irq.number])):
                name = "+".join(irq.names)
                slots = (Slot.vector(name, namesakes[name]),)
                namesakes[name] += 1
            address = queue_address(subject, served[irq.number])._replace(irq=irq.number)
            yield Place(address, slots, format_cpus(irq.cpus))

    def check(self, plan: Plan, subject: Subject, asked: list[Wanted], places: list[Place]) -> None:
        assert isinstance(subject, Device)
        if lacks_places(subject, (item.slot for item in asked), slots_of(places)):
            plan.obstacles.append(unknown_irqs(subject))

    def review(self, plan: Plan, view: HostView, subject: Subject, changes: list[Change]) -> None:
        assert isinstance(subject, Device)
        for change in changes:
            if subject.irqs[change.address.irq or 0].managed:
                plan.obstacles.append(Obstacle(subject.key, _managed(change)))
            else:
                plan.changes.append(change)

    def advise(self, plan: Plan, view: HostView) -> None:
        if any(item.setting == IRQ_CPUS.name and item.value for item in plan.wanted) and any(
            s["name"] == "irqbalance" and not s.get("napictl-policy") for s in view.services
        ):
            plan.warn(
                "irqbalance is running without napictl's policy script, and will move these IRQs; "
                + IRQBALANCE_FIX
            )

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        host.write(f"/proc/irq/{address.irq}/smp_affinity_list", str(values[IRQ_CPUS.name]))

    def confirm(self, plan: Plan, host: Host, changes: list[Change]) -> None:
        from napictl.host.irqs import IrqReader

        reader, moved = IrqReader(host), {change.address.irq or 0: change for change in changes}
        strays = reader.strays(list(moved))
        for number in (number for number, failed in strays.items() if failed):
            actual = format_cpus(reader.read(number).effective_cpus)
            plan.warn(
                f"{moved[number].name}: the move of IRQ {number} failed: the kernel accepted CPU "
                f"{moved[number].new}, yet CPU {actual} still takes its interrupts"
            )
        if quiet := [number for number, failed in strays.items() if not failed]:
            plan.note(f"IRQ {format_list(quiet)} is quiet, and will move at its next interrupt")

    def publish(
        self, files: PublicFiles, view: HostView, wanted: list[Wanted], only: set[SubjectKey] | None
    ) -> None:
        """Store the IRQs that irqbalance must leave alone, and tell it if they have changed."""
        listed, by_subject, pins = read_pins(files), grouped(wanted, lambda w: w.subject), []
        for key in {*by_subject, *(pin.subject for pin in listed)}:
            device = view.subject(key) if only is None or key in only else None
            if isinstance(device, Device) and device.up is not False:
                irqs = pinned_irqs(view, device, by_subject[key])
                pins += [PinnedIrq(irq.number, ",".join(irq.names), key) for irq in irqs]
            elif device is None or by_subject[key]:  # in another namespace, or soon back
                pins += [pin for pin in listed if pin.subject == key]
        pins.sort(key=lambda pin: (pin.irq, str(pin.subject)))
        if pins != listed:
            files.replace(PINS_FILE, "".join("{}\t{}\t{}\n".format(*pin) for pin in pins))
            view.host.rescan_irqbalance()

    def host_number(self, address: Address) -> int | None:
        return address.irq

    def label(self, address: Address) -> tuple[str, int]:
        return ("IRQ", address.irq or 0) if address.queue is None else super().label(address)

    def explain(self, error: OSError, change: Change, settings: Sequence[str]) -> Failure:
        if error.errno in (errno.EPERM, errno.EIO):
            return _managed(change)
        if error.errno == errno.ENOSPC:
            return Failure(
                f"{change.name}: CPU {change.new} is out of interrupt vectors, "
                f"so it cannot take IRQ {change.address.irq}",
                "spread the IRQs over more CPUs, or use fewer channels",
            )
        return super().explain(error, change, settings)


def _managed(change: Change) -> Failure:
    return Failure(
        f"{change.name}: the kernel manages the affinity of IRQ {change.address.irq}, "
        "and lets nobody change it",
        f"run the workers on the CPUs that '{napictl('show', change.name)}' lists",
    )


def unknown_irqs(device: Device) -> Obstacle:
    """Return the obstacle for a device whose queues' IRQs cannot be found, with the cause."""
    if device.up is False or device.why_idle:
        reason, hint = device.why_idle or ("is down", "bring it up first")
        return Obstacle(device.key, Failure(f"{device.name} {reason}", hint), pending=True)
    if not device.irqs and not device.has_irqs:
        error = Failure(
            f"{device.name} has no interrupts to pin ({device.driver or 'unknown driver'})",
            "pin the NIC that its traffic arrives on",
        )
    elif not device.irqs and not device.siblings:
        error = Failure(
            f"{device.name}: its IRQs are unknown, as sysfs lists none and no name in "
            "/proc/interrupts can only be its own",
            "if it was renamed while up, restart the link; "
            f"else a bug report with '{napictl('snapshot')}' lets us add the driver",
        )
    else:
        error = Failure(
            f"{device.name}: it is unknown which IRQ serves which queue, as neither netlink nor "
            f"the IRQ names of {device.driver or 'its driver'} tell",
            f"'{napictl('show', device.name, wide=True)}' lists its vectors; "
            f"a bug report with '{napictl('snapshot')}' lets us add the driver",
        )
    return Obstacle(device.key, error)
