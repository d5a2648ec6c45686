"""The vocabulary of planning: what is asked for, what is wished, and what must change."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from napictl.cpuset import IdList
from napictl.settings import Value

EVERY_SLOT = "*"
CPU_WORDS = ("local", "isolated")


class Rule(NamedTuple):
    """One `set`, `pin` or `app set`, or one section or queue block of a profile."""

    values: Mapping[str, Value] = {}
    queues: IdList | None = None
    napis: IdList | None = None
    cpus: IdList | str | None = None  # a list, or one of CPU_WORDS
    other_cpus: IdList | str | None = None
    xps: bool | None = None
    origin: str | None = None


class Rank(IntEnum):
    """Which wish wins: the higher rank, and within a rank the later wish."""

    PROFILE = 0
    HOLD = 1
    OVERRIDE = 2


class Wish(NamedTuple):
    """A value for a place that keeps its meaning when NAPI ids and IRQ numbers change."""

    subject: str  # the key of a device or an application
    name: str  # what that subject was called
    setting: str
    slot: str  # see plan/knobs.py
    value: Value | None  # None leaves it alone, whatever a lower wish says
    origin: str | None = None
    rank: Rank = Rank.PROFILE


class Target(NamedTuple):
    """What a write addresses right now."""

    ifindex: int | None = None
    napi: int | None = None
    irq: int | None = None
    queue_type: str | None = None
    queue: int | None = None
    thread: int | None = None
    pid: int | None = None
    started: int | None = None
    fd: int | None = None


class Change(NamedTuple):
    subject: str
    name: str
    setting: str
    slot: str
    target: Target
    old: Value
    new: Value | None  # None in an undo record of a value that a neighbouring change disturbs
    origin: str | None = None
