"""From rules to wanted values, and from those to the changes that differ from what is there."""

from collections.abc import Iterable, Sequence

from napictl.core.changes import Change, Place, Rule, Wanted, grouped, winners
from napictl.core.errors import Failure
from napictl.core.keys import (
    EVERY_SLOT,
)
from napictl.core.model import Device, Idle, Subject
from napictl.core.plan import Job, Notice, Plan
from napictl.discover.survey import Survey
from napictl.engine.sharing import once
from napictl.registry import KINDS, inputs, kind_of, setting_of, unclaimed


def still_there(survey: Survey, subject: Subject) -> Subject:
    if present := survey.subject(subject.key):
        return present
    raise Failure(f"{subject.name} vanished", "run the command again once it is back")


def add_jobs(plan: Plan, survey: Survey, jobs: Sequence[Job], group: str | None = None) -> None:
    known = {option.name for source in inputs() for option in source.options}
    for rule, subjects in jobs:
        plan.subjects.update((subject.key, subject) for subject in subjects)
        for name in rule.options.keys() - known:
            raise unclaimed(name)
    for source in inputs():
        if group in (None, source.group):
            source.want(plan, survey, jobs)


def compare(plan: Plan, survey: Survey) -> Plan:
    """Fill in the changes, or why they can't be made."""
    asked, ranked = (grouped(items, lambda w: w.subject) for items in (plan.wanted, plan.ranked()))
    for key, subject in plan.subjects.items():
        earlier = len(plan.changes)
        fresh, every = (grouped(items[key], lambda w: w.setting) for items in (asked, ranked))
        for kind, settings in grouped({**fresh, **every}, kind_of).items():
            changes: list[Change] = []
            for setting in settings:
                places = survey.places(subject, setting)
                if surviving := _surviving(fresh[setting]):
                    kind.check(plan, subject, surviving, places)
                differing = _differences(subject, places, every[setting])
                changes += (c for c in differing if not _is_rounded(plan, survey, c))
            kind.review(plan, survey, subject, by_address(changes))
        for notice in reset_warnings(subject, plan.changes[earlier:]):
            plan.say(notice)
        _expect_napis(plan, subject, plan.changes[earlier:])
    plan.changes = once(plan.changes)
    return plan


def _is_rounded(plan: Plan, survey: Survey, change: Change) -> bool:
    assert change.new is not None
    if survey.rounded.get((change.subject, change.setting, change.new)) != change.old:
        return False
    asked, got = map(setting_of(change.setting).format, (change.new, change.old))
    plan.note(f"{change.name}: {change.setting} {asked} is rounded to {got}")
    return True


def resets(subject: Subject, setting: str) -> bool:
    return kind_of(setting).disturbs(subject, setting) == "reset"


def reset_warnings(subject: Subject, changes: Sequence[Change]) -> list[Notice]:
    """One for each kind, as each resets the NIC anew."""
    resetting = (change.setting for change in changes if resets(subject, change.setting))
    return [
        Notice(
            "warning",
            f"{subject.name}: changing {' and '.join(settings)} resets the NIC "
            "and disrupts its traffic; its other settings are planned afterwards",
        )
        for settings in grouped(resetting, kind_of).values()
    ]


def stays_idle(device: Device, rules: Iterable[Rule]) -> Idle | None:
    """Why it has no NAPIs, unless the rules create them, as GRO does on a veth."""
    turned_on = {name for rule in rules for name, value in rule.options.items() if value == "on"}
    settings = ((k, s.name) for k in KINDS for s in k.settings if s.name in turned_on)
    wakes = device.up and any(kind.disturbs(device, name) == "napis" for kind, name in settings)
    return None if wakes else device.why_idle


def _expect_napis(plan: Plan, subject: Subject, changes: Sequence[Change]) -> None:
    """What waits for NAPIs is no obstacle if an earlier stage creates them."""
    if isinstance(subject, Device) and subject.up and subject.why_idle:
        for setting in (change.setting for change in changes):
            waiting = [o for o in plan.obstacles if o.pending and o.subject == subject.key]
            if waiting and kind_of(setting).disturbs(subject, setting) == "napis":
                plan.obstacles = [o for o in plan.obstacles if o not in waiting]
                plan.note(f"{subject.name}: {setting} creates its NAPIs, which are then set too")


def advised(plan: Plan, survey: Survey) -> Plan:
    for kind in KINDS:
        kind.advise(plan, survey)
    return plan


def by_address(changes: Iterable[Change]) -> list[Change]:
    """One address's changes next to each other, so that they are written in one step."""
    groups = grouped(changes, lambda change: (change.subject, change.address))
    return [change for group in groups.values() for change in group]


def _surviving(wanted: list[Wanted]) -> list[Wanted]:
    """A value for every slot ends all before it."""
    last = max((i for i, item in enumerate(wanted) if item.slot == EVERY_SLOT), default=0)
    return [item for item in wanted[last:] if item.value is not None]


def _differences(subject: Subject, places: list[Place], wanted: list[Wanted]) -> Iterable[Change]:
    for (address, slots, old), (_, _, setting, _, new, origin, *_) in winners(places, wanted):
        assert old is not None and new is not None
        if not kind_of(setting).accepts(setting, new, old):
            yield Change(subject.key, subject.name, setting, slots[0], address, old, new, origin)
