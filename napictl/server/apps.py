"""An app's processes and epoll instances. The daemon asks often, so nothing here sees sockets."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from napictl.core.changes import grouped
from napictl.core.cpuset import format_list
from napictl.core.errors import Failure, suggest
from napictl.core.model import WITH_CHILDREN, App, Descriptor, Epoll, Process
from napictl.core.polling import PREFER
from napictl.host.base import Entry, Host
from napictl.server.kinds.epoll import ONLY_EPOLL, values_in
from napictl.server.units import among_users, running_units, service_of, unit_pids, why_unknown


def pids_of(host: Host, key: str) -> list[int]:
    """Without checking that a PID is still the same process's."""
    kind, _, rest = key.partition(":")
    if kind == "unit":
        return [pid for pid in unit_pids(host, rest) if pid != os.getpid()]
    pid = int(rest.partition(":")[0])
    return [pid, *(_descendants(host, pid) if key.endswith(WITH_CHILDREN) else ())]


def read_app(host: Host, key: str) -> App:
    kind, _, rest = key.partition(":")
    if kind == "unit":
        if not (pids := pids_of(host, key)):
            return App(key, rest, unknown=why_unknown(host, rest))
        return _app(key, rest, host.processes(pids) or [])
    pid, started = map(int, rest.split(":")[:2])
    # The PID's next owner is none of our business, and may be beyond our rights.
    is_same = status(host, pid, "Pid") is None or _started(host, pid) == started
    app = read_process(host, pid) if is_same else None
    if not app or app.key != key.removesuffix(WITH_CHILDREN):
        return App(key, f"PID {pid}")
    if app.key == key:
        return app
    return _app(key, app.name, host.processes(pids_of(host, key)) or [])


def _descendants(host: Host, pid: int) -> Iterator[int]:
    for thread in host.listdir(f"/proc/{pid}/task"):
        for child in map(int, (host.read(f"/proc/{pid}/task/{thread}/children") or "").split()):
            if child != os.getpid():
                yield from (child, *_descendants(host, child))


def read_process(host: Host, pid: int) -> App | None:
    """The process that has this PID now."""
    for entry in host.processes([pid]) or []:
        process = Process(pid, entry["started"], entry["name"])
        return _app(f"pid:{pid}:{process.started}", str(process), [entry])
    return None


def _app(key: str, name: str, entries: list[Entry]) -> App:
    held = [
        (Descriptor(entry["started"], entry["pid"], epoll["fd"]), epoll)
        for entry in entries
        for epoll in entry["epolls"]
    ]
    files = grouped(sorted(held, key=lambda pair: pair[0]), lambda pair: pair[1]["file"]).values()
    return App(
        key,
        name,
        tuple(Process(entry["pid"], entry["started"], entry["name"]) for entry in entries),
        tuple(Epoll(tuple(holder for holder, _ in file), values_in(file[0][1])) for file in files),
    )


def prefers(epoll: Epoll) -> bool:
    return epoll.values[PREFER.name] == "on"


def all_pids(host: Host) -> list[int]:
    """Every process that /proc shows, but our own."""
    return sorted({int(name) for name in host.listdir("/proc") if name.isdigit()} - {os.getpid()})


def pids_in_namespace(host: Host) -> Iterator[int]:
    return filter(host.contains, all_pids(host))


def as_program(host: Host, app: App) -> App:
    """One process under the name that its siblings share: its unit's, or else its own."""
    [process] = app.processes
    unit = service_of(host, process.pid)
    return app._replace(key=f"unit:{unit}" if unit else app.key, name=unit or process.name)


def status(host: Host, pid: int, key: str) -> str | None:
    """One line of a process's or a thread's status file."""
    found = re.search(rf"^{key}:\s*(.*)", host.read(f"/proc/{pid}/status") or "", re.M)
    return found[1] if found else None


def _started(host: Host, pid: int) -> int | None:
    fields = (host.read(f"/proc/{pid}/stat") or "").rpartition(") ")[2].split()
    return int(fields[19]) if fields else None


def key_of_pid(host: Host, pid: int) -> str:
    if (started := _started(host, pid)) is not None and status(host, pid, "Tgid") == str(pid):
        if (status(host, pid, "State") or "Z")[0] not in "ZX":
            return f"pid:{pid}:{started}"
    elif (leader := status(host, pid, "Tgid")) is not None:
        raise Failure(f"{pid} is a thread of process {leader}", f"give --pid {leader}")
    elif app := read_process(host, pid):  # or raises, where /proc only hides it
        return app.key
    raise Failure(f"there is no process {pid}", "see 'ps -e', or name its unit with --unit")


def why_no_epoll(host: Host, app: App) -> Failure | None:
    if app.epolls:
        return None
    if not app.processes and (own := "/" not in app.name and among_users(host, app.name)):
        return Failure(f"{app.name} is a user's unit", f"name it as {own}")
    if app.unknown:
        return Failure(f"{app.name} is not running: systemd has no such unit", app.unknown[1])
    if not app.processes:
        hint = suggest(app.name, running_units(host), "start it, or see 'systemctl status'")
        return Failure(f"{app.name} is not running", hint)
    message = f"{app.name} has no epoll instance"
    if workers := children_with_epolls(host, app):
        return Failure(
            f"{message}, but its children have: PID {format_list(workers)}",
            "name its unit with --unit, or each of them with --pid; 'napictl enable' takes them in",
        )
    if "anon_inode:[io_uring]" in _descriptors(host, app.processes):
        return Failure(
            f"{message}: it uses io_uring, which never suspends IRQs",
            "switch it to epoll, or use a deferX preset, which needs nothing of the program",
        )
    return Failure(message, ONLY_EPOLL)


def children_with_epolls(host: Host, app: App) -> list[int]:
    parents = {str(process.pid) for process in app.processes}
    children = [pid for pid in all_pids(host) if status(host, pid, "PPid") in parents]
    with suppress(Failure):
        return [entry["pid"] for entry in host.processes(children) or [] if entry["epolls"]]
    return []


def _descriptors(host: Host, processes: Iterable[Process]) -> Iterable[str | None]:
    folders = (f"/proc/{process.pid}/fd" for process in processes)
    return (host.readlink(f"{folder}/{fd}") for folder in folders for fd in host.listdir(folder))
