"""Undo records, and the way back from them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from napictl.changes import EVERY_SLOT, Change, Target, Wish
from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.model import App, Device, Subject
from napictl.plan.compare import by_target
from napictl.plan.knobs import Knob, knobs
from napictl.settings import CHANNELS, CPU_SETTINGS, NAPI_SETTINGS, THREAD_CPUS, THREADED

_DISTURBED_BY_CHANNELS = (*(setting.name for setting in NAPI_SETTINGS), *CPU_SETTINGS)
_TO_COME = Target()


class Restoration(NamedTuple):
    changes: list[Change]
    unreachable: list[Change]  # records that can be neither checked nor written at present
    reasons: list[str]
    gone: list[str]  # names of subjects that no longer exist


def undo_records(changes: Sequence[Change], subjects: Mapping[str, Subject]) -> list[Change]:
    """The changes, and what else it takes to reverse them."""
    records: list[Change] = []
    for (key, setting), group in _grouped(changes).items():
        subject = subjects[key]
        if setting == CHANNELS:  # replaces the queues, and with them every value
            for other in _DISTURBED_BY_CHANNELS:
                records += _saved(subject, other, knobs(subject, other))
        elif setting == THREADED.name:  # a thread takes its affinity with it
            ending = {change.target.napi for change in group if change.new == "off"}
            threads = [k for k in knobs(subject, THREAD_CPUS) if {k.target.napi, None} & ending]
            records += _saved(subject, THREAD_CPUS, threads)
        elif isinstance(subject, App):  # a shared instance may outlive the holder that names it
            aliases = {knob.slots[0]: knob.slots[1:] for knob in knobs(subject, setting)}
            records += [c._replace(slot=s, target=_TO_COME) for c in group for s in aliases[c.slot]]
        # A uniform change of everything can also be taken back from NAPIs and workers to come.
        uniform = len({(change.old, change.new) for change in group}) == 1
        if uniform and group[0].slot != EVERY_SLOT and len(group) == len(knobs(subject, setting)):
            records.append(group[0]._replace(slot=EVERY_SLOT, target=_TO_COME))
    return [*records, *changes]


def _saved(subject: Subject, setting: str, present: list[Knob]) -> Iterator[Change]:
    for knob in present:
        yield Change(
            subject.key, subject.name, setting, knob.slots[0], knob.target, knob.value, None
        )


def own_changes(records: Iterable[Change]) -> list[Change]:
    """The records that stand for writes."""
    return [record for record in records if record.new is not None and record.target != _TO_COME]


def _grouped(changes: Iterable[Change]) -> dict[tuple[str, str], list[Change]]:
    groups = defaultdict(list)
    for change in changes:
        groups[change.subject, change.setting].append(change)
    return groups


def plan_restoration(survey: Survey, records: Sequence[Change]) -> Restoration:
    restoration = Restoration([], [], [], [])
    for (key, setting), group in _grouped(records).items():
        try:
            subject = survey.subject(key)
        except Failure as error:
            restoration.unreachable.extend(own_changes(group))
            restoration.reasons.append(error.message)
            continue
        if subject is None or (isinstance(subject, App) and not subject.running):
            restoration.gone.append(group[0].name)
            continue
        present = knobs(subject, setting)
        restoration.changes.extend(_reverse(subject, present, group))
        if isinstance(subject, Device) and subject.up is False:
            slots = {slot for knob in present for slot in knob.slots}
            if hidden := [record for record in own_changes(group) if record.slot not in slots]:
                restoration.unreachable.extend(hidden)
                restoration.reasons.append(f"{subject.name} is down")
    order = {(r.subject, r.setting, r.slot): position for position, r in enumerate(records)}
    restoration.changes.sort(key=lambda c: -order.get((c.subject, c.setting, c.slot), 0))
    return restoration._replace(changes=by_target(restoration.changes))


def _reverse(subject: Subject, present: list[Knob], records: list[Change]) -> Iterator[Change]:
    """Write to a knob only if it is the one that was changed, or its heir and holds our value."""
    earliest = {record.slot: record for record in reversed(records)}
    by_identity = {record.target: record for record in reversed(records)}
    for knob in present:
        slots = (*knob.slots, EVERY_SLOT)
        record = by_identity.get(knob.target) if knob.target.irq is None else None
        record = record or next((earliest[slot] for slot in slots if slot in earliest), None)
        if record is None or knob.value == record.old:
            continue
        # A descriptor's number may have been reused, and nothing tells.
        same = knob.target == record.target and knob.target.fd is None
        if same or record.new is None or knob.value == record.new:
            yield record._replace(
                name=subject.name,
                slot=knob.slots[0],
                target=knob.target,
                old=knob.value,
                new=record.old,
                origin=None,
            )


def old_values(records: Sequence[Change]) -> list[Wish]:
    """Each slot's value from before the records, as wishes; those for every slot come first."""
    earliest: dict[tuple[str, str, str], Change] = {}
    for record in records:
        earliest.setdefault((record.subject, record.setting, record.slot), record)
    ordered = sorted(earliest.values(), key=lambda record: record.slot != EVERY_SLOT)
    return [Wish(r.subject, r.name, r.setting, r.slot, r.old) for r in ordered]


def condensed(wishes: Iterable[Wish]) -> list[Wish]:
    """Without the wishes that only repeat the one for every slot."""
    wishes = list(wishes)
    general = {(w.subject, w.setting, w.value) for w in wishes if w.slot == EVERY_SLOT}
    return [
        w for w in wishes if w.slot == EVERY_SLOT or (w.subject, w.setting, w.value) not in general
    ]
