"""Which queues are starved: their packets keep waiting for about the suspend timeout, or longer.

A queue's time is cut into slices, of which only those count in which it was suspended. So a light
load takes longer to judge, but hides nothing. One pause of a server spoils one slice.
"""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from napictl.core.model import Device, Napi
from napictl.core.polls import Polls, Task, together
from napictl.core.units import MS
from napictl.host.base import Host
from napictl.monitor.waits import late_ns
from napictl.server.model import RxNapi, Starvation
from napictl.server.threads import Usage, usage

LOOK_NS = 200 * MS  # between two readings of the polls
_SLICES, _STARVED_SLICES = 8, 4  # a queue is starved if it was in so many of its last so many
_STARVED_SHARE = 0.15  # of a slice's time; or else, of the times that it was suspended:
_STARVED_ODDS = 1 / 3


class _Slice(NamedTuple):
    """One queue's polls over at least a look, and long enough for a wait to be late."""

    polls: Polls
    length_ns: int
    usage: Usage | None = None  # of the suspender, at the end of a starved slice

    @property
    def suspensions(self) -> int:
        """About how often the queue was suspended: a busy poll or a restart ends each time."""
        return self.polls.busy_polls + self.polls.timer_restarts

    @property
    def is_starved(self) -> bool:
        polls = self.polls
        is_long = polls.late_ns >= _STARVED_SHARE * self.length_ns
        is_usual = polls.late_waits >= max(_STARVED_ODDS * self.suspensions, 1)
        return polls.is_held or is_long or is_usual


class _Queue:
    """What is known of one NAPI that can be suspended."""

    def __init__(self, rx: RxNapi, now_ns: int) -> None:
        self.rx, self.late_ns = rx, late_ns(rx.napi)
        self.open: Polls | None = None  # those of a slice that is still too short
        self.slices: deque[_Slice] = deque(maxlen=_SLICES)  # from the first starved one on
        self._began = now_ns

    @property
    def starved(self) -> list[_Slice]:
        return [each for each in self.slices if each.is_starved]

    @property
    def is_starved(self) -> bool:
        """True if it was in enough of its slices, and still was in the latest."""
        return len(self.starved) >= _STARVED_SLICES and self.slices[-1].is_starved

    def add(self, host: Host, polls: Polls, now_ns: int) -> None:
        latest = _Slice(self.open.then(polls) if self.open else polls, now_ns - self._began)
        if latest.length_ns < self.late_ns and not polls.is_held:
            self.open = latest.polls
            return
        self.open, self._began = None, now_ns
        if latest.is_starved:
            used = polls.suspender and usage(host, *polls.suspender)
            self.slices.append(latest._replace(usage=used))
        elif self.slices and latest.suspensions:
            self.slices.append(latest)
            if not self.starved:
                self.slices.clear()


class StarvationWatch:
    """Judges the polls of the NAPIs that can be suspended. Times are on the monotonic clock."""

    def __init__(self, host: Host, devices: Sequence[Device], now_ns: int) -> None:
        self._host = host
        self._queues = {
            napi.id: _Queue(RxNapi(device, napi), now_ns)
            for device in devices
            for napi in device.napis
            if napi.suspends
        }
        self.suspects: set[int] = set()  # to be read at every look; others only after a late wait

    def add(self, polls: Mapping[int, Polls], now_ns: int) -> None:
        """Take in what these NAPIs have done since they were last read."""
        for napi in polls.keys() & self._queues.keys():
            queue = self._queues[napi]
            queue.add(self._host, polls[napi], now_ns)
            if queue.slices or (queue.open and _has_waited(queue.open)):
                self.suspects.add(napi)
            else:
                self.suspects.discard(napi)

    def starvations(self) -> list[Starvation]:
        """List the queues that are starved."""
        return [_described(queue) for queue in self._suspected() if queue.is_starved]

    def undecided(self) -> list[RxNapi]:
        """List the other queues against which most of the evidence is, however little yet."""
        return [
            queue.rx
            for queue in self._suspected()
            if not queue.is_starved
            and (not queue.slices or 2 * len(queue.starved) > len(queue.slices))
        ]

    def _suspected(self) -> list[_Queue]:
        return [self._queues[napi] for napi in sorted(self.suspects)]

    def forget(self, napi: int) -> None:
        """Drop the evidence against a queue, as its cause has been dealt with."""
        self._queues[napi].slices.clear()


def suspendable(devices: Sequence[Device]) -> list[Napi]:
    """List the NAPIs whose IRQs a program can suspend."""
    return [napi for device in devices for napi in device.napis if napi.suspends]


def _has_waited(polls: Polls) -> bool:
    return bool(polls.late_waits) or polls.ongoing_ns > LOOK_NS / 2


def _described(queue: _Queue) -> Starvation:
    starved = queue.starved
    polls = together(each.polls for each in starved)
    suspender: Task | None = Counter(s.polls.suspender for s in starved).most_common(1)[0][0]
    usages = [s.usage for s in starved if s.usage and s.polls.suspender == suspender]
    timeouts = polls.late_ns / queue.late_ns / (polls.late_waits or 1)
    return Starvation(
        queue.rx.device.name,
        next(iter(queue.rx.queues), None),
        queue.rx.napi.id,
        suspender,
        longest_ns=max(polls.longest_ns, polls.ongoing_ns),
        is_held=timeouts > 2 or 2 * sum(each.polls.is_held for each in starved) >= len(starved),
        spins=polls.busy_polls < polls.late_waits and _spun(usages, polls.late_waits),
    )


def _spun(usages: Sequence[Usage], waits: int) -> bool:
    """True if a thread made system calls without rest: it neither slept, nor only computed."""
    if not usages:
        return False
    user, system, sleeps = (last - first for first, last in zip(usages[0], usages[-1], strict=True))
    return 2 * sleeps < waits and 10 * system > user + system
