"""A round: compare the host with what is wanted, and repair it one subject at a time."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from napictl.changes import Change
from napictl.daemon.arrivals import Arrivals
from napictl.daemon.backoff import Rivals, Setbacks, Task
from napictl.daemon.leftovers import HalfDone
from napictl.daemon.repair import repair
from napictl.daemon.reports import Entry, Log, Report, described, explained
from napictl.daemon.schedule import SETTLING_S
from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.host.live import LiveHost
from napictl.host.services import rescan_irqbalance
from napictl.journal.daemon import BackOff, known_links, save_known_links
from napictl.journal.store import CannotStore, Journal
from napictl.model import Device, Subject
from napictl.plan.draft import Plan
from napictl.plan.profiles import ProfilePlanner, ProfileRequest
from napictl.profile.model import Profile
from napictl.settings import BY_NAME, CHANNELS, CPU_SETTINGS, IRQ_CPUS
from napictl.transactions.memory import publish_pins

# Each group stands or falls alone: a CPU that is offline must not cost a NIC its timeouts.
_GROUPS = (tuple(BY_NAME), CPU_SETTINGS)
_MAX_ADVICE = 1000


class Surroundings(Protocol):
    def heartbeat(self) -> None: ...

    def last_event(self, ifindex: int) -> float:
        """When the kernel last announced a change of this link, on the monotonic clock."""


@dataclass
class _Round:
    report: Report
    half_done: HalfDone
    began: float
    failed: set[Task] = field(default_factory=set)


class Keeper:
    def __init__(
        self, host: LiveHost, journal: Journal, around: Surroundings, log: Log, dry_run: bool
    ) -> None:
        self.repairs = 0
        self._host = host
        self._journal = journal
        self._around = around
        self._log = log
        self._dry_run = dry_run
        self._known_links = known_links(journal)
        self._arrivals = Arrivals(self._known_links)
        self._before: dict[str, Subject] = {}  # as the last round left them
        self._last_began = -math.inf
        self.start_afresh()

    def start_afresh(self) -> None:
        """The wishes have changed, so whatever was given up on gets another try."""
        self._rivals, self._setbacks = Rivals(), Setbacks()
        self._advised: set[str] = set()
        self._wishes_changed = True

    def next_retry(self) -> float:
        return self._setbacks.next_retry()

    def keep(self, profile: Profile, report: Report) -> None:
        """Needs the lock, unless it is a dry run."""
        current = _Round(report, HalfDone(self._journal, report), time.monotonic())
        self._rivals.expire(current.began)
        survey, planner, plan = self._look(profile)
        if self._set_channels(current, survey, planner, plan):
            survey, planner, plan = self._look(profile)
        _note_findings(report, plan)
        if not self._dry_run:
            self._store(report, survey, plan)
        blocked = {obstacle.subject for obstacle in plan.obstacles if not obstacle.pending}
        unsettled = blocked | {c.subject for c in plan.changes if c.setting != CHANNELS}
        for key in (key for key in plan.subjects if key in unsettled):
            latest = survey
            for settings in _GROUPS:
                latest = self._keep_task(current, (key, settings), planner, latest)
        self._setbacks.keep_only(current.failed)
        self._before, self._last_began = report.subjects, current.began
        self._wishes_changed = False

    def _look(self, profile: Profile) -> tuple[Survey, ProfilePlanner, Plan]:
        survey = Survey(self._host)
        planner = ProfileRequest(profile)(survey, self._journal.intent())
        return survey, planner, planner.quickly(survey)

    def _store(self, report: Report, survey: Survey, plan: Plan) -> None:
        """Before any write, so that irqbalance never takes back a new pin."""
        if self._known_links != self._arrivals.known and save_known_links(
            self._journal, self._arrivals.known
        ):
            self._known_links = self._arrivals.known
        intent = plan.intent.dropping(lambda wish: survey.has_ended(wish.subject))
        try:
            if intent.differences(self._journal.intent()):
                self._journal.save_intent(intent)
            publish_pins(self._journal, survey, intent)
        except CannotStore as error:
            report.complain("failure", error)

    def _set_channels(
        self, current: _Round, survey: Survey, planner: ProfilePlanner, plan: Plan
    ) -> bool:
        """Returns whether any device may have been reset."""
        arrived = self._arrivals.take(survey, plan, self._wishes_changed)
        for device in arrived:
            narrowed = planner.narrowed(device.key, [CHANNELS])
            try:
                self._repair(current, device, narrowed, survey, current.half_done.allows)
            except Failure as error:
                self._log(Entry("warning", "failure", explained(error), device.name))
        return bool(arrived)

    def _keep_task(
        self, current: _Round, task: Task, planner: ProfilePlanner, survey: Survey
    ) -> Survey:
        """Returns the latest survey of the subject."""
        report, subject = current.report, current.report.subjects[task[0]]
        narrowed = planner.narrowed(*task)
        # A link that restarts loses values through nobody's fault, and may have lost its faults.
        restarted = self._last_event(subject) > self._last_began - SETTLING_S
        error = None if restarted else self._setbacks.waiting(task, current.began)
        if error is None:
            try:
                plan = narrowed.quickly(survey)
                if any(not obstacle.pending for obstacle in plan.obstacles):
                    narrowed = narrowed.without_profile()  # as `apply` would refuse it
                    plan = narrowed.quickly(survey)
                withheld = set() if restarted else self._withhold(current, subject, plan.changes)

                def is_allowed(change: Change) -> bool:
                    return current.half_done.allows(change) and change not in withheld

                if any(map(is_allowed, plan.changes)):
                    return self._repair(current, subject, narrowed, survey, is_allowed)
                return survey
            except Failure as failure:
                if self._last_event(subject) > current.began:
                    return survey  # it changed under our hands, and another round is due
                error = failure
                self._setbacks.failed(task, error, time.monotonic())
        current.failed.add(task)
        report.complain("failure", error, subject.name)
        return survey

    def _last_event(self, subject: Subject) -> float:
        if isinstance(subject, Device) and subject.ifindex:
            return self._around.last_event(subject.ifindex)
        return -math.inf

    def _withhold(
        self, current: _Round, subject: Subject, changes: Sequence[Change]
    ) -> set[Change]:
        if self._dry_run or subject.key not in self._before:
            return set()
        verdict = self._rivals.judge(changes, self._before[subject.key], current.began)
        if IRQ_CPUS in verdict.overwritten:  # it may have missed the news of the pin
            rescan_irqbalance(self._host)
        for setting in dict.fromkeys(change.setting for change in verdict.withheld):
            current.report.backoffs.append(BackOff(subject.name, setting))
            error = Failure(
                f"{subject.name}: something else keeps overwriting {setting}, "
                "so the daemon leaves it alone for a while",
                "'napictl doctor' looks for the usual writers, and 'napictl apply' ends the pause",
            )
            current.report.complain("back-off", error, subject.name)
        return set(verdict.withheld)

    def _repair(
        self,
        current: _Round,
        subject: Subject,
        planner: ProfilePlanner,
        survey: Survey,
        is_allowed: Callable[[Change], bool],
    ) -> Survey:
        def allowed(plan: Plan) -> Plan:
            return replace(plan, changes=list(filter(is_allowed, plan.changes)))

        plan = allowed(planner(survey))
        if not plan.changes:
            return survey
        self._advise(plan, subject)
        if self._dry_run:
            message = f"{subject.name}: would set {described(plan.changes)}"
            entry = Entry("info", "dry-run", message, subject.name, tuple(plan.changes))
            current.report.problems.append(entry)
            return survey
        done = repair(
            self._host,
            self._journal,
            lambda later: allowed(planner.quickly(later)),
            survey,
            plan,
            self._around.heartbeat,
        )
        self.repairs += 1
        if after := done.plan.subjects.get(subject.key):
            current.report.subjects[subject.key] = after
        message = f"{subject.name}: set {described(done.written)}"
        self._log(Entry("info", "repair", message, subject.name, done.written))
        return done.survey

    def _advise(self, plan: Plan, subject: Subject) -> None:
        if len(self._advised) > _MAX_ADVICE:  # names come and go
            self._advised.clear()
        for level, message in plan.notices:
            if level == "warning" and message not in self._advised:
                self._advised.add(message)
                self._log(Entry("warning", "advice", message, subject.name))


def _note_findings(report: Report, plan: Plan) -> None:
    report.subjects = dict(plan.subjects)
    for message in plan.unmatched:
        hint = "if it isn't just late, mend the match or set optional = true"
        report.complain("unmatched", Failure(message, hint))
    for key, error, pending in plan.obstacles:
        subject = plan.subjects.get(key)
        if pending and subject:
            report.pending.append(error.message)
        else:
            name = subject.name if subject else key.removeprefix("unit:")
            report.complain("refused", error, name)
    for change in (change for change in plan.changes if change.setting == CHANNELS):
        error = Failure(
            f"{change.name} has {change.old} channels, not {change.new}",
            "changing them resets the NIC, so run 'napictl apply' when that suits",
        )
        report.complain("channels", error, change.name)
