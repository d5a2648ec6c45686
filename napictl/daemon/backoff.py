"""When to stop trying for a while. Times are seconds on the monotonic clock."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from napictl.changes import Change
from napictl.errors import Failure
from napictl.model import Subject
from napictl.plan.knobs import knobs

STRIKES = 5
WINDOW_S = 180.0
FIRST_PAUSE_S, LONGEST_PAUSE_S = 60.0, 3600.0
FIRST_RETRY_S, LONGEST_RETRY_S = 1.0, 300.0


@dataclass
class _Contest:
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
    overwritten: set[str]  # the settings that somebody else has changed since the last round
    withheld: list[Change]


class Rivals:
    """Other writers. A fight with one would move IRQs to and fro for ever."""

    def __init__(self) -> None:
        self._contests: dict[tuple[str, str], _Contest] = {}

    def judge(self, changes: Sequence[Change], before: Subject, now: float) -> Verdict:
        """Only a place that held the wanted value counts; a new NAPI or worker never does."""
        verdict = Verdict(set(), [])
        for setting in dict.fromkeys(change.setting for change in changes):
            held = {knob.target: knob.value for knob in knobs(before, setting)}
            old_places = [c for c in changes if c.setting == setting and c.target in held]
            contest = self._contests.get((before.key, setting), _Contest())
            if now >= contest.until and any(held[c.target] == c.new for c in old_places):
                verdict.overwritten.add(setting)
                contest.strike(now)
                self._contests[before.key, setting] = contest
            if now < contest.until:
                verdict.withheld.extend(old_places)
        return verdict

    def expire(self, now: float) -> None:
        self._contests = {key: c for key, c in self._contests.items() if not c.is_over(now)}


class Setback(NamedTuple):
    error: Failure
    delay_s: float
    retry_at: float


Task = tuple[str, tuple[str, ...]]  # a subject, and settings that are repaired together


class Setbacks:
    """Repairs that failed, each to be tried again after twice as long as the last time."""

    def __init__(self) -> None:
        self._setbacks: dict[Task, Setback] = {}

    def failed(self, task: Task, error: Failure, now: float) -> None:
        last = self._setbacks.get(task)
        delay_s = min(last.delay_s * 2, LONGEST_RETRY_S) if last else FIRST_RETRY_S
        self._setbacks[task] = Setback(error, delay_s, now + delay_s)

    def waiting(self, task: Task, now: float) -> Failure | None:
        setback = self._setbacks.get(task)
        return setback.error if setback and now < setback.retry_at else None

    def keep_only(self, tasks: Collection[Task]) -> None:
        self._setbacks = {task: s for task, s in self._setbacks.items() if task in tasks}

    def next_retry(self) -> float:
        return min((setback.retry_at for setback in self._setbacks.values()), default=math.inf)
