"""The vocabulary of planning: what is asked for, where a value lives, and what must change."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from napictl.core.cpuset import IdList
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT, AppKey, Slot, SubjectKey
from napictl.core.settings import Value

Topic = tuple[SubjectKey, str]  # a subject and one of its settings
# What drivers have made of values, by subject, setting and the value asked for. That is no drift.
Rounded = dict[tuple[SubjectKey, str, Value], Value]
AppValues = Mapping[AppKey, Mapping[str, Value]]  # what is wanted of each app as a whole
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Rule(NamedTuple):
    """One `set`, `pin` or `app set`, or one section or queue block of a profile."""

    options: Mapping[str, Any] = {}
    queues: IdList | None = None
    napis: IdList | None = None
    origin: str | None = None


class Wanted(NamedTuple):
    """A value that is wanted for a slot."""

    subject: SubjectKey
    name: str  # what that subject was called
    setting: str
    slot: Slot
    value: Value | None  # None leaves it alone, whatever a profile says
    origin: str | None = None
    hold: bool = False  # an override that the next plain `apply` ends
    derived: bool = False  # from an app's intent, anew for each plan, and never stored


class Address(NamedTuple):
    """What a write goes to at present. Only the setting's kind looks inside."""

    ifindex: int | None = None
    napi: int | None = None
    irq: int | None = None
    queue_type: str | None = None
    queue: int | None = None
    thread: int | None = None
    pid: int | None = None
    started: int | None = None
    fd: int | None = None
    port: int | None = None


class Place(NamedTuple):
    """Where a subject holds one value of a setting, and that value."""

    address: Address
    slots: tuple[Slot, ...]  # it answers to all of them; the first lasts best
    value: Value | None


class Change(NamedTuple):
    """One place's step from an old value to a new one. Stored, it is an undo record."""

    subject: SubjectKey
    name: str
    setting: str
    slot: Slot
    address: Address
    old: Value
    new: Value | None  # None in an undo record of a value that another change wipes
    origin: str | None = None


class Incomplete(Failure):
    """Some values could not be restored; `left` lists them."""

    exit_code = 4

    def __init__(self, message: str, hint: str, left: Sequence[Change]) -> None:
        super().__init__(message, hint)
        self.left = left


def grouped(items: Iterable[T], key: Callable[[T], K]) -> defaultdict[K, list[T]]:
    """Group items by a key, in their order. A key without items gives an empty list."""
    groups: defaultdict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def topic(item: Wanted | Change) -> Topic:
    """Return the subject and the setting that an item is about."""
    return item.subject, item.setting


def slots_of(places: Iterable[Place]) -> set[Slot]:
    """Return every slot that names one of these places."""
    return {slot for place in places for slot in place.slots}


def winners(places: Iterable[Place], wanted: Iterable[Wanted]) -> list[tuple[Place, Wanted]]:
    """Pair each place with the last value that is wanted for it, unless that leaves it alone."""
    latest = {item.slot: (order, item) for order, item in enumerate(wanted)}
    found = []
    for place in places:
        if candidates := [latest[slot] for slot in (EVERY_SLOT, *place.slots) if slot in latest]:
            item = max(candidates, key=lambda candidate: candidate[0])[1]
            if item.value is not None:
                found.append((place, item))
    return found


def writes_among(records: Iterable[Change]) -> list[Change]:
    """List the undo records that stand for writes."""
    return [record for record in records if record.new is not None and record.address != Address()]


def old_values(records: Iterable[Change]) -> list[Wanted]:
    """List each slot's value from before the records; those for every slot come first."""
    earliest = (group[0] for group in grouped(records, lambda r: (*topic(r), r.slot)).values())
    ordered = sorted(earliest, key=lambda record: record.slot != EVERY_SLOT)
    return [Wanted(r.subject, r.name, r.setting, r.slot, r.old) for r in ordered]


def condensed(wanted: Sequence[Wanted]) -> list[Wanted]:
    """List the values, without those that only repeat the value for every slot."""
    general = {(*topic(w), w.value) for w in wanted if w.slot == EVERY_SLOT}
    return [w for w in wanted if w.slot == EVERY_SLOT or (*topic(w), w.value) not in general]
