"""A round: compare the host with the wanted state, and repair it one subject at a time."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Protocol

from napictl.core.changes import Change, Wanted, grouped, topic
from napictl.core.commands import napictl
from napictl.core.errors import Failure
from napictl.core.keys import SubjectKey
from napictl.core.model import Device, Subject
from napictl.core.plan import Plan
from napictl.daemon.backoff import Overwrites, Readings, Retries, Task
from napictl.daemon.new_devices import NewDevices
from napictl.daemon.reports import Log, LogEntry, Report, described, explained
from napictl.daemon.schedule import SETTLING_S
from napictl.discover.survey import Survey
from napictl.engine.compare import advised, compare, resets, still_there
from napictl.engine.execute import Execution
from napictl.engine.originals import Originals
from napictl.engine.profiles import StatePlanner
from napictl.engine.restore import undo_records
from napictl.engine.surveys import record_observations, survey_for_planning
from napictl.host.base import Host
from napictl.kinds.hooks import Published
from napictl.profile.model import Profile
from napictl.registry import KINDS, kind_of, setting_of
from napictl.server.observe import Observer
from napictl.state.daemon import BackOff, known_links, save_known_links
from napictl.state.folder import CannotStore
from napictl.state.journal import Journal
from napictl.state.wanted import State

_MAX_ADVICE = 1000


class Loop(Protocol):
    """What a round needs from the main loop."""

    def heartbeat(self) -> None: ...

    def last_event(self, ifindex: int) -> float:
        """Return when the kernel last announced a change of this link, on the monotonic clock."""

    def is_revert_due(self) -> bool:
        """True if a revert is due, for which the round must end now and release the lock."""


@dataclass
class _Round:
    """What one round has read, and which of its repairs have failed."""

    report: Report
    originals: Originals
    began: float
    readings: Readings = field(default_factory=dict)
    failed: set[Task] = field(default_factory=set)


class Reconciler:
    """Runs the rounds, and remembers the failures and overwrites of earlier ones."""

    def __init__(self, host: Host, journal: Journal, loop: Loop, log: Log, dry_run: bool) -> None:
        self.repairs = 0
        self._host = host
        self._journal = journal
        self._loop = loop
        self._log = log
        self._dry_run = dry_run
        self._observer = Observer(host)
        self._known_links = known_links(journal)
        self._new_devices = NewDevices(self._known_links)
        self._last = _Round(Report(), Originals(journal), -math.inf)
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget all pauses and failures, as the wanted state has changed."""
        self._overwrites, self.retries = Overwrites(), Retries()
        self._advised: set[str] = set()
        # When a failed repair's own writes caused a link event, which must not pass for a restart.
        self._own_events: dict[SubjectKey, float] = {}
        self._state_changed = True

    def run(self, state: State, profile: Profile | None, report: Report) -> Survey:
        """Do one round, and return a survey of the host as it leaves it.

        Needs the lock, unless it is a dry run. It surveys the host again only after a repair.
        """
        current = _Round(report, Originals(self._journal), time.monotonic())
        self._overwrites.expire(current.began)
        report.subjects = {}

        def look() -> tuple[Survey, StatePlanner]:
            survey = survey_for_planning(self._host, self._journal, self._observer)
            planner = StatePlanner(survey, state, profile)
            planner.observe(survey)
            return survey, planner

        survey, planner = look()
        groups = grouped(sorted(KINDS, key=lambda k: k.stage), lambda k: k.group)
        plans = {group: planner(survey, group) for group in groups}
        new = self._resettable(survey, plans.values())
        looked = self.repairs
        # Each group stands or falls alone: a CPU that is offline must not cost a NIC its timeouts.
        for group in groups:
            if self.repairs != looked and planner.concerns(group):
                (survey, planner), plans, looked = look(), {}, self.repairs
            plan = plans.get(group) or planner(survey, group)
            if due := new & {change.subject for change in _resets(plan, True).changes}:
                self._reset(current, survey, plan, due)
                (survey, planner), plans, looked = look(), {}, self.repairs
                plan = planner(survey, group)
            report.note_plan(plan)
            for change in _resets(plan, True).changes:
                report.complain(group, _left_to_apply(change), change.name)
            self._repair_group(current, survey, _resets(plan, False), group)
        self.retries.keep_only(current.failed)
        self._own_events = {
            k: t for k, t in self._own_events.items() if t > current.began - SETTLING_S
        }
        self._last, self._state_changed = current, False
        if not self._dry_run:
            record_observations(survey, self._journal)
        return survey if self.repairs == looked else survey.again()

    def _resettable(self, survey: Survey, plans: Iterable[Plan]) -> set[SubjectKey]:
        """Return the keys of the devices that may be reset in this round, as they are new."""
        plan = Plan()
        for part in (_resets(whole, True) for whole in plans):
            plan.subjects |= part.subjects
            plan.wanted += part.ranked()
            plan.changes += part.changes
        new: set[SubjectKey] = {
            device.key for device in self._new_devices.take(survey, plan, self._state_changed)
        }
        known = self._new_devices.known
        if (
            known != self._known_links
            and not self._dry_run
            and save_known_links(self._journal, known)
        ):
            self._known_links = known
        return new

    def _reset(self, current: _Round, survey: Survey, plan: Plan, keys: set[SubjectKey]) -> None:
        """Make all of the plan's changes to these new devices, resets included."""
        for subject, part in self._parts(current, survey, plan, keys):
            try:
                self._repair(current, survey, subject, part, lambda _: True)
            except Failure as error:
                self._log(LogEntry("warning", "failure", explained(error), subject.name))

    def _repair_group(self, current: _Round, survey: Survey, plan: Plan, group: str) -> None:
        """Publish one group's wanted values, and repair each subject that differs from them."""
        wanted = plan.ranked()
        for kind in (
            k for k in KINDS if isinstance(k, Published) and k.group == group and not self._dry_run
        ):
            try:  # before any write, so that irqbalance never takes back a new pin
                kind.publish(self._journal, survey, wanted, None)
            except CannotStore as error:
                current.report.complain("failure", error)
        for key, setting in set(map(topic, wanted)):
            current.readings[key, setting] = survey.places(plan.subjects[key], setting)
        for subject, part in self._parts(current, survey, plan, {c.subject for c in plan.changes}):
            self._try_repair(current, survey, subject, part)

    def _parts(
        self, current: _Round, survey: Survey, plan: Plan, keys: set[SubjectKey]
    ) -> Iterator[tuple[Subject, Plan]]:
        """Yield each of these subjects with its part of the plan, until a revert is due."""
        if keys and not self._dry_run:
            with suppress(CannotStore):  # all at once, or the file would be rewritten for each
                changes = [change for change in plan.changes if change.subject in keys]
                current.originals.note(survey, undo_records(survey, changes))
        wanted, overrides = (
            grouped(items, lambda w: w.subject)
            for items in (plan.wanted, plan.overrides + plan.imposed)
        )
        # As `apply` would refuse these their profile, they get their overrides alone.
        blocked = {obstacle.subject for obstacle in plan.obstacles if not obstacle.pending}
        for key, subject in plan.subjects.items():
            if key in keys and not self._loop.is_revert_due():
                yield (
                    subject,
                    Plan(wanted=[] if key in blocked else wanted[key], overrides=overrides[key]),
                )

    def _try_repair(self, current: _Round, survey: Survey, subject: Subject, part: Plan) -> None:
        """Repair one subject, unless it is waiting for a retry, and report a failure."""
        task = frozenset(part.ranked())
        # A link that restarts loses values through nobody's fault, and may have lost its faults.
        since = max(self._last.began - SETTLING_S, self._own_events.get(subject.key, -math.inf))
        restarted = self._last_event(subject) > since
        error = None if restarted else self.retries.waiting(task, current.began)
        if error is None:
            try:
                changes = _planned(survey, subject, part).changes
                withheld = set() if restarted else self._withhold(current, subject, changes)
                self._repair(current, survey, subject, part, lambda change: change not in withheld)
                return
            except Failure as failure:
                if (event := self._last_event(subject)) > current.began:
                    if _link_state(survey.again().subject(subject.key)) != _link_state(subject):
                        return  # it changed during the repair, and another round is due
                    self._own_events[subject.key] = event
                error = failure
                self.retries.failed(task, error, time.monotonic())
        current.failed.add(task)
        current.report.complain("failure", error, subject.name)

    def _last_event(self, subject: Subject) -> float:
        if isinstance(subject, Device) and subject.ifindex:
            return self._loop.last_event(subject.ifindex)
        return -math.inf

    def _withhold(self, current: _Round, subject: Subject, changes: list[Change]) -> set[Change]:
        """Return and report the changes to skip, as another program keeps overwriting them."""
        if self._dry_run:
            return set()
        verdict = self._overwrites.judge(changes, self._last.readings, current.began)
        if any(isinstance(kind_of(setting), Published) for setting in verdict.overwritten):
            self._host.rescan_irqbalance()  # it may have missed the news of the pin
        for setting in dict.fromkeys(change.setting for change in verdict.withheld):
            current.report.backoffs.append(BackOff(subject.name, setting))
            error = Failure(
                f"{subject.name}: something else keeps overwriting {setting}, "
                "so the daemon leaves it alone for a while",
                f"'{napictl('doctor')}' names the usual writers, "
                f"and '{napictl('apply')}' ends the pause",
            )
            current.report.complain("back-off", error, subject.name)
        return set(verdict.withheld)

    def _repair(
        self,
        current: _Round,
        survey: Survey,
        subject: Subject,
        part: Plan,
        is_allowed: Callable[[Change], bool],
    ) -> None:
        """Make a subject's allowed changes, or roll them all back. `undo` gets no transaction."""

        def planner(survey: Survey) -> Plan:
            plan = _planned(survey, subject, part)
            return replace(plan, changes=list(filter(is_allowed, plan.changes)))

        if not (plan := planner(survey)).changes:
            return
        self._advise(advised(plan, survey), subject)
        if self._dry_run:
            message = f"{subject.name}: would set {described(plan.changes)}"
            entry = LogEntry("info", "dry-run", message, subject.name, tuple(plan.changes))
            current.report.problems.append(entry)
            return
        done = Execution(planner, survey, plan, self._journal)
        try:
            done.run(
                lambda: current.originals.note(done.survey, done.records), self._loop.heartbeat
            )
        except Exception as error:
            left = done.written
            with suppress(Failure):
                left = done.roll_back().left
            if left and isinstance(error, Failure):
                error.message += ", and the rollback is incomplete"
            raise
        self.repairs += 1
        for key, setting in set(map(topic, done.written)):
            current.readings[key, setting] = done.survey.places(done.plan.subjects[key], setting)
        if done.written:  # else the driver rounded them all to what it had
            message = f"{subject.name}: set {described(done.written)}"
            self._log(LogEntry("info", "repair", message, subject.name, done.written))

    def _advise(self, plan: Plan, subject: Subject) -> None:
        """Log each of the plan's warnings once."""
        if len(self._advised) > _MAX_ADVICE:  # names come and go
            self._advised.clear()
        for level, message in plan.notices:
            if level == "warning" and message not in self._advised:
                self._advised.add(message)
                self._log(LogEntry("warning", "advice", message, subject.name))


