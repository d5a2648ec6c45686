"""Observing what it takes to judge servers: a sample of packets, and meanwhile their waits."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from napictl.core.changes import grouped
from napictl.core.commands import napictl
from napictl.core.model import App, Device
from napictl.core.polls import Polls
from napictl.core.units import SECOND
from napictl.host.base import Host
from napictl.monitor.activity import Activity, between
from napictl.monitor.counters import Sampler
from napictl.monitor.waits import WaitMeter
from napictl.nic.survey import DeviceSurvey
from napictl.server.apps import as_program
from napictl.server.model import Gap, NapiState, Observation, Starvation, Surroundings
from napictl.server.sampling import mark_spare_workers, sampling
from napictl.server.starvation import LOOK_NS, StarvationWatch

_WAITS = "how long packets wait"


class Patience(NamedTuple):
    """For how many seconds to watch the waits."""

    least: float
    most: float  # while a queue may be starved


class Measurement(NamedTuple):
    """Servers as one sample saw them, and what the host did meanwhile."""

    servers: Sequence[Observation] = ()
    activity: Activity | None = None  # only if the waits were to be watched
    saw_waits: bool = False  # whether the servers' queues were found to be starved, or not to be
    gaps: Sequence[Gap] = ()


class _Watched(NamedTuple):
    activity: Activity | None = None
    starvations: Sequence[Starvation] = ()
    gap: Gap | None = None


def surroundings(
    survey: DeviceSurvey, devices: Sequence[Device], is_forecast: bool = False
) -> Surroundings:
    """Describe the host to the judge. `devices` are those in question."""
    examined = {device.key for device in devices}
    napis = {
        napi.id: NapiState(d.name, napi.suspend_timeout * napi.suspends, d.key in examined)
        for d in (*devices, *survey.receiving_besides(devices))
        for napi in d.napis
    }
    all_poll = bool(survey.host.core_sysctl("busy_poll"))
    return Surroundings(napis, survey.cpus.online, all_poll, is_forecast)


def by_program(host: Host, processes: Iterable[App]) -> list[Observation]:
    """Begin one observation for each program among these single processes."""
    programs = (as_program(host, process) for process in processes if process.epolls)
    return [Observation.of(apps) for apps in grouped(programs, lambda app: app.name).values()]


def measure(
    survey: DeviceSurvey,
    devices: Sequence[Device],
    servers: Sequence[Observation],
    patience: Patience | None,
) -> Measurement:
    """Sample the servers' packets, and watch the waits on these devices meanwhile.

    Without `patience`, the devices' values are a dry run's forecast, and have no waits to watch.
    """
    host, servers = survey.host, [server for server in servers if server.workers]
    with sampling(host, servers) as finish:
        watched = _watch(survey, devices, patience) if patience else _Watched()
        servers = finish()
    around = surroundings(survey, devices, patience is None) if servers else Surroundings()
    workers = [worker for server in servers for worker in server.workers]
    observed = [
        mark_spare_workers(host, server)._replace(
            surroundings=around,
            neighbours=tuple(w for other in servers if other is not server for w in other.workers),
            starvations=tuple(s for s in watched.starvations if s.is_due_to(server.app)),
        )
        for server in servers
    ]
    gaps = [watched.gap] if watched.gap else list(_others_doing(watched.starvations, observed))
    saw_waits = bool(watched.activity) and not gaps
    for unsampled, own in grouped(workers, lambda worker: worker.unsampled).items():
        if unsampled:
            names = ", ".join(dict.fromkeys(worker.program for worker in own))
            gaps.append(Gap(f"the NAPIs that feed {names}", *unsampled))
    return Measurement(observed, watched.activity, saw_waits, gaps)


def _watch(survey: DeviceSurvey, devices: Sequence[Device], patience: Patience) -> _Watched:
    """Measure the devices, if any of their NAPIs defers its IRQ. No other makes packets wait."""
    napis = [napi for d in devices if any(own.defers for own in d.napis) for napi in d.napis]
    if not napis:
        return _Watched()
    counters = Sampler(survey, devices)
    with closing(WaitMeter(survey.host)) as meter:
        meter.follow(napis)
        before, totals = counters.take(), dict[int, Polls]()
        watch = StarvationWatch(survey.host, devices, began := time.monotonic_ns())
        while True:
            time.sleep(LOOK_NS / SECOND)
            polls, now = meter.read(), time.monotonic_ns()
            watch.add(polls, now)
            totals = {napi: totals.get(napi, Polls()).then(own) for napi, own in polls.items()}
            starvations, undecided = watch.starvations(), watch.undecided()
            seconds = patience.most if undecided else 0 if starvations else patience.least
            if now - began >= seconds * SECOND:
                break
        activity, refusal = between(before, counters.take(), totals), meter.refusal
    if refusal:
        return _Watched(activity, gap=Gap(_WAITS, refusal.message, refusal.hint))
    if undecided and not starvations:
        why = f"some on {undecided[0].device.name} waited for long, but too few came to tell"
        hint = f"run '{napictl('doctor')}' under more load"
        return _Watched(activity, gap=Gap(_WAITS, why, hint))
    return _Watched(activity, starvations)


def _others_doing(
    starvations: Sequence[Starvation], servers: Sequence[Observation]
) -> Iterator[Gap]:
    """Yield a gap for each starved queue that feeds a server, but that none of them suspends."""
    feeding = {napi for server in servers for worker in server.workers for napi in worker.napis}
    explained = {starvation for server in servers for starvation in server.starvations}
    for seen in starvations:
        if seen.suspender and seen.napi in feeding and seen not in explained:
            why = f"it seems to be PID {seen.suspender.pid} that suspends it"
            hint = napictl("doctor", pid=seen.suspender.pid)
            yield Gap(f"why {seen.place} is starved", why, hint)
