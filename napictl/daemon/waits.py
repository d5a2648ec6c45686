"""The daemon's measurement of the suspended queues, for its guard and for `metrics`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from napictl.core.errors import Failure
from napictl.core.model import Device
from napictl.core.polls import Polls, Waits, waits_of
from napictl.core.units import SECOND
from napictl.host.base import Host
from napictl.monitor.waits import WaitMeter
from napictl.server.model import Starvation
from napictl.server.starvation import LOOK_NS, StarvationWatch, suspendable

# The figures cover between one and two of these, so that a scrape each minute misses no wait.
_PERIOD_S = 60
# Between two readings of every queue: so long for each queue, within these limits.
_READING_S, _LEAST_READING_S, _MOST_READING_S = 0.1, 1, 5


class Look(NamedTuple):
    """What one look at the suspended queues has shown."""

    starvations: Sequence[Starvation]
    figures: dict[int, Waits] | None  # for the last minute or two by NAPI id, if all were read


class SuspendedQueues:
    """The queues that can be suspended, and their polls. Times are monotonic, in seconds."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._meter = WaitMeter(host)
        self._begin((), 0)

    def _begin(self, devices: Sequence[Device], now: float) -> None:
        self._watch = StarvationWatch(self._host, devices, round(now * SECOND))
        self._present = {napi.id: Polls() for napi in suspendable(devices)}
        self._earlier = dict(self._present)  # in the period before the present one
        self._earlier_began = self._present_began = self._looked = now
        self._reading_due = now + _LEAST_READING_S

    @property
    def refusal(self) -> Failure | None:
        """Why they are not being measured, although there are some."""
        return self._meter.refusal

    def follow(self, devices: Sequence[Device], now: float) -> None:
        """Measure these devices' queues from now on. If none has changed, nothing is forgotten."""
        if self._meter.follow(suspendable(devices)):
            self._begin(() if self.refusal else devices, now)

    def next_look(self, is_guarding: bool) -> float:
        """Return when `look` is due. For the figures alone, that is much later."""
        if not self._present:
            return math.inf
        return self._looked + LOOK_NS / SECOND if is_guarding else self._reading_due

    def look(self, now: float) -> Look:
        """Read the queues that may be starved, and now and then all of them."""
        self._looked, reads_all = now, now >= self._reading_due
        polls = self._meter.read() if reads_all else self._meter.read_late(self._watch.suspects)
        self._watch.add(polls, round(now * SECOND))
        self._present |= {napi: self._present[napi].then(own) for napi, own in polls.items()}
        return Look(self._watch.starvations(), self._figures(now) if reads_all else None)

    def _figures(self, now: float) -> dict[int, Waits]:
        pause = len(self._present) * _READING_S
        self._reading_due = now + min(max(pause, _LEAST_READING_S), _MOST_READING_S)
        length_ns = round((now - self._earlier_began) * SECOND)
        figures = {
            napi: waits_of(self._earlier[napi].then(own), length_ns)
            for napi, own in self._present.items()
        }
        if now - self._present_began >= _PERIOD_S:
            self._earlier, self._earlier_began = self._present, self._present_began
            self._present, self._present_began = dict.fromkeys(figures, Polls()), now
        return figures

    def forget(self, starvation: Starvation) -> None:
        """Judge a queue afresh, as the cause of its starvation has been dealt with."""
        self._watch.forget(starvation.napi)

    def close(self) -> None:
        self._meter.close()
