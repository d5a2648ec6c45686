"""What is observed of a server: its workers, its listeners, their traffic and its waits."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from napictl.core.commands import Fix
from napictl.core.cpuset import CpuSet
from napictl.core.keys import AppKey
from napictl.core.model import App, Descriptor, Device, Epoll, Irq, Napi
from napictl.core.polls import Task
from napictl.core.sockets import NO_NAPI, HeldListener, Listener
from napictl.server.catalog import ServerType, recognise


class Gap(NamedTuple):
    """Something that could not be checked."""

    what: str
    why: str
    hint: Fix | None


@dataclass
class Traffic:
    """What one epoll instance got during a sample. Counters go by NAPI id, NO_NAPI or LOOPBACK."""

    connections: Counter[int] = field(default_factory=Counter)  # and unconnected UDP sockets
    outgoing: Counter[int] = field(default_factory=Counter)  # those on no port that is served
    packets: Counter[int] = field(default_factory=Counter)
    sampled: int = 0  # sockets that got a packet
    idle: int = 0  # connections that got none
    untraced: int = 0  # flows to its ports that may have been another instance's
    listens: bool = False

    @property
    def napis(self) -> dict[int, int]:
        """The number of connections on each real NAPI."""
        return {napi: count for napi, count in sorted(self.connections.items()) if napi > 0}

    @property
    def clients(self) -> int:
        """The number of connections that clients have opened, whether active or not."""
        return self.connections.total() - self.outgoing.total() + self.idle + self.untraced


@dataclass(frozen=True, eq=False)
class Worker:
    """An epoll instance, with the threads that run it and the traffic that it gets."""

    epoll: Epoll
    process: str  # the name of its oldest holder
    key: AppKey  # what a command calls it
    program: str  # what a message calls it
    # What placing it takes:
    listeners: frozenset[int] = frozenset()  # the reachable TCP ones that it watches, by inode
    thread: int | None = None  # the one that runs it; None if unknown, or if several take turns
    has_early_connections: bool = False  # its process holds some from before the steering
    # What a sample shows:
    traffic: Traffic = field(default_factory=Traffic)
    unsampled: tuple[str, str | None] | None = None  # why that is empty, and a hint
    sockets: int | None = None  # how many it watches
    threads: tuple[int, ...] = ()  # those that were caught waiting in it
    cpus: CpuSet = frozenset()  # where those may run; without any, where any thread may
    busy_cpus: CpuSet = frozenset()  # without any, where the threads that were busy may
    is_spare: bool = False  # it has no client, though it is built like workers that have many

    @property
    def holder(self) -> Descriptor:
        """The descriptor through which its oldest process has it."""
        return self.epoll.holders[0]

    @property
    def pid(self) -> int:
        return self.holder.pid

    @property
    def prefers(self) -> bool:
        return self.epoll.prefers

    @property
    def napis(self) -> dict[int, int]:
        """The number of its sampled connections on each NAPI."""
        return self.traffic.napis

    @property
    def lacks_napi_ids(self) -> bool:
        """True if it has remote clients, and none of their packets carries a NAPI id."""
        return bool(self.traffic.connections[NO_NAPI]) and not self.napis


class Starvation(NamedTuple):
    """A queue whose packets keep waiting for about its suspend timeout, or longer."""

    device: str
    queue: int | None  # None if the driver doesn't tell
    napi: int
    suspender: Task | None  # None if it is in another PID namespace, unless ours is the initial one
    longest_ns: int
    is_held: bool  # events keep restarting the timer, so that the waits outlast the timeout
    spins: bool  # the suspender keeps making system calls, but none of them polls

    @property
    def place(self) -> str:
        """The queue's name in a message."""
        return self.device if self.queue is None else f"RX queue {self.queue} of {self.device}"

    def is_among(self, pids: Collection[int]) -> bool:
        """True if one of these processes suspends the queue or, where that is unknown, may."""
        return self.suspender.pid in pids if self.suspender else bool(pids)

    def is_due_to(self, app: App) -> bool:
        """True if the suspender is among the processes of this app that prefer busy polling."""
        return self.is_among(
            {h.pid for epoll in app.epolls if epoll.prefers for h in epoll.holders}
        )


