"""The harms that a command's changes bring about. Most bring none, and must not pay for asking."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from napictl.core.changes import Change, grouped
from napictl.core.errors import Failure
from napictl.core.keys import (
    AppKey,
    UnitKey,
)
from napictl.core.model import App, Device, Values
from napictl.core.polling import DEFER, GRO_FLUSH, PREFER, SUSPEND
from napictl.discover.survey import Survey
from napictl.doctor.finding import Finding
from napictl.host.base import Host
from napictl.host.live import LiveHost
from napictl.server.apps import (
    as_program,
    pids_in_namespace,
    pids_of,
    prefers,
    read_app,
    read_process,
)
from napictl.server.kinds.guard import guarded_keys
from napictl.state.daemon import daemon_status
from napictl.state.journal import Journal

_HALVES = {setting.name for setting in (DEFER, GRO_FLUSH, SUSPEND, PREFER)}
_SEARCH_S = 0.03  # of CPU time, for programs that prefer busy polling of their own accord


def harms_of(host: Host, changes: Sequence[Change], dry_run: bool) -> list[Finding]:
    changes = [change for change in changes if change.setting in _HALVES]
    keys = {change.subject for change in changes if change.new not in (0, "off")}
    if not keys or not isinstance(host, LiveHost):
        return []
    survey, pending = Survey(host), changes if dry_run else []
    programs = {key for key in keys if isinstance(key, AppKey)}
    receiving = survey.receiving().devices if programs else map(survey.subject, keys)
    devices = [_device_after(d, pending) for d in receiving if isinstance(d, Device)]
    if not any(napi.values.get(SUSPEND.name) for device in devices for napi in device.napis):
        return []
    named = {process.pid for key in programs for process in read_app(host, key).processes}
    after = (_app_after(app, pending) for app in _processes(host, named))
    everybody = [app for app in after if any(map(prefers, app.epolls))]
    apps = [app for app in everybody if keys - programs or app.processes[0].pid in named]
    return _examine(survey, devices, apps, None if dry_run else everybody) if apps else []


def why_unguarded(survey: Survey, journal: Journal, changes: Sequence[Change]) -> str | None:
    """A warning for a command whose changes turn suspension on where the daemon can't guard it."""
    if not any(
        c.setting in (PREFER.name, SUSPEND.name) and c.new not in (0, "off") for c in changes
    ):
        return None
    from napictl.engine.profiles import app_values

    if not guarded_keys(app_values(journal.state(), survey.host.namespace)):
        return None
    if not any(entry.get(SUSPEND.name) for entry in survey.host.netlink("napi") or ()):
        return None
    daemon = daemon_status(journal)
    if daemon is None:
        why = "the daemon is not running; start it with 'systemctl enable --now napictl'"
    elif daemon.cannot_guard:
        why = daemon.cannot_guard
    elif daemon.namespace != survey.host.namespace:
        why = "the daemon serves another network namespace; check with 'napictl doctor' under load"
    else:
        return None
    return f"IRQ suspension can starve a queue, and nothing guards against that: {why}"


def _processes(host: Host, named: set[int]) -> list[App]:
    """Those that napictl tunes, and as many others as a moment allows."""
    from napictl.profile.load import parse_profile

    state, pids = Journal().state(), set(named)
    apps: list[App] = []
    keys = {item.subject for item in state.overrides if item.setting == PREFER.name}
    for files in state.files_in_force(host.namespace).values():
        keys |= {UnitKey(section.unit) for section in parse_profile(files).apps}
    here = set(pids_in_namespace(host))
    for key in keys:
        pids |= here.intersection(pids_of(host, key))
    give_up = time.thread_time() + _SEARCH_S
    for pid in [*sorted(pids), *sorted(here - pids)]:
        if pid in pids or time.thread_time() < give_up:
            with suppress(Failure):  # as in a sandbox
                apps += filter(None, [read_process(host, pid)])
    return apps


def _examine(
    survey: Survey, devices: Sequence[Device], apps: Sequence[App], everybody: Sequence[App] | None
) -> list[Finding]:
    """Without `everybody`, it is a dry run, and there is nothing to watch yet."""
    from napictl.doctor import harms, programs, workers
    from napictl.doctor.enabling import with_enabling
    from napictl.doctor.facts import Facts
    from napictl.doctor.measure import measure

    keys = {device.key for device in devices}
    others = [device for device in survey.receiving().devices if device.key not in keys]
    facts = Facts(survey.kernel, survey.cpus, devices, others, dry_run=everybody is None)
    if not facts.suspending:
        return []
    facts = measure(facts, survey, [as_program(survey.host, app) for app in apps], everybody or ())
    facts = with_enabling(facts, survey)
    checks = (harms.harms, programs.without_napi, workers.without_connections, workers.sharing_cpus)
    return [finding for check in checks for finding in check(facts) if finding.severity != "info"]


def _after(values: Values, changes: Sequence[Change]) -> Values:
    return {**values, **{change.setting: change.new for change in changes}}


def _device_after(device: Device, changes: Sequence[Change]) -> Device:
    own = grouped((c for c in changes if c.subject == device.key), lambda c: c.address.napi)
    napis = (n._replace(values=_after(n.values, own[None] + own[n.id])) for n in device.napis)
    return replace(device, napis=tuple(napis))


def _app_after(app: App, changes: Sequence[Change]) -> App:
    own = grouped(changes, lambda change: (change.address.pid, change.address.fd))
    epolls = (
        e._replace(values=_after(e.values, [c for h in e.holders for c in own[h.pid, h.fd]]))
        for e in app.epolls
    )
    return app._replace(epolls=tuple(epolls))
