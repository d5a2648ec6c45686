"""Tell each queue's IRQ from the names of a device's own vectors."""

import re
from collections.abc import Collection, Iterator, Sequence

from napictl.core.changes import grouped
from napictl.nic.drivers import Driver, lookup
from napictl.nic.layouts import NamedDevice, QueueSet, Vector

_DIRECTIONS = ("rx", "tx")


def queue_irqs(device: NamedDevice) -> dict[tuple[str, int], int]:
    """Map (direction, queue id) to IRQ, leaving out whatever the names don't settle."""
    driver = lookup(device.driver)
    common_irq = _irq_of_all_queues(device, driver)
    if common_irq is not None:
        return {
            (direction, queue): common_irq
            for direction in _DIRECTIONS
            for queue in range(device.queue_count(direction))
        }

    vectors = _own_vectors(device, driver)
    first = _first_number(device, driver, vectors)
    if first is None:
        return {}
    vectors = [vector._replace(number=vector.number - first) for vector in vectors]

    mapping = {}
    for direction in _DIRECTIONS:
        serving = [vector for vector in vectors if vector.only in (None, direction)]
        if not serving and direction == "tx" and driver.rx_serves_tx:
            serving = vectors
        if not serving:
            continue
        irqs = _irqs_by_number(serving)
        queue_set = QueueSet(device, direction, serving, len(vectors) - len(serving))
        for queue, number in enumerate(driver.layout(queue_set)):
            if number in irqs:
                mapping[direction, queue] = irqs[number]
    return mapping


def foreign_irqs(device: NamedDevice, serving: Collection[int | None]) -> set[int]:
    """Return the queue vectors that bear another interface's name, in whatever namespace."""
    driver = lookup(device.driver)
    vectors = [vector for vector in _queue_vectors(device, driver) if vector.owner]
    own = {vector.owner for vector in vectors if vector.irq in serving}
    # Without those, a strange name may be a former one; of an unknown driver, it may be a role.
    is_telling = bool(own) and driver.names_are_known
    strange = (vector for vector in vectors if vector.owner not in {*own, device.name})
    return {v.irq for v in strange if is_telling or v.owner in device.siblings}


def _actions(device: NamedDevice) -> Iterator[tuple[int, str]]:
    """List each handler's name with its IRQ."""
    return ((irq, name) for irq, names in device.vectors.items() for name in names)


def _irq_of_all_queues(device: NamedDevice, driver: Driver) -> int | None:
    """Return the one IRQ that serves all of the device's queues, if there is one."""
    for irq, name in _actions(device):
        if driver.all_queues_name and re.fullmatch(driver.all_queues_name, name):
            return irq
        # A closed device's legacy line may carry other devices' handlers alone.
        if len(device.vectors) == 1 and _is_lone_handler(device, driver, name):
            return irq
    return None


def _is_lone_handler(device: NamedDevice, driver: Driver, name: str) -> bool:
    """True if a handler on the device's only IRQ looks like the device's own."""
    if driver.lone_name is None or name in device.siblings:
        return False
    if name in (device.name, device.bus_id, device.driver):
        return True
    # Nobody shares an MSI vector, so there a plain word is the interface's former name.
    if not device.legacy and name.isalnum():
        return True
    return re.fullmatch(driver.lone_name, name) is not None


def _queue_vectors(device: NamedDevice, driver: Driver) -> Iterator[Vector]:
    """List the vectors whose names are those of queue vectors, whoever owns them."""
    patterns = [re.compile(pattern) for pattern in driver.queue_names]
    for irq, name in _actions(device):
        for pattern in patterns:
            if match := pattern.fullmatch(name):
                groups = match.groupdict()
                only = next((each for each in _DIRECTIONS if groups.get(each)), None)
                pooled = bool(groups.get("pooled"))
                yield Vector(irq, int(groups["number"]), groups.get("owner"), only, pooled)
                break


def _own_vectors(device: NamedDevice, driver: Driver) -> list[Vector]:
    """List the queue vectors that are this interface's and not a sibling's."""
    prefix = "" if driver.names_are_known else f"{device.driver}-"
    by_owner = grouped(
        _queue_vectors(device, driver), lambda v: v.owner and v.owner.removeprefix(prefix)
    )
    for owner in (None, device.name):
        if owner in by_owner:
            return by_owner[owner]

    # Renamed since it was opened: its vectors are those left once every sibling has its own.
    unclaimed = by_owner.keys() - device.siblings
    if len(unclaimed) != 1 or len(by_owner) != 1 + len(device.siblings):
        return []
    (former_name,) = unclaimed
    if not driver.names_are_known and "-" in str(former_name):
        return []  # as likely a role, as in `eth0-ctrl-rx-0`
    return by_owner[former_name]


def _first_number(device: NamedDevice, driver: Driver, vectors: Sequence[Vector]) -> int | None:
    """Return the number that the names count from; None if they can't be put in order."""
    if any(vector.pooled for vector in vectors):
        return 1
    numbers = {vector.number for vector in vectors}
    if 0 in numbers or not driver.may_count_from_one:
        return 0
    # These are MSI-X indexes. Ports with vectors of their own draw them in any order.
    has_rivals = bool(device.siblings) and any(vector.owner for vector in vectors)
    return 1 if numbers == set(range(1, len(numbers) + 1)) and not has_rivals else None


def _irqs_by_number(vectors: Sequence[Vector]) -> dict[int, int]:
    """Map each vector's number to its IRQ, unless several IRQs carry that number.

    Truncated names turn 10 and 11 into 1.
    """
    groups = grouped(vectors, lambda vector: vector.number).items()
    return {number: same[0].irq for number, same in groups if len({v.irq for v in same}) == 1}
