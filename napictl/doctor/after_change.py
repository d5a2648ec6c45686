"""Checking for harm after a command's changes. Most can cause none, and skip the costly part."""

from collections.abc import Sequence
from dataclasses import replace

from napictl.core.changes import Change, grouped
from napictl.core.commands import napictl
from napictl.core.keys import AppKey
from napictl.core.model import App, Device, Values
from napictl.core.polling import DEFER, GRO_FLUSH, PREFER, SUSPEND
from napictl.discover.survey import Survey
from napictl.doctor.finding import Finding
from napictl.host.base import Host
from napictl.server.apps import pids_of, scan_processes
from napictl.server.kinds.guard import guarded_keys
from napictl.state.daemon import daemon_status
from napictl.state.journal import Journal

_HALVES = {setting.name for setting in (DEFER, GRO_FLUSH, SUSPEND, PREFER)}
_SEARCH_S = 0.03  # of CPU time, for programs that prefer busy polling of their own accord


def harms_of(
    survey: Survey, journal: Journal, changes: Sequence[Change], dry_run: bool
) -> list[Finding]:
    """List the harms that these changes have brought about or, in a dry run, would."""
    changes = [change for change in changes if change.setting in _HALVES]
    keys = {change.subject for change in changes if change.new not in (0, "off")}
    if not keys or survey.host.is_snapshot:
        return []
    host, pending = survey.host, changes if dry_run else []
    programs = {key for key in keys if isinstance(key, AppKey)}
    receiving = survey.receiving().devices if programs else map(survey.subject, keys)
    devices = [_device_after(d, pending) for d in receiving if isinstance(d, Device)]
    if not any(napi.suspends for device in devices for napi in device.napis):
        return []
    named = {pid for key in programs for pid in pids_of(host, key)}
    processes, _ = scan_processes(host, named | _tuned_pids(host, journal), _SEARCH_S)
    after = (_app_after(process, pending) for process in processes)
    preferring = (app for app in after if any(epoll.prefers for epoll in app.epolls))
    apps = [app for app in preferring if keys - programs or app.processes[0].pid in named]
    return _examine(survey, devices, apps, dry_run) if apps else []


def why_unguarded(survey: Survey, journal: Journal, changes: Sequence[Change]) -> str | None:
    """Return a warning if these changes turn suspension on where the daemon can't guard it."""
    if not any(
        c.setting in (PREFER.name, SUSPEND.name) and c.new not in (0, "off") for c in changes
    ):
        return None
    from napictl.engine.profiles import app_values

    if not guarded_keys(app_values(journal.state(), survey.host.namespace)):
        return None
    if not survey.with_suspend_timeout():
        return None
    daemon = daemon_status(journal)
    if daemon is None:
        why = "the daemon is not running; start it with 'systemctl enable --now napictl'"
    elif daemon.cannot_guard:
        why = daemon.cannot_guard
    elif daemon.namespace != survey.host.namespace:
        doctor = napictl("doctor")
        why = f"the daemon serves another network namespace; check with '{doctor}' under load"
    else:
        return None
    return f"IRQ suspension can starve a queue, and nothing guards against that: {why}"


def _tuned_pids(host: Host, journal: Journal) -> set[int]:
    """List this namespace's processes to which a profile or an override gives values."""
    from napictl.engine.profiles import app_values

    keys = app_values(journal.state(), host.namespace)
    return {pid for key in keys for pid in pids_of(host, key) if host.contains(pid)}


def _examine(
    survey: Survey, devices: Sequence[Device], apps: Sequence[App], dry_run: bool
) -> list[Finding]:
    """Measure these apps, and list their present harms."""
    from napictl.doctor.harms import finding_of
    from napictl.server.harm import assess
    from napictl.server.measure import Patience, by_program, measure
    from napictl.server.suitability import enable_command

    findings, patience = [], None if dry_run else Patience(least=0, most=2)
    for server in measure(survey, devices, by_program(survey.host, apps), patience).servers:
        if present := [harm for harm in assess(server) if harm.degree == "present"]:
            enable = enable_command(survey, server)
            findings += [finding_of(harm, enable) for harm in present]
    return list(dict.fromkeys(findings))


def _after(values: Values, changes: Sequence[Change]) -> Values:
    return {**values, **{change.setting: change.new for change in changes}}


def _device_after(device: Device, changes: Sequence[Change]) -> Device:
    """Return a device as it would be after these changes."""
    own = grouped((c for c in changes if c.subject == device.key), lambda c: c.address.napi)
    napis = (n._replace(values=_after(n.values, own[None] + own[n.id])) for n in device.napis)
    return replace(device, napis=tuple(napis))


def _app_after(app: App, changes: Sequence[Change]) -> App:
    """Return an app as it would be after these changes."""
    own = grouped(changes, lambda change: (change.address.pid, change.address.fd))
    epolls = (
        e._replace(values=_after(e.values, [c for h in e.holders for c in own[h.pid, h.fd]]))
        for e in app.epolls
    )
    return app._replace(epolls=tuple(epolls))