class NapiState(NamedTuple):
    """What the judge needs to know of a NAPI."""

    device: str
    suspend_timeout: int  # 0 unless a program can suspend it
    is_examined: bool  # whether its device is among those in question


class Surroundings(NamedTuple):
    """The host as it bears on a server."""

    napis: Mapping[int, NapiState] = {}  # all in the network namespace, by id
    online_cpus: CpuSet | None = None
    all_poll: bool = False  # net.core.busy_poll makes every epoll instance poll
    is_forecast: bool = False  # the values are those that a dry run would set


class Observation(NamedTuple):
    """A server at one moment. Each step of observing fills in some of it."""

    app: App
    workers: tuple[Worker, ...]  # one for each epoll instance
    listeners: tuple[HeldListener, ...] = ()
    udp: tuple[Listener, ...] = ()  # the reachable UDP sockets that a worker watches
    napi_option: int | None = None  # the number of NAPIs that its command line gives
    early_connections: int = 0  # those from before the steering
    surroundings: Surroundings = Surroundings()
    neighbours: tuple[Worker, ...] = ()  # other servers' workers in the same sample
    starvations: tuple[Starvation, ...] = ()  # the queues that it starves

    @classmethod
    def of(cls, apps: Sequence[App]) -> Self:
        """Begin an observation of one program, which may be known process by process."""
        processes = tuple(process for app in apps for process in app.processes)
        names = {process.pid: process.name for process in processes}
        workers = tuple(
            Worker(epoll, names[epoll.holders[0].pid], app.key, app.name)
            for app in apps
            for epoll in app.epolls
        )
        epolls = tuple(worker.epoll for worker in workers)
        return cls(apps[0]._replace(processes=processes, epolls=epolls), workers)

    @property
    def type(self) -> ServerType:
        """Its row in the catalog. The processes that listen decide, where those are known."""
        return recognise(worker.process for worker in self.acceptors or self.workers)

    @property
    def acceptors(self) -> list[Worker]:
        """The workers that watch a listener, in an order that outlasts a reload.

        During one, an old worker still watches the sockets that a new one has taken over. It is
        left out.
        """
        watching = [worker for worker in self.workers if worker.listeners]
        if any(held.listener.inodes[1:] for held in self.listeners):
            by_age = sorted(watching, key=lambda worker: worker.holder)
            newest = {inode: w.holder.started for w in by_age for inode in w.listeners}
            watching = [w for w in watching if w.holder.started in map(newest.get, w.listeners)]
        inodes = (inode for held in self.listeners for inode in held.listener.inodes)
        order = {inode: position for position, inode in enumerate(inodes)}
        return sorted(watching, key=lambda worker: min(map(order.__getitem__, worker.listeners)))

    @property
    def handlers(self) -> list[Worker]:
        """The workers that watch no listener, in processes of which another worker does."""
        accepting = {worker.pid for worker in self.workers if worker.listeners}
        return [w for w in self.workers if w.pid in accepting and not w.listeners]

    @property
    def serving(self) -> list[Worker]:
        """The workers that serve connections, rather than only hand them on."""
        return self.handlers if self.type.napi_option else self.acceptors

    @property
    def has_traffic(self) -> bool:
        """True if the sample saw packets from remote clients."""
        return any(w.napis or w.lacks_napi_ids or w.traffic.untraced for w in self.workers)


class RxNapi(NamedTuple):
    """A NAPI that receives, with its device."""

    device: Device
    napi: Napi

    @property
    def queues(self) -> list[int]:
        """The RX queues that it serves; none if the driver doesn't tell."""
        return [queue.id for queue in self.device.rx.values() if queue.napi == self.napi.id]

    @property
    def irq(self) -> Irq | None:
        return self.device.irqs.get(self.napi.irq or 0)

    @property
    def queue_irq(self) -> int | None:
        """The IRQ of its first RX queue."""
        return self.device.rx[self.queues[0]].irq if self.queues else None
