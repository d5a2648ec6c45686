"""Checks that each worker has connections to serve, and a CPU to serve them on."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from napictl.core.changes import grouped
from napictl.core.cpuset import format_list
from napictl.core.units import counted
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding
from napictl.doctor.fixes import advice, names
from napictl.host.base import Host
from napictl.server.arrivals import Arrival

_ENOUGH = 10  # connections for each worker, with which chance alone leaves none out
_SPREAD = {
    "memcached": "start memcached with -t and -N both set to the number of RX queues",
    "nginx": "add 'reuseport' to nginx's listen directives",
    "haproxy": "add 'shards by-thread' to HAProxy's bind lines",
}
_PIN = {
    "nginx": "'worker_cpu_affinity auto'",
    "haproxy": "'cpu-map'",
}


def _clients(arrival: Arrival) -> int:
    traffic = arrival.traffic
    return traffic.connections.total() - traffic.outgoing.total() + traffic.idle + traffic.untraced


def spare_workers(host: Host, arrivals: Sequence[Arrival]) -> list[Arrival]:
    """The preferring instances that have no client, and are built like those that have many."""
    spare: list[Arrival] = []
    known = (arrival for arrival in arrivals if arrival.prefers and not arrival.obscured)
    for group in grouped(known, lambda a: (a.app.name, a.traffic.listens)).values():
        serving = [arrival for arrival in group if _clients(arrival)]
        clients = sum(map(_clients, serving))
        if len(serving) < len(group) and clients > _ENOUGH * len(serving):
            idle = (a for a in group if not _clients(a) and not a.traffic.connections)
            alike = _alike(host, max(serving, key=_clients), list(idle))
            spare += alike if clients >= _ENOUGH * (len(serving) + len(alike)) else ()
    return spare


def _alike(host: Host, model: Arrival, others: Sequence[Arrival]) -> list[Arrival]:
    """A helper thread has another name, or watches other kinds of files besides sockets."""
    files = _watched(host, model)
    sockfs = max(files, key=files.__getitem__, default="")
    del files[sockfs]
    asleep = {thread for arrival in others for thread in arrival.threads}
    threads = model.threads or set(map(int, host.listdir(f"/proc/{model.pid}/task"))) - asleep
    roles = {_role(host, thread) for thread in threads}
    return [
        arrival
        for arrival in others
        if any(_role(host, thread) in roles for thread in arrival.threads)
        and {fs: n for fs, n in _watched(host, arrival).items() if fs != sockfs} == files
    ]


def _watched(host: Host, arrival: Arrival) -> Counter[str]:
    """Its files, by their file system."""
    listing = host.read(f"/proc/{arrival.pid}/fdinfo/{arrival.epoll.holders[0].fd}")
    return Counter(re.findall(r" sdev:(\w+)", listing or ""))


def _role(host: Host, thread: int) -> str:
    return re.sub("[0-9]", "", host.read(f"/proc/{thread}/comm") or "")


def without_connections(facts: Facts) -> Iterator[Finding]:
    fed = {
        arrival.app.name for arrival in facts.arrivals if arrival.napis.keys() & facts.suspending
    }
    for name, spare in grouped(facts.spare_workers, lambda arrival: arrival.app.name).items():
        if name in fed:
            threads = format_list(thread for arrival in spare for thread in arrival.threads)
            yield Finding(
                "worker-without-connections",
                "warning",
                None,
                f"{name} gives no connection to {counted(len(spare), 'worker')} "
                f"(thread {threads}), so the others carry all the load",
                advice(spare, _SPREAD, "give each worker a listener of its own, with SO_REUSEPORT"),
            )


def sharing_cpus(facts: Facts) -> Iterator[Finding]:
    workers = [a for a in facts.arrivals if a.prefers and a.napis.keys() & facts.suspending]
    # A thread that only accepts connections for others is no worker.
    handing_over = {arrival.pid for arrival in workers if not arrival.traffic.listens}
    workers = [a for a in workers if not (a.traffic.listens and a.pid in handing_over)]
    masks = [arrival.busy_cpus or arrival.cpus for arrival in workers]
    told: set[int] = set()
    for cpus in sorted(set(filter(None, masks)), key=len):
        crowd = [a for a, mask in zip(workers, masks, strict=True) if mask and mask <= cpus]
        if len(crowd) > len(cpus) and not told & cpus:
            told |= cpus
            pin = advice(crowd, _PIN, "CPUAffinity= or 'taskset -pc CPU THREAD'")
            yield Finding(
                "workers-share-cpu",
                "info" if cpus >= (facts.cpus.online or cpus) else "warning",
                None,
                f"{len(crowd)} workers of {names(crowd)} share CPU {format_list(cpus)}; while one "
                "waits for its turn, its queue stays suspended and unpolled",
                f"give each its own CPU with {pin}, or use fewer workers and queues",
            )
