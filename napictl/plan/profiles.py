"""The request behind `apply`, `diff` and the daemon. What is absent may come later."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from napictl.changes import EVERY_SLOT, Rank, Rule, Wish
from napictl.discover.stacks import NoPorts
from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.journal.intent import Intent
from napictl.model import Device, Stack, Subject
from napictl.plan.commands import Job, add_rule, still_there, warn_of_irqbalance
from napictl.plan.compare import compare
from napictl.plan.draft import Obstacle, Plan, Planner
from napictl.plan.matching import matching_devices
from napictl.plan.pinning import settle_xps
from napictl.profile.model import AppSection, DeviceSection, Profile
from napictl.settings import CHANNELS, IRQ_CPUS


@dataclass
class _Matches:
    jobs: list[Job] = field(default_factory=list)
    channels: list[Wish] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    only: set[str] | None = None


@dataclass(frozen=True)
class ProfileRequest:
    """Its plans carry their obstacles; the caller decides which are fatal."""

    profile: Profile
    as_overrides: bool = False  # as `apply FILE`: outrank what is stored, and be stored
    lift: Sequence[Rank] = ()  # the stored wishes to drop first
    only: Sequence[str] = ()  # interface names; none means every device and application

    def __call__(self, survey: Survey, intent: Intent) -> Planner:
        matches = _Matches()
        if self.only:
            matches.only = {device.key for device in survey.select(self.only).devices}
        for section in self.profile.devices:
            _match_devices(matches, survey, section)
        for app in () if self.only else self.profile.apps:
            _match_app(matches, survey, app)
        return partial(self._plan, matches, intent)

    def _plan(self, matches: _Matches, intent: Intent, survey: Survey) -> Plan:
        def in_scope(key: str) -> bool:
            return key in matches.only if matches.only is not None else survey.covers(key)

        plan = Plan(wishes=list(matches.channels), obstacles=list(matches.obstacles))
        if matches.only is None:
            plan.stacks, plan.unmatched = matches.stacks, matches.unmatched
        # Every port is planned, in scope or not, as each takes its share of a CPU list.
        for rule, subjects in matches.jobs:
            add_rule(plan, survey, rule, [still_there(survey, subject) for subject in subjects])
        plan.subjects = {key: subject for key, subject in plan.subjects.items() if in_scope(key)}
        plan.wishes = [wish for wish in settle_xps(plan.wishes) if in_scope(wish.subject)]
        plan.obstacles = [o for o in plan.obstacles if in_scope(o.subject)]

        intent = intent.dropping(lambda wish: wish.rank in self.lift and in_scope(wish.subject))
        if self.as_overrides:
            plan.intent = intent.adding(plan.wishes, Rank.OVERRIDE)
        else:
            _honour_stored(plan, survey, [w for w in intent.outranking() if in_scope(w.subject)])
            # The profile's pins are remembered, so that irqbalance can be told of them.
            intent = intent.dropping(lambda w: w.rank is Rank.PROFILE and in_scope(w.subject))
            pins = (wish for wish in plan.wishes if wish.setting == IRQ_CPUS)
            plan.intent = intent.adding(pins, Rank.PROFILE)
        compare(plan, plan.honoured)
        warn_of_irqbalance(plan, survey)
        return plan


def _match_devices(matches: _Matches, survey: Survey, section: DeviceSection) -> None:
    try:
        devices, stacks = matching_devices(survey, section.match)
    except NoPorts:
        devices, stacks = [], []
    except Failure as error:
        matches.obstacles.append(Obstacle(section.place, error))
        return
    if not devices and not section.optional:
        matches.unmatched.append(f"{section.place} ({section.match}) matches no device")
    matches.stacks += [stack for stack in stacks if stack not in matches.stacks]
    for rule in section.rules:
        matches.jobs += _jobs(rule, devices, beneath_stack=bool(stacks))
    origin = section.rules[0].origin
    matches.channels += [
        Wish(device.key, device.name, CHANNELS, EVERY_SLOT, section.channels, origin)
        for device in devices
        if section.channels is not None
    ]


def _jobs(rule: Rule, devices: list[Device], beneath_stack: bool) -> list[Job]:
    """A bridge's veth and tap ports take its NAPI values, but have nothing to pin."""
    hardware = [device for device in devices if device.irqs or device.pci]
    if not beneath_stack or not hardware:
        return [(rule, devices)]
    virtual = [device for device in devices if device not in hardware]
    return [(rule, hardware), (rule._replace(cpus=None, other_cpus=None), virtual)]


def _match_app(matches: _Matches, survey: Survey, section: AppSection) -> None:
    key = f"unit:{section.unit}"
    try:
        matches.jobs.append((section.rule, [survey.app(key)]))
    except Failure as error:
        matches.obstacles.append(Obstacle(key, error))


def _honour_stored(plan: Plan, survey: Survey, stored: list[Wish]) -> None:
    for key in dict.fromkeys(wish.subject for wish in stored):
        subject: Subject | None = None
        try:
            subject = survey.subject(key)
        except Failure as error:
            plan.obstacles.append(Obstacle(key, error, pending=True))
        if subject:
            plan.subjects[key] = subject
    plan.honoured = [
        wish._replace(name=plan.subjects[wish.subject].name)
        for wish in stored
        if wish.subject in plan.subjects
    ]


def missing_devices(survey: Survey, request: ProfileRequest) -> tuple[list[str], list[str]]:
    """What `--wait` waits for: required sections with no working device, and idle devices."""
    lacking, idle = [], []
    try:
        groups = [(", ".join(request.only), True, survey.select(request.only).devices)]
    except Failure as error:
        return [error.message], []
    if not request.only:
        groups = [
            (f"{s.place} ({s.match})", not s.optional, tuple(_devices_or_none(survey, s)))
            for s in request.profile.devices
        ]
    for place, required, devices in groups:
        reasons = [f"{d.name} {d.why_idle.reason}" for d in devices if d.why_idle]
        if required and len(reasons) == len(devices):
            lacking.append(reasons[0] if reasons else f"{place} matches no device")
        idle += reasons if required else []
    return lacking, idle


def _devices_or_none(survey: Survey, section: DeviceSection) -> list[Device]:
    try:
        return matching_devices(survey, section.match)[0]
    except Failure:
        return []
