"""Taking a transaction back, on request or at its deadline, and confirming one."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from napictl import signals
from napictl.changes import Change, Rank, Wish
from napictl.discover.survey import Survey
from napictl.errors import Failure, Incomplete
from napictl.execute import Restored, restore
from napictl.host.live import LiveHost
from napictl.journal.intent import Intent
from napictl.journal.records import Pending, Transaction
from napictl.journal.store import CannotStore, Journal
from napictl.plan.restore import condensed, old_values, plan_restoration
from napictl.settings import CPU_SETTINGS
from napictl.transactions import deadline
from napictl.transactions.memory import publish_pins
from napictl.units import SECOND

_POLL_S = 0.25


class Undone(NamedTuple):
    transaction: Transaction
    changes: list[Change]
    gone: list[str]  # subjects that no longer exist, and so need nothing restored


def undo(
    journal: Journal, discard: bool = False, check: Callable[[], None] = lambda: None
) -> Undone:
    with journal.lock(check=check):
        return take_back(journal, _newest(journal), discard)


def rehearse_undo(journal: Journal) -> Undone:
    transaction = _newest(journal)
    with _host_of(transaction) as host:
        way = plan_restoration(Survey(host), transaction.records)
    return Undone(transaction, way.changes, list(dict.fromkeys(way.gone)))


def _newest(journal: Journal) -> Transaction:
    for number in journal.transaction_ids()[-1:]:
        if transaction := journal.transaction(number):
            return transaction
    raise Failure("there is nothing to undo", "'napictl status' lists the transactions")


def _host_of(transaction: Transaction) -> LiveHost:
    """When a namespace ends, its NICs return to the initial one and its other links vanish."""
    return LiveHost.find(transaction.namespace) or LiveHost()


def take_back(journal: Journal, transaction: Transaction, discard: bool = False) -> Undone:
    """Needs the lock. A signal doesn't stop it: half a way back helps nobody."""
    with signals.deferred(), _host_of(transaction) as host:
        journal.reopen(transaction.id)
        restored = restore(host, [] if discard else transaction.records)
        intent = _intent_after(journal.intent(), transaction, restored, discard)
        pending = journal.pending()
        if pending and pending.transaction == transaction.id:
            deadline.cancel(journal, pending)
        try:
            journal.save_intent(intent)
        except CannotStore:  # the record's own space is the reserve
            if restored.left:
                raise _incomplete(restored) from None
            journal.forget(transaction.id)
            journal.save_intent(intent)
        with suppress(CannotStore):
            publish_pins(journal, restored.survey, intent)
        if restored.left:
            raise _incomplete(restored)
        journal.forget(transaction.id)
    return Undone(transaction, restored.changes, restored.gone)


def _incomplete(restored: Restored) -> Incomplete:
    return Incomplete(
        "; ".join(["not everything could be restored", *restored.reasons[:1]]),
        "mend the cause and run 'napictl undo' again, or give up with 'napictl undo --discard'",
        restored.left,
    )


def _intent_after(
    intent: Intent, transaction: Transaction, restored: Restored, discard: bool
) -> Intent:
    """The stored wishes as they were, and holds that keep the daemon from redoing the change."""
    intent = intent.restoring(transaction.topics, transaction.earlier)
    if discard:
        return intent
    held = {(wish.subject, wish.setting) for wish in intent.wishes if wish.rank is Rank.HOLD}
    held |= {(change.subject, change.setting) for change in restored.left}
    records = [
        r for r in transaction.records if transaction.holds or (r.subject, r.setting) in held
    ]
    holds = [_released(wish, intent) for wish in condensed(old_values(records))]
    return intent.adding(holds, Rank.HOLD)


def _released(hold: Wish, intent: Intent) -> Wish:
    """CPUs that napictl had not pinned before go back to whoever chose them, as irqbalance."""
    if hold.setting not in CPU_SETTINGS:
        return hold
    pinned = any(
        (wish.subject, wish.slot, wish.value) == (hold.subject, hold.slot, hold.value)
        for wish in intent.wishes
    )
    return hold if pinned else hold._replace(value=None)


def confirm(journal: Journal) -> Pending:
    with journal.lock():
        revert_if_overdue(journal)
        pending = confirmable(journal)
        deadline.cancel(journal, pending)
    return pending


def confirmable(journal: Journal) -> Pending:
    pending = journal.pending()
    if not pending or not pending.remaining_ns:
        raise Failure(
            "no change is waiting to be confirmed; if one was, its deadline has passed",
            "see 'napictl status', and make the change again if it was reverted",
        )
    if not journal.is_finished(pending.transaction):
        raise Failure(
            f"transaction {pending.transaction} did not finish, so it can't be confirmed",
            "take it back with 'napictl undo'",
        )
    return pending


def expire(journal: Journal, token: str) -> Undone | None:
    """Wait for a deadline and revert its transaction, unless that is settled first."""
    while (pending := journal.pending()) and pending.token == token:
        if not pending.remaining_ns:
            with journal.lock(patience_s=math.inf):
                return revert_if_overdue(journal)
        time.sleep(min(_POLL_S, pending.remaining_ns / SECOND))
    return None


def expire_now(journal: Journal) -> Undone | None:
    """Bring the deadline forward, as removing the package must."""
    with journal.lock():
        pending = journal.pending()
        transaction = journal.transaction(pending.transaction) if pending else None
        return revert(journal, transaction) if transaction else None


def revert_if_overdue(journal: Journal) -> Undone | None:
    """Needs the lock. Every writer calls it, so even a lost timer ends in the revert."""
    pending = journal.pending()
    if not pending or pending.remaining_ns:
        return None
    transaction = journal.transaction(pending.transaction)
    if not transaction:
        deadline.cancel(journal, pending)
        return None
    return revert(journal, transaction)


def revert(journal: Journal, transaction: Transaction) -> Undone:
    """Needs the lock. Only resets can follow a pending transaction, and what they did stands."""
    later = (journal.transaction(n) for n in journal.transaction_ids() if n > transaction.id)
    reset = {record.subject for other in later if other for record in other.records}
    transaction.records = [record for record in transaction.records if record.subject not in reset]
    transaction.topics = {topic for topic in transaction.topics if topic[0] not in reset}
    transaction.earlier = [wish for wish in transaction.earlier if wish.subject not in reset]
    return take_back(journal, transaction)


def unfinished(journal: Journal) -> Transaction | None:
    """The newest transaction, if its process died or its rollback failed."""
    for number in journal.transaction_ids()[-1:]:
        if not journal.is_finished(number) and not journal.is_locked():
            transaction = journal.transaction(number)
            return transaction if transaction and not transaction.finished else None
    return None
