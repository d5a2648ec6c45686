"""Pausing repairs that fail or get overwritten. Times are seconds on the monotonic clock."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from napictl.core.changes import Change, Place, Topic, Wanted, grouped, topic
from napictl.core.errors import Failure

STRIKES = 5
WINDOW_S = 180.0
FIRST_PAUSE_S, LONGEST_PAUSE_S = 60.0, 3600.0
FIRST_RETRY_S, LONGEST_RETRY_S = 1.0, 300.0


@dataclass
class _Streak:
    """The recent overwrites of one subject's setting, and the pause that they have caused."""

    strikes: list[float] = field(default_factory=list)
    pause_s: float = 0.0
    until: float = -math.inf

    def strike(self, now: float) -> None:
        self.strikes = [time for time in self.strikes if time > now - WINDOW_S] + [now]
        if self.pause_s or len(self.strikes) >= STRIKES:  # after a pause, once is enough
            self.pause_s = min(self.pause_s * 2 or FIRST_PAUSE_S, LONGEST_PAUSE_S)
            self.until = now + self.pause_s

    def is_over(self, now: float) -> bool:
        return now > max(self.until, *self.strikes) + WINDOW_S


class Verdict(NamedTuple):
    """What `Overwrites.judge` finds among the changes of a repair."""

    overwritten: set[str]  # the settings that somebody else has changed since the last round
    withheld: list[Change]  # those that must wait for a pause to end


Readings = dict[Topic, list[Place]]  # by subject and setting


class Overwrites:
    """Pauses the repair of settings that another program keeps overwriting.

    A fight with that program would move IRQs to and fro for ever.
    """

    def __init__(self) -> None:
        self._streaks: dict[Topic, _Streak] = {}

    def judge(self, changes: Sequence[Change], before: Readings, now: float) -> Verdict:
        """Count the overwrites that these changes repair, and pick the changes to withhold.

        Only a place that held the wanted value `before` counts; a new NAPI or worker never does.
        """
        verdict = Verdict(set(), [])
        for key, own in grouped(changes, topic).items():
            held = {place.address: place.value for place in before.get(key, ())}
            old_places = [change for change in own if change.address in held]
            streak = self._streaks.get(key, _Streak())
            if now >= streak.until and any(held[c.address] == c.new for c in old_places):
                verdict.overwritten.add(key[1])
                streak.strike(now)
                self._streaks[key] = streak
            if now < streak.until:
                verdict.withheld.extend(old_places)
        return verdict

    def expire(self, now: float) -> None:
        """Forget the settings that have been left alone for long enough."""
        self._streaks = {key: c for key, c in self._streaks.items() if not c.is_over(now)}


class Retry(NamedTuple):
    """A failed repair's error, and when to try again."""

    error: Failure
    delay_s: float
    retry_at: float


# The values that a repair is to set. Other values make another task, with a delay of its own.
Task = frozenset[Wanted]


class Retries:
    """Repairs that failed, each to be tried again after twice as long as the last time."""

    def __init__(self) -> None:
        self._retries: dict[Task, Retry] = {}

    def failed(self, task: Task, error: Failure, now: float) -> None:
        last = self._retries.get(task)
        delay_s = min(last.delay_s * 2, LONGEST_RETRY_S) if last else FIRST_RETRY_S
        self._retries[task] = Retry(error, delay_s, now + delay_s)

    def waiting(self, task: Task, now: float) -> Failure | None:
        """Return a task's last error if its retry is not due yet; None if it may run."""
        retry = self._retries.get(task)
        return retry.error if retry and now < retry.retry_at else None

    def keep_only(self, tasks: Collection[Task]) -> None:
        self._retries = {task: s for task, s in self._retries.items() if task in tasks}

    def next_retry(self) -> float:
        return min((retry.retry_at for retry in self._retries.values()), default=math.inf)
