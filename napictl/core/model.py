"""The devices, CPUs and apps that discovery finds. None means unknown or unsupported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from napictl.core.commands import ip_link_set, napictl
from napictl.core.cpuset import CpuSet, IdList
from napictl.core.keys import AppKey, DeviceKey
from napictl.core.polling import DEFER, GRO_FLUSH, PREFER, SUSPEND, USECS
from napictl.core.settings import Value

Values = Mapping[str, Value | None]

NEWER_KERNEL = "use Linux 6.13 or later, or Linux 6.12 with the series in napictl's kernel/ folder"


class Kernel(NamedTuple):
    """The kernel's features, as probed."""

    lists_napis: bool
    per_napi: frozenset[str]  # the settings that napi-set takes
    threaded_busy_poll: bool | None


class Cpus(NamedTuple):
    """The host's CPUs and their topology."""

    online: CpuSet | None
    last: int  # the highest possible CPU, which `N` means in a list
    isolated: CpuSet
    reserved: CpuSet  # isolated or nohz_full; napictl puts IRQs there only on request
    nodes: Mapping[int, CpuSet]
    sibling_rank: Mapping[int, int]  # 0 for a core's first online thread, 1 for its second


class Link(NamedTuple):
    """An interface's identity, which is cheap to read for all of them."""

    key: DeviceKey
    ifindex: int
    name: str
    altnames: tuple[str, ...]
    up: bool | None
    kind: str | None
    master: int | None
    parent: int | None  # IFLA_LINK
    parent_is_foreign: bool  # it lives in another network namespace
    mac: str | None  # the permanent one
    path: str | None  # real sysfs paths
    bus_path: str | None
    pci_path: str | None
    driver: str | None


class Irq(NamedTuple):
    """An interrupt, with the CPUs that it may use and those that it does use."""

    number: int
    names: tuple[str, ...]
    cpus: CpuSet | None
    effective_cpus: CpuSet | None
    managed: bool
    node: int | None = None  # only if it is another PCI function's than the device's own

    @property
    def strays(self) -> bool:
        """True if it is delivered outside the requested CPUs."""
        return bool(self.cpus and self.effective_cpus and not self.effective_cpus <= self.cpus)


class Napi(NamedTuple):
    """A NAPI instance, with its settings and, if it is threaded, its kernel thread."""

    id: int
    irq: int | None
    values: Values
    thread: int | None
    thread_cpus: CpuSet | None

    @property
    def defers(self) -> bool:
        """True if its IRQ stays masked for a while after a poll."""
        return bool(self.values.get(DEFER.name) and self.values.get(GRO_FLUSH.name))

    @property
    def suspend_timeout(self) -> int:
        return int(self.values.get(SUSPEND.name) or 0)

    @property
    def suspends(self) -> bool:
        """True if a program can suspend its IRQ, which only prolongs what deferral leaves."""
        return self.defers and bool(self.suspend_timeout)


class Queue(NamedTuple):
    """An RX or a TX queue, with the NAPI and the IRQ that serve it."""

    type: str  # "rx" or "tx"
    id: int
    napi: int | None
    irq: int | None
    irq_source: str | None  # "netlink" or "name"
    cpu_map: CpuSet | None  # RPS of an RX queue, XPS of a TX queue


