"""`pin`, and a profile's `cpus`: a queue's IRQs, XPS map and NAPI thread go to one CPU."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from napictl.core.changes import Rule, Wanted
from napictl.core.commands import napictl
from napictl.core.cpuset import IdList, format_in_order, format_list
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT, DeviceKey, Slot, SubjectKey
from napictl.core.model import Device, Sibling
from napictl.core.plan import Job, Obstacle, Plan
from napictl.core.settings import Setting
from napictl.kinds.base import ExportedSection, HostView
from napictl.kinds.cpu_choice import parse_cpus, pool_of
from napictl.kinds.hooks import SkipsPorts
from napictl.kinds.irq import IRQ_CPUS, unknown_irqs
from napictl.kinds.napi_thread import THREAD_CPUS
from napictl.kinds.queues import selected_queues
from napictl.kinds.xps import XPS_CPUS

CPUS = Setting("cpus", syntax="cpus", per_queue=True, parser=parse_cpus)
OTHER_CPUS = Setting("other-cpus", syntax="cpus", parser=parse_cpus)
XPS = Setting("xps", syntax="switch", per_queue=True)


@dataclass(repr=False, eq=False)  # each generated method slows help and Tab
class _Progress:
    """How far one rule has got with its devices, which share its CPUs and may share IRQs."""

    selected: dict[DeviceKey, list[int]]  # queues, by device key
    kept: set[int | None] = field(default_factory=set)  # the IRQs of those queues
    cpu_of_irq: dict[int, int] = field(default_factory=dict)
    used: Counter[tuple[int, ...]] = field(default_factory=Counter)  # of each list of CPUs


class Pinning(SkipsPorts):
    """The options that give each queue a CPU. Three kinds write the values."""

    options = (CPUS, XPS, OTHER_CPUS)
    group = "cpus"

    def want(self, plan: Plan, view: HostView, jobs: Sequence[Job]) -> None:
        # `xps` merges like any setting, apart from the `cpus` that it qualifies.
        switches: dict[tuple[SubjectKey, Slot], tuple[int, bool]] = {}
        for order, (rule, subjects) in enumerate(jobs):
            if not any(option.name in rule.options for option in self.options):
                continue
            devices = sorted((s for s in subjects if isinstance(s, Device)), key=_pci_order)
            progress = _Progress({d.key: selected_queues(plan, view, rule, d) for d in devices})
            for device in devices:
                progress.kept |= _selected_irqs(rule, device, progress.selected[device.key])
            for device in devices:
                selected = progress.selected[device.key]
                if XPS.name in rule.options:
                    slots = [Slot.queue("tx", n) for n in selected] if rule.queues else [EVERY_SLOT]
                    switches |= {(device.key, s): (order, rule.options[XPS.name]) for s in slots}
                try:
                    _pin(plan, view, rule, device, progress)
                except Failure as error:
                    plan.obstacles.append(Obstacle(device.key, error))

        def is_on(item: Wanted) -> bool:
            slots = (EVERY_SLOT, item.slot)
            return max(switches.get((item.subject, slot), (-1, True)) for slot in slots)[1]

        plan.wanted = [item for item in plan.wanted if item.setting != XPS_CPUS.name or is_on(item)]

    def why_skipped(self, rule: Rule, device: Device) -> str | None:
        pins = CPUS.name in rule.options or OTHER_CPUS.name in rule.options
        if not pins or device.irqs or device.pci:
            return None
        return "has no known interrupts" if device.has_irqs else "has no interrupts"

    def export(self, section: ExportedSection, view: HostView, device: Device) -> None:
        """Export the queues that are each on one CPU, and where the other vectors are."""
        irqs = {number: [irq] for number, irq in device.vectors.items()} | {
            n: [device.irqs[q.irq] for q in (rx, device.tx.get(n)) if q and q.irq]
            for n, rx in device.rx.items()
            if rx.irq
        }
        pinned = {}
        for n, (first, *rest) in irqs.items():
            if first.cpus and len(first.cpus) == 1 and not first.managed:
                if all(irq.cpus == first.cpus for irq in rest):
                    pinned[n] = min(first.cpus)
                else:
                    section.omissions.append(
                        f"{device.name}: RX and TX queue {n} are on other CPUs"
                    )
        if pinned and len(pinned) == max(len(device.rx), len(irqs)):
            section.keys[CPUS.name] = format_in_order(list(pinned.values()))
        else:
            for n, cpu in pinned.items():
                section.queues[n][CPUS.name] = str(cpu)
        mapped = {n: queue.cpu_map for n, queue in device.tx.items()}
        unmapped = [n for n, cpu in pinned.items() if mapped.get(n) not in (None, {cpu})]
        if unmapped and len(unmapped) == len(pinned):
            section.keys[XPS.name] = False
        else:
            for n in unmapped:
                section.queues[n][XPS.name] = False
        others = {irq.cpus for irq in device.other_irqs if not device.passed_through}
        if (
            pinned
            and len(irqs) == len(device.rx)
            and len(others) == 1
            and (rest_on := others.pop())
        ):
            section.keys[OTHER_CPUS.name] = format_list(rest_on)


def _pci_order(device: Device) -> tuple[bool, int, str, int]:
    address = device.pci or ""
    return not address, len(address), address, device.ifindex or 0


def _selected_irqs(rule: Rule, device: Device, selected: list[int]) -> set[int | None]:
    """Return the IRQs of the selected queues, or of a guest's selected vectors."""
    queues = (queue for queue in device.queues if rule.queues is None or queue.id in selected)
    vectors = (irq for number, irq in device.vectors.items() if number in selected)
    return {*(queue.irq for queue in queues), *(irq.number for irq in vectors)}


