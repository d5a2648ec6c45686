"""One queue for each worker, in the way that the server and the NIC allow."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Literal, NamedTuple

from napictl.core.cpuset import IdList, format_list
from napictl.core.errors import Failure
from napictl.core.model import Device
from napictl.core.units import counted
from napictl.host.base import Host
from napictl.kinds.ntuple import flow_rules, takes_rules
from napictl.kinds.port_list import DestinationPort
from napictl.kinds.rss import read_rss
from napictl.server import advice
from napictl.server.advice import misfit
from napictl.server.arrivals import Source
from napictl.server.servers import Server, Worker, feeders

Way = Literal[
    "listeners",  # a reuseport program gives each NAPI's connections to one listener
    "server",  # it hands connections to its workers by NAPI itself
    "ports",  # flow rules dedicate a queue to each worker's ports
    "one-queue",  # there is no other
]


class Seat(NamedTuple):
    source: Source
    worker: Worker | None  # None until traffic shows which one the server has chosen


class Layout(NamedTuple):
    way: Way
    seats: list[Seat]
    mixed: bool = False  # whether several NAPIs were seen to feed one worker

    def queues_of(self, device: Device) -> list[int]:
        own = (seat.source for seat in self.seats if seat.source.device.key == device.key)
        return sorted({queue for source in own for queue in source.queues})


class Offer(NamedTuple):
    """What a server may have."""

    devices: Sequence[Device]
    queues: IdList | None = None
    taken: Mapping[int, str] = {}  # NAPIs that another app spreads over, with its name
    dedicated: Container[int] = ()  # NAPIs that are about to be another app's alone
    fixed_rss: frozenset[str] = frozenset()  # the keys of devices whose table is not ours to set


def arrange(host: Host, server: Server, offer: Offer) -> Layout:
    """Raises Misfit, or a plain Failure for what may pass, as while the server starts."""
    require_workers(server)
    everything = [source for device in offer.devices for source in _sources(device)]
    if len(everything) == 1:
        return Layout("one-queue", [Seat(everything[0], worker) for worker in serving(server)])
    for listener in server.udp:
        why = f"{server.app.name} serves {listener}, and a UDP socket polls the NAPI of its first "
        raise misfit(server, why + "packet for ever", "use one queue, with --channels 1")
    free = _free(host, server, offer, everything)
    if server.name == "memcached":
        return _by_the_server(host, server, offer, free)
    sockets = [inode for worker in server.workers for inode in worker.sockets]
    alone = all(len(held.listener.inodes) == 1 for held in server.listeners)
    if alone and len(sockets) == len(set(sockets)):
        if all(_takes_rules(host, device) for device in offer.devices):
            return _by_ports(host, server, offer, free)
        if server.workers[1:] or not (offer.queues or advice.has_listener_for_each(server)):
            raise misfit(
                server,
                f"one epoll instance of {server.app.name} serves all {len(everything)} queues, "
                f"and {_names(offer.devices)} has no flow rules to dedicate one to it",
                "use one queue, with --channels 1, which resets the NIC",
            )
    _require_own_listeners(server, len(free))
    sources = _spread(host, server, offer, free, len(server.workers))
    return Layout("listeners", list(map(Seat, sources, server.workers)))


def serving(server: Server) -> Sequence[Worker]:
    """memcached's listening thread only hands connections to the others."""
    return server.others if server.name == "memcached" else server.workers


def rx_irq(source: Source) -> int | None:
    return source.device.rx[source.queues[0]].irq if source.queues else None


def _names(devices: Sequence[Device]) -> str:
    return " and ".join(device.name for device in devices)


def _takes_rules(host: Host, device: Device) -> bool:
    return bool(read_rss(host, device.ifindex)) and takes_rules(host, device)


