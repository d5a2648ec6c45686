"""What a NAPI's polls show of how long its packets waited.

A *wait* is the time for which a NAPI went unpolled with its IRQ masked. The packets of the poll
that ends it can have waited that long, and no longer. With the IRQ unmasked, they wait for 0.
"""

import sys
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from operator import add
from typing import NamedTuple

from napictl.core.units import SECOND

# The histogram of waits counts in units of 1024 ns, with eight buckets for each doubling.
UNIT_BITS, STEPS, BUCKETS = 10, 8, 192


class WatchedNapi(NamedTuple):
    """A NAPI to measure, with what the measurement must know of its settings."""

    id: int
    defers: bool
    late_ns: int  # from this length on, a wait has run into the suspend timeout; 0 without one


class Task(NamedTuple):
    """A thread, with its process."""

    pid: int
    thread: int


class Polls(NamedTuple):
    """What one NAPI did over some time. Those up to `histogram` are sums."""

    packets: int = 0  # as its polls reported them
    busy_packets: int = 0
    busy_polls: int = 0
    empty_polls: int = 0  # other than busy ones
    polls_with_packets: int = 0  # busy or not
    timer_polls: int = 0  # only if they were counted
    timer_restarts: int = 0  # with no poll since the start before, as when it is suspended
    unmaskings: int = 0  # polls after which the driver was to unmask the IRQ
    waited_ns: int = 0  # each packet's wait, added up
    late_waits: int = 0  # those that ended with packets
    late_ns: int = 0  # their total length
    # The packets in each bucket, as one number with 64 bits for each, which adds up in one step.
    histogram: int = 0
    longest_ns: int = 0  # of the waits that ended with packets
    ongoing_ns: int = 0  # the wait that had not ended
    is_held: bool = False  # that one is late, and its timer was started again meanwhile
    suspender: Task | None = None  # who began the latest late wait, if known

    def then(self, later: "Polls") -> "Polls":
        """Add the polls of the time that follows."""
        longest = max(self.longest_ns, later.longest_ns)
        return Polls._make((*map(add, self[:SUMS], later), longest, *later[SUMS + 1 :]))


SUMS = Polls._fields.index("histogram") + 1


class Waits(NamedTuple):
    """The figures of some NAPIs over some time. Those of packets are None without any."""

    mean_wait_ns: int | None
    p99_wait_ns: int | None  # rounded up, by at most an eighth
    longest_wait_ns: int  # the ongoing one included
    ongoing_wait_ns: int
    busy_polled_share: float | None
    empty_polls_per_second: float


def together(several: Iterable[Polls]) -> Polls:
    """Add up the polls of several NAPIs over the same time."""
    total, ongoing = Polls(), 0
    for polls in several:
        total, ongoing = total.then(polls), max(ongoing, polls.ongoing_ns)
    return total._replace(ongoing_ns=ongoing)


def waits_of(polls: Polls, duration_ns: int) -> Waits:
    """Work out the figures of polls that took this long."""
    packets = polls.packets
    return Waits(
        polls.waited_ns // packets if packets else None,
        min(_percentile(polls.histogram, 99), polls.longest_ns) if packets else None,
        max(polls.longest_ns, polls.ongoing_ns),
        polls.ongoing_ns,
        min(polls.busy_packets / packets, 1.0) if packets else None,
        polls.empty_polls * SECOND / duration_ns,
    )


def _percentile(histogram: int, percent: int) -> int:
    """Return the end of the bucket up to which so many of the packets lie; 0 for the first."""
    counts = memoryview(histogram.to_bytes(8 * BUCKETS, sys.byteorder)).cast("Q")
    up_to = list(accumulate(counts))
    bucket = bisect_left(up_to, up_to[-1] * percent / 100)
    doublings = max(bucket // STEPS - 1, 0)
    return (bucket - STEPS * doublings + 1) << (doublings + UNIT_BITS) if bucket else 0
