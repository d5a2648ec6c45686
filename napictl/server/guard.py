"""The daemon's guard: it takes suspension off an app that starves a queue, and tries again later.

It turns prefer-busy-poll off, which leaves the queues their deferral and other apps their
suspension. Times are seconds on the monotonic clock.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from napictl.core.changes import AppValues
from napictl.core.errors import Failure
from napictl.core.model import App, Epoll, Subject
from napictl.core.polling import PREFER
from napictl.core.trips import Trip
from napictl.discover.survey import Survey
from napictl.host.base import Host
from napictl.server.kinds.guard import guarded_keys
from napictl.server.waits.detector import Detector
from napictl.server.waits.starvation import Starvation
from napictl.server.waits.suspension import Program

__all__ = ["Guard", "guarded_keys"]

POLL_S = 1.0
FIRST_PAUSE_S, LONGEST_PAUSE_S = 30, 3600
_FORGIVEN_AFTER_S = 600  # of suspension without harm, the pause is short again
_DEVICES_STALE_S = 60

_CAUSES = {
    "never-polls": "events from elsewhere, such as loopback clients, kept it from polling",
    "spins": "it does not poll, as it waits with a timeout of 0 or other events keep it busy",
    "abandons": "several queues feed one of its workers, which polls only the latest",
}


@dataclass
class _Pause:
    trip: Trip
    length_s: int
    until: float
    pids: frozenset[int]
    begun: bool = False  # whether a round has turned it off


class Guard:
    def __init__(self, host: Host) -> None:
        self.count = 0
        self._host = host
        self._pauses: dict[str, _Pause] = {}  # also past ones, until they are forgiven
        self._programs: dict[str, Program] = {}
        self._detector: Detector | None = None
        self._made = self._polled = -math.inf

    def trips(self, now: float) -> list[Trip]:
        return [pause.trip for pause in self._pauses.values() if now < pause.until]

    def next_retry(self, now: float) -> float:
        return min((p.until for p in self._pauses.values() if now < p.until), default=math.inf)

    def next_poll(self) -> float:
        return self._polled + POLL_S if self._programs else math.inf

    def review(self, wanted: AppValues, commanded: bool, now: float) -> None:
        """Before a round: end the pauses that a restart or a command has overtaken."""
        for key, pause in list(self._pauses.items()):
            if key not in guarded_keys(wanted) or now > pause.until + _FORGIVEN_AFTER_S:
                del self._pauses[key]
            elif now < pause.until and self._is_overtaken(key, pause, commanded):
                pause.until = now

    def _is_overtaken(self, key: str, pause: _Pause, commanded: bool) -> bool:
        try:
            epolls = [e for e in Survey(self._host).app(key).epolls if _pids([e]) & pause.pids]
        except Failure:
            return False
        on_again = pause.begun and any(epoll.values[PREFER.name] == "on" for epoll in epolls)
        return not epolls or (commanded and on_again)

    def watch(
        self, wanted: AppValues, subjects: Mapping[str, Subject], changed: bool, now: float
    ) -> None:
        """After a round: the apps to watch from now on. `changed` if it may have set a device."""
        for pause in self._pauses.values():
            pause.begun = True
        paused = {trip.key for trip in self.trips(now)}
        apps = (subjects.get(key) for key in guarded_keys(wanted) if key not in paused)
        programs = {
            app.key: Program(app.key, app.name, tuple(sorted(_pids(app.epolls))))
            for app in apps
            if isinstance(app, App) and app.epolls
        }
        if changed or programs != self._programs or now > self._made + _DEVICES_STALE_S:
            self._programs, self._detector = programs, None

    def poll(self, now: float) -> bool:
        """Returns whether it has tripped, so that a round is due."""
        self._polled = now
        if self._detector is None:
            devices = Survey(self._host).receiving().devices
            self._detector = Detector(self._host, list(self._programs.values()), devices)
            self._made = now
        found = self._detector.poll()
        # Of several that fit the same evidence, one at a time, as the others may be healthy.
        culprits = [s for s in found if s.certain] or sorted(found, key=lambda s: -s.share)[:1]
        for starvation in culprits:
            self._trip(starvation, now)
        return bool(culprits)

    def _trip(self, starvation: Starvation, now: float) -> None:
        key, name, pids = self._programs.pop(starvation.program)
        last = self._pauses.get(key)
        length_s = min(last.length_s * 2, LONGEST_PAUSE_S) if last else FIRST_PAUSE_S
        place = starvation.device or "a NIC"
        if starvation.queue is not None:
            place = f"RX queue {starvation.queue} of {place}"
        message = (
            f"the guard has taken IRQ suspension off {name}, leaving plain deferral, because it "
            f"starved {place}: {_CAUSES[starvation.cause]}; it tries again after {length_s}s"
        )
        trip = Trip(key, name, starvation.cause, message)
        self._pauses[key] = _Pause(trip, length_s, now + length_s, frozenset(pids))
        self._detector = None
        self.count += 1


def _pids(epolls: Iterable[Epoll]) -> set[int]:
    return {holder.pid for epoll in epolls for holder in epoll.holders}
