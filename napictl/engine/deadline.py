"""The two ends of --revert-after: a confirmation, or the revert."""

import math
import time
from contextlib import suppress
from dataclasses import replace

from napictl.core.changes import Change, Wanted
from napictl.core.commands import STATUS, UNDO
from napictl.core.errors import Failure
from napictl.core.units import SECOND
from napictl.engine.undo import Undone, end_deadline, take_back
from napictl.host.base import Host
from napictl.state.journal import Journal
from napictl.state.transaction import Deadline, Transaction

_POLL_S = 0.25


def confirm(host: Host, journal: Journal) -> Deadline:
    """Keep the unconfirmed changes, and return the deadline that this ends."""
    with journal.lock():
        revert_if_overdue(host, journal)
        deadline = confirmable(journal)
        end_deadline(journal, deadline)
    return deadline


def confirmable(journal: Journal) -> Deadline:
    """Return the pending deadline. Raises Failure if nothing can be confirmed."""
    deadline = journal.deadline()
    if not deadline or not deadline.remaining_ns:
        raise Failure(
            "no change is waiting to be confirmed; if one was, its deadline has passed",
            f"see '{STATUS}', and make the change again if it was reverted",
        )
    newest = journal.transactions(deadline.transaction)[-1:]
    for transaction in (*newest, *journal.unfinished(locked_by_us=True)):
        if not transaction.finished and transaction.id >= deadline.transaction:
            raise Failure(
                f"transaction {transaction.id} did not finish, so it can't be confirmed",
                f"take it back with '{UNDO}'",
            )
    return deadline


def expire(host: Host, journal: Journal, token: str | None) -> Undone | None:
    """Wait for a deadline and revert, unless it is settled first. Without a token, don't wait."""
    while (deadline := journal.deadline()) and token in (None, deadline.token):
        if token is None or not deadline.remaining_ns:
            with journal.lock(patience_s=math.inf):
                if journal.deadline() == deadline:
                    return revert(host, journal, deadline)
        time.sleep(min(_POLL_S, deadline.remaining_ns / SECOND))
    return None


def revert_if_overdue(host: Host, journal: Journal) -> Undone | None:
    """Revert if the deadline has passed. Needs the lock.

    `commit` and `confirm` call it first, so that even a lost timer ends in the revert.
    """
    deadline = journal.deadline()
    return revert(host, journal, deadline) if deadline and not deadline.remaining_ns else None


def revert(host: Host, journal: Journal, deadline: Deadline) -> Undone | None:
    """Take back all that is under the deadline. Needs the lock.

    A `reset` among it stands: it is popped with the rest, and then pushed again.
    """
    top = journal.transactions(deadline.transaction)
    if not top:
        end_deadline(journal, deadline)
        return None
    records: list[Change] = []
    resets: list[tuple[Transaction, list[Wanted]]] = []
    overrides: tuple[Wanted, ...] = ()
    with suppress(Failure):
        overrides = journal.stored_state().overrides
    for transaction in reversed(top):
        if transaction.reset_subjects and transaction.finished:
            holds = [item for item in overrides if item.subject in transaction.reset_subjects]
            resets.append((replace(transaction, records=[]), holds))
        overrides = transaction.before.overrides
        for record in reversed(transaction.records):
            kept_by = (
                reset.records for reset, _ in resets if record.subject in reset.reset_subjects
            )
            next(kept_by, records).append(record)
    whole = replace(
        top[0],
        command=" && ".join(t.command for t in top if not t.reset_subjects),
        records=records[::-1],
        profiles=frozenset().union(*(transaction.profiles for transaction in top)),
    )
    try:
        return take_back(host, journal, top, whole, deadline)
    finally:
        with suppress(Failure):
            for reset, holds in reversed(resets):
                _push_again(journal, reset, holds)


def _push_again(journal: Journal, reset: Transaction, holds: list[Wanted]) -> None:
    """Record a `reset` and its holds anew, after a revert has popped it."""
    before, number = journal.state(), max(journal.numbers(), default=0) + 1
    after = before.without(lambda item: item.subject in reset.reset_subjects).overriding(
        holds, hold=True
    )
    journal.begin(replace(reset, id=number, before=before, records=reset.records[::-1]))
    journal.save_state(replace(after, transaction=number))
    journal.finish(number)
