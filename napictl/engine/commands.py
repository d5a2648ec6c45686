"""The requests of `set`, `pin`, `app set` and `reset`. What they ask for must be possible now."""

from collections.abc import Callable, Iterable, Sequence

from napictl.core.changes import AppValues, Rule, Wanted, condensed, grouped, topic
from napictl.core.commands import napictl
from napictl.core.cpuset import format_list
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT, AppKey, SubjectKey
from napictl.core.model import NEWER_KERNEL, Device, Stack, Subject
from napictl.core.plan import Job, Plan
from napictl.discover.survey import Survey
from napictl.engine.compare import add_jobs, advised, compare, resets, stays_idle, still_there
from napictl.engine.intents import PLACING, add_for_command, intents_among, observe_intents
from napictl.engine.matching import split_for_tunnel, tunnel_named, why_skipped
from napictl.engine.proposal import Proposal, Request
from napictl.engine.sharing import resolve_shared
from napictl.nic.survey import Selection
from napictl.state.transaction import lasting
from napictl.state.wanted import State


def set_devices(names: Sequence[str], rule: Rule) -> Request:
    """Make the request of `set` or `pin`. A tunnel passes most settings to the NIC beneath."""

    def request(survey: Survey, state: State) -> Proposal:
        own, rest = split_for_tunnel(rule)
        jobs: list[Job] = []
        if own.options and (tunnels := _tunnels(survey, names)):
            others = [name for name in names if name not in tunnels]
            jobs = [(own, [*tunnels.values(), *(survey.select(others).devices if others else ())])]
            if not rest.options:
                return overriding(jobs, state)
        beneath = rest if jobs else rule
        (devices, stacks, _), skipped = usable_devices(survey, names, beneath)
        return overriding([*jobs, (beneath, devices)], state, stacks, skipped)

    return request


def _tunnels(survey: Survey, names: Sequence[str]) -> dict[str, Device]:
    return {name: tunnel for name in names if (tunnel := tunnel_named(survey, name))}


def set_app(key: AppKey, rule: Rule) -> Request:
    """Make the request of `app set`."""

    def request(survey: Survey, state: State) -> Proposal:
        from napictl.server.apps import why_no_epoll

        if refusal := why_no_epoll(survey.host, survey.app(key)):
            raise refusal
        return overriding([(rule, [survey.app(key)])], state)

    return request


def overriding(
    jobs: Sequence[Job], state: State, stacks: Sequence[Stack] = (), warnings: Iterable[str] = ()
) -> Proposal:
    """Propose the jobs' values as overrides.

    An intent among them also ends the overrides of all that it stands for.
    """
    stating = {s.key for rule, group in jobs if PLACING & rule.options.keys() for s in group}

    def asked(survey: Survey) -> Plan:
        plan = Plan(stacks=list(stacks))
        for warning in warnings:
            plan.warn(warning)
        add_jobs(plan, survey, [(r, [still_there(survey, s) for s in group]) for r, group in jobs])
        return plan

    def observe(survey: Survey) -> None:
        if stating or state.profiles or any(isinstance(w.subject, AppKey) for w in state.overrides):
            plan = asked(survey)
            if _apps(plan) or _reset_devices(plan):
                observe_intents(survey, _intents(survey, state.overriding(plan.wanted)))

    def planner(survey: Survey) -> Plan:
        plan = asked(survey)
        plan.restored = _wiped_by_resets(survey, state, plan)
        if apps := _apps(plan):
            intents = _intents(survey, state.overriding(plan.wanted))
            add_for_command(plan, survey, intents, apps, stating)
        return advised(compare(plan, survey).unless_blocked(even_if_pending=True), survey)

    def after(plan: Plan) -> State:
        slots = grouped((item for item in plan.wanted if item.derived), topic)
        return state.without(lambda item: _overlaps(item, slots[topic(item)])).overriding(
            plan.wanted
        )

    return Proposal(planner, after, observe=observe)


def _apps(plan: Plan) -> set[AppKey]:
    return {key for key in plan.subjects if isinstance(key, AppKey)}


def _reset_devices(plan: Plan) -> set[SubjectKey]:
    return {w.subject for w in plan.wanted if resets(plan.subjects[w.subject], w.setting)}


def _overlaps(item: Wanted, others: Sequence[Wanted]) -> bool:
    """True if one of the others is for this value's slot, or either is for every slot."""
    return any(EVERY_SLOT in (item.slot, other.slot) or item.slot == other.slot for other in others)


