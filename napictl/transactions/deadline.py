"""The deadline of --revert-after: a record in the journal, and a timer outside this process."""

from napictl.errors import Failure
from napictl.journal.records import Pending
from napictl.journal.store import Journal
from napictl.units import SECOND


def arm(journal: Journal, pending: Pending) -> None:
    from napictl.host import timer

    journal.save_pending(pending)
    timer.arm(pending.token, pending.deadline_ns)


def cancel(journal: Journal, pending: Pending) -> None:
    from napictl.host import timer

    journal.clear_pending()
    timer.disarm(pending.token)


def seconds_left(pending: Pending) -> int:
    return -(-pending.remaining_ns // SECOND)


def still_pending(pending: Pending) -> Failure:
    return Failure(
        f"transaction {pending.transaction} is unconfirmed, "
        f"and will be reverted in {seconds_left(pending)}s",
        "first keep it with 'napictl confirm', or take it back with 'napictl undo'",
    )
