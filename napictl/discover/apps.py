"""A program's epoll instances. The daemon asks often, so nothing here looks at sockets."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from napictl.cpuset import format_list
from napictl.errors import Failure, suggest
from napictl.host.base import Host
from napictl.host.epoll import read_parameters
from napictl.host.kcmp import Descriptor, same_files
from napictl.host.live import LiveHost
from napictl.host.processes import Identity, Process, all_pids, identify, status
from napictl.host.units import running_units, unit_pids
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
    return App(key, program.name, bool(program.processes), tuple(map(_epoll, program.instances)))


def _epoll(instance: Instance) -> Epoll:
    first, *aliases = ((holder.pid, holder.started, holder.fd) for holder in instance.holders)
    return Epoll(*first, instance.values, tuple(aliases))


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


def why_no_instance(program: Program) -> Failure | None:
    if program.instances:
        return None
    if not program.processes:
        hint = suggest(program.name, running_units(), "start it, or see 'systemctl status'")
        return Failure(f"{program.name} is not running", hint)
    message = f"{program.name} has no epoll instance"
    if workers := _children_with_instances(program):
        return Failure(
            f"{message}, but its children have: PID {format_list(workers)}",
            "name its unit with --unit, or each of them with --pid",
        )
    if any(_uses_io_uring(identity) for identity in program.processes):
        return Failure(
            f"{message}: it uses io_uring, which never suspends IRQs",
            "switch it to epoll, or use a deferX preset, which needs nothing of the program",
        )
    return Failure(message, "only epoll can suspend IRQs; io_uring, poll and select cannot")


def _children_with_instances(program: Program) -> set[int]:
    parents = {identity.pid for identity in program.processes}
    children = [c for pid in all_pids() if (c := identify(pid)) and c.parent in parents]
    with suppress(Failure):
        _, instances = read_processes((child.pid, child.started) for child in children)
        return {holder.pid for instance in instances for holder in instance.holders}
    return set()


def _uses_io_uring(identity: Identity) -> bool:
    with Process.open(identity.pid, identity.started) as process:
        return bool(process and process.descriptors("anon_inode:[io_uring]"))
