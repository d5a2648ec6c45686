"""What `--cpus` means on a host: a list, `local` or `isolated`."""

from dataclasses import replace

from napictl.core.cpuset import IdList, format_list, parse_list
from napictl.core.errors import BadInput, Failure
from napictl.core.model import Cpus, Device
from napictl.core.plan import Plan

CPU_WORDS = ("local", "isolated")


def parse_cpus(text: str) -> IdList | str:
    """Return the list of CPUs, or the word, that a text means. Raises BadInput."""
    word = text.strip().lower()
    if word in CPU_WORDS:
        return word
    try:
        return parse_list(text)
    except BadInput as error:
        raise BadInput(error.message, f"{error.hint}; or write local or isolated") from None


def choose_cpus(plan: Plan, choice: IdList | str, device: Device, cpus: Cpus) -> list[int]:
    """List the CPUs that a choice means for a device, in the order in which to use them.

    A word gives one thread of each core before any core's second. Raises Failure if there is none.
    """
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
        eligible = cpus.online - cpus.reserved
        node = device.numa_node
        chosen = eligible & cpus.nodes.get(node, frozenset()) if node is not None else frozenset()
        if not chosen:
            why = "NUMA node is unknown" if node is None else f"NUMA node {node} has no free CPU"
            plan.note(f"{device.name}: its {why}, so 'local' means every CPU that isn't isolated")
            chosen = eligible
        if not chosen:
            raise Failure("every online CPU is isolated", "use 'isolated', or give a list")
    return sorted(chosen, key=lambda cpu: (cpus.sibling_rank.get(cpu, 0), cpu))


def pool_of(
    plan: Plan, choice: IdList | str, device: Device, irq: int | None, cpus: Cpus
) -> tuple[int, ...]:
    """Return the CPUs that a choice means for one IRQ, which may not be on its device's node."""
    node = device.node_of(irq)
    seen_from = device if node == device.numa_node else replace(device, numa_node=node)
    return tuple(choose_cpus(plan, choice, seen_from, cpus))


def _named_cpus(choice: IdList, cpus: Cpus) -> list[int]:
    """List the CPUs in a list, in its order. Raises Failure if one is absent or offline."""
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