def require_workers(server: Server) -> None:
    name = server.app.name
    if not server.listeners and not server.udp:
        raise Failure(
            f"{name} listens on no address that a remote client can reach",
            "bind it to an address of the NIC, or wait until it has started",
        )
    watched = {inode for worker in server.workers for inode in worker.sockets}
    for listener, _, own in server.listeners:
        if strangers := len(listener.inodes) - len(own):
            why = f"{name} shares {listener} with {counted(strangers, 'listener')} of others"
            raise misfit(server, why, "name them all, as with --unit 'NAME@*'")
        if not own <= watched:
            why = f"no epoll instance of {name} watches its listener on {listener}"
            raise Failure(why, f"wait until it has started; or {advice.deferral(server.app)}")


def _sources(device: Device) -> list[Source]:
    """Its NAPIs that receive, in the order of their queues."""
    if idle := device.why_idle:
        raise Failure(f"{device.name} {idle.reason}", idle.hint)
    napis = {napi.id: napi for napi in device.napis}
    linked = dict.fromkeys(queue.napi or 0 for queue in device.rx.values())
    if linked.keys() <= napis.keys():
        return [Source(device, napis[napi]) for napi in linked]
    if len(napis) == len(device.rx):
        return [Source(device, napi) for napi in device.napis]
    raise advice.Misfit(
        f"{device.name}: its driver doesn't tell which of its NAPIs receive",
        f"use --preset {advice.SAFE_PRESET}",
    )


def ports_of(host: Host, server: Server, worker: Worker) -> set[DestinationPort]:
    """Without IPv6 where the host has no global address, as some drivers have no rules for it."""
    scopes = (line.split()[3] for line in (host.read("/proc/net/if_inet6") or "").splitlines())
    six = ["tcp6"] if "00" in scopes else []
    own = (e.listener for e in server.listeners if worker.sockets.intersection(e.inodes))
    return {
        DestinationPort(flow, listener.port)
        for listener in own
        for flow in (["tcp4"] if len(listener.address) == 4 else six + ["tcp4"] * listener.dual)
    }


def _dedicated(host: Host, device: Device) -> dict[int, int]:
    """The queue of each port that napictl has a flow rule for."""
    rules = (rule for rule in flow_rules(host, device.ifindex) if rule["own"])
    return {rule["port"]: rule["queue"] for rule in rules}


def _free(host: Host, server: Server, offer: Offer, sources: list[Source]) -> list[Source]:
    """Those of --queues that aren't dedicated to another server's ports."""
    own, free = {held.listener.port for held in server.listeners}, []
    for device in offer.devices:
        foreign = {queue for port, queue in _dedicated(host, device).items() if port not in own}
        usable = [s for s in sources if s.device is device and foreign.isdisjoint(s.queues)]
        if offer.queues:
            named = set(offer.queues.expand(max(device.rx)))
            if absent := format_list(named - device.rx.keys()):
                why = f"{device.name} has no RX queue {absent}"
                raise advice.Misfit(why, f"it has {format_list(device.rx)}")
            if named != device.rx.keys():
                _require_rss(host, server, offer, device, len(named))
                usable = [source for source in usable if named.intersection(source.queues)]
        free += [source for source in usable if source.napi.id not in offer.dedicated]
    return free


def _require_rss(host: Host, server: Server, offer: Offer, device: Device, count: int) -> None:
    linked = all(queue.napi for queue in device.rx.values())
    if device.key in offer.fixed_rss:
        why, fix = "an override sets its RSS table", "run 'napictl enable' again"
    elif not (linked and read_rss(host, device.ifindex)):
        why, fix = "it has no RSS table to narrow", f"add --channels {count}, which resets the NIC"
    else:
        return
    total = len(_sources(device))
    raise misfit(
        server,
        f"{server.app.name} is to use {count} of the {total} queues of {device.name}, and {why}",
        *([] if offer.queues else [advice.worker_count(server, total)]),
        fix,
    )


def _require_own_listeners(server: Server, queues: int) -> None:
    for listener, _, own in server.listeners:
        shares = [len(worker.sockets & own) for worker in server.workers]
        if shares != [1] * len(own):
            raise misfit(
                server,
                f"the workers of {server.app.name} don't each have a listener on {listener}",
                advice.own_listeners(server, listener.port, queues),
            )
        if listener.device and own:
            raise misfit(server, f"{listener} is bound to a device", "bind it to an address")


