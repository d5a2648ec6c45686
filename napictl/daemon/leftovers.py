"""What other commands have left behind: a deadline that has passed, or half a transaction."""

from napictl.changes import EVERY_SLOT, Change
from napictl.daemon.reports import Entry, Log, Report
from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.host.live import LiveHost
from napictl.journal.store import Journal
from napictl.plan.restore import old_values
from napictl.transactions.undo import revert_if_overdue


def revert_overdue(host: LiveHost, journal: Journal, report: Report, log: Log) -> None:
    """Needs the lock. Stands in for a lost timer, where the sandbox lets us do all of its job."""
    pending = journal.pending()
    if not pending or pending.remaining_ns:
        return
    transaction = journal.transaction(pending.transaction)
    try:
        if transaction:
            if transaction.namespace != host.namespace:
                raise Failure("it was made in another network namespace", "")
            survey = Survey(host)
            for key in {record.subject for record in transaction.records}:
                survey.subject(key)  # raises for a program that is out of our reach
        undone = revert_if_overdue(journal)
    except Failure as error:
        message = f"the daemon cannot revert transaction {pending.transaction}: {error.message}"
        report.complain("overdue", Failure(message, "if its timer doesn't, run 'napictl undo'"))
        return
    if undone:
        message = f"reverted, as nobody confirmed it: {undone.transaction.command}"
        log(Entry("warning", "revert", message, changes=undone.changes))


class HalfDone:
    """The newest transaction, if it or its undoing was cut short.

    The stored wishes may then be either side's. So what it touched is only ever repaired to the
    value from before it, until the admin decides.
    """

    def __init__(self, journal: Journal, report: Report) -> None:
        open_ids = [n for n in journal.transaction_ids()[-1:] if not journal.is_finished(n)]
        transaction = journal.transaction(open_ids[0]) if open_ids else None
        earlier = old_values(transaction.records if transaction else ())
        self._old = {(wish.subject, wish.setting, wish.slot): wish.value for wish in earlier}
        if transaction:
            message = f"'{transaction.command}' was interrupted and may be half done"
            report.complain("unfinished", Failure(message, "'napictl undo' takes it back"))

    def allows(self, change: Change) -> bool:
        places = ((change.subject, change.setting, slot) for slot in (change.slot, EVERY_SLOT))
        return next((self._old[p] for p in places if p in self._old), change.new) == change.new
