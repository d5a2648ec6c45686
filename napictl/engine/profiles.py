"""Planning the wanted state: the profiles and the overrides. Absent subjects may come later."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from napictl import registry
from napictl.core.changes import Wanted, grouped
from napictl.core.errors import Failure
from napictl.core.keys import AppKey, SubjectKey, UnitKey
from napictl.core.model import App, Device
from napictl.core.plan import Job, Obstacle, Plan
from napictl.core.settings import Value
from napictl.discover.survey import Survey
from napictl.engine.compare import add_jobs, compare, still_there
from napictl.engine.intents import KeptIntents, intents_among, observe_intents
from napictl.engine.matching import matching_devices, split_for_tunnel, tunnel_named, why_skipped
from napictl.engine.sharing import resolve_shared
from napictl.kinds.hooks import Published
from napictl.nic.stacks import NoPorts
from napictl.profile.load import parse_profile
from napictl.profile.model import DeviceSection, Profile
from napictl.registry import KINDS, inputs, kind_of
from napictl.state.journal import Journal
from napictl.state.wanted import ALL_DEVICES, State


@dataclass
class _Matches:
    """One profile's sections, with the subjects that they mean."""

    holds_for: Callable[[SubjectKey | None], bool]  # whether it is a subject's profile
    jobs: list[Job] = field(default_factory=list)
    findings: Plan = field(default_factory=Plan)  # its stacks, obstacles and unmatched sections


class StatePlanner:
    """Plans the wanted state. Its plans carry their obstacles; the caller picks the fatal ones."""

    def __init__(
        self,
        survey: Survey,
        state: State,
        profile: Profile | None = None,
        only: set[SubjectKey] | None = None,
        apps: bool = True,
    ) -> None:
        """Match the profiles' sections with the host's devices and, if `apps`, its apps.

        `profile` replaces those in force, and `only` narrows the plans to the subjects with these
        keys.
        """
        self._whole = only is None
        self._in_scope: Callable[[SubjectKey | None], bool] = (
            survey.covers if only is None else only.__contains__
        )
        self._overrides = [item for item in state.overrides if self._in_scope(item.subject)]
        self._every_override = state.overrides
        stored = {} if profile else state.files_in_force(survey.host.namespace)
        in_force = {key: parse_profile(files) for key, files in stored.items()}
        in_force.setdefault(ALL_DEVICES, profile or Profile())
        self._intents = intents_among(app_values(state, survey.host.namespace, profile))
        self._kept = KeptIntents(self._intents, self._overrides, self._in_scope)
        self._matches = []
        for keys in grouped(in_force, lambda key: in_force[key].files).values():
            matches = _Matches(self._serving(set(keys), in_force))
            for section in in_force[keys[0]].devices:
                _match_devices(matches, survey, section)
            for app in in_force[keys[0]].apps if apps and self._whole and not keys[0] else ():
                try:
                    matches.jobs.append((app.rule, [survey.app(UnitKey(app.unit))]))
                except Failure as error:
                    matches.findings.obstacles.append(Obstacle(UnitKey(app.unit), error))
            self._matches.append(matches)

    def _serving(
        self, keys: set[SubjectKey | None], in_force: Mapping[SubjectKey | None, Profile]
    ) -> Callable[[SubjectKey | None], bool]:
        """Return a test for whether a subject's profile is one of those in force for `keys`."""
        return lambda key: (key if key in in_force else ALL_DEVICES) in keys

    def _served(self, matches: _Matches) -> Callable[[SubjectKey | None], bool]:
        """Return a test for whether a subject is in scope and under this profile."""
        return lambda key: self._in_scope(key) and matches.holds_for(key)

    def concerns(self, group: str) -> bool:
        """True if an app has an intent, or a rule or an override names a setting of this group."""
        options = {s.name for source in inputs() if source.group == group for s in source.options}
        rules = (rule for matches in self._matches for rule, _ in matches.jobs)
        overridden = any(kind_of(item.setting).group == group for item in self._overrides)
        return bool(self._intents) or overridden or any(options & r.options.keys() for r in rules)

    def observe(self, survey: Survey) -> None:
        """Observe the apps that have an intent. Call it once for each survey, before planning."""
        observe_intents(survey, self._intents, self._overrides)

    def __call__(self, survey: Survey, group: str | None = None) -> Plan:
        return compare(self.wanted(survey, group), survey)

    def wanted(self, survey: Survey, group: str | None = None) -> Plan:
        """Return a plan without its changes; with `group`, for that group of kinds alone."""
        plan, claims = Plan(), []
        if self._whole:
            plan.stacks = self._matches[0].findings.stacks
            plan.unmatched = self._matches[0].findings.unmatched
        for matches in self._matches:
            # Every port is planned, served or not, as each takes its share of a CPU list.
            part, serves = Plan(obstacles=list(matches.findings.obstacles)), self._served(matches)
            jobs = [
                (rule, [still_there(survey, s) if serves(s.key) else s for s in subjects])
                for rule, subjects in matches.jobs
            ]
            add_jobs(part, survey, jobs, group)
            claims += [item for item in part.wanted if matches.holds_for(item.subject)]
            plan.subjects |= {key: subject for key, subject in part.subjects.items() if serves(key)}
            plan.wanted += [item for item in part.wanted if serves(item.subject)]
            plan.obstacles += [obstacle for obstacle in part.obstacles if serves(obstacle.subject)]
            plan.notices += [notice for notice in part.notices if notice not in plan.notices]
        overrides = [w for w in self._overrides if group in (None, kind_of(w.setting).group)]
        _add_overrides(plan, survey, overrides)
        if self._intents:
            self._kept.add(plan, survey, group)
        claims += [w for w in self._every_override if group in (None, kind_of(w.setting).group)]
        resolve_shared(plan, survey, claims)
        return plan


