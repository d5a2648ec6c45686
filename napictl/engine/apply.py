"""The requests of `apply`, and its `--wait`."""

import time
from collections.abc import Sequence

from napictl.core.changes import grouped, topic
from napictl.core.errors import Failure
from napictl.core.keys import SubjectKey
from napictl.core.plan import Plan
from napictl.core.units import format_duration
from napictl.discover.survey import Survey
from napictl.engine.compare import advised, stays_idle
from napictl.engine.matching import matching_devices
from napictl.engine.profiles import StatePlanner
from napictl.engine.proposal import Proposal, Request
from napictl.host.base import Host
from napictl.profile.model import Profile
from napictl.state.wanted import State

# Polled, because nothing announces a NAPI, and many drivers create theirs after the link's event.
_POLL_S = 0.1


def apply(
    profile: Profile,
    names: Sequence[str] = (),
    as_overrides: bool = False,
    clear_overrides: bool = False,
    staged: bool = False,
) -> Request:
    """Make the request that puts a profile in force or, if `as_overrides`, sets its values.

    The values of a `staged` profile become holds, so that they outlast a reload.
    """

    def request(survey: Survey, before: State) -> Proposal:
        namespace = survey.host.namespace
        only: set[SubjectKey] | None = (
            {device.key for device in survey.select(names).devices} if names else None
        )
        in_scope = survey.covers if only is None else only.__contains__
        state = before.without(
            lambda w: in_scope(w.subject) and (clear_overrides or (w.hold and not as_overrides))
        )
        if not as_overrides:
            state = state.applying(namespace, profile.files, only)
        plan_state = StatePlanner(survey, State() if as_overrides else state, profile, only)
        cleared = [w for w in before.overrides if clear_overrides and in_scope(w.subject)]

        def planner(survey: Survey) -> Plan:
            plan = advised(plan_state(survey), survey)
            covered = set(map(topic, plan.wanted))
            lost = (w for w in cleared if not w.hold and topic(w) not in covered)
            for name, items in grouped(lost, lambda item: item.name).items():
                settings = ", ".join(dict.fromkeys(item.setting for item in items))
                plan.warn(
                    f"{name}: no profile covers {settings}; the values stay for now, "
                    "but nothing brings them back after a restart"
                )
            return plan

        def after(plan: Plan) -> State:
            return state.overriding(plan.wanted if as_overrides or staged else (), hold=staged)

        lifted = set(before.overrides) - set(state.overrides)
        promotes = not staged and all(item.hold and item.origin != "hold" for item in lifted)
        promoted = frozenset(lifted if promotes else ())
        return Proposal(planner, after, promoted=promoted, observe=plan_state.observe)

    return request


def wait_for_devices(host: Host, profile: Profile, names: Sequence[str], patience_ns: int) -> None:
    """Wait until every device that a required section matches has its NAPIs.

    When the time is up, one such device for each section will do. Raises Failure if there is none.
    """
    give_up = time.monotonic_ns() + patience_ns
    while True:
        lacking, idle = _missing(Survey(host), profile, names)
        if not (lacking or idle) or time.monotonic_ns() >= give_up:
            break
        time.sleep(_POLL_S)
    if lacking:
        raise Failure(
            f"after waiting {format_duration(patience_ns)}, {lacking[0]}",
            "wait longer, fix the match, or mark the section optional = true",
        )


def _missing(survey: Survey, profile: Profile, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return why required sections have no working device, and why devices are idle."""
    lacking, idle = [], []
    for section in [None] if names else [s for s in profile.devices if not s.optional]:
        try:
            devices = (
                matching_devices(survey, section.match) if section else survey.select(names)
            )[0]
        except Failure as error:
            lacking.append(error.message)
            continue
        rules = section.rules if section else ()
        reasons = [f"{d.name} {why.reason}" for d in devices if (why := stays_idle(d, rules))]
        idle += reasons
        if section and not devices:
            lacking.append(f"{section.place} ({section.match}) matches no device")
        elif len(reasons) == len(devices):
            lacking += reasons
    return lacking, idle
