"""The daemon's guard: it takes suspension off an app that starves a queue, and tries again later.

It turns prefer-busy-poll off, which leaves the queues their deferral and other apps their
suspension. Times are seconds on the monotonic clock.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from napictl.core.changes import AppValues
from napictl.core.errors import Failure
from napictl.core.keys import AppKey, SubjectKey
from napictl.core.model import App, Device, Subject
from napictl.core.trips import Trip
from napictl.host.base import Host
from napictl.nic.survey import DeviceSurvey
from napictl.server.apps import read_app
from napictl.server.harm import assess
from napictl.server.kinds.guard import guarded_keys
from napictl.server.measure import WaitWatch, surroundings
from napictl.server.model import Observation, Starvation
from napictl.server.sampling import sampling

POLL_S = 1.0
FIRST_PAUSE_S, LONGEST_PAUSE_S = 30, 3600
_FORGIVEN_AFTER_S = 600  # of suspension without harm, the pause is short again
_DEVICES_STALE_S = 60
_LONGEST_RESPITE_S = 30  # between two samples of packets that acquit every suspect
_CAUSES = {
    "never-polls": "events from elsewhere, such as loopback clients, kept it from polling",
    "spins": "it does not poll, as it waits with a timeout of 0 or other events keep it busy",
    "abandons": "several queues feed one of its workers, which polls only the latest",
}


@dataclass
class _Pause:
    """A time for which one app is without suspension."""

    trip: Trip
    length_s: int
    until: float
    pids: frozenset[int]
    begun: bool = False  # whether a round has turned it off


class Guard:
    """The daemon calls `review` before each round, `watch` after it, and `poll` in between."""

    def __init__(self, host: Host) -> None:
        self.count = 0  # of trips
        self._host = host
        self._pauses: dict[AppKey, _Pause] = {}  # also past ones, until they are forgiven
        self._watched: dict[AppKey, frozenset[int]] = {}  # the PIDs of each
        self._waits: WaitWatch | None = None
        self._made = self._polled = self._judged = -math.inf
        self._respite_s = 0.0

    @staticmethod
    def is_needed(wanted: AppValues) -> bool:
        """True if some app is to be guarded."""
        return bool(guarded_keys(wanted))

    def trips(self, now: float) -> list[Trip]:
        """List the apps that must be without suspension now."""
        return [pause.trip for pause in self._pauses.values() if now < pause.until]

    def next_retry(self, now: float) -> float:
        """Return when the next pause ends."""
        return min((p.until for p in self._pauses.values() if now < p.until), default=math.inf)

    def next_poll(self) -> float:
        """Return when `poll` is due."""
        return self._polled + POLL_S if self._watched else math.inf

    def review(self, wanted: AppValues, commanded: bool, now: float) -> None:
        """End the pauses of apps that have restarted, or that a command has turned on again."""
        for key, pause in list(self._pauses.items()):
            if key not in guarded_keys(wanted) or now > pause.until + _FORGIVEN_AFTER_S:
                del self._pauses[key]
            elif now < pause.until and self._is_overtaken(key, pause, commanded):
                pause.until = now

    def _is_overtaken(self, key: AppKey, pause: _Pause, commanded: bool) -> bool:
        try:
            app = read_app(self._host, key)
        except Failure:
            return False
        epolls = [e for e in app.epolls if any(h.pid in pause.pids for h in e.holders)]
        return not epolls or (commanded and pause.begun and any(e.prefers for e in epolls))

    def watch(
        self,
        wanted: AppValues,
        subjects: Mapping[SubjectKey, Subject],
        devices: Callable[[], Sequence[Device]],
        changed: bool,
        now: float,
    ) -> None:
        """Choose the apps to watch from now on.

        `devices` lists those that receive, as the round left them. `changed` says that it or a
        command may have set one.
        """
        for pause in self._pauses.values():
            pause.begun = True
        paused = {trip.key for trip in self.trips(now)}
        apps = (subjects.get(key) for key in guarded_keys(wanted) if key not in paused)
        watched = {app.key: _pids(app) for app in apps if isinstance(app, App) and app.epolls}
        if changed or watched != self._watched or now > self._made + _DEVICES_STALE_S:
            programs = {str(key): pids for key, pids in watched.items()}
            self._waits = WaitWatch(self._host, programs, devices()) if watched else None
            self._watched, self._made = watched, now

    def poll(self, now: float) -> bool:
        """Look for starved queues, and trip for their culprits. True if a round is due for that."""
        self._polled = now
        suspects = {s.program: s for s in self._waits.poll()} if self._waits else {}
        if not suspects or now < self._judged + self._respite_s:
            return False
        guilty = self._judge({k: suspects[str(k)] for k in self._watched if str(k) in suspects})
        # A sample holds a server up briefly, and another namespace can keep it under suspicion.
        is_repeat = now < self._judged + 2 * _LONGEST_RESPITE_S
        longer = min(self._respite_s * 2, _LONGEST_RESPITE_S) if is_repeat else 0
        self._judged, self._respite_s = now, 0 if guilty else longer or POLL_S
        # Of several that fit the same evidence, one at a time, as the others may be healthy.
        likeliest = sorted(guilty, key=lambda pair: -pair[1].share)[:1]
        for app, starvation in [pair for pair in guilty if pair[1].certain] or likeliest:
            self._trip(app, starvation, now)
        return bool(guilty)

    def _judge(self, suspects: Mapping[AppKey, Starvation]) -> list[tuple[App, Starvation]]:
        """Sample the suspects' packets, and list those to which the judge puts down a harm."""
        survey = DeviceSurvey(self._host)
        around = surroundings(survey, survey.receiving().devices)
        servers = [
            Observation.of([read_app(self._host, key)])._replace(surroundings=around, starvation=s)
            for key, s in suspects.items()
        ]
        with sampling(self._host, servers) as finish:
            sampled = finish()
        return [
            (server.app, server.starvation)
            for server in sampled
            if server.starvation and any(harm.starvation for harm in assess(server))
        ]

    def _trip(self, app: App, starvation: Starvation, now: float) -> None:
        last = self._pauses.get(app.key)
        length_s = min(last.length_s * 2, LONGEST_PAUSE_S) if last else FIRST_PAUSE_S
        place = starvation.device or "a NIC"
        if starvation.queue is not None:
            place = f"RX queue {starvation.queue} of {place}"
        message = (
            f"the guard has taken IRQ suspension off {app.name}, leaving plain deferral, because "
            f"it starved {place}: {_CAUSES[starvation.cause]}; it tries again after {length_s}s"
        )
        trip = Trip(app.key, app.name, starvation.cause, message)
        self._pauses[app.key] = _Pause(trip, length_s, now + length_s, self._watched.pop(app.key))
        self._made = -math.inf  # so that the next round makes a watch without it
        self.count += 1


def _pids(app: App) -> frozenset[int]:
    return frozenset(holder.pid for epoll in app.epolls for holder in epoll.holders)
