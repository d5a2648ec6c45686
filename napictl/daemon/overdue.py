"""The revert of a deadline whose timer was lost."""

from napictl.core.commands import UNDO
from napictl.core.errors import Failure
from napictl.daemon.reports import Log, LogEntry, Report
from napictl.discover.survey import Survey
from napictl.engine.deadline import revert
from napictl.host.base import Host
from napictl.state.journal import Journal


def revert_overdue(host: Host, journal: Journal, report: Report, log: Log) -> None:
    """Revert an overdue transaction in place of its timer. Needs the lock.

    If the daemon's sandbox keeps it from reverting all of it, it reverts nothing and complains.
    """
    deadline = journal.deadline()
    if not deadline or deadline.remaining_ns:
        return
    try:
        survey = Survey(host)
        for transaction in journal.transactions(deadline.transaction):
            if transaction.namespace != host.namespace:
                raise Failure("it was made in another network namespace", "")
            for key in {record.subject for record in transaction.records}:
                survey.subject(key)  # raises for an app that is out of our reach
        undone = revert(host, journal, deadline)
    except Failure as error:
        message = f"the daemon cannot revert transaction {deadline.transaction}: {error.message}"
        report.complain("overdue", Failure(message, f"if its timer doesn't, run '{UNDO}'"))
        return
    if undone and (undone.changes or not journal.deadline()):  # a read-only journal still has it
        message = f"reverted, as nobody confirmed it: {undone.transaction.command}"
        log(LogEntry("warning", "revert", message, changes=undone.changes))
