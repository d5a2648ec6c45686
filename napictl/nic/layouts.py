"""The ways in which drivers deal queues out to vectors.

Each layout lists the vector numbers of queues 0, 1, ... for as long as they are certain.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple


class NamedDevice(NamedTuple):
    """What it takes to map a device's queues by the names of its IRQs."""

    driver: str | None
    name: str  # IRQ names may carry an older one
    bus_id: str | None
    rx_queues: int
    tx_queues: int
    siblings: tuple[str, ...]  # other interfaces that share the PCI function's vectors
    vectors: Mapping[int, tuple[str, ...]]  # IRQ -> action names
    legacy: bool  # `vectors` is one INTx or platform IRQ, or was found by name
    channels: Callable[[], Mapping[str, int]] = dict  # ethtool's counts, which wait for the driver

    def queue_count(self, direction: str) -> int:
        """Return the number of its "rx" or "tx" queues."""
        return self.rx_queues if direction == "rx" else self.tx_queues


class Vector(NamedTuple):
    """An IRQ whose name is that of a queue vector."""

    irq: int
    number: int
    owner: str | None
    only: str | None  # the direction, unless it serves both
    pooled: bool


class QueueSet(NamedTuple):
    """The queues of one direction, and the vectors that serve it."""

    device: NamedDevice
    direction: str
    vectors: Sequence[Vector]
    other_vectors: int  # how many serve the other direction alone

    @property
    def queues(self) -> range:
        """The queues' numbers."""
        return range(self.device.queue_count(self.direction))

    @property
    def span(self) -> int:
        """The number of vectors. Truncated names repeat numbers, and lost ones leave holes."""
        return max(len(self.vectors), 1 + max(vector.number for vector in self.vectors))


def direct(queue_set: QueueSet) -> Sequence[int]:
    """Give queue N vector N."""
    return queue_set.queues


def _wrapped(queues: range, width: int, first: int = 0) -> Sequence[int]:
    """Give the queues `width` vectors in turn, starting at `first`."""
    return [first + queue % width for queue in queues]


def round_robin(queue_set: QueueSet) -> Sequence[int]:
    """Give queue N vector N, modulo the number of vectors."""
    return _wrapped(queue_set.queues, queue_set.span)


def runs(queue_set: QueueSet) -> Sequence[int]:
    """Give each vector a run of neighbouring queues, the longer runs first."""
    span = queue_set.span
    length, longer_runs = divmod(len(queue_set.queues), span)
    return [number for number in range(span) for _ in range(length + (number < longer_runs))]


def halves(queue_set: QueueSet) -> Sequence[int]:
    """Give TX the lower half of the allocated vectors, and RX the upper half."""
    blocks = queue_set.span
    if blocks != len(queue_set.vectors) or blocks % 2:
        # Names are missing, so count the allocation: every vector but the management one.
        blocks = len(queue_set.device.vectors) - 1
    half = blocks // 2
    if blocks < queue_set.span or len(queue_set.queues) > half:
        return ()
    return _wrapped(queue_set.queues, half, first=half if queue_set.direction == "rx" else 0)


def one_counter(queue_set: QueueSet) -> Sequence[int]:
    """Map separate RX and TX vectors that are numbered in one sequence."""
    if queue_set.vectors[0].only is None:
        return _combined_tx(queue_set) if queue_set.direction == "tx" else queue_set.queues
    comes_first = any(vector.number == 0 for vector in queue_set.vectors)
    first = 0 if comes_first else queue_set.other_vectors
    if queue_set.direction == "rx":
        return [first + queue for queue in queue_set.queues]
    # TX queues can outnumber their vectors: bnxt's traffic classes, vmxnet3's shared vector.
    width = len(queue_set.vectors)
    return _wrapped(queue_set.queues, width, first) if len(queue_set.queues) % width == 0 else ()


def _combined_tx(queue_set: QueueSet) -> Sequence[int]:
    """Map TX queues to vectors whose names say that they serve both directions.

    XDP rings take the vectors that RX has, and push the stack's TX rings past them.
    """
    rx, tx, span = queue_set.device.rx_queues, queue_set.device.tx_queues, queue_set.span
    if span == rx + tx:
        return range(rx, span)
    if tx <= rx:
        return queue_set.queues
    if span == rx:
        return _wrapped(queue_set.queues, rx)
    # Older kernels give each traffic class its own vectors. With two, that looks like XDP.
    if span == 2 * rx:
        return _wrapped(queue_set.queues, rx, first=rx) if tx > span else ()
    return queue_set.queues if span == tx else ()


