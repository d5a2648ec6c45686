"""Reporting servers' harms as findings, and the verdict on whether suspension works."""

from collections.abc import Iterator

from napictl.core.commands import Command
from napictl.core.polls import together
from napictl.core.units import format_measured
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding, Severity
from napictl.monitor.activity import is_engaged, total
from napictl.server.harm import Harm, suspended_devices, suspending_workers


def finding_of(harm: Harm, enable: Command | None = None) -> Finding:
    """Report a harm. `enable` is the command that would give its server a queue for each worker."""
    severity: Severity = "warning" if harm.degree == "present" else "info"
    finding = Finding(harm.cause, severity, harm.device, harm.evidence, harm.remedy)
    if enable and harm.cause == "epoll-several-napis":
        return finding._replace(fix=enable)
    if harm.deferral:
        both = f"To keep suspension, {harm.remedy}. The fix falls back to plain deferral"
        return finding._replace(message=f"{harm.evidence}. {both}", fix=harm.deferral)
    return finding


def harms(facts: Facts) -> list[Finding]:
    """Report every harm. A latent one counts only if it shows in a named program's workers."""
    findings = (
        finding_of(harm, facts.enabling.get(server.app.name))
        for server, harm in facts.harms
        if harm.degree != "latent" or (facts.app_named and harm.workers)
    )
    return list(dict.fromkeys(findings))  # servers that share a CPU share that harm


def verdict(facts: Facts) -> Iterator[Finding]:
    """Say whether suspension works, with the figures, if some program uses it."""
    servers, activity = facts.measured.servers, facts.measured.activity
    users = [(server, own) for server in servers if (own := suspending_workers(server))]
    starved = [(server, list(harm.workers)) for server, harm in facts.harms if harm.starvation]
    if activity is None or not (users or starved):
        return
    devices = {name for pair in users or starved for name in suspended_devices(*pair)}
    mixed = any(
        harm.cause in ("epoll-several-napis", "proxy-several-napis")
        and set(harm.workers).intersection(suspending_workers(server))
        for server, harm in facts.harms
    )
    if starved or mixed:
        queues = "a queue goes unpolled" if starved else "queues wait for their turn"
    else:
        checked = facts.measured.saw_waits
        queues = "no queue goes unpolled" if checked else "unpolled queues not checked"
    polls = [d.polls for d in activity.devices if d.polls and d.device.name in devices]
    if polls and (waits := activity.waits(together(polls))):
        queues = f"longest wait {format_measured(waits.longest_wait_ns)}, {queues}"
    share = activity.busy_polled_share
    polled = "busy-polled share unknown" if share is None else f"{share:.0%} busy-polled"
    if activity.pollable == 0:
        polled = "no packet got through"
    fired = total(d.rx_interrupts for d in activity.devices if d.device.name in devices)
    rate = activity.per_second(fired)
    interrupts = "interrupt rate unknown" if rate is None else f"{rate:.0f} interrupts/s"
    figures, device = (
        f"{polled}, {interrupts}, {queues}",
        min(devices) if len(devices) == 1 else None,
    )
    if starved or mixed:
        message = f"suspension does not work: {figures}"
        yield Finding("suspension-failing", "info", device, message, None)
    elif not is_engaged(share):
        state = "on" if share is None else "on, but this load hardly engages it"
        message = f"suspension is {state}: {figures}"
        yield Finding("suspension-unconfirmed", "info", device, message, None)
    else:
        yield Finding("suspension-working", "info", device, f"suspension works: {figures}", None)