def _match_devices(matches: _Matches, survey: Survey, section: DeviceSection) -> None:
    """Add a [[device]] section's jobs, or why it matches nothing."""
    findings, why, rules = matches.findings, "", list(section.rules)
    if tunnel := tunnel_named(survey, section.match.name):
        halves = [split_for_tunnel(rule) for rule in rules]
        matches.jobs += [(own, [tunnel]) for own, _ in halves if own.options]
        rules = [rest for _, rest in halves]
        if any(own.options for own, _ in halves) and not any(rule.options for rule in rules):
            return
    try:
        devices, stacks = matching_devices(survey, section.match)
    except NoPorts as error:
        devices, stacks, why = [], [], f": {error.message}"
    except Failure as error:
        findings.obstacles.append(Obstacle(None, error))
        return
    if not devices and not section.optional:
        findings.unmatched.append(f"{section.place} ({section.match}) matches no device{why}")
    findings.stacks += [stack for stack in stacks if stack not in findings.stacks]
    for rule in rules:
        matches.jobs += _jobs_beneath_stack((rule, devices)) if stacks else [(rule, devices)]


def _jobs_beneath_stack(job: Job) -> list[Job]:
    """Split a job so that each setting goes to the ports that can take it, or else to all.

    A bridge's veth and tap ports take its NAPI values, but have nothing to pin.
    """
    rule, ports = job
    jobs: list[Job] = []
    for source in inputs():
        own = {s.name: rule.options[s.name] for s in source.options if s.name in rule.options}
        part = rule._replace(options=own)
        fit = [d for d in ports if isinstance(d, Device) and not why_skipped(part, d)]
        jobs.append((part, fit or ports))
    return jobs


def _add_overrides(plan: Plan, survey: Survey, overrides: Sequence[Wanted]) -> None:
    for key, items in grouped(overrides, lambda item: item.subject).items():
        try:
            subject = survey.subject(key)
        except Failure as error:
            plan.obstacles.append(Obstacle(key, error, pending=True))
            continue
        if subject:
            plan.subjects[key] = subject
            plan.overrides += [item._replace(name=subject.name) for item in items]


def app_values(
    state: State, namespace: str, profile: Profile | None = None
) -> dict[AppKey, dict[str, Value]]:
    """Map each app to the values that are wanted of it as a whole. It reads nothing of the host."""
    apps: dict[AppKey, dict[str, Value]] = {}
    for section in (profile or parse_profile(state.files_in_force(namespace)[ALL_DEVICES])).apps:
        apps.setdefault(UnitKey(section.unit), {}).update(section.rule.options)
    options = {setting.name for setting in registry.options(App)}
    for item in (item for item in state.overrides if item.setting in options):
        assert isinstance(item.subject, AppKey)
        values = apps.setdefault(item.subject, {})
        if item.hold or item.value is None:  # it was reset
            values.pop(item.setting, None)
        else:
            values[item.setting] = item.value
    return apps


def publish(journal: Journal, survey: Survey, state: State, only: set[SubjectKey] | None) -> None:
    """Tell other programs, such as irqbalance, what the state wants."""
    planner = StatePlanner(survey, state, only=only, apps=False)
    planner.observe(survey)
    for kind in (kind for kind in KINDS if isinstance(kind, Published)):
        plan = planner.wanted(survey, kind.group)
        kind.publish(journal, survey, plan.ranked(), only)
