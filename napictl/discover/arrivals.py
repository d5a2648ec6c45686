"""Where an epoll instance's packets arrive, and where its workers run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from napictl.cpuset import CpuSet
from napictl.discover.apps import Instance
from napictl.discover.survey import Survey
from napictl.host.processes import Process
from napictl.host.threads import Thread, read_threads
from napictl.host.watched import (
    Watched,
    descriptor_count,
    incoming_napi,
    may_borrow_sockets,
    watched_sockets,
)
from napictl.model import Device, Irq, Napi

_SAMPLE = 256  # sockets of one instance; fewer where there are many instances
_SMALLEST_SAMPLE = 32
_ALL_SAMPLES = 2048
_MOST_DESCRIPTORS = 100_000


class Obscured(NamedTuple):
    """Why an instance's NAPIs are unknown."""

    reason: str
    hint: str | None


_NET_CLS = Obscured(
    "its net_cls or net_prio cgroup is not ours, and a look would reclassify its sockets",
    "run napictl in the program's net_cls and net_prio cgroups",
)
_TOO_MANY = Obscured("it has so many descriptors that listing its sockets would stall it", None)


class Arrival(NamedTuple):
    instance: Instance
    sockets: int | None = None
    sampled: int = 0
    napis: Mapping[int, int] = {}  # sampled sockets by NAPI id
    obscured: Obscured | None = None
    threads: tuple[int, ...] = ()  # those caught waiting in it
    cpus: CpuSet = frozenset()  # where those may run; without any, where any thread may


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


def read_arrivals(instances: Sequence[Instance]) -> list[Arrival]:
    size = min(_SAMPLE, max(_SMALLEST_SAMPLE, _ALL_SAMPLES // max(len(instances), 1)))
    threads_of, borrowable = cache(read_threads), cache(may_borrow_sockets)
    arrivals = []
    for instance in instances:
        threads = {holder.pid: threads_of(holder.pid) for holder in instance.holders}
        arrival = _sampled(instance, size, all(map(borrowable, threads)))
        arrivals.append(_with_workers(arrival, threads))
    return arrivals


def _sampled(instance: Instance, size: int, borrowable: bool) -> Arrival:
    if any(descriptor_count(holder.pid) > _MOST_DESCRIPTORS for holder in instance.holders):
        return Arrival(instance, obscured=_TOO_MANY)
    watched = watched_sockets(instance.holders[0].pid, instance.holders[0].fd)
    if watched and not borrowable:
        return Arrival(instance, len(watched), obscured=_NET_CLS)
    found = _napis_of(instance, _spread(watched, size))
    napis = {napi: count for napi, count in sorted(found.items()) if napi}
    return Arrival(instance, len(watched), found.total(), napis)


def _spread(watched: list[Watched], size: int) -> list[Watched]:
    count = min(size, len(watched))
    return [watched[i * len(watched) // count] for i in range(count)]


def _napis_of(instance: Instance, sample: list[Watched]) -> Counter[int]:
    """Any process that shares the instance may be the one that has the socket."""
    found: Counter[int] = Counter()
    for pid, started in dict.fromkeys((holder.pid, holder.started) for holder in instance.holders):
        with Process.open(pid, started) as process:
            if process is not None:
                answers = {watched: incoming_napi(process, watched) for watched in sample}
                found.update(napi for napi in answers.values() if napi is not None)
                sample = [watched for watched, napi in answers.items() if napi is None]
    return found


def _with_workers(arrival: Arrival, threads: Mapping[int, list[Thread]]) -> Arrival:
    holders = arrival.instance.holders
    waiting = [t for h in holders for t in threads[h.pid] if t.waits_on == h.fd]
    workers = waiting or [thread for group in threads.values() for thread in group]
    cpus = frozenset(cpu for mask in {thread.cpus for thread in workers} for cpu in mask)
    return arrival._replace(threads=tuple(thread.id for thread in waiting), cpus=cpus)


def find_sources(survey: Survey, arrivals: Iterable[Arrival]) -> dict[int, Source]:
    """By NAPI id. One that is missing is in another namespace, or its link has restarted."""
    wanted = {napi for arrival in arrivals for napi in arrival.napis}
    entries = survey.host.netlink("napi") if wanted else None
    indexes = {entry["ifindex"] for entry in entries or [] if entry["id"] in wanted}
    devices = [survey.device(survey.links[i]) for i in sorted(indexes) if i in survey.links]
    return {napi.id: Source(d, napi) for d in devices for napi in d.napis if napi.id in wanted}
