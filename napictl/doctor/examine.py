"""Gather the facts, and run every check on them."""

from collections.abc import Callable, Iterable, Sequence

from napictl.core.keys import (
    AppKey,
)
from napictl.discover.survey import Survey
from napictl.doctor import (
    drift,
    enabling,
    harms,
    placement,
    programs,
    rss,
    settings,
    steering,
    workers,
)
from napictl.doctor.facts import Facts
from napictl.doctor.finding import SEVERITIES, Finding
from napictl.doctor.gather import gather
from napictl.doctor.link_files import link_file_findings
from napictl.doctor.nic import nic_findings
from napictl.doctor.tunnels import tunnel_findings
from napictl.nic.tunnels import TUNNEL_KINDS

CHECKS: tuple[Callable[[Facts], Iterable[Finding]], ...] = (
    settings.kernel_support,
    settings.busy_poll_sysctl,
    settings.idle_devices,
    settings.combinations,
    programs.named_program,
    programs.missing_program_half,
    programs.missing_device_half,
    programs.polling_without_deferral,
    programs.without_napi,
    programs.unknown_units,
    harms.harms,
    harms.verdict,
    workers.without_connections,
    workers.sharing_cpus,
    steering.rps_and_rfs,
    placement.distant_workers,
    placement.piled_queues,
    placement.isolated_cpus,
    placement.moves,
    settings.suspend_delay,
    drift.profiles,
    drift.drift,
    drift.guard,
    enabling.steering,
    drift.competitors,
    drift.forgetful_drivers,
    drift.gaps,
)


def check(facts: Facts) -> list[Finding]:
    return [finding for run in CHECKS for finding in run(facts)]


def examine(survey: Survey, names: Sequence[str], app: AppKey | None) -> list[Finding]:
    """The gravest first."""
    resolved = [name for name in names if not _is_stranded(survey, name)]
    devices = survey.select(resolved).devices if resolved or not names else ()
    facts = gather(survey, devices, resolved if names else None, app)
    findings = [*check(facts), *nic_findings(survey, facts)]
    findings += rss.unused_queues(survey, devices)
    findings += link_file_findings(survey, devices)
    findings += tunnel_findings(survey, names)
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def _is_stranded(survey: Survey, name: str) -> bool:
    """Whether it stands on a tunnel that leads to no NIC, which is a finding, not a failure."""
    link = survey.link_named(name)
    if link is None:
        return False
    paths, _, visited = survey.stacks.walk(link)
    return not paths and any(lower.kind in TUNNEL_KINDS for lower in visited)
