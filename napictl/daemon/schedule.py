"""When the next round is due. Times are seconds on the monotonic clock."""

import math

# Nothing announces a NAPI, and many drivers create theirs some time after the link's event.
FOLLOW_UPS_S = (0.02, 0.25, 0.7, 1.5, 3.0)
SETTLING_S = FOLLOW_UPS_S[-1]

# The rest after a round, as a multiple of its length. It bounds what a storm of events can cost,
# and leaves the lock to commands.
_REST_IF_URGENT, _REST = 1, 10


class _Lane:
    """Rounds that are asked for, and the rest that they must wait out."""

    def __init__(self, rest: float) -> None:
        self.rest = rest
        self.first = math.inf
        self.follow_ups: list[float] = []  # of the latest event alone, so they never pile up

    def due(self) -> float:
        return min([self.first, *self.follow_ups])


class Schedule:
    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._lanes = {True: _Lane(_REST_IF_URGENT), False: _Lane(_REST)}
        self._began = self._ended = -interval_s  # so the first round is due at once

    def due(self) -> float:
        length = self._ended - self._began
        rested = (
            max(lane.due(), self._ended + length * lane.rest) for lane in self._lanes.values()
        )
        return min(self._ended + self._interval_s, *rested)

    def at(self, time: float, urgent: bool = True) -> None:
        lane = self._lanes[urgent]
        lane.first = min(lane.first, time)

    def follow(self, now: float, urgent: bool = True) -> None:
        """Look soon, and again until whatever began now has settled."""
        self.at(now + FOLLOW_UPS_S[0], urgent)
        self._lanes[urgent].follow_ups = [now + delay for delay in FOLLOW_UPS_S[1:]]

    def begin(self, now: float) -> None:
        """What is asked for from here on takes another round, as this one may have missed it."""
        self._began = now
        for lane in self._lanes.values():
            lane.first = math.inf
            lane.follow_ups = [time for time in lane.follow_ups if time > now]

    def end(self, now: float) -> None:
        self._ended = now