def channels(queue_set: QueueSet) -> Sequence[int]:
    """Give vector N the queues of channel N, which has one of each traffic class."""
    # TX has a queue per channel and traffic class. Older kernels double RX for AF_XDP.
    channels = min(queue_set.device.rx_queues, queue_set.device.tx_queues)
    if queue_set.span < channels:  # a multi-PF interface deals its channels out over its functions
        return ()
    if channels and len(queue_set.queues) % channels == 0:
        return _wrapped(queue_set.queues, channels)
    return range(channels)


def classes(queue_set: QueueSet) -> Sequence[int]:
    """Give each vector an RX queue, and a TX queue of each traffic class.

    FCoE's queues come last, and get none.
    """
    if queue_set.direction == "rx":
        return queue_set.queues
    fcoe = queue_set.device.rx_queues - queue_set.span
    queues = range(len(queue_set.queues) - fcoe)
    return (
        _wrapped(queues, queue_set.span)
        if fcoe in (0, 1) and len(queues) % queue_set.span == 0
        else ()
    )


def rx_first(queue_set: QueueSet) -> Sequence[int]:
    """Map vectors that come as RX-only, then combined, then TX-only.

    Each traffic class repeats those with TX.
    """
    if queue_set.direction == "rx":
        return queue_set.queues
    counts = queue_set.device.channels()
    first = counts.get("rx-count", 0)
    width = queue_set.span - first
    is_settled = width > 0 and (counts or queue_set.span == queue_set.device.rx_queues)
    return (
        _wrapped(queue_set.queues, width, first)
        if is_settled and not len(queue_set.queues) % width
        else ()
    )


def from_one(queue_set: QueueSet) -> Sequence[int]:
    """Give queue N vector N + 1, but a single TX queue vector 0."""
    if queue_set.direction == "tx" and len(queue_set.queues) == 1:
        return [0]
    return [queue + 1 for queue in queue_set.queues]


def even(queue_set: QueueSet) -> Sequence[int]:
    """Map as `round_robin` does, for names that count in twos."""
    numbers = [vector.number for vector in queue_set.vectors]
    if any(number % 2 for number in numbers):
        return ()
    return [2 * number for number in _wrapped(queue_set.queues, max(numbers) // 2 + 1)]


def tx_on_last(queue_set: QueueSet) -> Sequence[int]:
    """Map as `direct` does, but let a single TX queue share the last RX vector."""
    shared = [vector.number for vector in queue_set.vectors if vector.only is None]
    return shared if shared and queue_set.direction == "tx" else queue_set.queues


def frontend(queue_set: QueueSet) -> Sequence[int]:
    """Map as `direct` does, but only in a Xen guest.

    The backend has the same name, and the guest's RX and TX.
    """
    return queue_set.queues if re.fullmatch("vif-[0-9]+", queue_set.device.bus_id or "") else ()


def port_pool(queue_set: QueueSet) -> Sequence[int]:
    """Give queue N vector N, unless each port may have taken whichever vectors were free."""
    ports = 1 + len(queue_set.device.siblings)
    # With enough vectors to go round, each port takes the first that are free when it opens.
    may_be_dedicated = queue_set.vectors[0].pooled and queue_set.span >= ports * len(
        queue_set.queues
    )
    return () if ports > 1 and may_be_dedicated else queue_set.queues


def arbitrary(queue_set: QueueSet) -> Sequence[int]:
    """Map only a single vector, as the numbers say nothing about the queues."""
    if len(queue_set.vectors) > 1 or queue_set.device.siblings:
        return ()
    return [queue_set.vectors[0].number] * len(queue_set.queues)


def exact(queue_set: QueueSet) -> Sequence[int]:
    """Map as `direct` does, but only with exactly one vector for each queue."""
    numbers = {vector.number for vector in queue_set.vectors}
    is_exact = len(queue_set.vectors) == len(queue_set.queues) and numbers == set(queue_set.queues)
    return queue_set.queues if is_exact else ()
