"""A server's workers: which listeners each one watches, and which thread runs it."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from napictl.core.changes import grouped
from napictl.core.model import App, Descriptor
from napictl.core.sockets import HeldListener, Listener
from napictl.host.base import Host
from napictl.host.held import held_listeners
from napictl.host.live import LiveHost
from napictl.server.arrivals import sampling
from napictl.server.threads import read_threads, watched_sockets

_STARTING_S = 3  # for so long, a process may still be adding its listeners
_SAMPLE_LIFE_S = 2
_SLEEP_PATIENCE_S = 1
_EPHEMERAL = 32768  # from here on, a UDP port is most likely a client's, as for statsd
_MOST_APPS = 256


class Worker(NamedTuple):
    """An epoll instance that may serve remote clients."""

    epoll: Descriptor
    name: str  # of its process
    sockets: frozenset[int]  # the listening ones that it watches, by inode
    thread: int | None  # None if it is unknown, or if several take turns


class Server(NamedTuple):
    app: App
    listeners: Sequence[HeldListener]
    workers: Sequence[Worker]  # those that watch a listener, in an order that outlasts a reload
    others: Sequence[Worker]  # the other instances of their processes
    udp: Sequence[Listener]  # those that an instance watches

    @property
    def name(self) -> str | None:
        """The program's own."""
        return self.workers[0].name if self.workers else None


@dataclass
class _Memory:
    """Listing an instance's sockets holds it up, so the daemon must not do it at every round."""

    conditions: object = None
    watched: dict[Descriptor, frozenset[int]] = field(default_factory=dict)
    udp: list[Listener] = field(default_factory=list)
    threads: dict[Descriptor, int] = field(default_factory=dict)
    feeders: dict[Descriptor, frozenset[int]] = field(default_factory=dict)
    sampled: float = -_SAMPLE_LIFE_S


_memories: WeakKeyDictionary[Host, dict[str, _Memory]] = WeakKeyDictionary()


def _memory(host: Host, app: App) -> _Memory:
    if len(memories := _memories.setdefault(host, {})) > _MOST_APPS:
        memories.clear()
    return memories.setdefault(app.key, _Memory())


def read_server(host: Host, app: App) -> Server:
    listeners, memory = held_listeners(host, app), _memory(host, app)
    epolls = [epoll.holders[0] for epoll in app.epolls]
    if memory.conditions != (listeners, epolls):
        _read_watched(host, app, listeners, memory)
    return _server(host, app, listeners)


def _server(host: Host, app: App, listeners: Sequence[HeldListener]) -> Server:
    memory, epolls = _memory(host, app), [epoll.holders[0] for epoll in app.epolls]
    names = {process.pid: process.name for process in app.processes}
    serving = {epoll.pid for epoll, sockets in memory.watched.items() if sockets}
    own = [epoll for epoll in epolls if epoll.pid in serving]
    memory.threads = {epoll: memory.threads[epoll] for epoll in own if epoll in memory.threads}
    for pid, instances in grouped(own, lambda epoll: epoll.pid).items():
        if not memory.threads.keys() >= set(instances):
            memory.threads |= _threads(host, pid, instances)
    found = [Worker(e, names[e.pid], memory.watched[e], memory.threads.get(e)) for e in own]
    order = {i: n for n, i in enumerate(i for held in listeners for i in held.listener.inodes)}
    workers = _without_leavers([worker for worker in found if worker.sockets], listeners)
    workers.sort(key=lambda worker: min(order[inode] for inode in worker.sockets))
    return Server(app, listeners, workers, [w for w in found if not w.sockets], memory.udp)


def await_threads(host: Host, app: App) -> Server:
    """A thread shows which instance is its own only while it sleeps there."""
    listeners = read_server(host, app).listeners
    give_up = time.monotonic() + _SLEEP_PATIENCE_S
    while True:
        server = _server(host, app, listeners)
        if all(w.thread for w in (*server.workers, *server.others)) or time.monotonic() > give_up:
            return server
        time.sleep(0.01)


def _read_watched(host: Host, app: App, listeners: list[HeldListener], memory: _Memory) -> None:
    epolls = [epoll.holders[0] for epoll in app.epolls]
    listening = {inode for held in listeners for inode in held.inodes}
    watched = {epoll: set(watched_sockets(host, epoll.pid, epoll.fd)) for epoll in epolls}
    everything = set[int]().union(*watched.values())
    udp = (e for e in host.listeners() if e.protocol == "udp" and not e.is_loopback)
    udp = (listener for listener in udp if listener.port < _EPHEMERAL)
    memory.udp = [listener for listener in udp if everything.intersection(listener.inodes)]
    memory.watched = {epoll: frozenset(inodes & listening) for epoll, inodes in watched.items()}
    youngest = max((epoll.started for epoll in epolls), default=0) / os.sysconf("SC_CLK_TCK")
    is_up = time.clock_gettime(time.CLOCK_BOOTTIME) - youngest > _STARTING_S
    memory.conditions = (listeners, epolls) if is_up and listening <= everything else None


def _without_leavers(workers: list[Worker], listeners: Sequence[HeldListener]) -> list[Worker]:
    """During a reload, an old worker still watches the sockets that a new one has taken over."""
    if all(len(held.listener.inodes) == 1 for held in listeners):
        return workers
    newest = {i: w.epoll.started for w in sorted(workers) for i in w.sockets}
    return [w for w in workers if any(newest[inode] == w.epoll.started for inode in w.sockets)]


def _threads(host: Host, pid: int, instances: Sequence[Descriptor]) -> dict[Descriptor, int]:
    threads = read_threads(host, pid)
    if len(threads) == 1:
        return dict.fromkeys(instances, pid)
    if len(instances) == 1:
        # Namesakes may take turns in it, as Go's and Tokio's do. Redis names its helpers apart.
        roles = [re.sub("[0-9]", "", host.read(f"/proc/{t.id}/comm") or "") for t in threads]
        threads = [t for t, role in zip(threads, roles, strict=True) if roles.count(role) == 1]
    waiting = grouped(threads, lambda thread: thread.waits_on)
    return {e: waiting[e.fd][0].id for e in instances if len(waiting[e.fd]) == 1}


def feeders(host: Host, server: Server, napis: set[int]) -> Mapping[Descriptor, frozenset[int]]:
    """Which of these NAPIs feed the instances that the server hands its connections to.

    It takes a sample of packets, until each instance has been seen with exactly one.
    """
    memory = _memory(host, server.app)
    known = [memory.feeders.get(worker.epoll, frozenset()) & napis for worker in server.others]
    settled = all(len(own) == 1 for own in known) and len(set(known)) == len(known)
    is_due = time.monotonic() > memory.sampled + _SAMPLE_LIFE_S
    if isinstance(host, LiveHost) and is_due and not settled:
        with sampling(host, [server.app]) as finish:
            seen = {a.epoll.holders[0]: frozenset(a.napis) for a in finish() if a.napis}
        epolls = (worker.epoll for worker in server.others)
        memory.feeders = {e: seen.get(e, own) for e, own in zip(epolls, known, strict=True)}
        memory.sampled = time.monotonic()
    return {epoll: own & napis for epoll, own in memory.feeders.items()}
