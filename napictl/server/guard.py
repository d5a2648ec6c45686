"""The daemon's guard: it takes suspension off an app that starves a queue, and tries again later.

It turns prefer-busy-poll off, which leaves the queues their deferral and other apps their
suspension. Times are seconds on the monotonic clock.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from napictl.core.changes import AppValues
from napictl.core.errors import Failure
from napictl.core.keys import AppKey, SubjectKey
from napictl.core.model import App, Subject
from napictl.core.trips import Trip
from napictl.host.base import Host
from napictl.nic.survey import DeviceSurvey
from napictl.server.apps import read_app
from napictl.server.harm import Cause, Harm, assess
from napictl.server.kinds.guard import guarded_keys
from napictl.server.measure import surroundings
from napictl.server.model import Observation, Starvation
from napictl.server.sampling import sampling

FIRST_PAUSE_S, LONGEST_PAUSE_S = 30, 3600
_FORGIVEN_AFTER_S = 600  # of suspension without harm, the pause is short again
# What `status` and `metrics` call each cause of starvation.
_TRIP_CAUSES: dict[Cause, str] = {
    "epoll-zero-timeout": "spins",
    "epoll-local-clients": "never-polls",
    "epoll-several-napis": "abandons",
    "proxy-several-napis": "abandons",
    "queue-starved": "unknown",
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
    """The daemon calls `review` before each round, `watch` after it, and `relieve` in between."""

    def __init__(self, host: Host) -> None:
        self.count = 0  # of trips
        self._host = host
        self._pauses: dict[AppKey, _Pause] = {}  # also past ones, until they are forgiven
        self._watched: dict[AppKey, App] = {}

    @staticmethod
    def is_needed(wanted: AppValues) -> bool:
        """True if some app is to be guarded."""
        return bool(guarded_keys(wanted))

    @property
    def is_guarding(self) -> bool:
        """True if some app is guarded, and not paused."""
        return bool(self._watched)

    def trips(self, now: float) -> list[Trip]:
        """List the apps that must be without suspension now."""
        return [pause.trip for pause in self._pauses.values() if now < pause.until]

    def next_retry(self, now: float) -> float:
        """Return when the next pause ends."""
        return min((p.until for p in self._pauses.values() if now < p.until), default=math.inf)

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

    def watch(self, wanted: AppValues, subjects: Mapping[SubjectKey, Subject], now: float) -> None:
        """Choose the apps to guard from now on."""
        for pause in self._pauses.values():
            pause.begun = True
        paused = {trip.key for trip in self.trips(now)}
        apps = (subjects.get(key) for key in guarded_keys(wanted) if key not in paused)
        self._watched = {app.key: app for app in apps if isinstance(app, App)}

    def relieve(self, starvations: Sequence[Starvation], now: float) -> list[Starvation]:
        """Trip for each guarded app that starves a queue, and list those queues.

        A round is then due, which takes suspension off.
        """
        culprits = []
        for known in self._watched.values():
            if any(starvation.is_among(_pids(known)) for starvation in starvations):
                app = read_app(self._host, known.key)  # the round may have changed it since
                if own := tuple(each for each in starvations if each.is_due_to(app)):
                    culprits.append(Observation.of([app])._replace(starvations=own))
        for server in self._sampled(culprits) if culprits else ():
            self._trip(server.app, next(harm for harm in assess(server) if harm.starvation), now)
        return [starvation for server in culprits for starvation in server.starvations]

    def _sampled(self, servers: Sequence[Observation]) -> list[Observation]:
        """Add what the judge needs to name the cause: these servers' packets, and the NAPIs."""
        with sampling(self._host, servers) as finish:
            survey = DeviceSurvey(self._host)
            around = surroundings(survey, survey.receiving().devices)
            return [server._replace(surroundings=around) for server in finish()]

    def _trip(self, app: App, harm: Harm, now: float) -> None:
        assert harm.starvation
        last = self._pauses.get(app.key)
        length_s = min(last.length_s * 2, LONGEST_PAUSE_S) if last else FIRST_PAUSE_S
        message = (
            f"the guard has taken IRQ suspension off {app.name}, leaving plain deferral, and tries "
            f"again after {length_s}s. It starved {harm.starvation.place} ({harm.cause}): "
            f"{harm.evidence}"
        )
        trip = Trip(app.key, app.name, _TRIP_CAUSES[harm.cause], message)
        self._pauses[app.key] = _Pause(trip, length_s, now + length_s, _pids(app))
        del self._watched[app.key]
        self.count += 1


def _pids(app: App) -> frozenset[int]:
    return frozenset(holder.pid for epoll in app.epolls for holder in epoll.holders)
