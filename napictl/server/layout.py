"""One queue for each worker, in the way that the server and the NIC allow."""

from collections.abc import Container, Mapping, Sequence
from typing import Literal, NamedTuple

from napictl.core.commands import napictl
from napictl.core.cpuset import IdList, format_list
from napictl.core.errors import Failure
from napictl.core.keys import SubjectKey
from napictl.core.model import Device
from napictl.core.presets import DEFERRAL_PRESET
from napictl.core.units import counted
from napictl.host import procfs
from napictl.host.base import Host
from napictl.kinds.ntuple import flow_rules, takes_rules
from napictl.kinds.port_list import DestinationPort
from napictl.kinds.rss import read_rss
from napictl.server.advice import (
    CannotSteer,
    cannot_steer,
    give_listeners,
    give_workers,
    or_deferral,
)
from napictl.server.model import Observation, RxNapi, Worker

Way = Literal[
    "listeners",  # a reuseport program gives each NAPI's connections to one listener
    "server",  # it hands connections to its workers by NAPI itself
    "ports",  # flow rules dedicate a queue to each worker's ports
    "one-queue",  # there is no other
]


class Assignment(NamedTuple):
    """A NAPI, and the worker that is to poll it."""

    rx: RxNapi
    worker: Worker | None  # None until traffic shows which one the server has chosen


class Layout(NamedTuple):
    """Which worker polls which NAPI, and the way in which their connections get there."""

    way: Way
    assignments: list[Assignment]
    mixed: bool = False  # whether several NAPIs were seen to feed one worker

    @property
    def napis(self) -> set[int]:
        return {rx.napi.id for rx, _ in self.assignments}

    def queues_of(self, device: Device) -> list[int]:
        """List the device's RX queues that have a worker."""
        own = (rx for rx, _ in self.assignments if rx.device.key == device.key)
        return sorted({queue for rx in own for queue in rx.queues})


class QueuePool(NamedTuple):
    """The queues among which a server's workers may be laid out."""

    devices: Sequence[Device] = ()
    queues: IdList | None = None  # only these of each device
    taken: Mapping[int, str] = {}  # NAPIs that another app spreads over, with its name
    dedicated: Container[int] = ()  # NAPIs that are about to be another app's alone
    fixed_rss: frozenset[SubjectKey] = frozenset()  # the devices whose table an override sets


def arrange(host: Host, server: Observation, pool: QueuePool) -> Layout:
    """Give each worker a NAPI from the pool.

    Raises CannotSteer, or a plain Failure for what may pass, as while the server starts.
    """
    require_workers(server)
    everything = [rx for device in pool.devices for rx in _rx_napis(device)]
    if len(everything) == 1:
        return Layout("one-queue", [Assignment(everything[0], worker) for worker in server.serving])
    for listener in server.udp:
        why = f"{server.app.name} serves {listener}, and a UDP socket polls the NAPI of its first "
        raise cannot_steer(server, why + "packet for ever", "use one queue, with --channels 1")
    free = _free(host, server, pool, everything)
    if server.type.napi_option:
        return _by_the_server(host, server, pool, free)
    sockets = [inode for worker in server.acceptors for inode in worker.listeners]
    alone = all(len(held.listener.inodes) == 1 for held in server.listeners)
    if alone and len(sockets) == len(set(sockets)):
        if all(_takes_rules(host, device) for device in pool.devices):
            return _by_ports(host, server, pool, free)
        if server.acceptors[1:] or not (pool.queues or server.type.listener_line):
            raise cannot_steer(
                server,
                f"one epoll instance of {server.app.name} serves all {len(everything)} queues, "
                f"and {_names(pool.devices)} has no flow rules to dedicate one to it",
                "use one queue, with --channels 1, which resets the NIC",
            )
    _require_own_listeners(server, len(free))
    napis = _spread(host, server, pool, free, len(server.acceptors))
    return Layout("listeners", list(map(Assignment, napis, server.acceptors)))


def _names(devices: Sequence[Device]) -> str:
    return " and ".join(device.name for device in devices)


def _takes_rules(host: Host, device: Device) -> bool:
    return bool(read_rss(host, device.ifindex)) and takes_rules(host, device)


