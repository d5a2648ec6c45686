"""One repair: all or nothing, like a transaction, but with nothing for `undo` to take back."""

from collections.abc import Callable
from contextlib import suppress

from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.execute import Execution
from napictl.host.live import LiveHost
from napictl.journal.store import Journal
from napictl.plan.draft import Plan, Planner
from napictl.transactions.memory import remember_originals


def repair(
    host: LiveHost,
    journal: Journal,
    planner: Planner,
    survey: Survey,
    plan: Plan,
    heartbeat: Callable[[], None],
) -> Execution:
    """Needs the lock."""
    execution = Execution(host, planner, survey, plan)
    try:
        execution.run(
            lambda: remember_originals(journal, execution.survey, execution.records), heartbeat
        )
    except Exception as error:
        left = execution.written
        with suppress(Failure):
            left = execution.roll_back().left
        if left and isinstance(error, Failure):
            error.message += ", and the rollback is incomplete"
        raise
    return execution
