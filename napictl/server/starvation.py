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

    def __init__(self, rx: RxNapi) -> None:
        self.rx, self.late_ns = rx, late_ns(rx.napi)
        self.open = _Slice(Polls(), 0)
        self.slices: deque[_Slice] = deque(maxlen=_SLICES)
        self.starved: list[_Slice] = []  # among those

    def add(self, host: Host, polls: Polls, length_ns: int) -> None:
        if self.open.length_ns:
            polls, length_ns = self.open.polls.then(polls), self.open.length_ns + length_ns
        latest = _Slice(polls, length_ns)
        if length_ns < self.late_ns and not polls.is_held:
            self.open = latest
            return
        self.open = _Slice(Polls(), 0)
        if is_starved := latest.is_starved:
            latest = latest._replace(usage=polls.suspender and usage(host, *polls.suspender))
        if is_starved or latest.suspensions:
            self.slices.append(latest)
            if is_starved or self.starved:
                self.starved = [each for each in self.slices if each.is_starved]


class StarvationWatch:
    """Judges the polls of the NAPIs that can be suspended, look by look."""

    def __init__(self, host: Host, devices: Sequence[Device]) -> None:
        self._host = host
        self._queues = {
            napi.id: _Queue(RxNapi(device, napi))
            for device in devices
            for napi in device.napis
            if napi.suspends
        }

    def add(self, polls: Mapping[int, Polls], length_ns: int) -> None:
        """Take in the polls since the previous look, by NAPI id."""
        for napi, queue in self._queues.items():
            queue.add(self._host, polls.get(napi, Polls()), length_ns)

    def starvations(self) -> list[Starvation]:
        """List the queues that are starved, and still were in their latest slice."""
        return [
            _described(queue)
            for queue in self._queues.values()
            if len(queue.starved) >= _STARVED_SLICES and queue.slices[-1].is_starved
        ]

    def undecided(self) -> list[RxNapi]:
        """List the queues that may be starved, and need more looks to tell."""
        return [
            queue.rx
            for queue in self._queues.values()
            if len(queue.starved) < _STARVED_SLICES
            and (2 * len(queue.starved) > len(queue.slices) or _has_waited(queue.open.polls))
        ]

    def forget(self, napi: int) -> None:
        """Drop the evidence against a queue, as its cause has been dealt with."""
        self._queues[napi] = _Queue(self._queues[napi].rx)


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
