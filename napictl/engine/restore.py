"""Making undo records, and planning the changes that put their old values back."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from napictl.core.changes import (
    Address,
    Change,
    Place,
    Rounded,
    grouped,
    slots_of,
    topic,
    writes_among,
)
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT
from napictl.core.model import App, Device, Subject
from napictl.core.plan import Save
from napictl.discover.survey import Survey
from napictl.engine.compare import by_address, disturbance
from napictl.engine.sharing import earliest
from napictl.kinds.hooks import HostWide, RememberedByDriver
from napictl.registry import KINDS, kind_of

_TO_COME = Address()  # in a record for places that don't exist yet


class Restoration(NamedTuple):
    """The plan for putting back the values in some undo records."""

    changes: list[Change]
    unreachable: list[Change]  # records that can be neither checked nor written at present
    reasons: list[str]
    gone: dict[str, list[Change]]  # the records of subjects that no longer exist, by name


def undo_records(survey: Survey, changes: Sequence[Change]) -> list[Change]:
    """List the undo records for these changes: first all else that reversing needs, then them."""
    records: list[Change] = []
    for key, own in grouped(changes, lambda change: change.subject).items():
        subject = survey.subject(key)
        assert subject
        records += _wiped_records(survey, subject, own)
        for setting, group in grouped(own, lambda change: change.setting).items():
            places = survey.places(subject, setting)
            if kind_of(setting).transient:  # a shared place may outlive the holder that names it
                aliases = {place.slots[0]: place.slots[1:] for place in places}
                records += [
                    c._replace(slot=s, address=_TO_COME) for c in group for s in aliases[c.slot]
                ]
            # A uniform change of everything can also be taken back from NAPIs and workers to come.
            uniform = len({(change.old, change.new) for change in group}) == 1
            if uniform and group[0].slot != EVERY_SLOT and len(group) == len(places):
                records.append(group[0]._replace(slot=EVERY_SLOT, address=_TO_COME))
    return [*records, *changes]


def saved_records(survey: Survey, saves: Iterable[Save]) -> Iterator[Change]:
    """List undo records for the present values of settings that the daemon may change later."""
    for subject, setting, ours in saves:
        what, places = (subject.key, subject.name, setting), survey.places(subject, setting)
        for address, (slot, *_), value in places:
            assert value is not None
            yield Change(*what, slot, address, value, None)
        values = {place.value for place in places}
        if kind_of(setting).transient and len(values) == 1 and (old := values.pop()) is not None:
            yield Change(*what, EVERY_SLOT, _TO_COME, old, ours)


def _wiped_records(survey: Survey, subject: Subject, changes: list[Change]) -> Iterator[Change]:
    """List undo records for the values that these changes may wipe as a side effect."""
    changed = {change.setting for change in changes}
    effects = {disturbance(subject, setting) for setting in changed} - {None}
    for kind in (kind for kind in KINDS if isinstance(subject, kind.applies_to)):
        addresses = set(kind.wiped_by(survey, subject, changes))
        for setting in (setting.name for setting in kind.settings if effects or addresses):
            for address, (slot, *_), value in survey.places(subject, setting):
                lost = "reset" in effects or (effects and address.napi)
                if value is not None and (
                    address in addresses or (lost and setting not in changed)
                ):
                    yield Change(subject.key, subject.name, setting, slot, address, value, None)


def writes_to_new_places(survey: Survey, records: Sequence[Change]) -> list[Change]:
    """List the writes to places that a reset among these records created."""
    reset, saved = set(), set()
    for record in records:
        kind = kind_of(record.setting)
        if record.subject in reset or kind.applies_to is not Device:
            continue  # a second reset also saves the places that the first created
        if record.new is None:
            saved.add((*topic(record), record.slot))
        elif (device := survey.subject(record.subject)) and disturbance(device, record.setting):
            reset.add(record.subject)
    return [
        record
        for record in writes_among(records)
        if record.subject in reset
        and isinstance(kind_of(record.setting), RememberedByDriver)
        and (*topic(record), record.slot) not in saved
    ]


def plan_restoration(survey: Survey, records: Sequence[Change]) -> Restoration:
    """Plan the changes that take these records back, the latest first."""
    restoration = Restoration([], [], [], {})
    taken_away = set(writes_to_new_places(survey, records))
    for (key, setting), group in grouped(earliest(survey, records), topic).items():
        try:
            subject = survey.subject(key)
        except Failure as error:
            restoration.unreachable.extend(writes_among(group))
            restoration.reasons.append(error.message)
            continue
        if subject is None or (isinstance(subject, App) and not subject.processes):
            restoration.gone.setdefault(group[0].name, []).extend(group)
            continue
        places = survey.places(subject, setting)
        restoration.changes.extend(_reversals(subject, places, group, survey.rounded))
        is_remembered = isinstance(kind_of(setting), RememberedByDriver)
        if isinstance(subject, Device) and (subject.up is False or is_remembered):
            slots = slots_of(places)
            if hidden := [
                r for r in writes_among(group) if not (r.slot in slots or r in taken_away)
            ]:
                why = (
                    subject.why_idle.reason if subject.why_idle else "has fewer queues than it had"
                )
                restoration.unreachable.extend(hidden)
                restoration.reasons.append(f"{subject.name} {why}")
    order = {(*topic(record), record.slot): position for position, record in enumerate(records)}
    restoration.changes.sort(key=lambda change: -order.get((*topic(change), change.slot), 0))
    return restoration._replace(changes=by_address(restoration.changes))


def _reversals(
    subject: Subject, places: list[Place], records: list[Change], rounded: Rounded
) -> Iterator[Change]:
    """List the changes that give places their old values back.

    A place that has replaced the one that was changed gets it only if it holds the value that
    napictl wrote. Any other value there is somebody else's, and stays.
    """
    kind = kind_of(records[0].setting)
    renumbered = isinstance(kind, HostWide)
    numbered = list(enumerate(records))
    by_slot = grouped(numbered, lambda pair: pair[1].slot)
    by_place = grouped(() if renumbered else numbered, lambda pair: pair[1].address)
    present = set() if renumbered else {place.address for place in places}
    for address, slots, value in places:
        # Match by slot too, as its address may have changed, unless the record's is still in use.
        of_its_slots = (pair for slot in (*slots, EVERY_SLOT) for pair in by_slot[slot])
        own = {
            *by_place[address],
            *(pair for pair in of_its_slots if pair[1].address not in present),
        }
        history = [record for _, record in sorted(own)]
        if value is None or not history or value == history[0].old:
            continue
        if any(
            (r.address == address and not kind.transient)
            or r.new is None
            or kind.accepts(r.setting, r.new, value)
            or rounded.get((r.subject, r.setting, r.new)) == value
            for r in history
        ):
            setting, old = history[0].setting, history[0].old
            yield Change(subject.key, subject.name, setting, slots[0], address, value, old)
