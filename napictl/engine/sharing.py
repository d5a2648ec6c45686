"""Places that belong to the host, and that several devices reach: each has one value."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from napictl.core.changes import Address, Change, Wanted, grouped, topic, winners
from napictl.core.keys import (
    SubjectKey,
)
from napictl.core.model import Device
from napictl.core.plan import Plan
from napictl.discover.survey import Survey
from napictl.registry import kind_of

Common = tuple[str, int]  # a setting, and the host's number for the place


def _common(setting: str, address: Address) -> Common | None:
    number = kind_of(setting).host_wide(address)
    return None if number is None else (setting, number)


def agree(plan: Plan, survey: Survey, claims: Sequence[Wanted]) -> None:
    """Where siblings want different values, the last claim overrides the others."""
    devices = (s for s in plan.subjects.values() if isinstance(s, Device) and s.siblings)
    keys = {key for device in devices for key in (device.key, *(s.key for s in device.siblings))}
    claims = [item for item in claims if item.subject in keys]
    order = {item: position for position, item in enumerate(claims)}
    rivals: dict[Common, list[Wanted]] = defaultdict(list)
    for (key, setting), own in grouped(claims, topic).items():
        if subject := survey.subject(key):
            for place, item in winners(survey.places(subject, setting), own):
                if common := _common(setting, place.address):
                    rivals[common].append(item._replace(name=subject.name, slot=place.slots[0]))
                    order[rivals[common][-1]] = order[item]
    for items in rivals.values():
        last = max(items, key=order.__getitem__)
        for item in (i for i in items if i.value != last.value and i.subject in plan.subjects):
            plan.imposed.append(item._replace(value=last.value, origin=last.origin))
            plan.note(f"{item.name}: where it shares {item.setting} with {last.name}, that decides")


def once(changes: Iterable[Change]) -> list[Change]:
    """Without those that would write to a place again for a sibling."""
    first: dict[Common, Change] = {}
    return [
        change
        for change in changes
        if not (common := _common(change.setting, change.address))
        or first.setdefault(common, change).subject == change.subject
    ]


def earliest(survey: Survey, records: Sequence[Change]) -> list[Change]:
    """Without the writes whose old value an earlier write through a sibling had put there."""
    first: dict[Common, SubjectKey] = {}

    def is_later(record: Change) -> bool:
        common = record.new is not None and _common(record.setting, record.address)
        if not common or first.setdefault(common, record.subject) == record.subject:
            return False
        holder = survey.subject(first[common])  # a restart may have handed its number on
        places = survey.places(holder, record.setting) if holder else ()
        return any(_common(record.setting, place.address) == common for place in places)

    return [record for record in records if not is_later(record)]
