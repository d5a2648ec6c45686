"""From a rule to wishes for IRQ affinities, XPS maps and NAPI threads."""

from collections import Counter
from collections.abc import Sequence

from napictl.changes import EVERY_SLOT, Rule, Wish
from napictl.cpuset import IdList, format_list
from napictl.discover.passthrough import numbered_vectors
from napictl.errors import Failure
from napictl.model import Cpus, Device
from napictl.plan.draft import Obstacle, Plan
from napictl.plan.knobs import knobs, queue_slot
from napictl.plan.wishes import selected_ids
from napictl.settings import IRQ_CPUS, THREAD_CPUS, XPS_CPUS

_XPS_SWITCH = "xps"


def add_pins(plan: Plan, rule: Rule, devices: Sequence[Device], cpus: Cpus) -> None:
    used: Counter[tuple[int, ...]] = Counter()  # ports that draw on one list continue along it
    for device in sorted(devices, key=_pci_order):
        selected = selected_ids(rule, _numbers(device))
        try:
            if rule.other_cpus is not None:
                others = choose_cpus(plan, rule.other_cpus, device, cpus)
                _move_the_rest(plan, rule, device, selected, format_list(others))
            if rule.cpus is not None:
                pool = tuple(choose_cpus(plan, rule.cpus, device, cpus))
                start = used[pool]
                used[pool] += len(selected)
                if used[pool] > len(pool):
                    plan.note(
                        f"{device.name}: there are too few CPUs for one each, "
                        f"so the list ({format_list(pool)}) wraps around"
                    )
                cpu_of = {n: pool[i % len(pool)] for i, n in enumerate(selected, start)}
                (_pin_vectors if device.passed_through else _pin_queues)(plan, rule, device, cpu_of)
        except Failure as error:
            plan.obstacles.append(Obstacle(device.key, error))


def _pci_order(device: Device) -> tuple[bool, int, str, int]:
    address = device.pci or ""
    return not address, len(address), address, device.ifindex or 0


def _numbers(device: Device) -> list[int]:
    return sorted(numbered_vectors(device) if device.passed_through else device.rx)


def choose_cpus(plan: Plan, choice: IdList | str, device: Device, cpus: Cpus) -> list[int]:
    if isinstance(choice, IdList):
        return _named_cpus(choice, cpus)
    if cpus.online is None:
        raise Failure(f"this host's CPUs are unknown, so '{choice}' has no meaning", "give a list")
    if choice == "isolated":
        chosen = cpus.isolated & cpus.online
        if not chosen:
            raise Failure(
                "no online CPU is isolated",
                "boot with isolcpus=, make an isolated cpuset partition, or give a list",
            )
    else:
        eligible = cpus.online - cpus.isolated
        node = device.numa_node
        chosen = eligible & cpus.nodes.get(node, frozenset()) if node is not None else frozenset()
        if not chosen:
            why = "NUMA node is unknown" if node is None else f"NUMA node {node} has no free CPU"
            plan.note(f"{device.name}: its {why}, so 'local' means every CPU that isn't isolated")
            chosen = eligible
        if not chosen:
            raise Failure("every online CPU is isolated", "use 'isolated', or give a list")
    return sorted(chosen, key=lambda cpu: (cpus.sibling_rank.get(cpu, 0), cpu))


def _named_cpus(choice: IdList, cpus: Cpus) -> list[int]:
    named = choice.expand(cpus.last)
    if cpus.online is not None:
        if "all" in choice.text.lower():  # names no CPU in particular
            named = [cpu for cpu in named if cpu in cpus.online or cpu > cpus.last]
        hint = f"the online CPUs are {format_list(cpus.online)}"
        if absent := [cpu for cpu in named if cpu > cpus.last]:
            raise Failure(f"this host has no CPU {format_list(absent)}", hint)
        if offline := set(named) - cpus.online:
            raise Failure(f"CPU {format_list(offline)} is offline", hint)
    if not named:
        raise Failure(f"the list {choice.text} selects no CPU", f"the last CPU is {cpus.last}")
    return named


