"""Whether the host is as the profiles want it, and what the journal holds."""

from typing import NamedTuple

from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.journal.daemon import DaemonState, daemon_state
from napictl.journal.intent import Intent
from napictl.journal.records import Pending
from napictl.journal.store import Journal
from napictl.plan.draft import Plan
from napictl.plan.profiles import ProfileRequest
from napictl.profile.load import load_profile


class Stored(NamedTuple):
    intent: Intent
    pending: Pending | None


class Health(NamedTuple):
    profiles_valid: bool
    stored: Stored | None  # None if the journal is unreadable
    plan: Plan | None  # what `apply` would do; None if that cannot be told
    daemon: DaemonState | None
    problems: list[str]  # why something is unknown


def read_health(survey: Survey, journal: Journal) -> Health:
    """A broken part is reported and takes no other with it: monitoring matters most then."""
    profile, stored, plan = None, None, None
    failures = []
    try:
        profile = load_profile()
    except Failure as failure:
        failures.append(failure)
    try:
        stored = Stored(journal.intent(), journal.pending())
        if profile is not None:
            plan = ProfileRequest(profile)(survey, stored.intent)(survey)
            failures += [obstacle.error for obstacle in plan.obstacles if not obstacle.pending]
    except Failure as failure:
        failures.append(failure)
    problems = list(dict.fromkeys(f"{failure.message}; {failure.hint}" for failure in failures))
    return Health(profile is not None, stored, plan, daemon_state(journal), problems)
