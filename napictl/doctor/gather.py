"""Read the facts. Nothing here judges, and nothing writes."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from napictl.core.commands import Command, napictl, selector
from napictl.core.errors import Failure, NoAccess, NoSupport
from napictl.core.keys import (
    AppKey,
    ProcessKey,
    UnitKey,
)
from napictl.core.model import App, Device
from napictl.core.polling import THREADED
from napictl.discover.survey import Survey
from napictl.doctor.enabling import with_enabling
from napictl.doctor.facts import Facts, Gap, suspend_timeout
from napictl.doctor.measure import measure
from napictl.engine.drift import drop_in_needed, read_drift
from napictl.host import procfs
from napictl.host.base import Host
from napictl.host.live import LiveHost
from napictl.kinds.irq import pinned_irqs, read_pins
from napictl.profile import files
from napictl.server.advice import Misfit, Waiting
from napictl.server.apps import (
    as_program,
    children_with_epolls,
    pids_in_namespace,
    prefers,
    read_app,
    read_process,
    why_no_epoll,
)
from napictl.server.kinds.epoll import busy_polls
from napictl.state.daemon import daemon_status
from napictl.state.journal import Journal

_PROGRAMS = "the programs' side of suspension"


def gather(
    survey: Survey, devices: Sequence[Device], names: Sequence[str] | None, app: AppKey | None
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
        busy_poll_sysctl=host.core_sysctl("busy_poll") or 0,
    )
    facts = _with_rfs(facts, host)
    if any(n.values.get(THREADED.name) == "busy-poll" for d in devices for n in d.napis):
        why = "the kernel doesn't count the packets of threaded busy-poll"
        facts = facts.with_gap("the busy-polled share", why, None)
    if not isinstance(host, LiveHost):
        gap = Gap("programs, profiles and the daemon", "a snapshot records none of them", None)
        return replace(facts, recorded=True, gaps=[*facts.gaps, gap])
    facts = _with_app(facts, survey, app) if app else _with_every_app(facts, survey)
    facts = with_enabling(facts, survey)
    return _with_drift(facts, survey, names or ()) if names or names is None else facts


def _with_rfs(facts: Facts, host: Host) -> Facts:
    queues = {
        d.key: [q for q in d.rx if host.read_int(f"{d.path}/queues/rx-{q}/rps_flow_cnt")]
        for d in facts.devices
    }
    if not any(queues.values()):
        return facts
    if (entries := host.core_sysctl("rps_sock_flow_entries")) is None:
        why = "rps_flow_cnt is set, but net.core.rps_sock_flow_entries can't be read from here"
        return facts.with_gap("RFS", why, "run doctor on the host itself")
    return replace(facts, rfs_queues=queues if entries else {})


def _with_app(facts: Facts, survey: Survey, key: AppKey) -> Facts:
    host = survey.host
    try:
        app = read_app(host, key)
    except (NoAccess, NoSupport) as error:
        return facts.with_gap(_PROGRAMS, error.message, error.hint)
    facts = replace(facts, app_named=True, app_fault=why_no_epoll(host, app))
    # The others' timers must not be taken for this program's.
    everybody = _apps_in(host)[0] if facts.suspending and any(map(prefers, app.epolls)) else []
    facts = measure(facts, survey, [app], everybody)
    if isinstance(key, ProcessKey) and not any(a.napis or a.unpollable for a in facts.arrivals):
        facts = replace(facts, children=children_with_epolls(host, app))
    for arrival in (a for a in facts.arrivals if a.napis and not a.napis.keys() & facts.napis):
        return facts.with_gap(
            f"the queues that feed {app.name}",
            "they are in another network namespace, so it polls and suspends no device of this one",
            Command(
                (
                    "nsenter",
                    "--net",
                    "--target",
                    str(arrival.pid),
                    *napictl("doctor", **selector(app.key)).argv,
                )
            ),
        )
    return replace(facts, arrivals_complete=not facts.children)


def _with_every_app(facts: Facts, survey: Survey) -> Facts:
    host = survey.host
    try:
        apps, refusals = _apps_in(host)
    except NoSupport:  # then no program prefers busy polling, and no NAPI suspends
        return facts
    # Listing an instance's sockets holds it up, so only where its NAPIs can matter.
    all_matter = facts.busy_poll_sysctl or any(
        suspend_timeout(napi) for device in facts.devices for napi in device.napis
    )
    wanted = [app for app in apps if any(all_matter or busy_polls(e) for e in app.epolls)]
    facts = measure(facts, survey, [as_program(host, app) for app in wanted], wanted)
    if not procfs.has_capabilities(host, procfs.CAP_SYS_PTRACE):
        why = "other users' processes take ptrace rights"
        return facts.with_gap(_PROGRAMS, why, "run napictl as root, with CAP_SYS_PTRACE")
    if refusals:
        return facts.with_gap(_PROGRAMS, refusals[0].message, refusals[0].hint)
    return replace(facts, arrivals_complete=True)


def _apps_in(host: Host) -> tuple[list[App], list[NoAccess]]:
    """Each process of the network namespace."""
    apps: list[App] = []
    refusals = []
    for pid in pids_in_namespace(host):
        try:
            apps += filter(None, [read_process(host, pid)])
        except NoAccess as error:
            refusals.append(error)
    return apps, refusals


def _with_drift(facts: Facts, survey: Survey, names: Sequence[str]) -> Facts:
    drift = read_drift(survey, Journal(), names)
    plan, obstacles = drift.plan, []
    if error := drift.journal_error:
        facts = facts.with_gap("overrides", error.message, error.hint)
    if (error := drift.profile_error) and error.message.endswith(os.strerror(errno.EACCES)):
        facts = facts.with_gap("the profiles", error.message, "run napictl as root")
    else:
        facts = replace(facts, profile_error=error)
    with suppress(Failure):  # that is the profiles' error too
        facts = replace(facts, ignored_files=files.ignored_paths(files.FOLDERS))
    for subject, failure, pending in plan.obstacles:
        if isinstance(failure, NoAccess):
            what = f"drift of {subject.name if isinstance(subject, UnitKey) else subject}"
            facts = facts.with_gap(what, failure.message, failure.hint)
        elif not pending:
            obstacles.append(failure)
    profiled = (plan.subjects[key] for key in dict.fromkeys(w.subject for w in plan.wanted))
    wanted = [*plan.wanted, *drift.state.overrides]
    pinned = {irq.number for d in facts.devices for irq in pinned_irqs(survey, d, wanted)}
    siblings = {sibling.key for device in facts.devices for sibling in device.siblings}
    pinned |= {pin.irq for pin in read_pins(Journal()) if pin.subject in siblings}
    return replace(
        facts,
        pinned=frozenset(pinned),
        drift=plan.changes,
        unmatched=plan.unmatched,
        obstacles=obstacles,
        held_off=[o.error for o in plan.obstacles if isinstance(o.error, Misfit | Waiting)],
        drop_in_fix=drift.folders and drop_in_needed(drift.folders),
        unknown_units=[s for s in profiled if isinstance(s, App) and s.unknown],
        unfinished=drift.unfinished,
        daemon=daemon_status(Journal()),
    )
