"""Tell each queue's IRQ from the names of a device's own vectors."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from napictl.discover.drivers import UNKNOWN_DRIVER, Driver, Layout, lookup

_DIRECTIONS = ("rx", "tx")


@dataclass(frozen=True)
class NamedDevice:
    driver: str | None
    name: str  # IRQ names may carry an older one
    bus_id: str | None
    pci: str | None
    rx_queues: int
    tx_queues: int
    siblings: tuple[str, ...]  # other interfaces that share the PCI function's vectors
    vectors: Mapping[int, tuple[str, ...]]  # IRQ -> action names
    legacy: bool  # `vectors` is one INTx or platform IRQ

    def queue_count(self, direction: str) -> int:
        return self.rx_queues if direction == "rx" else self.tx_queues


@dataclass(frozen=True)
class _Vector:
    """An IRQ whose name is that of a queue vector."""

    irq: int
    number: int
    owner: str | None
    only: str | None  # the direction, unless it serves both
    pooled: bool


@dataclass(frozen=True)
class _Side:
    """The queues of one direction, and the vectors that serve it."""

    device: NamedDevice
    direction: str
    vectors: Sequence[_Vector]
    other_vectors: int  # how many serve the other direction alone

    @property
    def queues(self) -> range:
        return range(self.device.queue_count(self.direction))

    @property
    def span(self) -> int:
        """How many vectors there are. Truncated names repeat numbers; lost ones leave holes."""
        return max(len(self.vectors), 1 + max(vector.number for vector in self.vectors))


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
    vectors = [replace(vector, number=vector.number - first) for vector in vectors]

    mapping = {}
    for direction in _DIRECTIONS:
        serving = [vector for vector in vectors if vector.only in (None, direction)]
        if not serving:
            continue
        irqs = _irqs_by_number(serving)
        side = _Side(device, direction, serving, len(vectors) - len(serving))
        for queue, number in enumerate(_VECTOR_NUMBERS[driver.layout](side)):
            if number in irqs:
                mapping[direction, queue] = irqs[number]
    return mapping


def _actions(device: NamedDevice) -> Iterator[tuple[int, str]]:
    return ((irq, name) for irq, names in device.vectors.items() for name in names)


def _irq_of_all_queues(device: NamedDevice, driver: Driver) -> int | None:
    for irq, name in _actions(device):
        if driver.all_queues_name and re.fullmatch(driver.all_queues_name, name):
            return irq
        # A closed device's legacy line may carry other devices' handlers alone.
        if len(device.vectors) == 1 and _is_lone_handler(device, driver, name):
            return irq
    return None


def _is_lone_handler(device: NamedDevice, driver: Driver, name: str) -> bool:
    if driver.lone_name is None or name in device.siblings:
        return False
    if name in (device.name, device.bus_id, device.driver):
        return True
    # Nobody shares an MSI vector, so there a plain word is the interface's former name.
    if not device.legacy and name.isalnum():
        return True
    return re.fullmatch(driver.lone_name, name) is not None


def _queue_vectors(device: NamedDevice, driver: Driver) -> Iterator[_Vector]:
    patterns = [re.compile(pattern) for pattern in driver.queue_names]
    for irq, name in _actions(device):
        for pattern in patterns:
            if match := pattern.fullmatch(name):
                groups = match.groupdict()
                only = next((each for each in _DIRECTIONS if groups.get(each)), None)
                pooled = bool(groups.get("pooled"))
                yield _Vector(irq, int(groups["number"]), groups.get("owner"), only, pooled)
                break


def _own_vectors(device: NamedDevice, driver: Driver) -> list[_Vector]:
    """The queue vectors that are this interface's and not a sibling's."""
    by_owner: dict[str | None, list[_Vector]] = {}
    for vector in _queue_vectors(device, driver):
        owner = vector.owner
        if owner and driver is UNKNOWN_DRIVER:
            owner = owner.removeprefix(f"{device.driver}-")
        by_owner.setdefault(owner, []).append(vector)
    for owner in (None, device.name):
        if owner in by_owner:
            return by_owner[owner]

    # Renamed since it was opened: its vectors are those left once every sibling has its own.
    unclaimed = by_owner.keys() - device.siblings
    if len(unclaimed) != 1 or len(by_owner) != 1 + len(device.siblings):
        return []
    (former_name,) = unclaimed
    if driver is UNKNOWN_DRIVER and "-" in str(former_name):
        return []  # as likely a role, as in `eth0-ctrl-rx-0`
    return by_owner[former_name]


def _first_number(device: NamedDevice, driver: Driver, vectors: Sequence[_Vector]) -> int | None:
    """The number that the names count from; None if they can't be put in queue order."""
    if any(vector.pooled for vector in vectors):
        return 1
    numbers = {vector.number for vector in vectors}
    if 0 in numbers or not driver.may_count_from_one:
        return 0
    # These are MSI-X indexes. Ports with vectors of their own draw them in any order.
    has_rivals = bool(device.siblings) and any(vector.owner for vector in vectors)
    return 1 if numbers == set(range(1, len(numbers) + 1)) and not has_rivals else None


