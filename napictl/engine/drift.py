"""How the host differs from the profile folders and the overrides, for read-only commands."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from napictl.core.commands import Chain, chain, napictl
from napictl.core.errors import Failure
from napictl.core.keys import SubjectKey
from napictl.core.plan import Plan
from napictl.core.trips import Trip
from napictl.discover.survey import Survey
from napictl.engine.compare import advised
from napictl.engine.intents import PLACING
from napictl.engine.profiles import StatePlanner
from napictl.host.dropin import drop_in_fix
from napictl.profile.load import load_profile
from napictl.profile.model import Profile
from napictl.state.daemon import daemon_status
from napictl.state.journal import Journal
from napictl.state.transaction import Deadline
from napictl.state.wanted import State


def with_trips(state: State, trips: Sequence[Trip]) -> State:
    """Add to a state the holds that keep suspension off the apps that the guard has tripped for."""
    return replace(state, overrides=(*state.overrides, *(trip.override for trip in trips)))


def plan_drift(
    survey: Survey, journal: Journal, state: State, folders: Profile | None, names: Sequence[str]
) -> Plan:
    """Plan what would bring the host back to the state, as far as the guard allows."""
    daemon = daemon_status(journal)
    trips = daemon.trips if daemon and daemon.namespace == survey.host.namespace else ()
    only: set[SubjectKey] | None = (
        {device.key for device in survey.select(names).devices} if names else None
    )
    planner = StatePlanner(survey, with_trips(state, trips), folders, only)
    planner.observe(survey)
    plan = advised(planner(survey), survey)
    for name in state.undone_files():
        plan.note(f"{name} was taken back; '{napictl('apply')}' ends that")
    for trip in trips:
        plan.warn(trip.message)
    return plan


class Drift(NamedTuple):
    """How the host differs from what is wanted, and what else the journal holds."""

    plan: Plan
    state: State
    deadline: Deadline | None
    unfinished: list[Failure]
    profile_error: Failure | None  # then the plan is for the profiles in force
    journal_error: Failure | None  # then it is without overrides
    folders: Profile | None = None


def read_drift(survey: Survey, journal: Journal, names: Sequence[str] = ()) -> Drift:
    """Compare the host with the profiles and the journal.

    A broken part is reported and takes no other with it, as looking matters most then.
    """
    folders, state, profile_error, journal_error = None, State(), None, None
    deadline, unfinished = None, []
    try:
        folders = load_profile()
    except Failure as error:
        profile_error = error
    try:
        state = journal.state().without(lambda item: survey.has_ended(item.subject))
        deadline = journal.deadline()
        unfinished = journal.unfinished_complaints()
    except Failure as error:
        journal_error = error
    plan = plan_drift(survey, journal, state, folders, names)
    return Drift(plan, state, deadline, unfinished, profile_error, journal_error, folders)


def drop_in_needed(journal: Journal, profile: Profile) -> Chain | None:
    """Return the commands that give the daemon the rights for this profile, if it lacks them."""
    if not any(PLACING & section.rule.options.keys() for section in profile.apps):
        return None
    daemon = daemon_status(journal)
    steps = [] if daemon and daemon.may_steer else drop_in_fix()
    return chain(steps) if steps else None