def _pools(
    plan: Plan, view: HostView, choice: IdList | str, device: Device
) -> Callable[[int | None], tuple[int, ...]]:
    """Return a function that gives the CPUs for an IRQ. Raises Failure if there are none."""
    by_node = {device.node_of(irq): irq for irq in device.irqs or (None,)}
    pools = {node: pool_of(plan, choice, device, irq, view.cpus) for node, irq in by_node.items()}
    return lambda irq: pools.get(device.node_of(irq)) or next(iter(pools.values()))


def _pin(plan: Plan, view: HostView, rule: Rule, device: Device, progress: _Progress) -> None:
    """Add the values that one rule asks of one device."""
    if OTHER_CPUS.name in rule.options:
        _move_the_rest(plan, view, rule, device, progress)
    if CPUS.name not in rule.options:
        return
    cpu_of = _deal(plan, view, rule, device, progress)
    if not device.passed_through:
        _pin_queues(plan, rule, device, cpu_of, progress)
        return
    if idle := device.why_idle:
        plan.block(device, f"{device.name} {idle.reason}", idle.hint, pending=True)
    cpu_of_irq = {irq.number: cpu_of[n] for n, irq in device.vectors.items() if n in cpu_of}
    for address, slots, _ in view.places(device, IRQ_CPUS.name):
        if address.irq in cpu_of_irq:
            plan.want(device, IRQ_CPUS.name, slots[0], str(cpu_of_irq[address.irq]), rule)


def _deal(
    plan: Plan, view: HostView, rule: Rule, device: Device, progress: _Progress
) -> dict[int, int]:
    """Map each selected queue to a CPU. One whose IRQ an earlier port placed goes with that."""
    pool_for, cpu_of = _pools(plan, view, rule.options[CPUS.name], device), {}
    for number in progress.selected[device.key]:
        irq = device.rx[number].irq if number in device.rx else None
        if irq in progress.cpu_of_irq:
            cpu_of[number] = progress.cpu_of_irq[irq]
            plan.note("ports that share an IRQ stay together, on the first's CPU")
            continue
        pool = pool_for(irq)
        cpu_of[number] = pool[progress.used[pool] % len(pool)]
        progress.used[pool] += 1
        if progress.used[pool] > len(pool):
            plan.note(
                f"{device.name}: there are too few CPUs for one each, "
                f"so the list ({format_list(pool)}) wraps around"
            )
    return cpu_of


