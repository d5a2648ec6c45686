"""The one judge of whether IRQ suspension harms a server, or would.

`doctor`, the commands that write, `enable` and the guard all ask `assess`. They differ only in what
they do about its answer.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from napictl.core.commands import Chain, napictl
from napictl.core.cpuset import format_list
from napictl.core.sockets import LOOPBACK
from napictl.core.units import counted, format_duration, format_measured
from napictl.server.advice import plain_deferral
from napictl.server.catalog import ServerType, recognise
from napictl.server.model import Observation, Starvation, Worker

# These are also the ids of doctor's findings.
Cause = Literal[
    "epoll-zero-timeout",
    "epoll-local-clients",
    "epoll-several-napis",
    "proxy-several-napis",
    "queue-starved",  # for none of the four reasons above
    "app-without-napi",
    "worker-without-connections",
    "workers-share-cpu",
]
Degree = Literal[
    "present",  # it is happening, or the values of a dry run would bring it about
    "latent",  # the traffic would bring it about if the server suspended IRQs
    "unavoidable",  # it is happening, but the host has no more to give
]
_BUSY_LOOPBACK = 50  # packets in the sample; a health check or a scraper sends far fewer


class Harm(NamedTuple):
    """One way in which suspension hurts a server or the other traffic on its queues."""

    cause: Cause
    degree: Degree
    evidence: str
    remedy: str  # what ends it and keeps suspension
    workers: Sequence[Worker]  # those in which it shows
    device: str | None = None  # if only one is concerned
    deferral: Chain | None = None  # the commands that end it by falling back to plain deferral
    starvation: Starvation | None = None  # the worst queue that it was seen to starve

    def outlasts_steering(self, queues: int) -> bool:
        """True if it would remain once each worker has one of so many queues."""
        if self.cause == "proxy-several-napis":
            return queues > 1
        return self.cause in ("epoll-local-clients", "app-without-napi")


def assess(server: Observation) -> list[Harm]:
    """List the harms that an observation shows."""
    return [
        *_unpolled_queues(server),
        *_without_napi_ids(server),
        *_spare_workers(server),
        *_shared_cpus(server),
    ]


def suspending_workers(server: Observation) -> list[Worker]:
    """List the workers that prefer busy polling, and that a suspending NAPI was seen to feed."""
    return [worker for worker in server.workers if worker.prefers and _is_fed(server, worker)]


def suspended_devices(server: Observation, workers: Sequence[Worker]) -> list[str]:
    """Name the devices whose suspension concerns these workers. Without traffic, any may."""
    napis = server.surroundings.napis.values()
    devices = dict.fromkeys(n.device for n in napis if n.is_examined and n.suspend_timeout)
    if fed := [name for name in feeding_devices(server, workers) if name in devices]:
        return fed
    if starved := [name for name in devices if any(s.device == name for s in server.starvations)]:
        return starved
    return [] if any(worker.napis for worker in workers) else list(devices)


def feeding_devices(server: Observation, workers: Iterable[Worker]) -> list[str]:
    """Name the examined devices that were seen to feed these workers."""
    ids = {napi for worker in workers for napi in worker.napis}
    napis = server.surroundings.napis.items()
    return list(dict.fromkeys(s.device for napi, s in napis if napi in ids and s.is_examined))


def _suspending_napis(server: Observation) -> set[int]:
    napis = server.surroundings.napis.items()
    return {napi for napi, state in napis if state.is_examined and state.suspend_timeout}


def _is_fed(server: Observation, worker: Worker) -> bool:
    """True if a NAPI that can be suspended was seen to feed this worker."""
    return not _suspending_napis(server).isdisjoint(worker.napis)


def _may_suspend(server: Observation, worker: Worker) -> bool:
    """True if this worker prefers busy polling and a suspending NAPI feeds it.

    If only idle connections were sampled, assume that one does.
    """
    is_unseen = bool(worker.traffic.idle and not worker.napis and _suspending_napis(server))
    return worker.prefers and (is_unseen or _is_fed(server, worker))


def _is_mixed(server: Observation, worker: Worker) -> bool:
    """True if several NAPIs of this namespace feed the worker, one of an examined device."""
    own = worker.napis.keys() & server.surroundings.napis.keys()
    return len(own) > 1 and bool(feeding_devices(server, [worker]))


def _has_local_clients(workers: Iterable[Worker]) -> bool:
    return sum(worker.traffic.packets[LOOPBACK] for worker in workers) >= _BUSY_LOOPBACK


def _is_proxy(workers: Sequence[Worker]) -> bool:
    """True if they have about as many outgoing connections as clients, as no replica would."""
    outgoing = sum(worker.traffic.outgoing[napi] for worker in workers for napi in worker.napis)
    return 4 * outgoing > sum(sum(worker.napis.values()) for worker in workers)


def _unpolled_queues(server: Observation) -> Iterator[Harm]:
    """Yield the harms in which a worker keeps a queue suspended without polling it."""
    seen = server.starvations
    mixed = [worker for worker in server.workers if _is_mixed(server, worker)]
    polling = [w for w in mixed if w.epoll.busy_polls or server.surroundings.all_poll]
    # A starved queue may deliver nothing to the sample, but its suspender still tells.
    threads = [starvation.suspender for starvation in seen if starvation.suspender]
    abandons = bool(polling) or len(set(threads)) < len(threads)
    local = _has_local_clients(w for w in server.workers if _may_suspend(server, w))
    # Where the kernel bounds the wait, only the sample tells local clients from a timeout of 0.
    # And a dry run has nothing but the sample.
    is_local = local and bool(seen or server.surroundings.is_forecast)
    is_local |= not abandons and any(starvation.is_held for starvation in seen)
    spins = bool(seen) and not is_local and all(starvation.spins for starvation in seen)
    if spins:
        yield _zero_timeout(server)
    if is_local:
        yield _local_clients(server, "present")
    elif _has_local_clients(server.workers):
        yield _local_clients(server, "latent")
    affected = (polling or server.workers) if abandons else mixed
    if abandons:
        yield _several_napis(server, polling, "present", _is_proxy(affected))
    elif mixed:
        yield _several_napis(server, mixed, "latent", _is_proxy(affected))
    if _is_proxy(server.workers) and not _is_proxy(affected):
        yield _several_napis(server, [], "latent", is_proxy=True)
    if (worst := _worst(server)) and not (spins or is_local or abandons):
        yield _unexplained(server, worst)


def _worst(server: Observation) -> Starvation | None:
    return max(server.starvations, key=lambda starvation: starvation.longest_ns, default=None)


def _longest_wait(server: Observation, devices: Sequence[str]) -> str:
    """Format the longest wait that was measured, or else the longest that the timeouts allow."""
    if worst := _worst(server):
        return format_measured(worst.longest_ns)
    states = server.surroundings.napis.values()
    timeouts = (state.suspend_timeout for state in states if state.device in devices)
    return format_duration(max(timeouts, default=0))


def _unexplained(server: Observation, worst: Starvation) -> Harm:
    devices = suspended_devices(server, server.workers)
    return Harm(
        "queue-starved",
        "present",
        f"packets keep waiting up to {format_measured(worst.longest_ns)} on {worst.place}, which "
        f"{server.app.name} suspends and then doesn't poll in time. The cause is unknown",
        "find what keeps it from waiting in epoll again: slow requests, a blocking call, a timeout "
        "of 0, or too little CPU time; or lengthen irq-suspend-timeout",
        server.workers,
        _only(devices),
        plain_deferral(devices, (worker.key for worker in server.workers)),
        worst,
    )


def _only(devices: Sequence[str]) -> str | None:
    return devices[0] if len(devices) == 1 else None


def _zero_timeout(server: Observation) -> Harm:
    devices = suspended_devices(server, server.workers)
    return Harm(
        "epoll-zero-timeout",
        "present",
        f"{server.app.name} stays awake without polling, so packets wait up to "
        f"{_longest_wait(server, devices)}: it calls epoll_wait with a timeout of 0, or local "
        "events keep it busy",
        server.type.stop_spinning or "turn off the program's own spinning",
        server.workers,
        _only(devices),
        plain_deferral(devices, (worker.key for worker in server.workers)),
        _worst(server),
    )


def _local_clients(server: Observation, degree: Degree) -> Harm:
    name, seen = server.app.name, _worst(server)
    remedy = "give local clients a server of their own"
    if degree == "latent":
        evidence = (
            f"{name} has busy loopback clients, whose requests would keep its queues suspended "
            "and unpolled, with ssh waiting too"
        )
        return Harm("epoll-local-clients", degree, evidence, remedy, ())
    devices = suspended_devices(server, server.workers)
    loopback = any(worker.traffic.packets[LOOPBACK] for worker in server.workers)
    source = "loopback clients" if loopback else "other events, such as a Unix socket's,"
    wait = f"{_longest_wait(server, devices)} or more" if seen else "for as long as that lasts"
    evidence = (
        f"{source} {'keep' if seen else 'may keep'} {name} too busy to poll, yet their events keep "
        f"IRQs suspended, so all traffic on its queue waits {wait}, ssh included"
    )
    deferral = plain_deferral(devices, (worker.key for worker in server.workers))
    return Harm(
        "epoll-local-clients",
        degree,
        evidence,
        remedy,
        server.workers,
        _only(devices),
        deferral,
        seen,
    )


def _several_napis(
    server: Observation, mixed: Sequence[Worker], degree: Degree, is_proxy: bool
) -> Harm:
    name, prefers = server.app.name, any(worker.prefers for worker in server.workers)
    devices = suspended_devices(server, server.workers) if prefers else []
    timeout = f"up to {_longest_wait(server, devices)}"
    wait = timeout if devices else "for an interrupt or a timeout"
    cause: Cause
    if is_proxy:
        cause = "proxy-several-napis"
        evidence = f"{name} is a proxy: its upstream servers' replies come on any queue"
        remedy = "use one RX queue, as steering its clients doesn't move those replies"
    else:
        instances = f"{len(mixed)} epoll instances" if mixed[1:] else "an epoll instance"
        known = (worker.napis.keys() & server.surroundings.napis.keys() for worker in mixed)
        widest = max(known, key=len, default=set())
        example = f", such as {format_list(widest)}" if widest else ""
        cause, remedy = "epoll-several-napis", _one_queue_each(server.type)
        evidence = f"several NAPIs feed {instances} of {name}{example}"
    return Harm(
        cause,
        degree,
        f"{evidence}; an instance polls only one, and the others wait {wait}",
        remedy,
        mixed,
        _only(feeding_devices(server, mixed) or devices),
        plain_deferral(devices, (worker.key for worker in server.workers)) if devices else None,
        _worst(server) if degree == "present" else None,
    )


def _one_queue_each(known: ServerType) -> str:
    """Return the step that leaves each worker of this type of server with one queue."""
    if known.single_epoll:
        return (
            f"use one RX queue, or a NIC with flow rules and '{napictl('enable')}', "
            f"as {known.single_epoll} has one epoll instance"
        )
    if known.spread_step and not known.napi_option:
        return f"{known.spread_step}, and run '{napictl('enable')}'"
    return known.spread_step or "give each worker one queue, or use one RX queue"


def _without_napi_ids(server: Observation) -> Iterator[Harm]:
    workers = server.workers
    if any(worker.lacks_napi_ids for worker in workers) and not any(w.napis for w in workers):
        preferring = [worker.key for worker in workers if worker.prefers]
        yield Harm(
            "app-without-napi",
            "present" if preferring else "latent",
            f"{server.app.name} cannot poll or suspend a NIC, as its packets arrive without a "
            "NAPI id. They lose it on the veth of a bridged container, in some tunnels, and to LRO",
            "give it the host's network, or a NIC or VF of its own",
            workers,
            deferral=plain_deferral((), preferring) if preferring else None,
        )


def _spare_workers(server: Observation) -> Iterator[Harm]:
    spare = [worker for worker in server.workers if worker.is_spare]
    if spare and any(_is_fed(server, worker) for worker in server.workers):
        threads = format_list(thread for worker in spare for thread in worker.threads)
        yield Harm(
            "worker-without-connections",
            "present",
            f"{server.app.name} gives no connection to {counted(len(spare), 'worker')} "
            f"(thread {threads}), so the others carry all the load",
            server.type.spread_step or "give each worker a listener of its own, with SO_REUSEPORT",
            spare,
        )


def _shared_cpus(server: Observation) -> Iterator[Harm]:
    """Yield each set of CPUs that has more suspending workers than CPUs, one of them its own."""
    everybody = sorted((*server.workers, *server.neighbours), key=lambda worker: worker.holder)
    workers = suspending_workers(server._replace(workers=tuple(everybody)))
    # A thread that only accepts connections for others doesn't count.
    handing_over = {worker.pid for worker in workers if not worker.traffic.listens}
    masks = {
        worker: worker.busy_cpus or worker.cpus
        for worker in workers
        if not (worker.traffic.listens and worker.pid in handing_over)
    }
    told: set[int] = set()
    for cpus in sorted(set(filter(None, masks.values())), key=lambda own: (len(own), min(own))):
        crowd = [worker for worker, mask in masks.items() if mask and mask <= cpus]
        if len(crowd) <= len(cpus) or told & cpus:
            continue
        told |= cpus
        if any(worker in server.workers for worker in crowd):
            names = ", ".join(dict.fromkeys(worker.program for worker in crowd))
            directive = recognise(worker.process for worker in crowd).pin_directive
            means = f"'{directive}'" if directive else "CPUAffinity= or 'taskset -pc CPU THREAD'"
            yield Harm(
                "workers-share-cpu",
                "unavoidable" if cpus >= (server.surroundings.online_cpus or cpus) else "present",
                f"{len(crowd)} workers of {names} share CPU {format_list(cpus)}; while one waits "
                "for its turn, its queue stays suspended and unpolled",
                f"give each its own CPU with {means}, or use fewer workers and queues",
                crowd,
            )
