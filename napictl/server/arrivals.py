"""Where an epoll instance's packets arrive, and where its workers run."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import NamedTuple

from napictl.core.cpuset import CpuSet
from napictl.core.errors import Failure
from napictl.core.model import App, Device, Epoll, Irq, Napi
from napictl.core.sockets import NO_NAPI
from napictl.discover.survey import Survey
from napictl.host.base import Host
from napictl.server.apps import prefers
from napictl.server.kinds.epoll import busy_polls
from napictl.server.threads import Thread, read_threads, watch_busy, watched_sockets
from napictl.server.traffic import Endpoints, Traffic

WINDOW_S = 0.2
_MOST_DESCRIPTORS = 100_000


class Obscured(NamedTuple):
    """Why an instance's NAPIs are unknown."""

    reason: str
    hint: str | None


_TOO_MANY = Obscured("it has so many descriptors that listing its sockets would stall it", None)


class Arrival(NamedTuple):
    """An epoll instance, and how its packets reach it."""

    app: App
    epoll: Epoll
    sockets: int | None
    traffic: Traffic  # empty if obscured
    obscured: Obscured | None
    threads: tuple[int, ...]  # those caught waiting in it
    cpus: CpuSet  # where those may run; without any, where any thread may
    busy_cpus: CpuSet = frozenset()  # without any, where the threads that were busy may

    @property
    def napis(self) -> dict[int, int]:
        return self.traffic.napis

    @property
    def pid(self) -> int:
        return self.epoll.holders[0].pid

    @property
    def unpollable(self) -> bool:
        """Whether its remote clients' packets all lack a NAPI id."""
        return bool(self.traffic.connections[NO_NAPI]) and not self.napis

    @property
    def prefers(self) -> bool:
        return prefers(self.epoll)

    @property
    def busy_polls(self) -> bool:
        return busy_polls(self.epoll)


class Source(NamedTuple):
    """A NAPI in its place."""

    device: Device
    napi: Napi

    @property
    def queues(self) -> list[int]:
        return [queue.id for queue in self.device.rx.values() if queue.napi == self.napi.id]

    @property
    def irq(self) -> Irq | None:
        return self.device.irqs.get(self.napi.irq or 0)


@contextmanager
def sampling(
    host: Host, apps: Sequence[App], seconds: float = WINDOW_S
) -> Iterator[Callable[[], list[Arrival]]]:
    """Sample the packets of the next seconds. The function given waits for that, and answers."""
    owners = [app for app in apps for _ in app.epolls]
    epolls = [epoll for app in apps for epoll in app.epolls]
    threads_of = cache(partial(read_threads, host))
    workers = [_workers(epoll, threads_of) for epoll in epolls]
    per_process = Counter(epoll.holders[0].pid for epoll in epolls)
    busy = {pid: watch_busy(host, pid, threads_of(pid)) for pid in per_process}
    obscured = None
    with ExitStack() as stack:
        try:
            hosts = [
                host,
                *map(
                    stack.enter_context,
                    host.namespaces_of(h.pid for e in epolls for h in e.holders),
                ),
            ]
            spaces = [(Endpoints(h), stack.enter_context(h.sample_packets(seconds))) for h in hosts]
        except Failure as error:
            spaces, obscured = [], Obscured(error.message, error.hint)
        # Back to back, to find short connections in both lists. Their last packets are to come.
        watched = [_watched(host, epoll) for epoll in epolls]
        for endpoints, _ in spaces:
            endpoints.add_connections()

        def finish() -> list[Arrival]:
            for endpoints, sampler in spaces:
                endpoints.deliver(sampler.flows())
            busy_cpus = {
                pid: _busy_cpus(threads_of(pid), busy[pid](), instances)
                for pid, instances in per_process.items()
            }
            arrivals = []
            for app, epoll, inodes, worker in zip(owners, epolls, watched, workers, strict=True):
                traffic, alone = Traffic(), per_process[epoll.holders[0].pid] == 1
                for endpoints, _ in spaces:
                    endpoints.tally(traffic, inodes or (), alone)
                count = None if inodes is None else len(inodes)
                why = _TOO_MANY if inodes is None else obscured if inodes else None
                cpus = frozenset() if worker[0] else busy_cpus[epoll.holders[0].pid]
                arrivals.append(Arrival(app, epoll, count, traffic, why, *worker, cpus))
            return arrivals

        yield finish


def _watched(host: Host, epoll: Epoll) -> list[int] | None:
    if any(host.descriptor_count(holder.pid) > _MOST_DESCRIPTORS for holder in epoll.holders):
        return None
    return watched_sockets(host, epoll.holders[0].pid, epoll.holders[0].fd)


def _workers(
    epoll: Epoll, threads_of: Callable[[int], list[Thread]]
) -> tuple[tuple[int, ...], CpuSet]:
    waiting = [t for h in epoll.holders for t in threads_of(h.pid) if t.waits_on == h.fd]
    workers = waiting or [thread for h in epoll.holders for thread in threads_of(h.pid)]
    cpus = frozenset(cpu for mask in {thread.cpus for thread in workers} for cpu in mask)
    return tuple(thread.id for thread in waiting), cpus


def _busy_cpus(threads: Sequence[Thread], busy: Sequence[Thread], instances: int) -> CpuSet:
    """Empty unless a thread was busy for each instance in which none was asleep."""
    enough = len(busy) >= instances - len({thread.waits_on for thread in threads} - {None})
    return frozenset(cpu for thread in busy if enough for cpu in thread.cpus)


def find_sources(survey: Survey, arrivals: Iterable[Arrival]) -> dict[int, Source]:
    """By NAPI id. One that is missing is in another namespace, or its link has restarted."""
    wanted = {napi for arrival in arrivals for napi in arrival.traffic.napis}
    entries = survey.host.netlink("napi") if wanted else None
    indexes = {entry["ifindex"] for entry in entries or [] if entry["id"] in wanted}
    devices = [survey.device(survey.links[i]) for i in sorted(indexes) if i in survey.links]
    return {napi.id: Source(d, napi) for d in devices for napi in d.napis if napi.id in wanted}