@dataclass(frozen=True)
class Device:
    """A network interface, or a PCI function that is passed through to a guest."""

    key: DeviceKey
    name: str
    ifindex: int | None  # None for a PCI device that is passed through to a guest
    driver: str | None
    pci: str | None
    up: bool | None
    numa_node: int | None
    kernel: Kernel
    irqs: Mapping[int, Irq]  # all its vectors
    napis: tuple[Napi, ...] = ()  # by id
    queues: tuple[Queue, ...] = ()  # RX, then TX, by id
    device_wide: Values = field(default_factory=dict)  # from sysfs; a NAPI's own may differ
    path: str | None = None  # its folder in sysfs
    vectors: Mapping[int, Irq] = field(default_factory=dict)  # by a guest's numbers, if it has one
    has_irqs: bool = True  # if true, an empty `irqs` means that they are unknown
    siblings: tuple["Sibling", ...] = ()
    napis_need: str | None = None  # the setting that must be on for its driver to use NAPIs

    @property
    def passed_through(self) -> bool:
        return self.ifindex is None

    @cached_property
    def rx(self) -> Mapping[int, Queue]:
        return {queue.id: queue for queue in self.queues if queue.type == "rx"}

    @cached_property
    def tx(self) -> Mapping[int, Queue]:
        return {queue.id: queue for queue in self.queues if queue.type == "tx"}

    @cached_property
    def other_irqs(self) -> tuple[Irq, ...]:
        """The vectors that serve no known queue."""
        serving = {queue.irq for queue in self.queues}
        return tuple(irq for irq in self.irqs.values() if irq.number not in serving)

    @cached_property
    def queue_irqs(self) -> frozenset[int]:
        """The IRQs that serve its queues. A NAPI's IRQ counts even if its queue is unknown."""
        numbers = (*(queue.irq for queue in self.queues), *(napi.irq for napi in self.napis))
        return frozenset(filter(None, numbers))

    def node_of(self, irq: int | None) -> int | None:
        """Return the NUMA node of one of its IRQs, which is the device's unless it has its own."""
        node = self.irqs[irq].node if irq and irq in self.irqs else None
        return self.numa_node if node is None else node

    def named_napis(self, ids: IdList | None) -> set[int]:
        """Expand a list of NAPI ids, in which `N` means this device's last."""
        return set(ids.expand(last=self.napis[-1].id if self.napis else 0) if ids else ())

    @property
    def why_idle(self) -> "Idle | None":
        """Why it has no receive path at present; None if it has, or may have, one."""
        if self.passed_through:
            unused = Idle("has no vectors, as no guest is using it", "start the guest first")
            return None if self.irqs else unused
        if self.napis:
            return None
        if self.up is False:
            up = ip_link_set(self.name, "up")
            return Idle("is down, so it has no NAPIs", f"run '{up}' first")
        if not self.kernel.lists_napis:
            return None
        if self.napis_need:
            switch = napictl("set", self.name, **{self.napis_need: "on"})
            return Idle(
                f"has no NAPIs, as {self.napis_need.upper()} is off", f"run '{switch}' first"
            )
        hint = f"'{napictl('show')}' lists those that have"
        return Idle("has no NAPIs: its driver uses none", hint)


class Sibling(NamedTuple):
    """Another interface on a device's PCI function or legacy line."""

    key: DeviceKey
    name: str
    irqs: frozenset[int]  # those that serve its queues
    unknown: bool  # it is up, and the IRQ of an RX queue is unknown


class Idle(NamedTuple):
    """Why a device has no receive path, and the next step."""

    reason: str
    hint: str


class Stack(NamedTuple):
    """A name that the user gave, and the paths from it down to its ports."""

    name: str
    paths: tuple[tuple[str, ...], ...]  # each from the named device to one port
    dead_ends: tuple[str, ...] = ()  # why other parts of it lead to no port

    @classmethod
    def of(cls, paths: Sequence[Sequence[Link]], dead_ends: tuple[str, ...]) -> "Stack":
        names = tuple(tuple(link.name for link in path) for path in paths)
        return cls(names[0][0], names, dead_ends)


class Process(NamedTuple):
    """A running process."""

    pid: int
    started: int  # in clock ticks since boot; tells a reused PID
    name: str

    def __str__(self) -> str:
        return f"{self.name} (PID {self.pid})"


class Descriptor(NamedTuple):
    """A file descriptor in a process. The oldest process's sort first."""

    started: int
    pid: int
    fd: int


class Epoll(NamedTuple):
    """An epoll instance, with its busy-poll settings."""

    holders: tuple[Descriptor, ...]  # several after a fork or a dup; the oldest process's first
    values: Values

    @property
    def prefers(self) -> bool:
        """True if it prefers busy polling, which is the program's half of suspension."""
        return self.values[PREFER.name] == "on"

    @property
    def busy_polls(self) -> bool:
        """True if it prefers busy polling, or has a time to poll for."""
        return self.prefers or bool(self.values[USECS.name])


class App(NamedTuple):
    """A running program: systemd units, a cgroup, or a process."""

    key: AppKey
    name: str
    processes: tuple[Process, ...] = ()
    epolls: tuple[Epoll, ...] = ()
    unknown: tuple[str, str] | None = None  # if systemd has no such unit: a message and a hint


Subject = Device | App
