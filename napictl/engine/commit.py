"""One transaction: lock, plan, record, write, read back; on any failure, roll back."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from napictl.core.changes import Change, Incomplete, Topic, Wanted, grouped, topic, writes_among
from napictl.core.commands import CONFIRM, UNDO
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT
from napictl.core.plan import Plan, Save
from napictl.discover.survey import Survey
from napictl.engine.deadline import revert, revert_if_overdue
from napictl.engine.execute import Execution
from napictl.engine.originals import Originals
from napictl.engine.proposal import Proposal, Request
from napictl.engine.restore import plan_restoration, saved_records
from napictl.engine.surveys import record_observations, survey_for_planning
from napictl.engine.undo import end_deadline, publish_difference
from napictl.host import signals
from napictl.host.base import Host
from napictl.kinds.hooks import Confirmed
from napictl.profile.store import store, take_back_files
from napictl.registry import kind_of
from napictl.state.folder import CannotStore
from napictl.state.journal import Journal
from napictl.state.transaction import Deadline, Transaction
from napictl.state.wanted import State


class CommitOptions(NamedTuple):
    """How a transaction is named, and whether it must be confirmed."""

    command: str  # as `status` shows it
    revert_after_ns: int | None = None
    shares_deadline: bool = True  # whether it may join a deadline, and others may join its own


class Outcome(NamedTuple):
    """The result of a command, or of its dry run."""

    plan: Plan  # the first one, with the notices of all
    changes: list[Change]
    survey: Survey  # after the changes
    transaction: int | None = None
    deadline: Deadline | None = None


def rehearse(host: Host, journal: Journal, request: Request, state: State) -> Outcome:
    """Plan a request for a dry run. It takes no lock, and writes nothing."""
    survey = survey_for_planning(host, journal)
    plan = request(survey, state).plan(survey).unless_blocked()
    return Outcome(plan, plan.changes, survey)


def commit(
    host: Host,
    journal: Journal,
    request: Request,
    options: CommitOptions,
    arrived: signals.Deferred | None = None,
) -> Outcome:
    """Carry out a request as one transaction, under the lock.

    A caller that defers signals itself, to finish its report, passes them as `arrived`.
    """
    arrived = arrived or signals.Deferred()
    with journal.lock(check=arrived.check):
        overdue = revert_if_overdue(host, journal)
        if overdue and (stuck := journal.deadline()):
            journal.save_deadline(stuck)  # raises why the revert could not be noted
        survey = survey_for_planning(host, journal)
        before = journal.state().without(lambda item: survey.has_ended(item.subject))
        change = _Commit(journal, survey, before, request(survey, before), options)
        if overdue:
            change.plan.warn(f"first reverted, as overdue: {overdue.transaction.command}")
        with signals.deferred(arrived):
            outcome = change.run(arrived)
            record_observations(outcome.survey, journal)
            return outcome


class _Commit:
    """One transaction, from its plan to its end or its rollback."""

    def __init__(
        self,
        journal: Journal,
        survey: Survey,
        before: State,
        proposal: Proposal,
        options: CommitOptions,
    ) -> None:
        self._journal = journal
        self._proposal = proposal
        self._options = options
        self._transaction = Transaction(
            id=max(journal.numbers(), default=0) + 1,
            command=options.command,
            time=int(time.time()),
            namespace=survey.host.namespace,
            before=before,
            files=proposal.files,
        )
        self._deadline = self._earlier_deadline = journal.deadline()
        self._joined = journal.transactions(self._deadline.transaction) if self._deadline else []
        self._refuse_if_unconfirmed()
        # Where a reset can't reach the unconfirmed values, the revert must still try.
        unconfirmed = [
            r for t in self._joined for r in t.records if r.subject in proposal.reset_subjects
        ]
        hidden = {record.subject for record in plan_restoration(survey, unconfirmed).unreachable}
        self._transaction.reset_subjects = tuple(
            key for key in proposal.reset_subjects if key not in hidden
        )
        self.plan = self._plan(survey)
        self._execution = Execution(self._plan, survey, self.plan, journal)
        self._execution.records += saved_records(survey, self._saves(survey))
        self._originals = Originals(journal)
        self._stored: State | None = None

    def _plan(self, survey: Survey) -> Plan:
        return self._proposal.plan(survey).unless_blocked()

    def _saves(self, survey: Survey) -> list[Save]:
        """List the settings to save for `undo`, for the apps whose wanted values this changes."""
        if not self.plan.saves:
            return []
        from napictl.engine.profiles import app_values

        states = self._transaction.before, self._after()
        before, after = (app_values(state, survey.host.namespace) for state in states)
        changed = (key for key in self.plan.saves if before.get(key) != after.get(key))
        return [save for key in changed for save in self.plan.saves[key]]

    def _refuse_if_unconfirmed(self) -> None:
        """Raise Failure if a transaction is unconfirmed, unless this one may join it or resets."""
        deadline, options = self._deadline, self._options
        if not deadline or self._proposal.reset_subjects:
            return
        hint = f"first keep it with '{CONFIRM}', or take it back with '{UNDO}'"
        here = all(t.namespace == self._transaction.namespace for t in self._joined)
        if here and deadline.joinable and options.shares_deadline:
            if options.revert_after_ns:
                return
            hint += "; with --revert-after, this command joins it"
        raise Failure(
            f"transaction {deadline.transaction} is unconfirmed, "
            f"and will be reverted in {deadline.seconds_left}s",
            hint,
        )

    def run(self, arrived: signals.Deferred) -> Outcome:
        """Record, write and verify the plan, and roll it back on any failure."""
        execution, plan, transaction = self._execution, self.plan, self._transaction
        transaction.fixes = self._fixes()
        is_idle = not (plan.changes or transaction.fixes or transaction.files)
        if is_idle and self._completes_rollout():
            after = replace(self._after(), transaction=transaction.before.transaction)
            self._journal.save_state(after)
            publish_difference(self._journal, execution.survey, transaction, after)
            return Outcome(plan, [], execution.survey)
        if is_idle and self._after().wants_the_same(transaction.before):
            self._journal.touch()  # so that the daemon tries again what it had given up
            return Outcome(plan, [], execution.survey, deadline=self._shown_deadline())
        try:
            execution.run(self._record, arrived.check)
            if self._stored != self._after():
                self._record()
            self._proposal.verify()
            arrived.check()
            for file in transaction.files:
                store(file.path, file.new)
            self._journal.finish(transaction.id)
        except Exception as error:
            self._roll_back(error)
            raise
        plan.notices += [n for n in execution.plan.notices if n not in plan.notices]
        plan.obstacles = execution.plan.obstacles
        for kind, changes in grouped(execution.written, lambda c: kind_of(c.setting)).items():
            if isinstance(kind, Confirmed):
                kind.confirm(plan, execution.survey.host, changes)
        number = self._end_needless_deadline()
        return Outcome(plan, execution.written, execution.survey, number, self._shown_deadline())

    def _completes_rollout(self) -> bool:
        """True if this `apply` puts in force the values that the newest transaction staged.

        It then becomes part of that transaction, so that one `undo` takes the rollout back.
        """
        if not self._proposal.promoted or self._options.revert_after_ns:
            return False
        newest = self._journal.transactions(self._transaction.id - 1)
        return any(
            t.finished and self._proposal.promoted.isdisjoint(t.before.overrides) for t in newest
        )

    def _shown_deadline(self) -> Deadline | None:
        return self._deadline if self._options.revert_after_ns else None

    def _after(self) -> State:
        """Return the wanted state as this transaction leaves it."""
        return replace(self._proposal.state(self._execution.plan), transaction=self._transaction.id)

    def _fixes(self) -> tuple[Topic, ...]:
        """List the settings that unfinished transactions left half set, and this one sets anew."""
        wanted = {(*topic(item), item.slot) for item in self._asked()}
        survey, unfinished = self._execution.survey, self._journal.unfinished(locked_by_us=True)
        records = [r for t in unfinished for r in t.records if r.subject in self.plan.subjects]
        hidden = plan_restoration(survey, records).unreachable
        return tuple(
            key
            for key, own in grouped(writes_among(records), topic).items()
            if (*key, EVERY_SLOT) in wanted or all((*key, r.slot) in wanted for r in own)
            if key not in map(topic, hidden)
        )

    def _asked(self) -> list[Wanted]:
        return self.plan.restored if self._proposal.reset_subjects else self.plan.wanted

    def _record(self) -> None:
        """Store the undo records, the originals and the new state, and arm the deadline."""
        journal, execution, transaction = self._journal, self._execution, self._transaction
        after = self._after()
        transaction.records = execution.records
        transaction.profiles = after.changed_profiles(transaction.before)
        journal.begin(transaction)
        self._originals.note(execution.survey, execution.records)
        if self._stored is None and self._options.revert_after_ns:
            self._arm(time.monotonic_ns() + self._options.revert_after_ns)
        if after != self._stored:
            journal.save_state(after)
        self._stored = after
        # Before the writes, so that irqbalance never takes back a new pin.
        publish_difference(journal, execution.survey, transaction, after)

    def _arm(self, due_ns: int) -> None:
        """Store the deadline and start its timer. A command that joins one never postpones it."""
        from napictl.host import timer

        fresh = Deadline(
            self._transaction.id, os.urandom(6).hex(), due_ns, self._options.shares_deadline
        )
        deadline = self._deadline or fresh
        self._deadline = deadline._replace(deadline_ns=min(due_ns, deadline.deadline_ns))
        self._journal.save_deadline(self._deadline)
        timer.arm(self._deadline.token, self._deadline.deadline_ns)

    def _end_needless_deadline(self) -> int:
        """Revert at once if all that is unconfirmed has been reset, as no wait is needed then.

        Returns the number of the newest transaction.
        """
        if self._deadline and self._joined and self._proposal.reset_subjects:
            overrides = set(self._joined[0].before.overrides) ^ set(
                self._transaction.before.overrides
            )
            unconfirmed = {item.subject for item in overrides}
            unconfirmed |= {record.subject for t in self._joined for record in t.records}
            reset = {key for t in (*self._joined, self._transaction) for key in t.reset_subjects}
            if unconfirmed and unconfirmed <= reset:
                revert(self._execution.survey.host, self._journal, self._deadline)
                self.plan.note("that also takes back what was waiting to be confirmed")
        return max(self._journal.numbers(), default=self._transaction.id)

    def _roll_back(self, cause: Exception) -> None:
        """Take back the writes, the files and the record. Raises Incomplete if a value is left."""
        journal, transaction = self._journal, self._transaction
        message = cause.message if isinstance(cause, Failure) else repr(cause)
        try:
            restored = self._execution.roll_back()
            take_back_files(transaction.files)
            left, reasons = restored.left, restored.reasons
            with suppress(CannotStore):
                publish_difference(journal, restored.survey, transaction, self._after(), back=True)
        except Failure as error:  # the host can't even be read
            left, reasons = self._execution.written, [error.message]
        if left:  # the record stays for `undo`, and so does its deadline
            raise Incomplete(
                "; ".join([message, "the rollback is incomplete", *reasons[:1]]),
                f"fix the cause, then run '{UNDO}'",
                left,
            ) from None
        with suppress(CannotStore):
            journal.pop([transaction.id], transaction.before)
            if self._deadline and not self._earlier_deadline:
                end_deadline(journal, self._deadline)
            elif self._deadline != self._earlier_deadline:
                journal.save_deadline(self._earlier_deadline)
        if isinstance(cause, Failure) and self._execution.written:
            cause.message += "; all changes were rolled back"
