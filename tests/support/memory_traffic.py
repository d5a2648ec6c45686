"""A ServerHost whose servers have clients, and on which time passes for `enable` and the daemon.

It is a model: each loaded NIC receives a packet a millisecond, and a server that suspends polls
all of them, unless it is made to starve its queue: then its events keep restarting the timer.
"""

import json
import time
from collections import Counter
from contextlib import nullcontext
from socket import IPPROTO_TCP
from types import SimpleNamespace

from napictl.core.polls import Polls, Task
from napictl.core.sockets import LOOPBACK, NO_NAPI, Flow, Socket
from napictl.host.base import News
from napictl.host.procfs import socket_file_system
from tests.support.memory_server import ServerHost
from tests.support.running import napictl

HERE, CLIENT = bytes([10, 0, 0, 1]), bytes([10, 0, 0, 2])
_MS = 1_000_000


class TrafficHost(ServerHost):
    """`costs` counts what would disturb a real server: "samples", and "listings" of its sockets."""

    def __init__(self):
        super().__init__(queues=4, most=4)
        self.costs, self.starving, self._connections = Counter(), set(), []
        self.untraceable = None  # the Failure, if polls can't be measured
        self._received = self._polled = self._counted_ms = 0
        self.put("/proc/self/status", "CapEff:\t000001ffffffffff")
        self.put("/proc/uptime", "100000 0")

    def load(self, unit, clients=8, upstream=0, loopback=0, without_napi=0):
        """Give each of a unit's workers so many active connections of each kind, through eth0."""
        counts = {
            "client": clients,
            "upstream": upstream,
            LOOPBACK: loopback,
            NO_NAPI: without_napi,
        }
        for pid in self._units[unit]:
            for way, number in ((way, n) for way, count in counts.items() for n in range(count)):
                inode = 10**6 + len(self._connections)
                port = 40000 + inode % 10**4 if way == "upstream" else self._inode(pid) // 100
                held = Socket(IPPROTO_TCP, inode, (HERE, port), (CLIENT, inode % 10**4))
                self._connections.append((pid, way, number, held))
                line = f"tfd: 9 ino:{inode:x} sdev:{socket_file_system():x}"
                self._files[f"/proc/{pid}/fdinfo/3"] += f"{line}\n"

    def sockets(self, connected):
        if connected:
            return [held for *_, held in self._connections]
        listening = ((each, inode) for each in self.listeners() for inode in each.inodes)
        return [Socket(IPPROTO_TCP, i, (e.address, e.port), (bytes(4), 0)) for e, i in listening]

    def sample_packets(self, seconds):
        """A client's connection comes on its worker's queue once that is steered, else on any."""
        self.costs["samples"] += 1
        napis = [napi["id"] for napi in self._live(self.nics["eth0"])]
        steered = {inode: napi for own in self._steering.values() for inode, napi in own.items()}
        flows = []
        for pid, way, number, held in self._connections:
            napi = way if way in (LOOPBACK, NO_NAPI) else napis[number % len(napis)]
            napi = steered.get(self._inode(pid), napi) if way == "client" else napi
            flows.append(Flow(IPPROTO_TCP, held.local, held.remote, napi, packets=100))
        return nullcontext(SimpleNamespace(flows=lambda: time.sleep(seconds) or flows))

    def _suspending(self):
        """The PIDs that suspend eth0's IRQs."""
        if not any(napi["irq-suspend-timeout"] for napi in self.nics["eth0"].napis):
            return set()
        return {each["pid"] for each in self._processes if each["epolls"][0]["prefer-busy-poll"]}

    def _starving(self):
        return self._suspending() & {pid for unit in self.starving for pid in self._units[unit]}

    def meter_polls(self, napis, counts_timers=False):
        """The first NAPI gets the traffic."""
        if self.untraceable:
            raise self.untraceable
        last = polled = time.monotonic_ns()

        def read():
            nonlocal last, polled
            elapsed, last = time.monotonic_ns() - last, time.monotonic_ns()
            packets = elapsed // _MS * bool(self._connections)
            busy = packets * bool(self._suspending())
            first = Polls(packets, busy, busy, longest_ns=max(last - elapsed - polled, 1000))
            if pid := min(self._starving(), default=None):
                first = Polls(ongoing_ns=last - polled, is_held=True, suspender=Task(pid, pid))
            else:
                polled = last
            return {napi.id: first if napi == napis[0] else Polls() for napi in napis}

        def read_some(ids=None):
            return {} if ids == set() else read()

        def late():
            return {napis[0].id} if self._starving() else set()

        return nullcontext(SimpleNamespace(read=read_some, late=late))

    def read(self, path):
        now, suspending, starving = time.monotonic_ns(), self._suspending(), self._starving()
        elapsed, self._counted_ms = now // _MS - self._counted_ms, now // _MS
        if self._connections and not starving:
            self._received += elapsed
            self._polled += elapsed * bool(suspending)
        self.costs["listings"] += "/fdinfo/" in path
        match path.split("/")[2:]:
            case ["net", "dev"]:
                return f"eth0: 0 {self._received}\neth1: 0 0\n"
            case ["net", "netstat"]:
                return f"TcpExt: BusyPollRxPackets\nTcpExt: {self._polled}\n"
            case [pid, *_, "stat"] if self._is_worker(pid):  # always running, on CPU 0
                return f"{pid} (worker) R {'0 ' * 10}{now // (10 * _MS)} {'0 ' * 7}{pid}{' 0' * 19}"
        return super().read(path)

    def _is_worker(self, pid):
        return any(pid == str(own) for pids in self._units.values() for own in pids)

    def events(self):
        return nullcontext(self._events)

    def run_daemon(self, seconds, script=(), *options):
        """Run `napictl daemon` for so long. `script` maps seconds to what happens then.

        An action may return News. Returns the log. Needs a Clock.
        """
        began, todo = time.monotonic(), sorted(dict(script).items())

        def wait(timeout_s):
            due = began + (todo[0][0] if todo else seconds)
            if timeout_s <= 0 or time.monotonic() + timeout_s < due:
                time.sleep(max(timeout_s, 0) + 1e-6)
                return News()
            time.sleep(max(due - time.monotonic(), 0))
            news = todo.pop(0)[1]() if todo else News(stop=True)
            return news if isinstance(news, News) else News()

        self._events = SimpleNamespace(wait=wait, watch_processes=lambda pids: None)
        printed = napictl("daemon", "--json", *options).out.splitlines()
        return [json.loads(line) for line in printed]
