"""From rules to wanted values, and from those to the changes that differ from what is there."""

from collections.abc import Iterable, Sequence
from typing import Literal

from napictl.core.changes import Change, Place, Rule, Wanted, grouped, winners
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT
from napictl.core.model import Device, Idle, Subject
from napictl.core.plan import Job, Notice, Plan
from napictl.discover.survey import Survey
from napictl.engine.sharing import once
from napictl.nic.drivers import lookup
from napictl.registry import KINDS, inputs, kind_of, setting_of, unknown_setting

# A "reset" goes one port at a time, has every other value saved for undo, and is made by the daemon
# only when a device appears. With "napis", they come or go with their values, and traffic flows on.
Disturbance = Literal["reset", "napis"]


def still_there(survey: Survey, subject: Subject) -> Subject:
    """Return a subject as this survey finds it. Raises Failure if it has gone."""
    if present := survey.subject(subject.key):
        return present
    raise Failure(f"{subject.name} vanished", "run the command again once it is back")


def add_jobs(plan: Plan, survey: Survey, jobs: Sequence[Job], group: str | None = None) -> None:
    """Add to the plan the values that the jobs ask for: all of them, or one group's."""
    known = {option.name for handler in inputs() for option in handler.options}
    for rule, subjects in jobs:
        plan.subjects.update((subject.key, subject) for subject in subjects)
        for name in rule.options.keys() - known:
            raise unknown_setting(name)
    for handler in inputs():
        if group in (None, handler.group):
            handler.want(plan, survey, jobs)


def compare(plan: Plan, survey: Survey) -> Plan:
    """Fill in the plan's changes, or the obstacles to them."""
    asked, ranked = (grouped(items, lambda w: w.subject) for items in (plan.wanted, plan.ranked()))
    for key, subject in plan.subjects.items():
        earlier = len(plan.changes)
        fresh, every = (grouped(items[key], lambda w: w.setting) for items in (asked, ranked))
        for kind, settings in grouped({**fresh, **every}, kind_of).items():
            changes: list[Change] = []
            for setting in settings:
                places = survey.places(subject, setting)
                if remaining := _still_asked(fresh[setting]):
                    kind.check(plan, subject, remaining, places)
                differing = _differences(subject, places, every[setting])
                changes += (c for c in differing if not _is_rounded(plan, survey, c))
            kind.review(plan, survey, subject, by_address(changes))
        for notice in reset_warnings(subject, plan.changes[earlier:]):
            plan.say(notice)
        _expect_napis(plan, subject, plan.changes[earlier:])
    plan.changes = once(plan.changes)
    return plan


def _is_rounded(plan: Plan, survey: Survey, change: Change) -> bool:
    """True if the present value is the driver's rounding of the wanted one; then note that."""
    assert change.new is not None
    if survey.rounded.get((change.subject, change.setting, change.new)) != change.old:
        return False
    asked, got = map(setting_of(change.setting).format, (change.new, change.old))
    plan.note(f"{change.name}: {change.setting} {asked} is rounded to {got}")
    return True


def disturbance(subject: Subject, setting: str) -> Disturbance | None:
    """Return what else a change of this setting does to a subject, given its driver."""
    if not isinstance(subject, Device):
        return None
    if setting == subject.napis_need:
        return "napis"
    driver = lookup(subject.driver)
    as_usual = setting_of(setting).usually_resets and setting not in driver.not_reset_by
    return "reset" if as_usual or setting in driver.reset_by else None


def resets(subject: Subject, setting: str) -> bool:
    """True if a change of this setting resets the subject's NIC."""
    return disturbance(subject, setting) == "reset"


def reset_warnings(subject: Subject, changes: Sequence[Change]) -> list[Notice]:
    """List a warning for each kind whose changes reset the NIC, as each resets it anew."""
    settings = dict.fromkeys(change.setting for change in changes)
    resetting = (setting for setting in settings if resets(subject, setting))
    return [
        Notice(
            "warning",
            f"{subject.name}: changing {' and '.join(names)} resets the NIC "
            "and disrupts its traffic; its other settings are planned afterwards",
        )
        for names in grouped(resetting, kind_of).values()
    ]


def stays_idle(device: Device, rules: Iterable[Rule]) -> Idle | None:
    """Return why a device has no NAPIs; None if it has some or the rules create them."""
    turned_on = {name for rule in rules for name, value in rule.options.items() if value == "on"}
    return None if device.up and device.napis_need in turned_on else device.why_idle


def _expect_napis(plan: Plan, subject: Subject, changes: Sequence[Change]) -> None:
    """Drop the obstacles that wait for NAPIs, if one of the changes creates them."""
    if isinstance(subject, Device) and subject.up and subject.why_idle:
        for setting in (change.setting for change in changes):
            waiting = [o for o in plan.obstacles if o.pending and o.subject == subject.key]
            if waiting and setting == subject.napis_need:
                plan.obstacles = [o for o in plan.obstacles if o not in waiting]
                plan.note(f"{subject.name}: {setting} creates its NAPIs, which are then set too")


def advised(plan: Plan, survey: Survey) -> Plan:
    """Add every kind's advice to the plan, and return it."""
    for kind in KINDS:
        kind.advise(plan, survey)
    return plan


def by_address(changes: Iterable[Change]) -> list[Change]:
    """Sort the changes of each address next to each other, so that one write makes them."""
    groups = grouped(changes, lambda change: (change.subject, change.address))
    return [change for group in groups.values() for change in group]


def _still_asked(wanted: list[Wanted]) -> list[Wanted]:
    """List the values that no later one for every slot replaces."""
    last = max((i for i, item in enumerate(wanted) if item.slot == EVERY_SLOT), default=0)
    return [item for item in wanted[last:] if item.value is not None]


def _differences(subject: Subject, places: list[Place], wanted: list[Wanted]) -> Iterable[Change]:
    """List a change for each place that doesn't hold its wanted value."""
    for (address, slots, old), (_, _, setting, _, new, origin, *_) in winners(places, wanted):
        assert old is not None and new is not None
        if not kind_of(setting).accepts(setting, new, old):
            yield Change(subject.key, subject.name, setting, slots[0], address, old, new, origin)
