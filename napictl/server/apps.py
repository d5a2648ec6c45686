"""Reading an app's processes and epoll instances. It lists no sockets, as the daemon asks often."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from napictl.core.changes import grouped
from napictl.core.commands import napictl
from napictl.core.cpuset import format_list
from napictl.core.errors import Failure, NoSupport, suggest
from napictl.core.keys import AppKey, ProcessKey, UnitKey
from napictl.core.model import App, Descriptor, Epoll, Process
from napictl.host import procfs
from napictl.host.base import Entry, Host
from napictl.host.procfs import status
from napictl.server.kinds.epoll import ONLY_EPOLL, values_in
from napictl.server.units import among_users, running_units, service_of, unit_pids, why_unknown


def pids_of(host: Host, key: AppKey) -> list[int]:
    """List an app's PIDs, without checking that each is still the same process's."""
    if isinstance(key, UnitKey):
        return [pid for pid in unit_pids(host, key.name) if pid != os.getpid()]
    return [key.pid, *(_descendants(host, key.pid) if key.with_children else ())]


def read_app(host: Host, key: AppKey) -> App:
    """Read an app's processes and epoll instances. One that isn't running has none."""
    if isinstance(key, UnitKey):
        if not (pids := pids_of(host, key)):
            return App(key, key.name, unknown=why_unknown(host, key.name))
        return _app(key, key.name, host.processes(pids) or [])
    # The PID's next owner is none of our business, and may be beyond our rights.
    stat = procfs.stat(host, key.pid)
    app = read_process(host, key.pid) if stat is None or stat.started == key.started else None
    if not app or app.key != key._replace(with_children=False):
        return App(key, f"PID {key.pid}")
    return (
        _app(key, app.name, host.processes(pids_of(host, key)) or []) if key.with_children else app
    )


def _descendants(host: Host, pid: int) -> Iterator[int]:
    for thread in host.listdir(f"/proc/{pid}/task"):
        for child in map(int, (host.read(f"/proc/{pid}/task/{thread}/children") or "").split()):
            if child != os.getpid():
                yield from (child, *_descendants(host, child))


def read_process(host: Host, pid: int) -> App | None:
    """Read the process that has this PID now as an app; None if there is none."""
    for entry in host.processes([pid]) or []:
        process = Process(pid, entry["started"], entry["name"])
        return _app(ProcessKey(pid, process.started), str(process), [entry])
    return None


def _app(key: AppKey, name: str, entries: list[Entry]) -> App:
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


def all_pids(host: Host) -> list[int]:
    """List every process that /proc shows, but for napictl's own."""
    return [pid for pid in procfs.pids(host) if pid != os.getpid()]


def scan_processes(
    host: Host, first: Iterable[int] = (), budget_s: float = math.inf
) -> tuple[list[App], list[Failure]]:
    """Read each process of the network namespace as an app, and list why others can't be read.

    Those in `first` are read wherever they run, and the rest until `budget_s` of CPU time is used.
    """
    apps: list[App] = []
    refusals = []
    here, named = set(filter(host.contains, all_pids(host))), set(first)
    give_up = time.thread_time() + budget_s
    for pid in [*sorted(named), *sorted(here - named)]:
        if pid in named or time.thread_time() < give_up:
            try:
                apps += filter(None, [read_process(host, pid)])
            except NoSupport:
                raise
            except Failure as error:
                refusals.append(error)
    return apps, refusals


def as_program(host: Host, app: App) -> App:
    """Rename a single process to what its siblings share: its unit, or else its own name."""
    [process] = app.processes
    unit = service_of(host, process.pid)
    return app._replace(key=UnitKey(unit) if unit else app.key, name=unit or process.name)


def key_of_pid(host: Host, pid: int) -> ProcessKey:
    """Return the key of the process that has this PID now. Raises Failure if there is none."""
    leader = status(host, pid, "Tgid")
    if (stat := procfs.stat(host, pid)) and leader == str(pid):
        if not stat.has_exited:
            return ProcessKey(pid, stat.started)
    elif leader is not None:
        raise Failure(f"{pid} is a thread of process {leader}", f"give --pid {leader}")
    elif app := read_process(host, pid):  # or raises, where /proc only hides it
        return ProcessKey(pid, app.processes[0].started)
    raise Failure(f"there is no process {pid}", "see 'ps -e', or name its unit with --unit")


def why_no_epoll(host: Host, app: App) -> Failure | None:
    """Return why an app has no epoll instance, with the next step; None if it has one."""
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
            "name its unit with --unit, or each of them with --pid; "
            f"'{napictl('enable')}' takes them in",
        )
    if "anon_inode:[io_uring]" in (
        to for p in app.processes for _, to in procfs.descriptors(host, p.pid)
    ):
        return Failure(
            f"{message}: it uses io_uring, which never suspends IRQs",
            "switch it to epoll, or use a deferX preset, which needs nothing of the program",
        )
    return Failure(message, ONLY_EPOLL)


def children_with_epolls(host: Host, app: App) -> list[int]:
    """List the children of an app's processes that have an epoll instance."""
    parents = {str(process.pid) for process in app.processes}
    children = [pid for pid in all_pids(host) if status(host, pid, "PPid") in parents]
    with suppress(Failure):
        return [entry["pid"] for entry in host.processes(children) or [] if entry["epolls"]]
    return []
