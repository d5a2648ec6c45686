"""A program's epoll instances. The daemon asks often, so nothing here looks at sockets."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from napictl.errors import Failure
from napictl.host.base import Host
from napictl.host.epoll import read_parameters
from napictl.host.kcmp import Descriptor, same_files
from napictl.host.live import LiveHost
from napictl.host.processes import Identity, Process, status
from napictl.host.units import unit_pids
from napictl.model import App, Epoll, Values


class Instance(NamedTuple):
    holders: tuple[Descriptor, ...]  # several after a fork or a dup; the oldest process's first
    values: Values


class Program(NamedTuple):
    key: str
    name: str
    processes: tuple[Identity, ...] = ()
    instances: tuple[Instance, ...] = ()


def read_app(host: Host, key: str) -> App:
    program = read_program(host, key)
    epolls = tuple(
        Epoll(first.pid, first.started, first.fd, values)
        for (first, *_), values in program.instances
    )
    return App(key, program.name, bool(program.processes), epolls)


def read_program(host: Host, key: str) -> Program:
    kind, _, rest = key.partition(":")
    live = isinstance(host, LiveHost)
    if kind == "unit":
        pids = [pid for pid in unit_pids(rest) if pid != os.getpid()] if live else []
        return Program(key, rest, *read_processes((pid, None) for pid in pids))
    pid, started = map(int, rest.split(":"))
    processes, instances = read_processes([(pid, started)] if live else [])
    return Program(key, str(processes[0]) if processes else f"PID {pid}", processes, instances)


def read_processes(
    wanted: Iterable[tuple[int, int | None]],
) -> tuple[tuple[Identity, ...], tuple[Instance, ...]]:
    """Of these PIDs and start times, those that run, and each of their instances once."""
    identities, values = [], {}
    for pid, started in wanted:
        with Process.open(pid, started) as process:
            if process is not None:
                identities.append(process.identity)
                for fd, parameters in read_parameters(process).items():
                    values[Descriptor(process.identity.started, pid, fd)] = parameters
    instances = (Instance(tuple(group), values[group[0]]) for group in same_files(values))
    return tuple(identities), tuple(instances)


def process_key(identity: Identity) -> str:
    return f"pid:{identity.pid}:{identity.started}"


def key_of_pid(pid: int) -> str:
    """The key of the process that has this PID now."""
    with Process.open(pid) as process:
        if process is not None:
            return process_key(process.identity)
    if (leader := status(pid, "Tgid")) not in (None, str(pid)):
        raise Failure(f"{pid} is a thread of process {leader}", f"give --pid {leader}")
    raise Failure(f"there is no process {pid}", "see 'ps -e', or name its unit with --unit")
