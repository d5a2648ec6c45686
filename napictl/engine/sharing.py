"""Places that several devices share, such as an IRQ, and that can hold only one value."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from napictl.core.changes import Address, Change, Wanted, grouped, topic, winners
from napictl.core.keys import SubjectKey
from napictl.core.model import Device
from napictl.core.plan import Plan
from napictl.discover.survey import Survey
from napictl.kinds.hooks import HostWide
from napictl.registry import kind_of

SharedPlace = tuple[str, int]  # a setting, and the host's number for the place


def _shared_place(setting: str, address: Address) -> SharedPlace | None:
    """Return the host's name for a place; None if it belongs to one subject alone."""
    kind = kind_of(setting)
    number = kind.host_number(address) if isinstance(kind, HostWide) else None
    return None if number is None else (setting, number)


def resolve_shared(plan: Plan, survey: Survey, claims: Sequence[Wanted]) -> None:
    """Where siblings want different values in one place, impose the last claim on them all."""
    devices = (s for s in plan.subjects.values() if isinstance(s, Device) and s.siblings)
    keys = {key for device in devices for key in (device.key, *(s.key for s in device.siblings))}
    claims = [item for item in claims if item.subject in keys]
    order = {item: position for position, item in enumerate(claims)}
    rivals: dict[SharedPlace, list[Wanted]] = defaultdict(list)
    for (key, setting), own in grouped(claims, topic).items():
        if subject := survey.subject(key):
            for place, item in winners(survey.places(subject, setting), own):
                if shared := _shared_place(setting, place.address):
                    rivals[shared].append(item._replace(name=subject.name, slot=place.slots[0]))
                    order[rivals[shared][-1]] = order[item]
    for items in rivals.values():
        last = max(items, key=order.__getitem__)
        for item in (i for i in items if i.value != last.value and i.subject in plan.subjects):
            plan.imposed.append(item._replace(value=last.value, origin=last.origin))
            plan.note(f"{item.name}: where it shares {item.setting} with {last.name}, that decides")


def once(changes: Iterable[Change]) -> list[Change]:
    """List the changes, without those that would write to a place again for a sibling."""
    first: dict[SharedPlace, Change] = {}
    return [
        change
        for change in changes
        if not (shared := _shared_place(change.setting, change.address))
        or first.setdefault(shared, change).subject == change.subject
    ]


def earliest(survey: Survey, records: Sequence[Change]) -> list[Change]:
    """List the records, without the writes whose old value an earlier one had put there.

    That happens when two siblings write to a place that they share.
    """
    first: dict[SharedPlace, SubjectKey] = {}

    def is_later(record: Change) -> bool:
        shared = record.new is not None and _shared_place(record.setting, record.address)
        if not shared or first.setdefault(shared, record.subject) == record.subject:
            return False
        holder = survey.subject(first[shared])  # a restart may have handed its number on
        places = survey.places(holder, record.setting) if holder else ()
        return any(_shared_place(record.setting, place.address) == shared for place in places)

    return [record for record in records if not is_later(record)]
