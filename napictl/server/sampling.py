"""A brief sample of packets, which shows the NAPIs that feed each worker."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial

from napictl.core.changes import grouped
from napictl.core.cpuset import CpuSet
from napictl.core.errors import Failure
from napictl.host import procfs
from napictl.host.base import Host
from napictl.nic.survey import DeviceSurvey
from napictl.server.model import Observation, RxNapi, Traffic, Worker
from napictl.server.threads import Thread, read_threads, role, watch_busy
from napictl.server.traffic import Endpoints

WINDOW_S = 0.2
_MOST_DESCRIPTORS = 100_000
_TOO_MANY = "it has so many descriptors that listing its sockets would stall it", None
_ENOUGH = 10  # connections for each worker, with which chance alone leaves none out


def watched_sockets(host: Host, worker: Worker) -> list[int]:
    """List the inodes of the sockets that a worker watches. That holds the worker up briefly."""
    files = procfs.watched_files(host, worker.pid, worker.holder.fd)
    return [inode for inode, system in files if system == procfs.socket_file_system()]


def sample(host: Host, server: Observation) -> Observation:
    """Sample packets, and return the observation with each worker's traffic."""
    with sampling(host, [server]) as finish:
        return finish()[0]


@contextmanager
def sampling(
    host: Host, servers: Sequence[Observation], seconds: float = WINDOW_S
) -> Iterator[Callable[[], list[Observation]]]:
    """Start one sample for several servers. The function yielded waits for it, and adds it."""
    if not servers:
        yield list
        return
    workers = [worker for server in servers for worker in server.workers]
    threads_of = cache(partial(read_threads, host))
    asleep = {worker: _with_threads(worker, threads_of) for worker in workers}
    instances = Counter(worker.pid for worker in workers)
    busy = {pid: watch_busy(host, pid, threads_of(pid)) for pid in instances}
    refusal: tuple[str, str | None] | None = None
    with ExitStack() as stack:
        try:
            # The host's own namespace counts too, as it may have handed a program its sockets.
            others = host.namespaces_of(h.pid for w in workers for h in w.epoll.holders)
            hosts = [host, *map(stack.enter_context, others)]
            spaces = [(Endpoints(h), stack.enter_context(h.sample_packets(seconds))) for h in hosts]
        except Failure as error:
            spaces, refusal = [], (error.message, error.hint)
        # Back to back, to find short connections in both lists. Their last packets are to come.
        watched = {w: watched_sockets(host, w) for w in workers if not _is_too_large(host, w)}
        for endpoints, _ in spaces:
            endpoints.add_connections()

        def sampled(worker: Worker, busy_cpus: CpuSet) -> Worker:
            traffic, inodes = Traffic(), watched.get(worker)
            for endpoints, _ in spaces:
                endpoints.tally(traffic, inodes or (), alone=instances[worker.pid] == 1)
            return replace(
                asleep[worker],
                traffic=traffic,
                unsampled=_TOO_MANY if inodes is None else refusal if inodes else None,
                sockets=None if inodes is None else len(inodes),
                busy_cpus=frozenset() if asleep[worker].threads else busy_cpus,
            )

        def finish() -> list[Observation]:
            for endpoints, packets in spaces:
                endpoints.deliver(packets.flows())
            cpus = {p: _busy_cpus(threads_of(p), busy[p](), n) for p, n in instances.items()}
            return [
                server._replace(workers=tuple(sampled(w, cpus[w.pid]) for w in server.workers))
                for server in servers
            ]

        yield finish


def _is_too_large(host: Host, worker: Worker) -> bool:
    return any(host.descriptor_count(h.pid) > _MOST_DESCRIPTORS for h in worker.epoll.holders)


def _with_threads(worker: Worker, threads_of: Callable[[int], list[Thread]]) -> Worker:
    holders = worker.epoll.holders
    waiting = [t for h in holders for t in threads_of(h.pid) if t.waits_on == h.fd]
    candidates = waiting or [thread for h in holders for thread in threads_of(h.pid)]
    cpus = frozenset(cpu for mask in {thread.cpus for thread in candidates} for cpu in mask)
    return replace(worker, threads=tuple(thread.id for thread in waiting), cpus=cpus)


def _busy_cpus(threads: Sequence[Thread], busy: Sequence[Thread], instances: int) -> CpuSet:
    """Return the busy threads' CPUs, if there is one for each instance in which none slept."""
    enough = len(busy) >= instances - len({thread.waits_on for thread in threads} - {None})
    return frozenset(cpu for thread in busy if enough for cpu in thread.cpus)


def mark_spare_workers(host: Host, server: Observation) -> Observation:
    """Mark the preferring workers that have no client, and are built like those that have many."""
    spare: list[Worker] = []
    known = (worker for worker in server.workers if worker.prefers and not worker.unsampled)
    for group in grouped(known, lambda worker: worker.traffic.listens).values():
        serving = [worker for worker in group if worker.traffic.clients]
        clients = sum(worker.traffic.clients for worker in serving)
        if len(serving) < len(group) and clients > _ENOUGH * len(serving):
            idle = [w for w in group if not (w.traffic.clients or w.traffic.connections)]
            alike = _built_alike(host, max(serving, key=lambda w: w.traffic.clients), idle)
            spare += alike if clients >= _ENOUGH * (len(serving) + len(alike)) else ()
    return server._replace(workers=tuple(replace(w, is_spare=w in spare) for w in server.workers))


def _built_alike(host: Host, model: Worker, others: Sequence[Worker]) -> list[Worker]:
    """Select those like the model. A helper has another name, or watches other kinds of files."""

    def files(worker: Worker) -> Counter[int]:
        watched = procfs.watched_files(host, worker.pid, worker.holder.fd)
        return Counter(system for _, system in watched if system != procfs.socket_file_system())

    asleep = {thread for worker in others for thread in worker.threads}
    threads = model.threads or set(map(int, host.listdir(f"/proc/{model.pid}/task"))) - asleep
    roles, usual = {role(host, thread) for thread in threads}, files(model)
    return [
        worker
        for worker in others
        if any(role(host, thread) in roles for thread in worker.threads) and files(worker) == usual
    ]


def find_napis(survey: DeviceSurvey, workers: Iterable[Worker]) -> dict[int, RxNapi]:
    """Find the NAPIs that feed these workers, by id.

    One that is missing is in another namespace, or its link has restarted.
    """
    wanted = {napi for worker in workers for napi in worker.napis}
    entries = survey.napi_entries.items() if wanted else ()
    indexes = {ifindex for ifindex, own in entries if any(entry["id"] in wanted for entry in own)}
    devices = [survey.device(survey.links[i]) for i in sorted(indexes) if i in survey.links]
    return {napi.id: RxNapi(d, napi) for d in devices for napi in d.napis if napi.id in wanted}
