"""A candidate in force for one run, as a transaction that is always taken back.

So the daemon honours it, other writes are refused meanwhile, and its deadline outlives us.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from napictl.errors import Failure
from napictl.host.live import LiveHost
from napictl.journal.records import Transaction
from napictl.journal.store import Journal
from napictl.transactions.commit import Outcome, Terms, commit
from napictl.transactions.undo import revert
from napictl.tune.candidates import Scope
from napictl.tune.results import Candidate
from napictl.units import SECOND

GRACE_NS = 10 * SECOND  # for the writes before a run, and for ending the load after it


@contextmanager
def in_force(
    host: LiveHost, journal: Journal, scope: Scope, candidate: Candidate, limit_ns: int
) -> Iterator[Outcome]:
    names = " ".join(device.name for device in scope.devices)
    terms = Terms(f"napictl tune {names} (trying {candidate.label})", limit_ns + GRACE_NS)
    outcome = commit(host, journal, partial(scope.planner, candidate), terms)
    if outcome.transaction is None:  # these very values were overrides already
        yield outcome
        return
    try:
        yield outcome
    finally:
        with journal.lock(patience_s=math.inf):
            ours = _still_ours(journal, outcome.transaction, terms)
            disturbed = not ours or journal.transaction_ids()[-1] != ours.id
            if ours:
                revert(journal, ours)
    if disturbed:
        raise Failure(
            "another napictl command, or the deadline, changed the settings during the run",
            "see 'napictl status', and run the command again",
        )


def _still_ours(journal: Journal, number: int, terms: Terms) -> Transaction | None:
    """After an `undo`, the next transaction gets the same number."""
    transaction = journal.transaction(number)
    return transaction if transaction and transaction.command == terms.command else None