def _pin_queues(
    plan: Plan, rule: Rule, device: Device, cpu_of: dict[int, int], progress: _Progress
) -> None:
    """Add the CPUs of each queue's IRQs, thread and XPS map, and say what else moves too."""
    if not cpu_of:
        if rule.queues is None:
            plan.block(device, f"{device.name} has no RX queue", f"see '{napictl('show')}'", True)
        return
    cpu_of_irq: dict[int, int] = {}
    for number, cpu in cpu_of.items():
        irq = device.rx[number].irq if number in device.rx else None
        if irq is not None and cpu_of_irq.setdefault(irq, cpu) != cpu:
            cpu = cpu_of[number] = cpu_of_irq[irq]
            plan.note(f"{device.name}: queues that share an IRQ stay together, on the first's CPU")
        for setting in (IRQ_CPUS.name, THREAD_CPUS.name):
            plan.want(device, setting, Slot.queue("rx", number), str(cpu), rule)
    if any(queue.irq in cpu_of_irq and queue.id not in cpu_of for queue in device.rx.values()):
        plan.warn(f"{device.name}: other RX queues share these IRQs, and move with them")
    _pin_tx_queues(plan, rule, device, cpu_of, cpu_of_irq, progress)
    progress.cpu_of_irq |= cpu_of_irq
    for line in (device.irqs[number] for number in cpu_of_irq):
        if len(line.names) > 1:
            plan.warn(f"{device.name}: IRQ {line.number} is shared by {', '.join(line.names)}")
    outsiders = [sibling for sibling in device.siblings if sibling.key not in progress.selected]
    if moved := [sibling for sibling in outsiders if sibling.irqs & cpu_of_irq.keys()]:
        plan.warn(f"{_also_serves(device, set(cpu_of_irq), moved)}, whose queues move too")
    if names := [sibling.name for sibling in outsiders if sibling.unknown and cpu_of_irq]:
        plan.note(f"{device.name}: {', '.join(names)} may use the same IRQs, and move too")


def _also_serves(device: Device, irqs: set[int], siblings: Sequence[Sibling]) -> str:
    shared = format_list(irq for sibling in siblings for irq in sibling.irqs & irqs)
    return f"{device.name}: IRQ {shared} also serves {', '.join(s.name for s in siblings)}"


def _pin_tx_queues(
    plan: Plan,
    rule: Rule,
    device: Device,
    cpu_of: dict[int, int],
    cpu_of_irq: dict[int, int],
    progress: _Progress,
) -> None:
    """Put each TX queue where its IRQ goes, or else with the RX queue of its number."""
    rx_irqs = {queue.irq for queue in device.rx.values()} - {None}
    rx_napis = {queue.napi for queue in device.rx.values()} - {None}
    for queue in device.tx.values():
        if queue.irq in cpu_of_irq:
            cpu = cpu_of_irq.get(queue.irq)
        elif queue.irq in rx_irqs:
            continue  # its IRQ serves an RX queue that was not selected
        else:
            cpu = cpu_of.get(queue.id % len(cpu_of) if rule.queues is None else queue.id)
        if cpu is None:
            continue
        slot = Slot.queue("tx", queue.id)
        if queue.irq is not None:
            cpu = cpu_of_irq[queue.irq] = progress.cpu_of_irq.get(queue.irq, cpu)
        elif cpu_of_irq:
            plan.note(f"{device.name}: TX queues whose IRQ is unknown keep their affinity")
        plan.want(device, IRQ_CPUS.name, slot, str(cpu), rule)
        plan.want(device, XPS_CPUS.name, slot, str(cpu), rule)
        if queue.napi not in rx_napis:
            plan.want(device, THREAD_CPUS.name, slot, str(cpu), rule)


def _move_the_rest(
    plan: Plan, view: HostView, rule: Rule, device: Device, progress: _Progress
) -> None:
    """Apply `other-cpus` to each vector that serves no selected queue.

    A vector stays if it serves an interface that the rule leaves out.
    """
    pool_for = _pools(plan, view, rule.options[OTHER_CPUS.name], device)
    selected = progress.selected[device.key]
    unknown = not device.irqs or any(q.irq is None for n, q in device.rx.items() if n in selected)
    if unknown and not device.passed_through:
        plan.obstacles.append(unknown_irqs(device))
        return
    rest = device.irqs.keys() - progress.kept
    if outsiders := [
        s for s in device.siblings if s.key not in progress.selected and s.irqs & rest
    ]:
        plan.note(f"{_also_serves(device, rest, outsiders)}, so it stays where it is")
    rest = rest.difference(*(sibling.irqs for sibling in outsiders))
    for address, slots, _ in view.places(device, IRQ_CPUS.name):
        if address.irq in rest:
            plan.want(device, IRQ_CPUS.name, slots[0], format_list(pool_for(address.irq)), rule)
