"""Gather the facts, and run every check on them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from napictl.core.keys import AppKey
from napictl.discover.survey import Survey
from napictl.doctor import (
    deferral,
    drift,
    harms,
    link_files,
    nic,
    placement,
    programs,
    rps,
    rss,
    settings,
    tunnels,
)
from napictl.doctor.facts import Facts
from napictl.doctor.finding import SEVERITIES, Finding
from napictl.doctor.gather import gather
from napictl.nic.tunnels import TUNNEL_KINDS
from napictl.state.journal import Journal

CHECKS: tuple[Callable[[Facts], Iterable[Finding]], ...] = (
    settings.kernel_support,
    settings.busy_poll_sysctl,
    settings.idle_devices,
    settings.combinations,
    programs.named_program,
    programs.missing_program_half,
    programs.missing_device_half,
    programs.polling_without_deferral,
    programs.unknown_units,
    harms.harms,
    harms.verdict,
    deferral.deferral,
    rps.rps_and_rfs,
    placement.distant_workers,
    placement.piled_queues,
    placement.isolated_cpus,
    placement.moves,
    settings.suspend_delay,
    drift.profiles,
    drift.drift,
    drift.guard,
    programs.held_off,
    drift.competitors,
    drift.forgetful_drivers,
    drift.gaps,
    nic.driver_settings,
    rss.unused_queues,
    link_files.competing_files,
    tunnels.tunnel_findings,
)


def examine(
    survey: Survey, journal: Journal, names: Sequence[str], app: AppKey | None
) -> list[Finding]:
    """List the findings for the named devices and program, the gravest first."""
    resolved = [name for name in names if not _is_stranded(survey, name)]
    devices = survey.select(resolved).devices if resolved or not names else ()
    facts = gather(survey, journal, devices, resolved if names else None, app)
    return check(replace(facts, names=names))


def check(facts: Facts) -> list[Finding]:
    """Run every check, and list the findings, the gravest first."""
    findings = (finding for run in CHECKS for finding in run(facts))
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def _is_stranded(survey: Survey, name: str) -> bool:
    """True if a link stands on a tunnel that leads to no NIC. That is a finding, no failure."""
    link = survey.link_named(name)
    if link is None:
        return False
    paths, _, visited = survey.stacks.walk(link)
    return not paths and any(lower.kind in TUNNEL_KINDS for lower in visited)