def _irqs_by_number(vectors: Sequence[_Vector]) -> dict[int, int]:
    """Drop a number that several IRQs carry: truncation turns 10 and 11 into 1."""
    irqs: dict[int, set[int]] = {}
    for vector in vectors:
        irqs.setdefault(vector.number, set()).add(vector.irq)
    return {number: found.pop() for number, found in irqs.items() if len(found) == 1}


# Each layout lists the vector numbers of queues 0, 1, ... for as long as they are certain.


def _direct(side: _Side) -> Sequence[int]:
    return side.queues


def _wrapped(queues: range, width: int, first: int = 0) -> Sequence[int]:
    return [first + queue % width for queue in queues]


def _round_robin(side: _Side) -> Sequence[int]:
    return _wrapped(side.queues, side.span)


def _runs(side: _Side) -> Sequence[int]:
    span = side.span
    length, longer_runs = divmod(len(side.queues), span)
    return [number for number in range(span) for _ in range(length + (number < longer_runs))]


def _halves(side: _Side) -> Sequence[int]:
    blocks = side.span
    if blocks != len(side.vectors) or blocks % 2:
        # Names are missing, so count the allocation: every vector but the management one.
        blocks = len(side.device.vectors) - 1
    half = blocks // 2
    if blocks < side.span or len(side.queues) > half:
        return ()
    return _wrapped(side.queues, half, first=half if side.direction == "rx" else 0)


def _one_counter(side: _Side) -> Sequence[int]:
    if side.vectors[0].only is None:
        return _combined_tx(side) if side.direction == "tx" else side.queues
    comes_first = any(vector.number == 0 for vector in side.vectors)
    first = 0 if comes_first else side.other_vectors
    if side.direction == "rx":
        return [first + queue for queue in side.queues]
    # TX queues can outnumber their vectors: bnxt's traffic classes, vmxnet3's shared vector.
    width = len(side.vectors)
    return _wrapped(side.queues, width, first) if len(side.queues) % width == 0 else ()


def _combined_tx(side: _Side) -> Sequence[int]:
    """bnxt's XDP rings take the vectors that RX has, and push the stack's TX rings past them."""
    rx, tx, span = side.device.rx_queues, side.device.tx_queues, side.span
    if span == rx + tx:
        return range(rx, span)
    if tx <= rx:
        return side.queues
    if span == rx:
        return _wrapped(side.queues, rx)
    # Older kernels give each traffic class its own vectors. With two, that looks like XDP.
    if span == 2 * rx:
        return _wrapped(side.queues, rx, first=rx) if tx > span else ()
    return side.queues if span == tx else ()


def _channels(side: _Side) -> Sequence[int]:
    # TX has a queue per channel and traffic class. Older kernels double RX for AF_XDP.
    channels = min(side.device.rx_queues, side.device.tx_queues)
    if channels and len(side.queues) % channels == 0:
        return _wrapped(side.queues, channels)
    return range(channels)


def _port_pool(side: _Side) -> Sequence[int]:
    ports = 1 + len(side.device.siblings)
    # With enough vectors to go round, each port takes the first that are free when it opens.
    may_be_dedicated = side.vectors[0].pooled and side.span >= ports * len(side.queues)
    return () if ports > 1 and may_be_dedicated else side.queues


def _arbitrary(side: _Side) -> Sequence[int]:
    if len(side.vectors) > 1 or side.device.siblings:
        return ()
    return [side.vectors[0].number] * len(side.queues)


def _exact(side: _Side) -> Sequence[int]:
    numbers = {vector.number for vector in side.vectors}
    is_exact = len(side.vectors) == len(side.queues) and numbers == set(side.queues)
    return side.queues if is_exact else ()


_VECTOR_NUMBERS: Mapping[Layout, Callable[[_Side], Sequence[int]]] = {
    Layout.DIRECT: _direct,
    Layout.ROUND_ROBIN: _round_robin,
    Layout.RUNS: _runs,
    Layout.HALVES: _halves,
    Layout.ONE_COUNTER: _one_counter,
    Layout.CHANNELS: _channels,
    Layout.PORT_POOL: _port_pool,
    Layout.ARBITRARY: _arbitrary,
    Layout.EXACT: _exact,
}
