"""The output of `status`, as text and as JSON."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from napictl.core.changes import writes_among
from napictl.core.commands import CONFIRM, napictl
from napictl.render.changes import override_rows
from napictl.render.documents import Document, override_document
from napictl.render.output import Line
from napictl.render.table import table
from napictl.state.daemon import DaemonStatus
from napictl.state.transaction import Deadline, Transaction
from napictl.state.wanted import State


class Status(NamedTuple):
    """What `status` reads from the journal and the daemon."""

    daemon: DaemonStatus | None
    state: State
    deadline: Deadline | None
    transactions: list[Transaction]  # newest first


def status_lines(status: Status) -> Iterator[Line]:
    daemon, state, deadline, transactions = status
    yield Line(
        f"Daemon: running as PID {daemon.pid}; {daemon.summary}"
        if daemon
        else "Daemon: not running"
    )
    for problem in daemon.problems if daemon else ():
        yield Line(f"  {problem}", "yellow")
    if deadline:
        later = " and later" * any(t.id > deadline.transaction for t in transactions)
        yield Line(
            f"Pending revert: transaction {deadline.transaction}{later}, "
            f"in {deadline.seconds_left}s; '{CONFIRM}' keeps it",
            "bold yellow",
        )
    else:
        yield Line("Pending revert: none")
    if state.undone:
        yield Line(
            f"Taken back until '{napictl('apply')}': {', '.join(state.undone_files())}", "yellow"
        )
    yield Line("Overrides and holds:" + " none" * (not state.overrides))
    yield from table(
        ["KIND", "TARGET", "WHERE", "SETTING", "VALUE", "FROM"],
        override_rows(state.overrides),
        "  ",
    )
    yield Line("Transactions, newest first:" if transactions else "Transactions: none")
    rows = [
        [
            str(t.id),
            time.strftime("%b %d %H:%M:%S", time.localtime(t.time)),
            str(len(writes_among(t.records))),
            t.command + " (unfinished)" * (not t.finished),
        ]
        for t in transactions
    ]
    yield from table(["ID", "TIME", "CHANGES", "COMMAND"], rows, "  ")


def deadline_document(deadline: Deadline | None) -> Document | None:
    return deadline and {"transaction": deadline.transaction, "remaining_ns": deadline.remaining_ns}


def status_document(status: Status) -> Document:
    daemon = status.daemon
    return {
        "daemon": {
            "running": daemon is not None,
            "pid": daemon.pid if daemon else None,
            "summary": daemon.summary if daemon else None,
            "problems": list(daemon.problems) if daemon else [],
            "cannot_guard": daemon.cannot_guard if daemon else None,
            "guard_trips": [
                {"app": trip.name, "cause": trip.cause, "message": trip.message}
                for trip in (daemon.trips if daemon else ())
            ],
        },
        "overrides": [override_document(item) for item in status.state.overrides],
        "held_profiles": status.state.undone_files(),
        "pending_revert": deadline_document(status.deadline),
        "transactions": [
            {
                "id": t.id,
                "time": t.time,
                "command": t.command,
                "change_count": len(writes_among(t.records)),
                "finished": t.finished,
            }
            for t in status.transactions
        ],
    }
