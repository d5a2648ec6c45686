"""Observing what it takes to judge servers: a sample of packets, and meanwhile their waits."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from napictl.core.changes import grouped
from napictl.core.model import App, Device
from napictl.host.base import Host
from napictl.monitor.activity import Activity, between
from napictl.monitor.counters import Sampler
from napictl.nic.survey import DeviceSurvey
from napictl.server.apps import as_program
from napictl.server.model import Gap, NapiState, Observation, Starvation, Surroundings
from napictl.server.sampling import mark_spare_workers, sampling
from napictl.server.waits.detector import Detector
from napictl.server.waits.suspension import Program, why_blind

_UNPOLLED = "whether a suspended queue goes unpolled"


class Measurement(NamedTuple):
    """Servers as one sample saw them, and what the host did meanwhile."""

    servers: Sequence[Observation] = ()
    activity: Activity | None = None  # only if some program suspends IRQs
    saw_waits: bool = False  # whether a starved queue would have been seen
    gaps: Sequence[Gap] = ()


class WaitWatch:
    """Watches the queues that some programs suspend. Make a new one when either changes."""

    def __init__(
        self, host: Host, programs: Mapping[str, Collection[int]], devices: Sequence[Device]
    ) -> None:
        """`programs` gives, by name, the PIDs that hold an epoll instance."""
        listed = [Program(name, name, tuple(sorted(pids))) for name, pids in programs.items()]
        self._detector = Detector(host, listed, devices)

    @staticmethod
    def why_impossible(host: Host) -> str | None:
        """Return why waits can't be seen on this host; None if they can."""
        return why_blind(host)

    def poll(self) -> list[Starvation]:
        """List the queues that are starved. Call it about once a second; it may take a quarter."""
        return self._detector.poll()

    def examine(self) -> list[Starvation]:
        """List the queues that are starved, in one call that takes up to a second."""
        return self._detector.examine()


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
    processes: Sequence[App] = (),
    is_forecast: bool = False,
) -> Measurement:
    """Sample the servers' packets, and watch the waits on these devices meanwhile.

    `processes` are all that may suspend a queue, as another's waits must not be taken for a
    server's own. Without any, only packets are sampled.
    """
    host, found = survey.host, Measurement()
    if not (servers := [server for server in servers if server.workers]):
        return found
    suspenders = [app for app in processes if any(epoll.prefers for epoll in app.epolls)]
    starved: dict[int, Starvation] = {}
    with sampling(host, servers) as finish:
        if suspenders and any(napi.suspends for device in devices for napi in device.napis):
            counters = Sampler(survey, devices)
            before = counters.take()
            starved, gap = _watch_waits(survey, devices, by_program(host, suspenders))
            servers = finish()
            activity = between(before, counters.take())
            found = Measurement((), activity, gap is None, [gap] if gap else [])
        else:
            servers = finish()
    around, gaps = surroundings(survey, devices, is_forecast), list(found.gaps)
    workers = [worker for server in servers for worker in server.workers]
    for unsampled, own in grouped(workers, lambda worker: worker.unsampled).items():
        if unsampled:
            names = ", ".join(dict.fromkeys(worker.program for worker in own))
            gaps.append(Gap(f"the NAPIs that feed {names}", *unsampled))
    observed = [
        mark_spare_workers(host, server)._replace(
            surroundings=around,
            neighbours=tuple(w for other in servers if other is not server for w in other.workers),
            starvation=next(
                (starved[w.pid] for w in server.workers if w.prefers and w.pid in starved), None
            ),
        )
        for server in servers
    ]
    return found._replace(servers=observed, gaps=gaps)


def _watch_waits(
    survey: DeviceSurvey, devices: Sequence[Device], programs: Sequence[Observation]
) -> tuple[dict[int, Starvation], Gap | None]:
    """Return, by PID, the starvation that each process certainly causes, or why that is unknown."""
    if why := WaitWatch.why_impossible(survey.host):
        return {}, Gap(_UNPOLLED, why, None)
    pids = {each.app.name: [process.pid for process in each.app.processes] for each in programs}
    examined = {None, *(device.name for device in devices)}
    watch = WaitWatch(survey.host, pids, [*devices, *survey.receiving_besides(devices)])
    found = [starvation for starvation in watch.examine() if starvation.device in examined]
    if found and not any(starvation.certain for starvation in found):
        why = f"it seems so, but the cause may be {' or '.join(s.program for s in found)}"
        return {}, Gap(_UNPOLLED, why, "run doctor again, or give each its own CPUs")
    return {pid: s for s in found if s.certain for pid in pids[s.program]}, None