def _pin_queues(plan: Plan, rule: Rule, device: Device, cpu_of: dict[int, int]) -> None:
    if not cpu_of:
        plan.block(device, f"{device.name} has no such RX queue", "see 'napictl show'", True)
        return
    cpu_of_irq: dict[int, int] = {}
    for number, cpu in cpu_of.items():
        irq = device.rx[number].irq if number in device.rx else None
        if irq is not None and cpu_of_irq.setdefault(irq, cpu) != cpu:
            cpu = cpu_of[number] = cpu_of_irq[irq]
            plan.note(f"{device.name}: queues that share an IRQ stay together, on the first's CPU")
        for setting in (IRQ_CPUS, THREAD_CPUS):
            plan.wish(device, setting, queue_slot("rx", number), str(cpu), rule)
    if any(queue.irq in cpu_of_irq and queue.id not in cpu_of for queue in device.rx.values()):
        plan.warn(f"{device.name}: other RX queues share these IRQs, and move with them")
    _pin_tx_queues(plan, rule, device, cpu_of, cpu_of_irq)
    _note_shared_lines(plan, device, cpu_of_irq)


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
        plan.wish(device, IRQ_CPUS, slot, str(cpu), rule)
        plan.wish(device, XPS_CPUS, slot, str(cpu), rule)
        if queue.napi not in rx_napis:
            plan.wish(device, THREAD_CPUS, slot, str(cpu), rule)


def _note_shared_lines(plan: Plan, device: Device, cpu_of_irq: dict[int, int]) -> None:
    for irq in (device.irqs[number] for number in cpu_of_irq):
        if len(irq.names) > 1:
            plan.warn(f"{device.name}: IRQ {irq.number} is shared by {', '.join(irq.names)}")


def _pin_vectors(plan: Plan, rule: Rule, device: Device, cpu_of: dict[int, int]) -> None:
    vectors = numbered_vectors(device)
    slot_of = {knob.target.irq: knob.slots[0] for knob in knobs(device, IRQ_CPUS)}
    for number, cpu in cpu_of.items():
        if number in vectors and vectors[number].number in slot_of:
            plan.wish(device, IRQ_CPUS, slot_of[vectors[number].number], str(cpu), rule)
    if idle := device.why_idle:
        plan.block(device, f"{device.name} {idle.reason}", idle.hint, pending=True)
    elif absent := cpu_of.keys() - vectors.keys():
        message = f"{device.name} has no vector {format_list(absent)}"
        plan.block(device, message, f"it has {format_list(vectors)}", pending=True)


def _move_the_rest(plan: Plan, rule: Rule, device: Device, selected: list[int], cpus: str) -> None:
    """Every vector that serves none of the selected queues."""
    if device.passed_through:
        kept = {irq.number for n, irq in numbered_vectors(device).items() if n in selected}
    else:
        chosen = set(selected)
        queues = [queue for queue in device.queues if rule.queues is None or queue.id in chosen]
        if not device.irqs or any(queue.type == "rx" and queue.irq is None for queue in queues):
            plan.obstacles.append(unknown_irqs(device))
            return
        kept = {queue.irq for queue in queues if queue.irq is not None}
    for knob in knobs(device, IRQ_CPUS):
        if knob.target.irq not in kept:
            plan.wish(device, IRQ_CPUS, knob.slots[0], cpus, rule)


def unknown_irqs(device: Device) -> Obstacle:
    if device.up is False or device.why_idle:
        reason, hint = device.why_idle or ("is down", "bring it up first")
        return Obstacle(device.key, Failure(f"{device.name} {reason}", hint), pending=True)
    if not device.irqs:
        error = Failure(
            f"{device.name} has no interrupts to pin ({device.driver or 'unknown driver'})",
            "pin the NIC that its traffic arrives on",
        )
    else:
        error = Failure(
            f"{device.name}: it is unknown which IRQ serves which queue, as neither netlink nor "
            f"the IRQ names of {device.driver or 'its driver'} tell",
            f"'napictl show --wide {device.name}' lists its vectors; "
            "a bug report with 'napictl snapshot' lets us add the driver",
        )
    return Obstacle(device.key, error)


def add_xps_switch(plan: Plan, rule: Rule, device: Device) -> None:
    """`xps` merges like any setting, apart from the `cpus` that it qualifies."""
    if rule.xps is not None:
        numbers = selected_ids(rule, list(device.rx))
        for slot in [queue_slot("tx", n) for n in numbers] if rule.queues else [EVERY_SLOT]:
            plan.wish(device, _XPS_SWITCH, slot, rule.xps, rule)


def settle_xps(wishes: list[Wish]) -> list[Wish]:
    """The wishes without the switches, and without the XPS maps that those turn off."""
    switches = {
        (wish.subject, wish.slot): (order, bool(wish.value))
        for order, wish in enumerate(wishes)
        if wish.setting == _XPS_SWITCH
    }

    def is_on(wish: Wish) -> bool:
        return max(switches.get((wish.subject, s), (-1, True)) for s in (EVERY_SLOT, wish.slot))[1]

    return [w for w in wishes if w.setting != _XPS_SWITCH and (w.setting != XPS_CPUS or is_on(w))]