def _spread(host: Host, server: Server, offer: Offer, free: list[Source], n: int) -> list[Source]:
    """`n` sources, to which RSS can be narrowed."""
    names = _names(offer.devices)
    for other in filter(None, (offer.taken.get(source.napi.id) for source in free)):
        raise misfit(server, f"{other} already has the queues of {names}")
    if n > len(free):
        raise misfit(
            server,
            f"{server.app.name} has {n} workers for {counted(len(free), 'queue')} of {names}, "
            f"so {n - len(free)} would get no connection",
            advice.worker_count(server, len(free)),
            f"add --channels {-(-n // len(offer.devices))}, which resets the NIC",
        )
    pools = [[source for source in free if source.device is device] for device in offer.devices]
    in_turn = sorted((i, port) for port, pool in enumerate(pools) for i in range(len(pool)))[:n]
    chosen = []
    for port, (device, pool) in enumerate(zip(offer.devices, pools, strict=True)):
        if not (count := sum(own == port for _, own in in_turn)):
            why = f"{server.app.name} has no worker for {device.name}"
            raise misfit(server, why, advice.worker_count(server, len(free)))
        rss = read_rss(host, device.ifindex)
        spread_over = {*rss.table} if rss else device.rx.keys()
        in_use = [s for s in pool if not s.queues or not spread_over.isdisjoint(s.queues)]
        if len(in_use) != count:
            _require_rss(host, server, offer, device, count)
        chosen += in_use if len(in_use) == count else pool[:count]
    return chosen


def _by_ports(host: Host, server: Server, offer: Offer, free: list[Source]) -> Layout:
    device, *more = offer.devices
    if more:
        raise misfit(server, f"its connections arrive on each of {_names(offer.devices)}")
    present, seats = _dedicated(host, device), {}
    # The last ones, as most NICs send what they can't hash to queue 0.
    spare = [source for source in free if source.queues and source.napi.id not in offer.taken]
    for worker in server.workers:
        queues = {present.get(port.port) for port in ports_of(host, server, worker)}
        for source in [source for source in spare if queues.intersection(source.queues)][:1]:
            seats[worker] = spare.pop(spare.index(source))
    waiting = [worker for worker in server.workers if worker not in seats]
    if len(waiting) > len(spare) or not (offer.queues or free[len(server.workers) :]):
        why = f"{device.name} has too few free queues to dedicate {len(server.workers)}"
        raise misfit(server, why, "add channels with --channels, which resets the NIC")
    seats |= zip(waiting, spare[len(spare) - len(waiting) :], strict=True)
    return Layout("ports", [Seat(seats[worker], worker) for worker in server.workers])


def _by_the_server(host: Host, server: Server, offer: Offer, free: list[Source]) -> Layout:
    """memcached -N gives NAPIs to its threads as they first appear."""
    [acceptor, *more], threads = server.workers, server.others
    arguments = host.read(f"/proc/{acceptor.epoll.pid}/cmdline") or ""
    napis = re.findall(r"\0(?:-[A-Za-z]*N|--napi[-_]ids)[\0= ]*([0-9]+)", arguments)[-1:]
    if more:
        raise misfit(server, f"{server.app.name} is several servers", "name one")
    if napis != [str(len(threads))]:
        given = f"-N {napis[0]}" if napis else "no -N"
        why = f"memcached has {counted(len(threads), 'thread')} and {given}"
        raise misfit(server, why, advice.worker_count(server, len(free)))
    sources = _spread(host, server, offer, free, len(threads))
    seen = feeders(host, server, {source.napi.id for source in sources})
    workers = {seen.get(worker.epoll): worker for worker in threads}
    seats = [Seat(source, workers.get(frozenset([source.napi.id]))) for source in sources]
    return Layout("server", seats, mixed=any(len(napis) > 1 for napis in seen.values()))
