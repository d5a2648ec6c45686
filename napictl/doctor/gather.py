"""Read the facts. Nothing here judges, and nothing writes."""

import errno
import os
from collections.abc import Sequence
from dataclasses import replace

from napictl.changes import grouped
from napictl.discover.apps import all_pids, read_app, read_process, why_no_epoll
from napictl.discover.arrivals import sampling
from napictl.discover.survey import Survey
from napictl.discover.units import service_of
from napictl.doctor.facts import Facts, Gap, suspend_timeout
from napictl.engine.drift import read_drift
from napictl.host import processes
from napictl.host.live import LiveHost
from napictl.host.processes import NoAccess, NoSupport
from napictl.kinds.epoll import busy_polls
from napictl.kinds.irq import pinned_irqs
from napictl.model import App, Device
from napictl.state.daemon import daemon_status
from napictl.state.journal import Journal

_PROGRAMS = "the programs' side of suspension"


def gather(
    survey: Survey, devices: Sequence[Device], names: Sequence[str] | None, app: str | None
) -> Facts:
    """`names` are what selected the devices; None means the whole host."""
    host, keys = survey.host, {device.key for device in devices}
    in_use = [irq.number for device in devices for irq in device.irqs.values() if irq.names]
    facts = Facts(
        kernel=survey.kernel,
        cpus=survey.cpus,
        devices=devices,
        other_devices=[d for d in survey.receiving().devices if d.key not in keys],
        services=survey.services,
        strays=survey.irqs.strays(in_use),
        busy_poll_sysctl=host.read_int("/proc/sys/net/core/busy_poll") or 0,
    )
    if not isinstance(host, LiveHost):
        gap = Gap("programs, profiles and the daemon", "a snapshot records none of them", None)
        return replace(facts, recorded=True, gaps=[gap])
    facts = _with_app(facts, host, app) if app else _with_every_app(facts, host)
    return _with_drift(facts, survey, names or ()) if names or names is None else facts


def _with_gap(facts: Facts, what: str, why: str, hint: str | None) -> Facts:
    return replace(facts, gaps=[*facts.gaps, Gap(what, why, hint)])


def _with_app(facts: Facts, host: LiveHost, key: str) -> Facts:
    try:
        app = read_app(host, key)
    except (NoAccess, NoSupport) as error:
        return _with_gap(facts, _PROGRAMS, error.message, error.hint)
    facts = replace(
        facts, app_named=True, app_fault=why_no_epoll(host, app), arrivals_complete=True
    )
    return _with_arrivals(facts, host, [app])


def _with_every_app(facts: Facts, host: LiveHost) -> Facts:
    try:
        apps, refusals = _apps_in(host)
    except NoSupport:  # then no program prefers busy polling, and no NAPI suspends
        return facts
    suspending = any(suspend_timeout(napi) for device in facts.devices for napi in device.napis)
    wanted = []
    for app in apps:
        # Listing an instance's sockets holds it up, so only where its NAPIs can matter.
        if any(suspending or busy_polls(epoll) for epoll in app.epolls):
            [process] = app.processes
            unit = service_of(host, process.pid)
            wanted.append(
                app._replace(key=f"unit:{unit}" if unit else app.key, name=unit or process.name)
            )
    facts = _with_arrivals(facts, host, wanted)
    if not processes.may_trace_all():
        why = "other users' processes take ptrace rights"
        return _with_gap(facts, _PROGRAMS, why, "run napictl as root, with CAP_SYS_PTRACE")
    if refusals:
        return _with_gap(facts, _PROGRAMS, refusals[0].message, refusals[0].hint)
    return replace(facts, arrivals_complete=True)


def _apps_in(host: LiveHost) -> tuple[list[App], list[NoAccess]]:
    """Each process of the network namespace."""
    namespace = int(host.namespace.partition(".")[0])
    apps: list[App] = []
    refusals = []
    for pid in all_pids(host):
        if processes.network_namespace(pid) == namespace:
            try:
                apps += filter(None, [read_process(host, pid)])
            except NoAccess as error:
                refusals.append(error)
    return apps, refusals


def _with_arrivals(facts: Facts, host: LiveHost, apps: Sequence[App]) -> Facts:
    """One sample serves them all."""
    if not any(app.epolls for app in apps):
        return facts
    with sampling(host, apps) as finish:
        arrivals = finish()
    for obscured, unknown in grouped(arrivals, lambda arrival: arrival.obscured).items():
        if obscured:
            names = ", ".join(dict.fromkeys(arrival.app.name for arrival in unknown))
            facts = _with_gap(facts, f"the NAPIs that feed {names}", *obscured)
    return replace(facts, arrivals=arrivals)


def _with_drift(facts: Facts, survey: Survey, names: Sequence[str]) -> Facts:
    drift = read_drift(survey, Journal(), names)
    plan, obstacles = drift.plan, []
    if error := drift.journal_error:
        facts = _with_gap(facts, "overrides", error.message, error.hint)
    if (error := drift.profile_error) and error.message.endswith(os.strerror(errno.EACCES)):
        facts = _with_gap(facts, "the profiles", error.message, "run napictl as root")
    else:
        facts = replace(facts, profile_error=error)
    for subject, failure, pending in plan.obstacles:
        if isinstance(failure, NoAccess):
            what = f"drift of {subject.removeprefix('unit:')}"
            facts = _with_gap(facts, what, failure.message, failure.hint)
        elif not pending:
            obstacles.append(failure)
    wanted = [*plan.wanted, *drift.state.overrides]
    return replace(
        facts,
        pinned=frozenset(
            irq.number for d in facts.devices for irq in pinned_irqs(survey, d, wanted)
        ),
        drift=plan.changes,
        unmatched=plan.unmatched,
        obstacles=obstacles,
        unfinished=drift.unfinished,
        daemon=daemon_status(Journal()),
    )
