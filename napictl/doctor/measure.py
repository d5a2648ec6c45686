"""The facts that take time: a sample of packets, and meanwhile a watch on suspended queues."""

from collections.abc import Sequence
from dataclasses import replace

from napictl.core.changes import grouped
from napictl.core.model import App
from napictl.discover.survey import Survey
from napictl.doctor.facts import Facts
from napictl.doctor.fixes import names
from napictl.doctor.workers import spare_workers
from napictl.host.live import LiveHost
from napictl.monitor.activity import between
from napictl.monitor.counters import Sampler
from napictl.server.apps import as_program, prefers
from napictl.server.arrivals import sampling
from napictl.server.waits.detector import Detector
from napictl.server.waits.suspension import Program, why_blind

_UNPOLLED = "whether a suspended queue goes unpolled"


def measure(facts: Facts, survey: Survey, apps: Sequence[App], everybody: Sequence[App]) -> Facts:
    """One sample serves all `apps`. The watch is on `everybody`, which are single processes."""
    host = survey.host
    assert isinstance(host, LiveHost)
    if not any(app.epolls for app in apps):
        return facts
    suspenders = [app for app in everybody if facts.suspending and any(map(prefers, app.epolls))]
    with sampling(host, apps) as finish:
        if suspenders:
            counters = Sampler(survey, facts.devices)
            before = counters.take()
            facts = _with_starvation(facts, host, suspenders)
        arrivals = finish()
        if suspenders:
            facts = replace(facts, activity=between(before, counters.take()))
    for obscured, unknown in grouped(arrivals, lambda arrival: arrival.obscured).items():
        if obscured:
            facts = facts.with_gap(f"the NAPIs that feed {names(unknown)}", *obscured)
    return replace(facts, arrivals=arrivals, spare_workers=spare_workers(host, arrivals))


def _with_starvation(facts: Facts, host: LiveHost, suspenders: Sequence[App]) -> Facts:
    if why := why_blind(host):
        return facts.with_gap(_UNPOLLED, why, None)
    groups = grouped(suspenders, lambda app: as_program(host, app).name)
    pids = {name: tuple(app.processes[0].pid for app in apps) for name, apps in groups.items()}
    programs = [Program(name, name, pids[name]) for name in pids]
    found = Detector(host, programs, [*facts.devices, *facts.other_devices]).examine()
    examined = {None, *(device.name for device in facts.devices)}
    found = [starvation for starvation in found if starvation.device in examined]
    if found and not any(starvation.certain for starvation in found):
        suspects = " or ".join(starvation.program for starvation in found)
        why = f"it seems so, but the cause may be {suspects}"
        return facts.with_gap(_UNPOLLED, why, "run doctor again, or give each its own CPUs")
    return replace(facts, starved={pid: s for s in found if s.certain for pid in pids[s.program]})
