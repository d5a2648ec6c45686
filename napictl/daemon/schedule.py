"""When the next round is due. Times are seconds on the monotonic clock."""

import math

# Nothing announces a NAPI, and many drivers create theirs some time after the link's event.
FOLLOW_UPS_S = (0.02, 0.25, 0.7, 1.5, 3.0)
SETTLING_S = FOLLOW_UPS_S[-1]

# The rest after a round, as a multiple of its length. It bounds what a storm of events can cost,
# and leaves the lock to commands.
_REST_IF_URGENT, _REST = 1, 10


class _Requests:
    """The requested rounds of one urgency, and the rest that must come before each."""

    def __init__(self, rest: float) -> None:
        self.rest = rest
        self.first = math.inf
        self.follow_ups: list[float] = []  # of the latest event alone, so they never pile up

    def due(self) -> float:
        return min([self.first, *self.follow_ups])


class Schedule:
    """The time of the next round: at the interval, or sooner on request."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._requests = {True: _Requests(_REST_IF_URGENT), False: _Requests(_REST)}
        self._began = self._ended = -interval_s  # so the first round is due at once

    def due(self) -> float:
        """Return when the next round is due."""
        length = self._ended - self._began
        rested = (
            max(requests.due(), self._ended + length * requests.rest)
            for requests in self._requests.values()
        )
        return min(self._ended + self._interval_s, *rested)

    def at(self, time: float, urgent: bool = True) -> None:
        """Request a round at this time. One that isn't urgent waits out a longer rest."""
        requests = self._requests[urgent]
        requests.first = min(requests.first, time)

    def follow(self, now: float, urgent: bool = True) -> None:
        """Request a round soon, and several more while the event's effects settle."""
        self.at(now + FOLLOW_UPS_S[0], urgent)
        self._requests[urgent].follow_ups = [now + delay for delay in FOLLOW_UPS_S[1:]]

    def begin(self, now: float) -> None:
        """Note that a round begins. Later requests get another, as this one may miss them."""
        self._began = now
        for requests in self._requests.values():
            requests.first = math.inf
            requests.follow_ups = [time for time in requests.follow_ups if time > now]

    def end(self, now: float) -> None:
        self._ended = now
