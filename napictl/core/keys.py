"""The lasting names of subjects, and of the places in them that hold a value.

Interface names, NAPI ids, IRQ numbers and PIDs all change or are reused, so nothing that is stored
goes by them alone. `str()` gives the form that is stored.
"""

from typing import NamedTuple, Self


class PortKey(NamedTuple):
    """A NIC's port, by its place on the bus. That outlasts a rename and a rebind of the driver."""

    bus_path: str
    port: int

    def __str__(self) -> str:
        return f"port:{self.bus_path}:{self.port}"


class LinkKey(NamedTuple):
    """An interface without hardware of its own, such as a veth."""

    namespace: str
    ifindex: int

    def __str__(self) -> str:
        return f"link:{self.namespace}:{self.ifindex}"


class VfioKey(NamedTuple):
    """A PCI function that is passed through to a guest."""

    address: str

    def __str__(self) -> str:
        return f"vfio:{self.address}"


class UnitKey(NamedTuple):
    """A systemd unit, or a cgroup if the name starts with a slash. The name may be a glob."""

    name: str

    def __str__(self) -> str:
        return f"unit:{self.name}"

    @property
    def is_glob(self) -> bool:
        return not set(self.name).isdisjoint("*?[")


class ProcessKey(NamedTuple):
    """One process, or that and all its descendants."""

    pid: int
    started: int  # in clock ticks since boot, which tells it from the PID's next owner
    with_children: bool = False

    def __str__(self) -> str:
        return f"pid:{self.pid}:{self.started}{':children' * self.with_children}"


DeviceKey = PortKey | LinkKey | VfioKey
AppKey = UnitKey | ProcessKey
SubjectKey = DeviceKey | AppKey


def parse_key(text: str) -> SubjectKey:
    """Read a stored key. Raises ValueError if it is none."""
    kind, _, rest = text.partition(":")
    owner, _, number = rest.rpartition(":")
    match kind, rest.split(":"):
        case "port", _:
            return PortKey(owner, int(number))
        case "link", _:
            return LinkKey(owner, int(number))
        case "vfio", _:
            return VfioKey(rest)
        case "unit", _:
            return UnitKey(rest)
        case "pid", [pid, started, *more]:
            return ProcessKey(int(pid), int(started), more == ["children"])
    raise ValueError(f"{text} is no key")


def parse_app_key(text: str) -> AppKey:
    """Read the stored key of an app. Raises ValueError if it is none."""
    if not isinstance(key := parse_key(text), AppKey):
        raise ValueError(f"{text} is no app's key")
    return key


class Slot(NamedTuple):
    """A name for the place where a subject holds one value of a setting."""

    kind: str
    ids: tuple[int | str, ...] = ()

    def __str__(self) -> str:
        return "-".join(map(str, (self.kind, *self.ids)))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a stored slot."""
        kind, *ids = text.split("-")
        if kind == "vector":  # its name may hold dashes
            return cls.vector("-".join(ids[:-1]), int(ids[-1]))
        return cls(kind, tuple(map(int, ids)))

    @property
    def number(self) -> int | None:
        """The number of its queue, NAPI or thread; None if it takes more than one to name it."""
        return int(self.ids[0]) if len(self.ids) == 1 else None

    @classmethod
    def queue(cls, direction: str, number: int) -> Self:
        """An "rx" or a "tx" queue."""
        return cls(direction, (number,))

    @classmethod
    def nth_napi(cls, position: int) -> Self:
        """A NAPI by its position among its device's, which outlasts a restart of the link."""
        return cls("napi", (position,))

    @classmethod
    def napi(cls, napi_id: int) -> Self:
        """That very NAPI, until the link restarts."""
        return cls("id", (napi_id,))

    @classmethod
    def vector(cls, name: str, position: int) -> Self:
        """An IRQ that serves no queue, by its name and its position among its namesakes."""
        return cls("vector", (name, position))

    @classmethod
    def epoll(cls, pid: int, started: int, fd: int) -> Self:
        """An epoll instance, by one process's descriptor of it."""
        return cls("epoll", (pid, started, fd))

    @classmethod
    def thread(cls, thread: int) -> Self:
        """One of an app's threads."""
        return cls("thread", (thread,))

    @classmethod
    def listener(cls, port: int, inode: int) -> Self:
        """A reuseport group, by its port and its oldest socket."""
        return cls("listener", (port, inode))


EVERY_SLOT = Slot("*")  # all of a device's or an app's places, those to come included
