"""The request behind `apply`, `diff` and the daemon. What is absent may come later."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from napictl.changes import EVERY_SLOT, Rank, Rule, Wish
from napictl.discover.stacks import NoPorts
from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.journal.intent import Intent
from napictl.model import Device, Stack, Subject
from napictl.plan.commands import Job, add_rule, still_there, warn_of_irqbalance
from napictl.plan.compare import compare
from napictl.plan.draft import Obstacle, Plan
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

    def __call__(self, survey: Survey, intent: Intent) -> "ProfilePlanner":
        matches = _Matches()
        if self.only:
            matches.only = {device.key for device in survey.select(self.only).devices}
        for section in self.profile.devices:
            _match_devices(matches, survey, section)
        for app in () if self.only else self.profile.apps:
            _match_app(matches, survey, app)
        return ProfilePlanner(self, matches, intent)


@dataclass(frozen=True)
class ProfilePlanner:
    request: ProfileRequest
    matches: _Matches
    intent: Intent

    def __call__(self, survey: Survey) -> Plan:
        plan = self.quickly(survey)
        warn_of_irqbalance(plan, survey)
        return plan

    def quickly(self, survey: Survey) -> Plan:
        """Without the search for irqbalance, which reads the name of every process."""
        request, matches = self.request, self.matches

        def in_scope(key: str) -> bool:
            return key in matches.only if matches.only is not None else survey.covers(key)

        def is_here(key: str) -> bool:
            """A NIC that is absent may be in another namespace, where its pins still hold."""
            return in_scope(key) and (survey.has_ended(key) or survey.subject(key) is not None)

        plan = Plan(wishes=list(matches.channels), obstacles=list(matches.obstacles))
        if matches.only is None:
            plan.stacks, plan.unmatched = matches.stacks, matches.unmatched
        # Every port is planned, in scope or not, as each takes its share of a CPU list.
        for rule, subjects in matches.jobs:
            present = [still_there(survey, s) if in_scope(s.key) else s for s in subjects]
            add_rule(plan, survey, rule, present)
        plan.subjects = {key: subject for key, subject in plan.subjects.items() if in_scope(key)}
        plan.wishes = [wish for wish in settle_xps(plan.wishes) if in_scope(wish.subject)]
        plan.obstacles = [o for o in plan.obstacles if in_scope(o.subject)]

        intent = self.intent.dropping(lambda w: w.rank in request.lift and in_scope(w.subject))
        if request.as_overrides:
            plan.intent = intent.adding(plan.wishes, Rank.OVERRIDE)
        else:
            _honour_stored(plan, survey, [w for w in intent.outranking() if in_scope(w.subject)])
            # The profile's pins are remembered, so that irqbalance can be told of them.
            intent = intent.dropping(lambda w: w.rank is Rank.PROFILE and is_here(w.subject))
            pins = (wish for wish in plan.wishes if wish.setting == IRQ_CPUS)
            plan.intent = intent.adding(pins, Rank.PROFILE)
        compare(plan, plan.honoured)
        return plan

    def narrowed(self, key: str, settings: Collection[str]) -> "ProfilePlanner":
        """For some settings of one subject. It reads no other, so no other can make it fail."""
        jobs = [
            (_narrowed(rule, settings), subjects)
            for rule, subjects in self.matches.jobs
            if any(subject.key == key for subject in subjects)
        ]
        channels = [w for w in self.matches.channels if w.setting in settings]
        intent = self.intent.dropping(lambda wish: wish.setting not in settings)
        return ProfilePlanner(self.request, _Matches(jobs, channels, only={key}), intent)

    def without_profile(self) -> "ProfilePlanner":
        """For the overrides and holds alone."""
        return replace(self, matches=_Matches(only=self.matches.only))


def _narrowed(rule: Rule, settings: Collection[str]) -> Rule:
    values = {name: value for name, value in rule.values.items() if name in settings}
    if IRQ_CPUS in settings:
        return rule._replace(values=values)
    return rule._replace(values=values, cpus=None, other_cpus=None)


def _match_devices(matches: _Matches, survey: Survey, section: DeviceSection) -> None:
    why = ""
    try:
        devices, stacks = matching_devices(survey, section.match)
    except NoPorts as error:
        devices, stacks, why = [], [], f": {error.message}"
    except Failure as error:
        matches.obstacles.append(Obstacle(section.place, error))
        return
    if not devices and not section.optional:
        matches.unmatched.append(f"{section.place} ({section.match}) matches no device{why}")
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
    required = [section for section in request.profile.devices if not section.optional]
    lacking, idle = [], []
    for section in [None] if request.only else required:
        try:
            devices = (
                matching_devices(survey, section.match)[0]
                if section
                else survey.select(request.only).devices
            )
        except Failure as error:
            lacking.append(error.message)
            continue
        reasons = [f"{d.name} {d.why_idle.reason}" for d in devices if d.why_idle]
        idle += reasons
        if section and not devices:
            lacking.append(f"{section.place} ({section.match}) matches no device")
        elif len(reasons) == len(devices):
            lacking += reasons
    return lacking, idle
