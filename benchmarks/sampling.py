"""What `doctor` and `app show` cost a running server: lost connections, and time for each packet.

Run as root: make bench-sampling. Everything happens in private namespaces, on veth.
"""

import itertools
import multiprocessing
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Event
from pathlib import Path

from benchmarks.figures import Table, spread
from napictl.host.live import LiveHost
from napictl.host.packets import MOST_FLOWS, PacketSampler
from tests.support.namespaces import private_namespaces
from tests.support.programs import SERVER, add_client_link, received, started
from tests.support.running import ROOT, eventually
from tests.support.servers import load, memcached, undisturbed
from tests.support.tunnels import inside

HAPROXY = """
global
    nbthread 1
    maxconn 1000
frontend front
    mode http
    timeout client 60s
    bind :80
    http-request return status 200
"""
CHECKS = """
import sys
from tests.support.running import napictl
known, program = 0, ("--json", "--pid", sys.argv[1])
for _ in range(int(sys.argv[2])):
    napictl("doctor", *program)
    known += any(epoll["napis"] for epoll in napictl("app", "show", *program).json["epolls"])
print(known)
"""
RUNS, KEPT, PATIENCE_S = 200, 200, 5
RESET = struct.pack("ii", 1, 0)
PAIRS, DATAGRAMS = 15, 20_000


def ask(connection: socket.socket) -> str:
    try:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        return "answered" if connection.recv(4096) else "closed"
    except OSError as error:
        return type(error).__name__


def churn(stop: Event, results: "SimpleQueue[Counter[str]]") -> None:
    """Replace the oldest connection as fast as possible; every other one ends with a reset.

    Told of a hang-up that was another socket's, HAProxy answers once more and then closes. So
    each connection asks when it is new, and twice before it ends.
    """
    kept: deque[tuple[socket.socket, str]] = deque()
    outcomes: Counter[str] = Counter()
    with inside("client"):
        while kept or not stop.is_set():
            if len(kept) == KEPT or (kept and stop.is_set()):
                oldest, outcome = kept.popleft()
                with oldest:
                    for _ in range(2):
                        outcome = ask(oldest) if outcome == "answered" else outcome
                    outcomes[outcome] += 1
                    if outcomes.total() % 2:
                        oldest.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET)
            else:
                new = socket.socket()
                new.settimeout(PATIENCE_S)
                new.connect_ex((SERVER, 80))
                kept.append((new, ask(new)))
    results.put(outcomes)


def count_losses() -> int:
    table = Table("bench-sampling: losses", f"Beside {RUNS} runs of each command", "Count")
    add_client_link(queues=4)
    with inside("client"):  # or the client runs out of ports
        Path("/proc/sys/net/ipv4/tcp_max_tw_buckets").write_text("0")
    # On one CPU, napictl is often preempted by the server, whatever it holds at that moment.
    cpus, fork = os.sched_getaffinity(0), multiprocessing.get_context("fork")
    os.sched_setaffinity(0, {min(cpus)})
    stop, results = fork.Event(), fork.SimpleQueue()
    client = fork.Process(target=churn, args=(stop, results))
    with tempfile.NamedTemporaryFile("w") as config:
        print(HAPROXY, file=config, flush=True)
        with started("haproxy", "-db", "-f", config.name, port=80) as haproxy:
            client.start()
            begun, command = time.monotonic(), [sys.executable, "-c", CHECKS, str(haproxy.pid)]
            try:
                known = int(subprocess.check_output([*command, str(RUNS)], cwd=ROOT))
            finally:
                stop.set()
                client.join()
    os.sched_setaffinity(0, cpus)
    assert client.exitcode == 0
    outcomes, seconds = results.get(), time.monotonic() - begun
    total = outcomes.total()
    lost = total - outcomes["answered"]
    table.add(f"Connections, at {total / seconds:,.0f} a second", f"{total:,}")
    table.add("Of those, lost", str(lost))
    table.add("Runs of `app show` that named NAPIs", str(known))
    table.publish()
    return lost


def compare(measure: Callable[[], float], prepare: Callable[[], object] = int) -> list[str]:
    """In alternating windows, as the machine's speed drifts."""
    without, within = [], []
    with LiveHost() as host:
        for _ in range(PAIRS):
            without.append(measure())
            with PacketSampler(host, seconds=60):
                prepare()
                within.append(measure())
    return [spread(each, ",.0f") for each in (without, within)]


def measure_cost() -> None:
    add_client_link()
    with inside("client"):
        sender = socket.socket(type=socket.SOCK_DGRAM)

    def flood() -> float:
        """On veth, the sender's CPU does the receiver's work too."""
        start = time.thread_time_ns()
        for address in itertools.repeat((SERVER, 9), DATAGRAMS):
            sender.sendto(b"x", address)
        return (time.thread_time_ns() - start) / DATAGRAMS

    def fill_map() -> None:
        for port in range(10, 10 + MOST_FLOWS):
            sender.sendto(b"x", (SERVER, port))

    def packet_rate() -> float:
        first, start = received(), time.monotonic()
        time.sleep(0.2)
        return (received() - first) / (time.monotonic() - start)

    table = Table("bench-sampling: cost", f"In {PAIRS} windows", "Without", "While sampling")
    with sender, socket.socket(type=socket.SOCK_DGRAM) as sink:
        sink.bind((SERVER, 9))
        table.add("CPU time to send and receive a datagram, ns", *compare(flood))
        table.add("The same, with the table of flows full", *compare(flood, fill_map))
    with memcached(None) as pid, load("memcached") as client:
        eventually(lambda: packet_rate() > 1000)
        with undisturbed(pid, client.pid, os.getpid()):
            table.add("Packets a second into a saturated memcached", *compare(packet_rate))
    table.publish()


def main() -> None:
    with private_namespaces():
        lost = count_losses()
    with private_namespaces():
        measure_cost()
    raise SystemExit(bool(lost))


if __name__ == "__main__":
    main()
