"""Read the facts. Nothing here judges, and nothing writes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from napictl.core.commands import Command, napictl, selector
from napictl.core.errors import Failure, NoAccess, NoSupport, Unreadable
from napictl.core.keys import AppKey, ProcessKey, UnitKey
from napictl.core.model import App, Device
from napictl.core.polling import THREADED
from napictl.discover.survey import Survey
from napictl.doctor.facts import Facts
from napictl.engine.drift import drop_in_needed, read_drift
from napictl.host import procfs
from napictl.host.base import Host
from napictl.kinds.irq import pinned_irqs, read_pins
from napictl.profile import files
from napictl.server.advice import CannotSteer, EarlyConnections
from napictl.server.apps import children_with_epolls, read_app, scan_processes, why_no_epoll
from napictl.server.measure import Patience, by_program, measure
from napictl.server.model import Observation
from napictl.server.suitability import enable_command
from napictl.state.daemon import daemon_status
from napictl.state.journal import Journal

_PROGRAMS = "the programs' side of suspension"
_PATIENCE = Patience(least=1, most=5)


def gather(
    survey: Survey,
    journal: Journal,
    devices: Sequence[Device],
    names: Sequence[str] | None,
    app: AppKey | None,
) -> Facts:
    """Read the facts about these devices. `names` selected them; None means the whole host."""
    host = survey.host
    in_use = [irq.number for device in devices for irq in device.irqs.values() if irq.names]
    facts = Facts(
        survey,
        devices,
        other_devices=survey.receiving_besides(devices),
        strays=survey.irqs.strays(in_use),
        busy_poll_sysctl=host.core_sysctl("busy_poll") or 0,
        recorded=host.is_snapshot,
    )
    facts = _with_rfs(facts, host)
    if any(n.values.get(THREADED.name) == "busy-poll" for d in devices for n in d.napis):
        why = "the kernel doesn't count the packets of threaded busy-poll"
        facts = facts.with_gap("the busy-polled share", why, None)
    if host.is_snapshot:
        why = "a snapshot records none of them"
        return facts.with_gap("programs, profiles and the daemon", why, None)
    facts = _with_app(facts, app) if app else _with_every_app(facts)
    return _with_drift(facts, journal, names or ()) if names or names is None else facts


def _with_rfs(facts: Facts, host: Host) -> Facts:
    """Add the RX queues on which RFS is in effect."""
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


def _with_servers(facts: Facts, servers: Sequence[Observation]) -> Facts:
    """Measure the devices and these servers, and add the result."""
    found = measure(facts.survey, facts.devices, servers, _PATIENCE)
    commands = {server.app.name: enable_command(facts.survey, server) for server in found.servers}
    enabling = {name: command for name, command in commands.items() if command}
    return replace(facts, measured=found, enabling=enabling, gaps=[*facts.gaps, *found.gaps])


def _with_app(facts: Facts, key: AppKey) -> Facts:
    """Add the facts about the program that was named."""
    host = facts.survey.host
    try:
        app = read_app(host, key)
    except (NoAccess, NoSupport) as error:
        return _with_servers(facts, ()).with_gap(_PROGRAMS, error.message, error.hint)
    facts = replace(facts, app_named=True, app_fault=why_no_epoll(host, app))
    facts = _with_servers(facts, [Observation.of([app])])
    if isinstance(key, ProcessKey) and not any(w.napis or w.lacks_napi_ids for w in facts.workers):
        facts = replace(facts, children=children_with_epolls(host, app))
    here = {napi.id for device in (*facts.devices, *facts.other_devices) for napi in device.napis}
    for worker in (
        worker for worker in facts.workers if worker.napis and here.isdisjoint(worker.napis)
    ):
        enter = ("nsenter", "--net", "--target", str(worker.pid))
        return facts.with_gap(
            f"the queues that feed {app.name}",
            "they are in another network namespace, so it polls and suspends no device of this one",
            Command((*enter, *napictl("doctor", **selector(key)).argv)),
        )
    return replace(facts, saw_every_worker=not facts.children)


def _with_every_app(facts: Facts) -> Facts:
    """Add the facts about every program in the network namespace that may busy poll."""
    host = facts.survey.host
    try:
        apps, refusals = scan_processes(host)
    except NoSupport:  # then no program prefers busy polling, and no NAPI suspends
        return _with_servers(facts, ())
    # Listing an instance's sockets holds it up, so only where its NAPIs can matter.
    all_matter = facts.busy_poll_sysctl or any(
        napi.suspend_timeout for device in facts.devices for napi in device.napis
    )
    wanted = [app for app in apps if any(all_matter or e.busy_polls for e in app.epolls)]
    facts = _with_servers(facts, by_program(host, wanted))
    if not procfs.has_capabilities(host, procfs.CAP_SYS_PTRACE):
        why = "other users' processes take ptrace rights"
        return facts.with_gap(_PROGRAMS, why, "run napictl as root, with CAP_SYS_PTRACE")
    if refusals:
        return facts.with_gap(_PROGRAMS, refusals[0].message, refusals[0].hint)
    return replace(facts, saw_every_worker=True)


def _with_drift(facts: Facts, journal: Journal, names: Sequence[str]) -> Facts:
    """Add the facts about the profiles, the journal and the daemon."""
    survey = facts.survey
    drift = read_drift(survey, journal, names)
    plan, obstacles = drift.plan, []
    if error := drift.journal_error:
        facts = facts.with_gap("overrides", error.message, error.hint)
    if isinstance(error := drift.profile_error, Unreadable):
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
    pinned |= {pin.irq for pin in read_pins(journal) if pin.subject in siblings}
    return replace(
        facts,
        wanted=wanted,
        pinned=frozenset(pinned),
        drift=plan.changes,
        unmatched=plan.unmatched,
        obstacles=obstacles,
        held_off=[
            o.error for o in plan.obstacles if isinstance(o.error, CannotSteer | EarlyConnections)
        ],
        drop_in_fix=drift.folders and drop_in_needed(journal, drift.folders),
        unknown_units=[s for s in profiled if isinstance(s, App) and s.unknown],
        unfinished=drift.unfinished,
        daemon=daemon_status(journal),
    )
