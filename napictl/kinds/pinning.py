"""`pin`, and a profile's `cpus`: a queue's IRQs, XPS map and NAPI thread go to one CPU."""

from collections import Counter
from collections.abc import Sequence

from napictl.changes import EVERY_SLOT, Rule, Wanted
from napictl.cpuset import format_list
from napictl.errors import Failure
from napictl.kinds.base import Input, Section, View
from napictl.kinds.cpu_choice import choose_cpus, parse_cpus
from napictl.kinds.irq import IRQ_CPUS, unknown_irqs
from napictl.kinds.napi_thread import THREAD_CPUS
from napictl.kinds.queues import queue_slot, selected_queues
from napictl.kinds.xps import XPS_CPUS
from napictl.model import Device
from napictl.plan import Job, Obstacle, Plan
from napictl.settings import Setting

CPUS = Setting("cpus", syntax="cpus", per_queue=True, parser=parse_cpus)
OTHER_CPUS = Setting("other-cpus", syntax="cpus", parser=parse_cpus)
XPS = Setting("xps", syntax="switch", per_queue=True)


class Pinning(Input):
    options = (CPUS, XPS, OTHER_CPUS)
    group = "cpus"

    def want(self, plan: Plan, view: View, jobs: Sequence[Job]) -> None:
        # `xps` merges like any setting, apart from the `cpus` that it qualifies.
        switches: dict[tuple[str, str], tuple[int, bool]] = {}
        for order, (rule, subjects) in enumerate(jobs):
            if not any(option.name in rule.options for option in self.options):
                continue
            used: Counter[tuple[int, ...]] = Counter()  # ports continue along a list they share
            for device in sorted((s for s in subjects if isinstance(s, Device)), key=_pci_order):
                selected = selected_queues(plan, view, rule, device)
                if XPS.name in rule.options:
                    slots = [queue_slot("tx", n) for n in selected] if rule.queues else [EVERY_SLOT]
                    switches |= {(device.key, s): (order, rule.options[XPS.name]) for s in slots}
                try:
                    _pin(plan, view, rule, device, selected, used)
                except Failure as error:
                    plan.obstacles.append(Obstacle(device.key, error))

        def is_on(item: Wanted) -> bool:
            slots = (EVERY_SLOT, item.slot)
            return max(switches.get((item.subject, slot), (-1, True)) for slot in slots)[1]

        plan.wanted = [item for item in plan.wanted if item.setting != XPS_CPUS.name or is_on(item)]

    def unfit(self, rule: Rule, device: Device) -> str | None:
        pins = CPUS.name in rule.options or OTHER_CPUS.name in rule.options
        return "has no interrupts" if pins and not (device.irqs or device.pci) else None

    def export(self, section: Section, view: View, device: Device) -> None:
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
            cpus = list(pinned.values())
            ascending = cpus == sorted(set(cpus))
            section.keys[CPUS.name] = format_list(cpus) if ascending else ",".join(map(str, cpus))
        else:
            for n, cpu in pinned.items():
                section.queues[n][CPUS.name] = str(cpu)
        mapped = {n: queue.steering for n, queue in device.tx.items()}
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


def _pin(
    plan: Plan,
    view: View,
    rule: Rule,
    device: Device,
    selected: list[int],
    used: Counter[tuple[int, ...]],
) -> None:
    if OTHER_CPUS.name in rule.options:
        others = choose_cpus(plan, rule.options[OTHER_CPUS.name], device, view.cpus)
        _move_the_rest(plan, view, rule, device, set(selected), format_list(others))
    if CPUS.name not in rule.options:
        return
    pool = tuple(choose_cpus(plan, rule.options[CPUS.name], device, view.cpus))
    cpu_of = {n: pool[i % len(pool)] for i, n in enumerate(selected, used[pool])}
    used[pool] += len(selected)
    if used[pool] > len(pool):
        plan.note(
            f"{device.name}: there are too few CPUs for one each, "
            f"so the list ({format_list(pool)}) wraps around"
        )
    if not device.passed_through:
        _pin_queues(plan, rule, device, cpu_of)
        return
    if idle := device.why_idle:
        plan.block(device, f"{device.name} {idle.reason}", idle.hint, pending=True)
    cpu_of_irq = {irq.number: cpu_of[n] for n, irq in device.vectors.items() if n in cpu_of}
    for address, slots, _ in view.places(device, IRQ_CPUS.name):
        if address.irq in cpu_of_irq:
            plan.want(device, IRQ_CPUS.name, slots[0], str(cpu_of_irq[address.irq]), rule)


def _pin_queues(plan: Plan, rule: Rule, device: Device, cpu_of: dict[int, int]) -> None:
    if not cpu_of:
        if rule.queues is None:
            plan.block(device, f"{device.name} has no RX queue", "see 'napictl show'", True)
        return
    cpu_of_irq: dict[int, int] = {}
    for number, cpu in cpu_of.items():
        irq = device.rx[number].irq if number in device.rx else None
        if irq is not None and cpu_of_irq.setdefault(irq, cpu) != cpu:
            cpu = cpu_of[number] = cpu_of_irq[irq]
            plan.note(f"{device.name}: queues that share an IRQ stay together, on the first's CPU")
        for setting in (IRQ_CPUS.name, THREAD_CPUS.name):
            plan.want(device, setting, queue_slot("rx", number), str(cpu), rule)
    if any(queue.irq in cpu_of_irq and queue.id not in cpu_of for queue in device.rx.values()):
        plan.warn(f"{device.name}: other RX queues share these IRQs, and move with them")
    _pin_tx_queues(plan, rule, device, cpu_of, cpu_of_irq)
    for line in (device.irqs[number] for number in cpu_of_irq):
        if len(line.names) > 1:
            plan.warn(f"{device.name}: IRQ {line.number} is shared by {', '.join(line.names)}")


def _pin_tx_queues(
    plan: Plan, rule: Rule, device: Device, cpu_of: dict[int, int], cpu_of_irq: dict[int, int]
) -> None:
    """A TX queue goes where its IRQ goes, else with the RX queue of its number."""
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
        slot = queue_slot("tx", queue.id)
        if queue.irq is not None:
            cpu_of_irq[queue.irq] = cpu
        elif cpu_of_irq:
            plan.note(f"{device.name}: TX queues whose IRQ is unknown keep their affinity")
        plan.want(device, IRQ_CPUS.name, slot, str(cpu), rule)
        plan.want(device, XPS_CPUS.name, slot, str(cpu), rule)
        if queue.napi not in rx_napis:
            plan.want(device, THREAD_CPUS.name, slot, str(cpu), rule)


def _move_the_rest(
    plan: Plan, view: View, rule: Rule, device: Device, selected: set[int], cpus: str
) -> None:
    """Every vector that serves none of the selected queues."""
    queues = [queue for queue in device.queues if rule.queues is None or queue.id in selected]
    unknown = not device.irqs or any(queue.type == "rx" and queue.irq is None for queue in queues)
    if unknown and not device.passed_through:
        plan.obstacles.append(unknown_irqs(device))
        return
    kept = {queue.irq for queue in queues}
    kept |= {irq.number for number, irq in device.vectors.items() if number in selected}
    for address, slots, _ in view.places(device, IRQ_CPUS.name):
        if address.irq not in kept:
            plan.want(device, IRQ_CPUS.name, slots[0], cpus, rule)
