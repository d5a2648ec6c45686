"""The daemon's measurement of the suspended queues, for its guard and for `metrics`."""

import math
from collections.abc import Sequence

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


class SuspendedQueues:
    """The queues that can be suspended, and their polls. Times are monotonic, in seconds."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._meter = WaitMeter(host)
        self._begin((), -math.inf)

    def _begin(self, devices: Sequence[Device], now: float) -> None:
        self._watch = StarvationWatch(self._host, devices)
        self._earlier: dict[int, Polls] = {}  # in the period before the present one
        self._present = {napi.id: Polls() for napi in suspendable(devices)}
        self._earlier_began = self._present_began = self._looked = now

    @property
    def refusal(self) -> Failure | None:
        """Why they are not being measured, although there are some."""
        return self._meter.refusal

    def follow(self, devices: Sequence[Device], now: float) -> None:
        """Measure these devices' queues from now on. If none has changed, nothing is forgotten."""
        if self._meter.follow(suspendable(devices)):
            self._begin(() if self.refusal else devices, now)

    def next_look(self) -> float:
        """Return when `look` is due."""
        return self._looked + LOOK_NS / SECOND if self._present else math.inf

    def look(self, now: float) -> list[Starvation]:
        """Read the polls since the previous look, and list the queues that are starved."""
        polls = self._meter.read()
        self._watch.add(polls, round((now - self._looked) * SECOND))
        if now - self._present_began >= _PERIOD_S:
            self._earlier, self._earlier_began = self._present, self._present_began
            self._present, self._present_began = polls, self._looked
        else:
            self._present = {napi: own.then(polls[napi]) for napi, own in self._present.items()}
        self._looked = now
        return self._watch.starvations()

    def forget(self, starvation: Starvation) -> None:
        """Judge a queue afresh, as the cause of its starvation has been dealt with."""
        self._watch.forget(starvation.napi)

    def figures(self) -> dict[int, Waits]:
        """Return each queue's figures for the last minute or two, by NAPI id."""
        if self._looked == self._earlier_began:
            return {}
        length_ns = round((self._looked - self._earlier_began) * SECOND)
        return {
            napi: waits_of(self._earlier.get(napi, Polls()).then(own), length_ns)
            for napi, own in self._present.items()
        }

    def close(self) -> None:
        self._meter.close()
