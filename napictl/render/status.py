"""`status`: what the journal holds."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from napictl.changes import Wish
from napictl.journal.daemon import DaemonState
from napictl.journal.records import Pending, Transaction
from napictl.plan.restore import own_changes
from napictl.render.changes import wish_rows
from napictl.render.documents import Document, wish_document
from napictl.render.output import Line
from napictl.render.table import table
from napictl.transactions.deadline import seconds_left


class Status(NamedTuple):
    daemon: DaemonState | None
    wishes: list[Wish]
    pending: Pending | None
    transactions: list[Transaction]  # newest first


def status_lines(status: Status) -> Iterator[Line]:
    daemon, wishes, pending, transactions = status
    yield Line(
        f"Daemon: running as PID {daemon.pid}; {daemon.summary}"
        if daemon
        else "Daemon: not running"
    )
    for problem in daemon.problems if daemon else ():
        yield Line(f"  {problem}", "yellow")
    if pending:
        yield Line(
            f"Pending revert: transaction {pending.transaction}, in {seconds_left(pending)}s; "
            "'napictl confirm' keeps it",
            "bold yellow",
        )
    else:
        yield Line("Pending revert: none")
    yield Line("Overrides and holds:" + " none" * (not wishes))
    yield from table(
        ["KIND", "TARGET", "WHERE", "SETTING", "VALUE", "FROM"], wish_rows(wishes), "  "
    )
    yield Line("Transactions, newest first:" if transactions else "Transactions: none")
    rows = [
        [
            str(t.id),
            time.strftime("%b %d %H:%M:%S", time.localtime(t.time)),
            str(len(own_changes(t.records))),
            t.command + " (unfinished)" * (not t.finished),
        ]
        for t in transactions
    ]
    yield from table(["ID", "TIME", "CHANGES", "COMMAND"], rows, "  ")


def pending_document(pending: Pending | None) -> Document | None:
    return pending and {"transaction": pending.transaction, "remaining_ns": pending.remaining_ns}


def status_document(status: Status) -> Document:
    daemon = status.daemon
    return {
        "daemon": {
            "running": daemon is not None,
            "pid": daemon.pid if daemon else None,
            "summary": daemon.summary if daemon else None,
            "problems": list(daemon.problems) if daemon else [],
        },
        "overrides": [wish_document(wish) for wish in status.wishes],
        "pending_revert": pending_document(status.pending),
        "transactions": [
            {
                "id": t.id,
                "time": t.time,
                "command": t.command,
                "change_count": len(own_changes(t.records)),
                "finished": t.finished,
            }
            for t in status.transactions
        ],
    }
