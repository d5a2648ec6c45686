"""Observing what it takes to place a server: its listeners, their workers, and their threads."""

import math
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from napictl.core.changes import grouped
from napictl.core.errors import Failure
from napictl.core.keys import AppKey
from napictl.core.model import App, Descriptor
from napictl.core.sockets import HeldListener, Listener
from napictl.host import procfs
from napictl.host.base import Host
from napictl.server.listeners import find_held, is_still_held, reachable
from napictl.server.model import Observation, Traffic
from napictl.server.sampling import sample, watched_sockets
from napictl.server.threads import runners

_STARTING_S = 3  # for so long, a process may still be adding its listeners
_SAMPLE_LIFE_S = 2
_EPHEMERAL = 32768  # from here on, a UDP port is most likely a client's, as for statsd
_MOST_APPS = 256


class Unobserved(Failure):
    """No record fits an app's present workers, so it is unknown what its intent stands for."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the workers of {name} were not observed", "run the command again")


@dataclass
class _Memory:
    """What is costly to find out about one app, each with the conditions under which it holds."""

    listeners: tuple[HeldListener, ...] = ()
    listeners_hold_for: object = None
    watched: dict[Descriptor, frozenset[int]] = field(default_factory=dict)  # of `listeners`
    udp: tuple[Listener, ...] = ()
    watched_holds_for: object = None
    threads: dict[Descriptor, int] = field(default_factory=dict)
    traffic: dict[Descriptor, Traffic] = field(default_factory=dict)
    sampled_at: float = -math.inf


class Observer:
    """Observes servers again and again, and repeats costly steps only when a server has changed.

    Listing an epoll instance's sockets holds it up, so the daemon must not do it at every round.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._memories: dict[AppKey, _Memory] = {}

    def _memory(self, app: App) -> _Memory:
        if len(self._memories) > _MOST_APPS:
            self._memories.clear()
        return self._memories.setdefault(app.key, _Memory())

    def listeners(self, app: App) -> tuple[HeldListener, ...]:
        """List the TCP listeners that an app holds, and that remote clients can reach."""
        host, memory = self._host, self._memory(app)
        public = reachable(host.listeners(), "tcp")
        conditions = set(public), app.processes
        if memory.listeners_hold_for != conditions or not all(
            is_still_held(host, held) for held in memory.listeners
        ):
            memory.listeners = tuple(find_held(host, app, public))
            memory.listeners_hold_for = conditions
        return memory.listeners

    def observe(self, app: App, patience_s: float = 0) -> Observation:
        """Find which worker watches which listener, and which thread runs it.

        With `patience_s`, wait that long for busy threads to show which instance is theirs.
        """
        server = self._with_listeners(Observation.of([app]))
        give_up = time.monotonic() + patience_s
        while True:
            server = self._with_threads(server)
            known = all(worker.thread for worker in (*server.acceptors, *server.handlers))
            if known or time.monotonic() >= give_up:
                return server._replace(napi_option=self._napi_option(server))
            time.sleep(0.01)

    def _with_listeners(self, server: Observation) -> Observation:
        host, memory, listeners = self._host, self._memory(server.app), self.listeners(server.app)
        tcp = {inode for held in listeners for inode in held.inodes}
        holders = [worker.holder for worker in server.workers]
        if memory.watched_holds_for != (listeners, holders):
            watched = {w.holder: frozenset(watched_sockets(host, w)) for w in server.workers}
            everything = frozenset[int]().union(*watched.values())
            udp = (each for each in reachable(host.listeners(), "udp") if each.port < _EPHEMERAL)
            memory.udp = tuple(each for each in udp if everything.intersection(each.inodes))
            memory.watched = {holder: inodes & tcp for holder, inodes in watched.items()}
            youngest = max((holder.started for holder in holders), default=0)
            is_up = procfs.age_s(host, youngest) > _STARTING_S
            memory.watched_holds_for = (listeners, holders) if is_up and tcp <= everything else None
        return server._replace(
            workers=tuple(replace(w, listeners=memory.watched[w.holder]) for w in server.workers),
            listeners=listeners,
            udp=memory.udp,
        )

    def _with_threads(self, server: Observation) -> Observation:
        memory, accepting = self._memory(server.app), {w.pid for w in server.workers if w.listeners}
        holders = [worker.holder for worker in server.workers if worker.pid in accepting]
        memory.threads = {h: memory.threads[h] for h in holders if h in memory.threads}
        for pid, instances in grouped(holders, lambda holder: holder.pid).items():
            if not memory.threads.keys() >= set(instances):
                memory.threads |= runners(self._host, pid, instances)
        workers = (replace(w, thread=memory.threads.get(w.holder)) for w in server.workers)
        return server._replace(workers=tuple(workers))

    def _napi_option(self, server: Observation) -> int | None:
        if not (server.type.napi_option and server.acceptors):
            return None
        line = "\0".join(procfs.arguments(self._host, server.acceptors[0].pid))
        counts = re.findall(rf"\0(?:{server.type.napi_option[0]})[\0= ]*([0-9]+)", line)
        return int(counts[-1]) if counts else None

    def with_early_connections(self, server: Observation) -> Observation:
        """Count the connections from before the steering, and mark the workers that hold any."""
        host = self._host
        early = [i for held in server.listeners for i in host.early_connections(held.listener)]
        if not early:
            return server
        links = {f"socket:[{inode}]" for inode in early}

        @cache
        def holds_some(pid: int) -> bool:
            own = (link for _, link in procfs.descriptors(host, pid))
            return 0 in early or not links.isdisjoint(own)  # any may get one not yet accepted

        workers = (replace(w, has_early_connections=holds_some(w.pid)) for w in server.workers)
        return server._replace(workers=tuple(workers), early_connections=len(early))

    def with_traffic(self, server: Observation, napis: Collection[int]) -> Observation:
        """Add the latest traffic that was seen for each worker, to tell which NAPI it has chosen.

        It samples packets until each serving worker has been seen with its own one of `napis`.
        """
        memory = self._memory(server.app)
        seen = (memory.traffic.get(worker.holder, Traffic()) for worker in server.serving)
        chosen = [frozenset(traffic.napis).intersection(napis) for traffic in seen]
        is_settled = all(len(own) == 1 for own in chosen) and len(set(chosen)) == len(chosen)
        if not is_settled and time.monotonic() > memory.sampled_at + _SAMPLE_LIFE_S:
            memory.traffic = {
                w.holder: w.traffic if w.napis else memory.traffic.get(w.holder, Traffic())
                for w in sample(self._host, server).workers
            }
            memory.sampled_at = time.monotonic()
        workers = (
            replace(w, traffic=memory.traffic.get(w.holder, w.traffic)) for w in server.workers
        )
        return server._replace(workers=tuple(workers))


