"""A MemoryHost with servers that listen, for the placement of workers on NICs that we lack."""

import os
import socket

from napictl.core.cpuset import format_list
from napictl.core.sockets import Listener
from tests.support.memory import MemoryHost

with socket.socket(socket.AF_UNIX) as _any:
    _SOCKFS = os.minor(os.fstat(_any.fileno()).st_dev)


class ServerHost(MemoryHost):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._listeners, self._steering, self.early = {}, {}, []
        self._pids, self._units = iter(range(5000, 6000)), {}

    def put(self, path, text):
        self._files[path] = f"{text}\n"
        self._imply_folders(path)

    def serve(self, unit, workers, port=80, name="nginx", cpus=range(8)):
        """In place of the unit's processes, workers with a listener each. Returns their PIDs."""
        pids = self._units[unit] = [next(self._pids) for _ in range(workers)]
        inodes = tuple(port * 100 + n for n in range(workers))
        self._listeners[port] = Listener("tcp", bytes(4), port, None, False, inodes)
        self.put(f"/sys/fs/cgroup/system.slice/{unit}/cgroup.procs", "\n".join(map(str, pids)))
        for pid, inode in zip(pids, inodes, strict=True):
            epoll = self._processes[0]["epolls"][0].keys() - {"fd", "file"}
            epolls = [{"fd": 3, "file": pid, **dict.fromkeys(epoll, 0)}]
            self._processes.append({"pid": pid, "started": pid, "name": name, "epolls": epolls})
            self._symlinks[f"/proc/{pid}/fd/4"] = f"socket:[{inode}]"
            self._imply_folders(f"/proc/{pid}/fd/4")
            self.put(f"/proc/{pid}/fdinfo/3", f"tfd: 4 ino:{inode:x} sdev:{_SOCKFS:x}")
            self.put(f"/proc/{pid}/cgroup", f"0::/system.slice/{unit}")
            self.set_affinity(pid, cpus)
        return pids

    def workers(self, unit):
        """For each: the queue that is steered to it, its CPUs, and whether it polls."""
        queues = {n["id"]: q for nic in self.nics.values() for q, n in enumerate(nic.napis)}
        steered = {i: n for own in self._steering.values() for i, n in own.items()}
        return [
            (
                queues.get(steered.get(self._inode(process["pid"]))),
                self.read(f"/proc/{process['pid']}/status").split()[1],
                bool(process["epolls"][0]["prefer-busy-poll"]),
            )
            for process in self.processes(self._units[unit])
        ]

    def _inode(self, pid):
        return int(self.readlink(f"/proc/{pid}/fd/4")[8:-1])

    def values(self):
        return super().values() | {unit: self.workers(unit) for unit in self._units}

    def listeners(self):
        return list(self._listeners.values())

    def steering(self, listener):
        return self._steering.get(listener.port)

    def early_connections(self, listener):
        return self.early if self.steering(listener) else []

    def set_steering(self, holder, napis):
        listener = self._listeners[self._inode(holder.pid) // 100]
        self._steering.pop(listener.port, None)
        if napis:
            self._steering[listener.port] = dict(zip(listener.inodes, napis, strict=False))

    def set_affinity(self, thread, cpus):
        super().set_affinity(thread, cpus)
        self.put(f"/proc/{thread}/task/{thread}/status", f"Cpus_allowed_list:\t{format_list(cpus)}")

    def set_epoll(self, pid, started, fd, numbers):
        [epoll] = (each for each in self.processes([pid])[0]["epolls"] if each["fd"] == fd)
        epoll |= numbers
