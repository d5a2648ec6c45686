"""One transaction: lock, plan, record, write, read back; on any failure, roll back."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from napictl import signals
from napictl.changes import Change
from napictl.discover.survey import Survey
from napictl.errors import Failure, Incomplete
from napictl.execute import Execution
from napictl.host.base import Host
from napictl.host.live import LiveHost
from napictl.journal.intent import Intent, topic
from napictl.journal.records import Pending, Transaction
from napictl.journal.store import CannotStore, Journal
from napictl.plan.draft import Plan, Planner, Request
from napictl.transactions import deadline
from napictl.transactions.memory import publish_pins, remember_originals
from napictl.transactions.undo import revert_if_overdue


class Terms(NamedTuple):
    command: str  # as `status` shows it
    revert_after_ns: int | None = None
    applies_profiles: bool = False  # a plain `apply`
    resets: bool = False  # allowed while a revert is pending


class Outcome(NamedTuple):
    plan: Plan  # the first one, with the notices of all
    changes: list[Change]
    survey: Survey  # after the changes
    transaction: int | None = None
    pending: Pending | None = None


def rehearse(host: Host, request: Request, intent: Intent) -> Outcome:
    survey = Survey(host)
    plan = _checked(request(survey, intent))(survey)
    return Outcome(plan, plan.changes, survey)


def commit(
    host: LiveHost,
    journal: Journal,
    request: Request,
    terms: Terms,
    arrived: signals.Deferred | None = None,
) -> Outcome:
    """A caller that defers signals itself, to finish its report, passes them as `arrived`."""
    arrived = arrived or signals.Deferred()
    with journal.lock(check=arrived.check):
        overdue = revert_if_overdue(journal)
        if (pending := journal.pending()) and not terms.resets:
            raise deadline.still_pending(pending)
        survey, intent = Survey(host), journal.intent()
        planner = _checked(request(survey, intent))
        execution = Execution(host, planner, survey, planner(survey))
        if overdue:
            execution.plan.warn(f"first reverted, as overdue: {overdue.transaction.command}")
        with signals.deferred(arrived):
            outcome = _Commit(journal, execution, intent, terms).run(arrived)
            if pending:
                _settle_after_reset(journal, pending, outcome.plan.subjects)
            if terms.applies_profiles:
                journal.mark_profiles_applied()
        return outcome


def _checked(planner: Planner) -> Planner:
    def plan_or_raise(survey: Survey) -> Plan:
        plan = planner(survey)
        plan.raise_if_blocked()
        return plan

    return plan_or_raise


def _settle_after_reset(journal: Journal, pending: Pending, reset: Iterable[str]) -> None:
    """A deadline has nothing left to revert once all of its transaction's subjects are reset."""
    transaction = journal.transaction(pending.transaction)
    if not transaction or {record.subject for record in transaction.records} <= set(reset):
        deadline.cancel(journal, pending)


class _Commit:
    def __init__(
        self, journal: Journal, execution: Execution, intent: Intent, terms: Terms
    ) -> None:
        self._journal = journal
        self._execution = execution
        self._before = intent
        self._terms = terms
        self._staged: Intent | None = None
        self._pending: Pending | None = None
        self._transaction = Transaction(
            id=max(journal.transaction_ids(), default=0) + 1,
            command=terms.command,
            time=int(time.time()),
            namespace=execution.survey.host.namespace,
            holds=terms.applies_profiles,
        )

    def run(self, arrived: signals.Deferred) -> Outcome:
        execution, plan = self._execution, self._execution.plan
        if not plan.changes and not (self._terms.revert_after_ns and self._alters_wishes()):
            self._store_wishes_alone()
            return Outcome(plan, [], execution.survey)
        try:
            execution.run(self._record, arrived.check)
            if self._staged != self._after():
                self._record()
        except Exception as error:
            self._roll_back(error)
            raise
        self._journal.commit_intent()
        self._journal.finish(self._transaction.id)
        plan.notices += [n for n in execution.plan.notices if n not in plan.notices]
        plan.obstacles = execution.plan.obstacles
        return Outcome(
            plan, execution.written, execution.survey, self._transaction.id, self._pending
        )

    def _after(self) -> Intent:
        ended = self._execution.survey.has_ended
        return self._execution.plan.intent.dropping(lambda wish: ended(wish.subject))

    def _alters_wishes(self) -> bool:
        return bool(self._before.differences(self._after()))

    def _store_wishes_alone(self) -> None:
        """Values that are already in force still become overrides, with nothing to undo."""
        if self._alters_wishes():
            self._journal.save_intent(self._after())
        publish_pins(self._journal, self._execution.survey, self._after())

    def _record(self) -> None:
        journal, execution, transaction = self._journal, self._execution, self._transaction
        self._staged = self._after()
        transaction.records = execution.records
        transaction.topics = self._before.differences(self._staged)
        transaction.earlier = [w for w in self._before.wishes if topic(w) in transaction.topics]
        journal.save_open(transaction)
        journal.stage_intent(self._staged)
        remember_originals(journal, execution.survey, execution.records)
        if self._terms.revert_after_ns and not self._pending:
            due = time.monotonic_ns() + self._terms.revert_after_ns
            self._pending = Pending(transaction.id, os.urandom(6).hex(), due)
            deadline.arm(journal, self._pending)
        publish_pins(journal, execution.survey, self._staged)

    def _roll_back(self, cause: Exception) -> None:
        message = cause.message if isinstance(cause, Failure) else repr(cause)
        try:
            restored = self._execution.roll_back()
            left, reasons = restored.left, restored.reasons
            with suppress(CannotStore):
                publish_pins(self._journal, restored.survey, self._before)
        except Failure as error:  # the host can't even be read
            left, reasons = self._execution.written, [error.message]
        if left:  # the record stays for `undo`, and so does its deadline
            raise Incomplete(
                "; ".join([message, "the rollback is incomplete", *reasons[:1]]),
                "mend the cause, then run 'napictl undo'",
                left,
            ) from None
        self._journal.forget(self._transaction.id)
        if self._pending:
            deadline.cancel(self._journal, self._pending)
        if isinstance(cause, Failure) and self._execution.written:
            cause.message += "; all changes were rolled back"
