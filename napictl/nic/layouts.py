"""How drivers deal queues out. Each layout lists the vector numbers of queues 0, 1, ... for as
long as they are certain."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple


class NamedDevice(NamedTuple):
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
        return self.rx_queues if direction == "rx" else self.tx_queues


class Vector(NamedTuple):
    """An IRQ whose name is that of a queue vector."""

    irq: int
    number: int
    owner: str | None
    only: str | None  # the direction, unless it serves both
    pooled: bool


class Side(NamedTuple):
    """The queues of one direction, and the vectors that serve it."""

    device: NamedDevice
    direction: str
    vectors: Sequence[Vector]
    other_vectors: int  # how many serve the other direction alone

    @property
    def queues(self) -> range:
        return range(self.device.queue_count(self.direction))

    @property
    def span(self) -> int:
        """How many vectors there are. Truncated names repeat numbers; lost ones leave holes."""
        return max(len(self.vectors), 1 + max(vector.number for vector in self.vectors))


def direct(side: Side) -> Sequence[int]:
    """Queue N has vector N."""
    return side.queues


def _wrapped(queues: range, width: int, first: int = 0) -> Sequence[int]:
    return [first + queue % width for queue in queues]


def round_robin(side: Side) -> Sequence[int]:
    """With too few vectors, queue N has vector N modulo their count."""
    return _wrapped(side.queues, side.span)


def runs(side: Side) -> Sequence[int]:
    """With too few vectors, each has a run of queues, the longer runs first."""
    span = side.span
    length, longer_runs = divmod(len(side.queues), span)
    return [number for number in range(span) for _ in range(length + (number < longer_runs))]


def halves(side: Side) -> Sequence[int]:
    """The lower half of the allocated vectors is TX, the upper half RX."""
    blocks = side.span
    if blocks != len(side.vectors) or blocks % 2:
        # Names are missing, so count the allocation: every vector but the management one.
        blocks = len(side.device.vectors) - 1
    half = blocks // 2
    if blocks < side.span or len(side.queues) > half:
        return ()
    return _wrapped(side.queues, half, first=half if side.direction == "rx" else 0)


def one_counter(side: Side) -> Sequence[int]:
    """Split RX and TX vectors are numbered in one sequence."""
    if side.vectors[0].only is None:
        return _combined_tx(side) if side.direction == "tx" else side.queues
    comes_first = any(vector.number == 0 for vector in side.vectors)
    first = 0 if comes_first else side.other_vectors
    if side.direction == "rx":
        return [first + queue for queue in side.queues]
    # TX queues can outnumber their vectors: bnxt's traffic classes, vmxnet3's shared vector.
    width = len(side.vectors)
    return _wrapped(side.queues, width, first) if len(side.queues) % width == 0 else ()


def _combined_tx(side: Side) -> Sequence[int]:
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


def channels(side: Side) -> Sequence[int]:
    """Vector N is channel N, which has one queue of each traffic class."""
    # TX has a queue per channel and traffic class. Older kernels double RX for AF_XDP.
    channels = min(side.device.rx_queues, side.device.tx_queues)
    if side.span < channels:  # a multi-PF interface deals its channels out over its functions
        return ()
    if channels and len(side.queues) % channels == 0:
        return _wrapped(side.queues, channels)
    return range(channels)


def classes(side: Side) -> Sequence[int]:
    """Each vector has an RX queue and a TX queue of each class. FCoE's come last, with none."""
    if side.direction == "rx":
        return side.queues
    fcoe = side.device.rx_queues - side.span
    queues = range(len(side.queues) - fcoe)
    return _wrapped(queues, side.span) if fcoe in (0, 1) and len(queues) % side.span == 0 else ()


def rx_first(side: Side) -> Sequence[int]:
    """RX-only vectors, then combined, then TX-only ones. Each class repeats those with TX."""
    if side.direction == "rx":
        return side.queues
    counts = side.device.channels()
    first = counts.get("rx-count", 0)
    width = side.span - first
    is_settled = width > 0 and (counts or side.span == side.device.rx_queues)
    return (
        _wrapped(side.queues, width, first) if is_settled and not len(side.queues) % width else ()
    )


def from_one(side: Side) -> Sequence[int]:
    """Queue N has vector N + 1, but a single TX queue has vector 0."""
    if side.direction == "tx" and len(side.queues) == 1:
        return [0]
    return [queue + 1 for queue in side.queues]


def even(side: Side) -> Sequence[int]:
    """As `round_robin`, but the names count in twos."""
    numbers = [vector.number for vector in side.vectors]
    if any(number % 2 for number in numbers):
        return ()
    return [2 * number for number in _wrapped(side.queues, max(numbers) // 2 + 1)]


def tx_on_last(side: Side) -> Sequence[int]:
    """As `direct`, but a single TX queue may share the last RX vector."""
    shared = [vector.number for vector in side.vectors if vector.only is None]
    return shared if shared and side.direction == "tx" else side.queues


def frontend(side: Side) -> Sequence[int]:
    """As `direct`, in a Xen guest. The backend has the same name, and the guest's RX and TX."""
    return side.queues if re.fullmatch("vif-[0-9]+", side.device.bus_id or "") else ()


def port_pool(side: Side) -> Sequence[int]:
    """Ports either share vector N or take whichever vectors are free."""
    ports = 1 + len(side.device.siblings)
    # With enough vectors to go round, each port takes the first that are free when it opens.
    may_be_dedicated = side.vectors[0].pooled and side.span >= ports * len(side.queues)
    return () if ports > 1 and may_be_dedicated else side.queues


def arbitrary(side: Side) -> Sequence[int]:
    """The number says nothing about the queue."""
    if len(side.vectors) > 1 or side.device.siblings:
        return ()
    return [side.vectors[0].number] * len(side.queues)


def exact(side: Side) -> Sequence[int]:
    """As `direct`, but trusted only with exactly one vector for each queue."""
    numbers = {vector.number for vector in side.vectors}
    is_exact = len(side.vectors) == len(side.queues) and numbers == set(side.queues)
    return side.queues if is_exact else ()