class RecordedObserver(Observer):
    """Answers from recorded observations, and so never holds a server up or samples its packets."""

    def __init__(self, host: Host, records: Mapping[AppKey, Observation]) -> None:
        super().__init__(host)
        self._records = records

    def _current_record(self, app: App) -> Observation | None:
        record, holders = self._records.get(app.key), [epoll.holders[0] for epoll in app.epolls]
        if record and [worker.holder for worker in record.workers] == holders:
            present = self._host.listeners()
            if all(
                h.listener in present and is_still_held(self._host, h) for h in record.listeners
            ):
                return record
        return None

    def listeners(self, app: App) -> tuple[HeldListener, ...]:
        record = self._current_record(app)
        return record.listeners if record else super().listeners(app)

    def observe(self, app: App, patience_s: float = 0) -> Observation:
        """Return the record. Raises Unobserved if there is none, or the server has changed."""
        if not (record := self._current_record(app)):
            raise Unobserved(app.name)
        pairs = zip(record.workers, app.epolls, strict=True)
        workers = tuple(replace(w, epoll=epoll, has_early_connections=False) for w, epoll in pairs)
        return record._replace(app=app, workers=workers, early_connections=0)

    def with_traffic(self, server: Observation, napis: Collection[int]) -> Observation:
        return server
