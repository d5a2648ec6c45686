"""Requests for `set`, `pin` and `app set`. What these ask for must be possible now."""

from collections.abc import Iterable, Sequence
from functools import partial

from napictl.changes import Rank, Rule
from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.journal.intent import Intent
from napictl.model import Device, Stack, Subject
from napictl.plan.compare import NEWER_KERNEL, compare
from napictl.plan.draft import Plan, Planner, Request
from napictl.plan.pinning import add_pins, add_xps_switch, settle_xps
from napictl.plan.wishes import add_values, require_napis
from napictl.settings import IRQ_CPUS

Job = tuple[Rule, Sequence[Subject]]


def tune_devices(names: Sequence[str], rule: Rule) -> Request:
    def request(survey: Survey, intent: Intent) -> Planner:
        devices, stacks, skipped = usable_devices(survey, names, rule)
        return planner_for([(rule, devices)], intent, stacks, skipped)

    return request


def tune_app(key: str, rule: Rule) -> Request:
    return lambda survey, intent: planner_for([(rule, [survey.app(key)])], intent)


def usable_devices(
    survey: Survey, names: Sequence[str], rule: Rule
) -> tuple[list[Device], Sequence[Stack], list[str]]:
    """The named devices; of a stack's ports, those that can take the rule, if any can."""
    selection = survey.select(names)
    reasons = {
        device.key: reason
        for device in selection.devices
        if device.key not in selection.named and (reason := unusable(device, rule))
    }
    if len(reasons) == len(selection.devices):
        reasons = {}
    devices = [device for device in selection.devices if device.key not in reasons]
    if rule.napis is not None:
        if not survey.kernel.per_napi:
            raise Failure("this kernel cannot set a single NAPI", f"drop --napi, or {NEWER_KERNEL}")
        require_napis(rule, devices)
    return devices, selection.stacks, [f"left out: {reason}" for reason in reasons.values()]


def unusable(device: Device, rule: Rule) -> str | None:
    if idle := device.why_idle:
        return f"{device.name} {idle.reason}"
    if (rule.cpus or rule.other_cpus) and not device.irqs:
        return f"{device.name} has no interrupts"
    return None


def planner_for(
    jobs: Sequence[Job], intent: Intent, stacks: Sequence[Stack] = (), warnings: Iterable[str] = ()
) -> Planner:
    return partial(_plan, jobs, intent, list(stacks), list(warnings))


def _plan(
    jobs: Sequence[Job], intent: Intent, stacks: list[Stack], warnings: list[str], survey: Survey
) -> Plan:
    plan = Plan(stacks=stacks)
    for warning in warnings:
        plan.warn(warning)
    for rule, subjects in jobs:
        add_rule(plan, survey, rule, [still_there(survey, subject) for subject in subjects])
    plan.wishes = settle_xps(plan.wishes)
    compare(plan)
    if plan.obstacles:
        raise min(plan.obstacles, key=lambda obstacle: obstacle.pending).error
    warn_of_irqbalance(plan, survey)
    plan.intent = intent.adding(plan.wishes, Rank.OVERRIDE)
    return plan


def still_there(survey: Survey, subject: Subject) -> Subject:
    if present := survey.subject(subject.key):
        return present
    raise Failure(f"{subject.name} vanished", "run the command again once it is back")


def add_rule(plan: Plan, survey: Survey, rule: Rule, subjects: Sequence[Subject]) -> None:
    devices = [subject for subject in subjects if isinstance(subject, Device)]
    for subject in subjects:
        plan.subjects[subject.key] = subject
        if rule.values:
            add_values(plan, rule, subject)
    for device in devices:
        add_xps_switch(plan, rule, device)
    if rule.cpus is not None or rule.other_cpus is not None:
        add_pins(plan, rule, devices, survey.cpus)


def warn_of_irqbalance(plan: Plan, survey: Survey) -> None:
    if not any(wish.setting == IRQ_CPUS and wish.value for wish in plan.wishes):
        return
    if any(s["name"] == "irqbalance" and not s.get("napictl-policy") for s in survey.services):
        plan.warn(
            "irqbalance is running without napictl's policy script, and will move these IRQs; "
            "install napictl's drop-in and run 'systemctl restart irqbalance', or stop it"
        )
