"""Undoing transactions, and taking them off the journal's stack."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from napictl.core.changes import Change, Incomplete, grouped, old_values, topic
from napictl.core.commands import STATUS, UNDO
from napictl.core.errors import Failure
from napictl.core.plan import Notice
from napictl.discover.survey import Survey
from napictl.engine.compare import reset_warnings
from napictl.engine.execute import restore
from napictl.engine.restore import plan_restoration
from napictl.engine.surveys import survey_for_planning
from napictl.host import signals
from napictl.host.base import Host
from napictl.kinds.hooks import Inherited, Published
from napictl.profile.store import take_back_files
from napictl.registry import kind_of
from napictl.state.folder import CannotStore
from napictl.state.journal import Damaged, Journal
from napictl.state.transaction import Deadline, Transaction, lasting
from napictl.state.wanted import State


class Undone(NamedTuple):
    """A transaction that was taken back, or would be, and the changes that this takes."""

    transaction: Transaction
    changes: list[Change]
    notices: list[Notice]


def undo(
    host: Host, journal: Journal, discard: bool = False, check: Callable[[], None] = lambda: None
) -> Undone:
    """Take back the newest transaction. With `discard`, drop it and restore no value."""
    with journal.lock(check=check):
        deadline, transaction = journal.deadline(), _newest(journal)
        if discard:
            transaction = replace(transaction, records=[], profiles=frozenset(), files=())
        last_under_deadline = (
            deadline if deadline and deadline.transaction >= transaction.id else None
        )
        return take_back(host, journal, [transaction], transaction, last_under_deadline)


def rehearse_undo(host: Host, journal: Journal) -> Undone:
    """Return what `undo` would do, for a dry run."""
    transaction = _newest(journal)
    with host.entering(transaction.namespace) as there:
        way = plan_restoration(survey := survey_for_planning(there, journal), transaction.records)
        notices = _gone_notices(there, way.gone)
        for key, changes in grouped(way.changes, lambda change: change.subject).items():
            if subject := survey.subject(key):
                notices += reset_warnings(subject, changes)
        return Undone(transaction, way.changes, notices)


def discard_damaged(journal: Journal, dry_run: bool) -> list[str]:
    """List the journal's damaged files and, unless it is a dry run, remove them."""
    names = journal.damaged_files()
    if names and not dry_run:
        with journal.lock():
            for name in names:
                journal.remove(name)
    return names


def _newest(journal: Journal) -> Transaction:
    for transaction in journal.transactions(max(journal.numbers(), default=0)):
        return transaction
    raise Failure("there is nothing to undo", f"'{STATUS}' lists the transactions")


def take_back(
    host: Host,
    journal: Journal,
    top: Sequence[Transaction],
    whole: Transaction,
    deadline: Deadline | None,
) -> Undone:
    """Undo and pop the `top` transactions, which `whole` sums up.

    It needs the lock, and no free space. A signal doesn't stop it, as half an undo helps nobody.
    """
    with signals.deferred(), host.entering(whole.namespace) as there:
        notices = []
        try:
            present = journal.state()
        except Damaged as error:
            present = top[-1].before
            notices.append(Notice("warning", f"{error.message}; its copy from before is back"))
        state = reduce(lambda later, t: t.taken_back(later), reversed(top), present)
        with suppress(CannotStore):
            for transaction in reversed(top):
                journal.reopen(transaction.id)
        restored = restore(survey_for_planning(there, journal), whole.records)
        notices += [Notice(*notice) for notice in take_back_files(whole.files)]
        with suppress(Failure):
            publish_difference(
                journal, restored.survey, replace(whole, before=state), present, True
            )
        try:
            if deadline:
                end_deadline(journal, deadline)
            if not restored.left:
                journal.pop([transaction.id for transaction in top], state)
            else:  # holds let the daemon finish the job, as when the link comes up
                if top[1:]:
                    journal.begin(replace(whole, before=state))
                journal.pop([transaction.id for transaction in top[1:]], state)
                journal.save_state(state.overriding(lasting(old_values(restored.left)), hold=True))
        except CannotStore as error:
            notices.append(Notice("warning", f"the journal still lists it: {error.message}"))
        if restored.left:
            raise Incomplete(
                "; ".join(["not everything could be restored", *restored.reasons[:1]]),
                f"fix the cause and run '{UNDO}' again, or give up with its --discard",
                restored.left,
            )
        return Undone(whole, restored.changes, notices + _gone_notices(there, restored.gone))


def end_deadline(journal: Journal, deadline: Deadline) -> None:
    """Remove the deadline from the journal, and stop its timer."""
    from napictl.host import timer

    journal.save_deadline(None)
    timer.disarm(deadline.token)


def publish_difference(
    journal: Journal, survey: Survey, transaction: Transaction, after: State, back: bool = False
) -> None:
    """Publish the state `after` a transaction or, if `back`, before it, where that may differ.

    Most commands concern no published kind, and are spared planning the whole host.
    """
    overrides = set(after.overrides) ^ set(transaction.before.overrides)
    touched = {*map(topic, transaction.records), *map(topic, overrides)}
    keys = {key for key, setting in touched if isinstance(kind_of(setting), Published)}
    if transaction.profiles or keys:
        from napictl.engine.profiles import publish

        state = transaction.before if back else after
        publish(journal, survey, state, None if transaction.profiles else keys)


def _gone_notices(host: Host, gone: dict[str, list[Change]]) -> list[Notice]:
    """List a notice for each subject that is gone; a warning if others may have its values."""
    notices = []
    for name, records in gone.items():
        kind = kind_of(records[0].setting)
        warning = kind.inheritance_warning(host, records) if isinstance(kind, Inherited) else None
        plain = Notice("note", f"{name} is gone, and its values with it")
        notices.append(Notice("warning", warning) if warning else plain)
    return notices