def _intents(survey: Survey, state: State) -> AppValues:
    from napictl.engine.profiles import app_values

    return intents_among(app_values(state, survey.host.namespace))


def _wiped_by_resets(survey: Survey, state: State, plan: Plan) -> list[Wanted]:
    """List all that is wanted of the NICs that the plan resets, so that they get it back.

    So do the apps that are steered, as their NAPIs may be new.
    """
    if not (reset := _reset_devices(plan)):
        return []
    from napictl.engine.profiles import StatePlanner

    steered = _intents(survey, state).keys() - plan.subjects.keys()
    state = state.without(lambda item: item.subject in plan.subjects and item.setting in PLACING)
    stored = StatePlanner(survey, state, only=reset | steered).wanted(survey)
    plan.subjects |= stored.subjects
    return [w for w in stored.ranked() if not resets(plan.subjects[w.subject], w.setting)]


def usable_devices(survey: Survey, names: Sequence[str], rule: Rule) -> tuple[Selection, list[str]]:
    """Select the named devices, and list a warning for each that is left out.

    A stack's ports that can't take the rule are left out, unless that would leave no device.
    """
    selection = survey.select(names)
    reasons = {
        device.key: f"left out: {device.name} {reason}"
        for device in selection.devices
        if device.key not in selection.named and (reason := _unfit(device, rule))
    }
    if len(reasons) == len(selection.devices):
        reasons = {}
    devices = tuple(device for device in selection.devices if device.key not in reasons)
    if rule.napis is not None:
        _require_napis(survey, rule, devices)
    return selection._replace(devices=devices), list(reasons.values())


def _unfit(device: Device, rule: Rule) -> str | None:
    """Return why a stack's port can't take a rule; None if it can."""
    if idle := stays_idle(device, [rule]):
        return idle.reason
    return why_skipped(rule, device)


def _require_napis(survey: Survey, rule: Rule, devices: Sequence[Device]) -> None:
    """Raise Failure unless each id that --napi names belongs to one of the devices."""
    if not survey.kernel.per_napi:
        raise Failure("this kernel cannot set a single NAPI", f"drop --napi, or {NEWER_KERNEL}")
    present = {napi.id for device in devices for napi in device.napis}
    named = {napi for device in devices for napi in device.named_napis(rule.napis)}
    if named - present or not named:
        names = [device.name for device in devices]
        show = napictl("show", *names)
        raise Failure(
            f"{' '.join(names)}: there is no NAPI {format_list(named - present) or 'in that list'}",
            f"ids change when a link restarts; '{show}' lists the present ones",
        )


def reset(names: Sequence[str], read_originals: Callable[[], list[Wanted]]) -> Request:
    """Make the request of `reset`, which puts the original values back.

    They become holds, which outrank the daemon's profiles until the next plain `apply`.
    """

    def request(survey: Survey, state: State) -> Proposal:
        originals = read_originals()  # only now, under the lock
        stacks: Sequence[Stack] = ()
        subjects: Sequence[Subject]
        if names:
            ports, stacks, _ = survey.select(names)
            subjects = [*ports, *_tunnels(survey, names).values()]
        else:
            known = dict.fromkeys(item.subject for item in (*originals, *state.overrides))
            subjects = [subject for key in known if (subject := survey.subject(key))]
        keys: set[SubjectKey] = {subject.key for subject in subjects}
        # The last one wins, and where several slots name one place, the first is the original.
        newest_first = (item for item in reversed(originals) if item.subject in keys)
        wanted = condensed(sorted(newest_first, key=lambda item: item.slot != EVERY_SLOT))
        with_values = {item.subject for item in wanted}
        staying = state.without(lambda item: item.subject in keys)

        def planner(survey: Survey) -> Plan:
            plan = Plan({s.key: still_there(survey, s) for s in subjects}, stacks=list(stacks))
            plan.restored = wanted
            resolve_shared(
                plan, survey, [*reversed(originals), *(w for w in staying.overrides if w.value)]
            )
            compare(plan, survey)
            # Go by the subjects from before the reset, which may itself end a device's NAPIs.
            for subject in (s for s in subjects if s.key in with_values):
                if isinstance(subject, Device) and subject.why_idle and survey.kernel.per_napi:
                    plan.warn(
                        f"{subject.name} {subject.why_idle.reason}; "
                        "reset it again once it has some, unless the daemon runs"
                    )
            return plan

        after = staying.overriding(lasting(wanted), True)
        return Proposal(planner, lambda _: after, tuple(sorted(keys, key=str)))

    return request