def _resets(plan: Plan, resetting: bool) -> Plan:
    """Return the part of a plan that resets a NIC if `resetting`, and else the rest."""

    def belongs(item: Wanted | Change) -> bool:
        return resets(plan.subjects[item.subject], item.setting) == resetting

    return replace(
        plan,
        wanted=list(filter(belongs, plan.wanted)),
        overrides=list(filter(belongs, plan.overrides)),
        imposed=list(filter(belongs, plan.imposed)),
        changes=list(filter(belongs, plan.changes)),
    )


def _link_state(subject: Subject | None) -> object:
    """Return what changes when a device is replaced, renamed or restarted; None for others."""
    if isinstance(subject, Device):
        return subject.ifindex, subject.name, subject.up, [napi.id for napi in subject.napis]
    return None


def _left_to_apply(change: Change) -> Failure:
    """Return the complaint about a change that the daemon skips, as it would reset the NIC."""
    return Failure(
        f"{change.name} has {setting_of(change.setting).phrase(change.old)}, not {change.new}",
        f"changing that resets the NIC, so run '{napictl('apply')}' when it suits",
    )


def _planned(survey: Survey, subject: Subject, part: Plan) -> Plan:
    """Plan the changes that give one subject its part's values."""
    subjects = {subject.key: still_there(survey, subject)}
    return compare(Plan(subjects, wanted=part.wanted, overrides=part.overrides), survey)