def require_workers(server: Observation) -> None:
    """Raise unless the server has reachable listeners to itself, and a worker watches each."""
    name = server.app.name
    if not server.listeners and not server.udp:
        raise Failure(
            f"{name} listens on no address that a remote client can reach",
            "bind it to an address of the NIC, or wait until it has started",
        )
    watched = {inode for worker in server.acceptors for inode in worker.listeners}
    for listener, _, own in server.listeners:
        if strangers := len(listener.inodes) - len(own):
            why = f"{name} shares {listener} with {counted(strangers, 'listener')} of others"
            raise cannot_steer(server, why, "name them all, as with --unit 'NAME@*'")
        if not own <= watched:
            why = f"no epoll instance of {name} watches its listener on {listener}"
            raise Failure(why, or_deferral(server.app, "wait until it has started"))


def _rx_napis(device: Device) -> list[RxNapi]:
    """List a device's NAPIs that receive, in the order of their queues."""
    if idle := device.why_idle:
        raise Failure(f"{device.name} {idle.reason}", idle.hint)
    napis = {napi.id: napi for napi in device.napis}
    linked = dict.fromkeys(queue.napi or 0 for queue in device.rx.values())
    if linked.keys() <= napis.keys():
        return [RxNapi(device, napis[napi]) for napi in linked]
    if len(napis) == len(device.rx):
        return [RxNapi(device, napi) for napi in device.napis]
    raise CannotSteer(
        f"{device.name}: its driver doesn't tell which of its NAPIs receive",
        f"use --preset {DEFERRAL_PRESET}",
    )


def ports_of(host: Host, server: Observation, worker: Worker) -> set[DestinationPort]:
    """List the ports of a worker's listeners, for flow rules.

    IPv6 is left out where the host has no global address, as some drivers have no rules for it.
    """
    six = ["tcp6"] if any(is_global for _, is_global in procfs.ipv6_addresses(host)) else []
    own = (e.listener for e in server.listeners if worker.listeners.intersection(e.inodes))
    return {
        DestinationPort(flow, listener.port)
        for listener in own
        for flow in (["tcp4"] if len(listener.address) == 4 else six + ["tcp4"] * listener.dual)
    }


def _dedicated(host: Host, device: Device) -> dict[int, int]:
    """Map each port for which napictl has a flow rule to its queue."""
    rules = (rule for rule in flow_rules(host, device.ifindex) if rule["own"])
    return {rule["port"]: rule["queue"] for rule in rules}


def _free(host: Host, server: Observation, pool: QueuePool, napis: list[RxNapi]) -> list[RxNapi]:
    """Select the NAPIs of the pool's queues that aren't dedicated to another server's ports."""
    own, free = {held.listener.port for held in server.listeners}, []
    for device in pool.devices:
        foreign = {queue for port, queue in _dedicated(host, device).items() if port not in own}
        usable = [s for s in napis if s.device is device and foreign.isdisjoint(s.queues)]
        if pool.queues:
            named = set(pool.queues.expand(max(device.rx)))
            if absent := format_list(named - device.rx.keys()):
                why = f"{device.name} has no RX queue {absent}"
                raise CannotSteer(why, f"it has {format_list(device.rx)}")
            if named != device.rx.keys():
                _require_rss(host, server, pool, device, len(named))
                usable = [rx for rx in usable if named.intersection(rx.queues)]
        free += [rx for rx in usable if rx.napi.id not in pool.dedicated]
    return free


def _require_rss(
    host: Host, server: Observation, pool: QueuePool, device: Device, count: int
) -> None:
    """Raise unless the device's RSS table can be narrowed to `count` queues."""
    linked = all(queue.napi for queue in device.rx.values())
    if device.key in pool.fixed_rss:
        why, fix = "an override sets its RSS table", f"run '{napictl('enable')}' again"
    elif not (linked and read_rss(host, device.ifindex)):
        why, fix = "it has no RSS table to narrow", f"add --channels {count}, which resets the NIC"
    else:
        return
    total = len(_rx_napis(device))
    raise cannot_steer(
        server,
        f"{server.app.name} is to use {count} of the {total} queues of {device.name}, and {why}",
        *([] if pool.queues else [give_workers(server, total)]),
        fix,
    )


