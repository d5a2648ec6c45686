"""Read the facts. Nothing here judges, and nothing writes."""

import errno
import os
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from napictl.discover.apps import Program, read_processes, read_program, why_no_instance
from napictl.discover.arrivals import sampling
from napictl.discover.survey import Survey
from napictl.doctor.facts import Facts, Gap, Poller, busy_polls, suspend_timeout
from napictl.errors import BadInput, Failure
from napictl.host import processes
from napictl.host.live import LiveHost
from napictl.host.processes import NoAccess, NoSupport
from napictl.host.units import service_of
from napictl.journal.daemon import daemon_state
from napictl.journal.intent import Intent
from napictl.journal.store import Journal
from napictl.model import Device
from napictl.plan.knobs import knobs, winners
from napictl.plan.profiles import ProfileRequest
from napictl.profile.load import load_profile
from napictl.profile.model import Profile
from napictl.settings import IRQ_CPUS
from napictl.transactions.delivery import stray_irqs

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
        strays=stray_irqs(host, in_use),
        busy_poll_sysctl=host.read_int("/proc/sys/net/core/busy_poll") or 0,
    )
    if not isinstance(host, LiveHost):
        gap = Gap("programs, profiles and the daemon", "a snapshot records none of them", None)
        return replace(facts, recorded=True, gaps=[gap])
    facts = _with_program(facts, host, app) if app else _with_every_program(facts, host)
    return _with_wishes(facts, survey, names or ()) if names or names is None else facts


def _with_gap(facts: Facts, what: str, why: str, hint: str | None) -> Facts:
    return replace(facts, gaps=[*facts.gaps, Gap(what, why, hint)])


def _with_program(facts: Facts, host: LiveHost, key: str) -> Facts:
    try:
        program = read_program(host, key)
    except (NoAccess, NoSupport) as error:
        return _with_gap(facts, _PROGRAMS, error.message, error.hint)
    kind, name = key.split(":", 1)
    selector = ("--unit", name) if kind == "unit" else ("--pid", name.partition(":")[0])
    facts = replace(
        facts, program_named=True, program_fault=why_no_instance(program), pollers_complete=True
    )
    return _with_pollers(facts, host, [(program, selector)])


def _with_every_program(facts: Facts, host: LiveHost) -> Facts:
    try:
        programs, refusals = _programs_in(host)
    except NoSupport:  # then no program prefers busy polling, and no NAPI suspends
        return facts
    suspending = any(suspend_timeout(napi) for device in facts.devices for napi in device.napis)
    wanted = []
    for program in programs:
        # Listing an instance's sockets holds it up, so only where its NAPIs can matter.
        if any(suspending or busy_polls(instance.values) for instance in program.instances):
            [process] = program.processes
            unit = service_of(process.pid)
            selector = ("--unit", unit) if unit else ("--pid", str(process.pid))
            wanted.append((program._replace(name=unit or process.name), selector))
    facts = _with_pollers(facts, host, wanted)
    if not processes.may_trace_all():
        why = "other users' processes take ptrace rights"
        return _with_gap(facts, _PROGRAMS, why, "run napictl as root, with CAP_SYS_PTRACE")
    if refusals:
        return _with_gap(facts, _PROGRAMS, refusals[0].message, refusals[0].hint)
    return replace(facts, pollers_complete=True)


def _programs_in(host: LiveHost) -> tuple[list[Program], list[NoAccess]]:
    """Each process of the network namespace."""
    namespace = int(host.namespace.partition(".")[0])
    programs, refusals = [], []
    for pid in processes.all_pids():
        if processes.network_namespace(pid) == namespace:
            try:
                programs.append(Program("", "", *read_processes([(pid, None)])))
            except NoAccess as error:
                refusals.append(error)
    return programs, refusals


def _with_pollers(
    facts: Facts, host: LiveHost, programs: Sequence[tuple[Program, Sequence[str]]]
) -> Facts:
    """One sample serves them all. Each comes with the options that select it."""
    owners = [(p.name, shlex.join(selector)) for p, selector in programs for _ in p.instances]
    if not owners:
        return facts
    with sampling(host, [each for p, _ in programs for each in p.instances]) as finish:
        arrivals = finish()
    pollers, unknown = [], defaultdict(list)
    for (name, selector), a in zip(owners, arrivals, strict=True):
        traffic = None if a.obscured else a.traffic
        pollers.append(Poller(name, selector, a.instance.values, a.traffic.napis, a.cpus, traffic))
        if a.obscured:
            unknown[a.obscured].append(name)
    for (reason, hint), names in unknown.items():
        what = f"the NAPIs that feed {', '.join(dict.fromkeys(names))}"
        facts = _with_gap(facts, what, reason, hint)
    return replace(facts, pollers=pollers)


def _with_wishes(facts: Facts, survey: Survey, names: Sequence[str]) -> Facts:
    journal, profile, intent = Journal(), Profile(), Intent()
    try:
        intent = journal.intent()
    except Failure as error:
        facts = _with_gap(facts, "overrides", error.message, error.hint)
    try:
        profile = load_profile()
    except BadInput as error:
        if error.message.endswith(os.strerror(errno.EACCES)):
            facts = _with_gap(facts, "the profiles", error.message, "run napictl as root")
        else:
            facts = replace(facts, profile_error=error)
    plan = ProfileRequest(profile, only=names)(survey, intent)(survey)

    obstacles = []
    for subject, failure, pending in plan.obstacles:
        if isinstance(failure, NoAccess):
            what = f"drift of {subject.removeprefix('unit:')}"
            facts = _with_gap(facts, what, failure.message, failure.hint)
        elif not pending:
            obstacles.append(failure)
    # The journal remembers a profile's pins, even if that can't be read at present.
    wishes = (*intent.wishes, *plan.wishes, *plan.honoured)
    pins = [wish for wish in wishes if wish.setting == IRQ_CPUS]
    pinned = frozenset(
        knob.target.irq or 0
        for device in facts.devices
        for knob, _ in winners(
            knobs(device, IRQ_CPUS), (w for w in pins if w.subject == device.key)
        )
    )
    return replace(
        facts,
        pinned=pinned,
        drift=plan.changes,
        unmatched=plan.unmatched,
        obstacles=obstacles,
        daemon=daemon_state(journal),
    )
