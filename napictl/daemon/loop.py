"""The daemon's main loop: sleep until a round is due, run it, and publish the status."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import NamedTuple

from napictl.core.errors import Failure
from napictl.core.model import App, Device
from napictl.core.polls import Waits
from napictl.core.trips import Trip
from napictl.daemon.overdue import revert_overdue
from napictl.daemon.profiles import Profiles
from napictl.daemon.reconcile import Reconciler
from napictl.daemon.reports import Log, LogEntry, Report, cannot_measure, why_cannot_guard
from napictl.daemon.schedule import Schedule
from napictl.daemon.waits import SuspendedQueues
from napictl.engine.drift import with_trips
from napictl.engine.profiles import app_values
from napictl.host import procfs, systemd
from napictl.host.base import Events, Host, News
from napictl.server.guard import Guard
from napictl.state.daemon import DaemonLock, DaemonStatus, save_status, save_waits
from napictl.state.folder import Locked
from napictl.state.journal import Journal

# A glance at the journal's folder is one system call. Not every change shows in it, though.
_JOURNAL_GLANCE_S, _JOURNAL_CHECK_S = 0.4, 0.7
_LOCK_POLL_S = 0.05
_LOCK_COMPLAINT_S = 10.0
_RETRY_S = 0.5
_TO_STEER = procfs.CAP_NET_RAW, procfs.CAP_SYS_PTRACE, procfs.CAP_SYS_ADMIN
_START_PATIENCE_US = 60_000_000


class Options(NamedTuple):
    """The command line of `daemon`."""

    files: Sequence[str]
    interval_s: float
    dry_run: bool


def run(host: Host, journal: Journal, options: Options, log: Log) -> None:
    """Run the daemon until a signal stops it. Every setting then stays as it is."""
    with ExitStack() as stack:
        events = stack.enter_context(host.events())  # before the first round, to miss nothing
        lock = None if options.dry_run else stack.enter_context(closing(DaemonLock(journal)))
        queues = stack.enter_context(closing(SuspendedQueues(host)))
        _Daemon(host, journal, events, queues, options, log).run(lock)


class _Daemon:
    """The main loop, and what it remembers between rounds."""

    def __init__(
        self,
        host: Host,
        journal: Journal,
        events: Events,
        queues: SuspendedQueues,
        options: Options,
        log: Log,
    ) -> None:
        self._host = host
        self._journal = journal
        self._events = events
        self._dry_run = options.dry_run
        self._log = log
        self._profiles = Profiles(options.files, host.namespace, log)
        self._reconciler = Reconciler(host, journal, self, log, options.dry_run)
        self._guard = Guard(host)
        self._queues = queues
        self._waits: dict[int, Waits] = {}  # as published
        self._cannot_guard = why_cannot_guard(host)
        self._may_steer = procfs.has_capabilities(host, *_TO_STEER)
        self._trips: list[Trip] = []
        self._schedule = Schedule(options.interval_s)
        self._beat_s = (systemd.watchdog_s() or math.inf) / 4
        self._beaten = -math.inf
        self._stamp: object = None
        self._journal_modified: int | None = None
        self._journal_checked = -math.inf
        self._report = Report()
        self._status: DaemonStatus | None = None
        self._logged: list[LogEntry] = []
        self._kept_links: set[int | None] = set()
        self._link_events: dict[int, float] = {}
        self._overflowed = -math.inf
        self._revert_ns = math.inf
        self._locked_out_since: float | None = None
        self._ready = self._reload = self._stop = self._failed = False

    def run(self, lock: DaemonLock | None) -> None:
        while not self._stop:
            self.heartbeat()
            now = time.monotonic()
            self._check_journal(lock, now)
            if now >= self._schedule.due():
                self._round()
            if (now := time.monotonic()) >= self._next_look():
                self._look(now)
            sleep_s = min(self._schedule.due(), self._next_look()) - time.monotonic()
            self._handle(self._events.wait(min(sleep_s, _JOURNAL_GLANCE_S, self._beat_s)))
        systemd.notify("STOPPING=1")
        self._log(LogEntry("info", "stop", "stopped; the settings stay as they are"))

    def _check_journal(self, lock: DaemonLock | None, now: float) -> None:
        """Schedule a round if a command has changed the journal, or if it was deleted."""
        modified = self._journal.modified_ns()
        if modified == self._journal_modified and now < self._journal_checked + _JOURNAL_CHECK_S:
            return
        self._journal_modified, self._journal_checked = modified, now
        if lock and lock.renew():
            message = f"{self._journal.folder} was deleted; reading the profiles again"
            self._log(LogEntry("warning", "advice", message))
            self._reload, self._status, self._waits = True, None, {}
            self._schedule.at(now)
        if self._locked_out_since is None and self._journal.stamp() != self._stamp:
            self._schedule.at(now)

    def heartbeat(self) -> None:
        """Tell systemd's watchdog that the daemon is alive, if that is due."""
        if (now := time.monotonic()) - self._beaten >= self._beat_s:
            self._beaten = now
            systemd.notify("WATCHDOG=1")
            if not self._ready:  # resetting many NICs may outlast the start's time limit
                systemd.notify(f"EXTEND_TIMEOUT_USEC={_START_PATIENCE_US}")

    def last_event(self, ifindex: int) -> float:
        self._handle(self._events.wait(0))
        return max(self._link_events.get(ifindex, -math.inf), self._overflowed)

    def is_revert_due(self) -> bool:
        return time.monotonic_ns() >= self._revert_ns

    def _handle(self, news: News) -> None:
        """Schedule the rounds that these events call for."""
        now = time.monotonic()
        self._link_events.update(dict.fromkeys(news.links, now))
        if news.overflow:
            self._overflowed = now
        if news.overflow or news.links & self._kept_links:
            self._schedule.follow(now)
        elif news.links:  # most likely an unrelated link, such as a container's veth
            self._schedule.at(now, urgent=False)
        if news.exits:
            self._schedule.follow(now, urgent=False)
        if news.reload:
            self._reload = True
            self._schedule.at(now)
        self._stop |= news.stop

    def _next_look(self) -> float:
        return self._queues.next_look(self._guard.is_guarding)

    def _look(self, now: float) -> None:
        """Read the suspended queues' waits, let the guard act on them, and publish them."""
        starvations, waits = self._queues.look(now)
        with suppress(Failure):  # a device or a process that vanishes can spoil one look
            for relieved in self._guard.relieve(starvations, now):
                self._queues.forget(relieved)
                self._schedule.at(now)
        if waits and waits != self._waits and not self._dry_run:
            self._waits = waits if save_waits(self._journal, waits) else {}

    def _round(self) -> None:
        """Run one round under the lock, schedule the retries, and publish the result."""
        began, report = time.monotonic(), Report(self._report.subjects)
        with ExitStack() as stack:
            try:
                if not self._lock(stack):
                    self._wait_for_lock(began)
                    return
                self._schedule.begin(began)
                self._reconcile(report)
                self._failed = False
            except Failure as error:
                self._note_failure(report, error)
                self._stamp = self._journal.stamp()
            self._locked_out_since = None
        self._schedule.end(time.monotonic())
        if self._reconciler.retries.next_retry() > began:
            self._schedule.at(self._reconciler.retries.next_retry(), urgent=False)
        self._track(report)
        self._report = report
        self._publish(report)

    def _lock(self, stack: ExitStack) -> bool:
        """Take the journal's lock, unless this is a dry run. False if a command holds it."""
        if self._dry_run:
            return not self._journal.is_locked()
        try:
            stack.enter_context(self._journal.lock(patience_s=0))
        except Locked:
            return False
        except Failure:
            self._schedule.begin(time.monotonic())  # a round that fails at once
            raise
        return True

    def _wait_for_lock(self, now: float) -> None:
        """Sleep briefly, and complain if the lock has been held for long.

        It returns to the main loop, so that signals and the watchdog are still served.
        """
        self._locked_out_since = self._locked_out_since or now
        report = replace(self._report, problems=list(self._report.problems))
        if now - self._locked_out_since > _LOCK_COMPLAINT_S:
            message = "another napictl holds the lock, so nothing is being repaired"
            hint = f"'fuser {self._journal.folder}/lock' names it"
            report.complain("locked", Failure(message, hint))
            self._publish(report)
        self._handle(self._events.wait(_LOCK_POLL_S))

    def _reconcile(self, report: Report) -> None:
        """Do a round's work: revert what is overdue, reload, repair, and update the guard."""
        if not self._dry_run:
            revert_overdue(self._host, self._journal, report, self._log)
        if commanded := self._reload or self._journal.stamp() != self._stamp:
            self._reconciler.start_afresh()
        if self._reload:
            self._reload = False
            systemd.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            self._ready = False
            self._profiles.reload()
        for complaint in self._journal.unfinished_complaints(locked_by_us=True):
            report.complain("unfinished", complaint)
        deadline = self._journal.deadline()
        self._revert_ns = deadline.deadline_ns if deadline and deadline.remaining_ns else math.inf
        state = self._profiles.state(self._journal, self._dry_run)
        self._stamp = self._journal.stamp()
        apps = app_values(state, self._host.namespace, self._profiles.own)
        self._guard.review(apps, commanded, now := time.monotonic())
        self._note_trips(self._guard.trips(now), report)
        self._schedule.at(self._guard.next_retry(now))
        survey = self._reconciler.run(with_trips(state, self._trips), self._profiles.own, report)
        if not self._cannot_guard:
            self._guard.watch(apps, report.subjects, now)
            self._queues.follow(survey.with_suspend_timeout(), time.monotonic())
        if (why := self._why_unguarded()) and Guard.is_needed(apps):
            report.problems.append(LogEntry("warning", "unguarded", f"nothing is guarded: {why}"))

    def _why_unguarded(self) -> str | None:
        return self._cannot_guard or cannot_measure(self._queues.refusal)

    def _note_trips(self, trips: list[Trip], report: Report) -> None:
        for name in (trip.name for trip in self._trips if trip not in trips):
            self._log(LogEntry("info", "guard-retry", f"{name} has suspension again", name))
        report.problems += [LogEntry("warning", "guard", t.message, t.name) for t in trips]
        self._trips = trips

    def _note_failure(self, report: Report, error: Failure) -> None:
        """Retry a failed round soon, or report the error if the previous round failed too.

        A device that vanishes can spoil one round. A damaged journal spoils them all.
        """
        if self._failed:
            report.complain("failure", error)
        else:
            report.problems = list(self._report.problems)
            self._schedule.at(time.monotonic() + _RETRY_S)
        self._failed = True

    def _track(self, report: Report) -> None:
        """Note the links and the processes whose events concern the daemon from now on."""
        subjects = report.subjects.values()
        links = {subject.ifindex for subject in subjects if isinstance(subject, Device)}
        if any(ifindex in self._link_events for ifindex in links - self._kept_links):
            self._schedule.follow(time.monotonic())  # it is new, and may not be complete
        self._kept_links = links
        self._link_events = {i: at for i, at in self._link_events.items() if i in links}
        apps = (subject for subject in subjects if isinstance(subject, App))
        self._events.watch_processes({epoll.holders[0].pid for app in apps for epoll in app.epolls})

    def _publish(self, report: Report) -> None:
        """Log the new problems, and give the status to systemd and to the journal."""
        if self._profiles.problem:
            report = replace(report, problems=[self._profiles.problem, *report.problems])
        for entry in report.problems:
            if entry not in self._logged:
                self._log(entry)
        self._logged = report.problems
        status = DaemonStatus(
            os.getpid(),
            report.summary(),
            tuple(entry.message for entry in report.problems),
            tuple(report.backoffs),
            self._reconciler.repairs,
            self._host.namespace,
            self._why_unguarded(),
            tuple(self._trips),
            self._guard.count,
            self._may_steer,
        )
        if status != self._status:
            systemd.notify(f"STATUS={ascii(status.summary)[1:-1]}")
            if self._dry_run or save_status(self._journal, status):
                self._status = status
        if not self._ready:
            self._ready = True
            systemd.notify("READY=1")