def _require_own_listeners(server: Observation, queues: int) -> None:
    for listener, _, own in server.listeners:
        shares = [len(worker.listeners & own) for worker in server.acceptors]
        if shares != [1] * len(own):
            raise cannot_steer(
                server,
                f"the workers of {server.app.name} don't each have a listener on {listener}",
                give_listeners(server, listener.port, queues),
            )
        if listener.device and own:
            raise cannot_steer(server, f"{listener} is bound to a device", "bind it to an address")


def _spread(
    host: Host, server: Observation, pool: QueuePool, free: list[RxNapi], n: int
) -> list[RxNapi]:
    """Choose `n` of the free NAPIs, which RSS uses already or can be narrowed to."""
    names = _names(pool.devices)
    for other in filter(None, (pool.taken.get(rx.napi.id) for rx in free)):
        raise cannot_steer(server, f"{other} already has the queues of {names}")
    if n > len(free):
        raise cannot_steer(
            server,
            f"{server.app.name} has {n} workers for {counted(len(free), 'queue')} of {names}, "
            f"so {n - len(free)} would get no connection",
            give_workers(server, len(free)),
            f"add --channels {-(-n // len(pool.devices))}, which resets the NIC",
        )
    groups = [[rx for rx in free if rx.device is device] for device in pool.devices]
    in_turn = sorted((i, port) for port, group in enumerate(groups) for i in range(len(group)))[:n]
    chosen = []
    for port, (device, group) in enumerate(zip(pool.devices, groups, strict=True)):
        if not (count := sum(own == port for _, own in in_turn)):
            why = f"{server.app.name} has no worker for {device.name}"
            raise cannot_steer(server, why, give_workers(server, len(free)))
        rss = read_rss(host, device.ifindex)
        spread_over = {*rss.table} if rss else device.rx.keys()
        in_use = [s for s in group if not s.queues or not spread_over.isdisjoint(s.queues)]
        if len(in_use) != count:
            _require_rss(host, server, pool, device, count)
        chosen += in_use if len(in_use) == count else group[:count]
    return chosen


def _by_ports(host: Host, server: Observation, pool: QueuePool, free: list[RxNapi]) -> Layout:
    """Dedicate a queue to each worker's ports. A worker keeps the queue that it has."""
    device, *more = pool.devices
    if more:
        raise cannot_steer(server, f"its connections arrive on each of {_names(pool.devices)}")
    present, assigned = _dedicated(host, device), {}
    # The last ones, as most NICs send what they can't hash to queue 0.
    spare = [rx for rx in free if rx.queues and rx.napi.id not in pool.taken]
    for worker in server.acceptors:
        queues = {present.get(port.port) for port in ports_of(host, server, worker)}
        for rx in [rx for rx in spare if queues.intersection(rx.queues)][:1]:
            assigned[worker] = spare.pop(spare.index(rx))
    waiting = [worker for worker in server.acceptors if worker not in assigned]
    if len(waiting) > len(spare) or not (pool.queues or free[len(server.acceptors) :]):
        why = f"{device.name} has too few free queues to dedicate {len(server.acceptors)}"
        raise cannot_steer(server, why, "add channels with --channels, which resets the NIC")
    assigned |= zip(waiting, spare[len(spare) - len(waiting) :], strict=True)
    return Layout("ports", [Assignment(assigned[worker], worker) for worker in server.acceptors])


def _by_the_server(host: Host, server: Observation, pool: QueuePool, free: list[RxNapi]) -> Layout:
    """Lay out a server that gives NAPIs to its threads itself, as they first appear."""
    assert server.type.napi_option
    threads, option = server.serving, server.type.napi_option[1]
    if server.acceptors[1:]:
        raise cannot_steer(server, f"{server.app.name} is several servers", "name one")
    if server.napi_option != len(threads):
        given = f"no {option}" if server.napi_option is None else f"{option} {server.napi_option}"
        why = f"{server.type.process} has {counted(len(threads), 'thread')} and {given}"
        raise cannot_steer(server, why, give_workers(server, len(free)))
    napis = _spread(host, server, pool, free, len(threads))
    ids = frozenset(rx.napi.id for rx in napis)
    workers = {ids.intersection(worker.napis): worker for worker in threads}
    assignments = [Assignment(rx, workers.get(frozenset([rx.napi.id]))) for rx in napis]
    return Layout("server", assignments, mixed=any(len(seen) > 1 for seen in workers))
