"""Stock servers under load: those that IRQ suspension harms, and healthy ones to tell them from.

Each set-up is a context manager, to be entered in `private_namespaces()`. It makes v0, starts the
server and its load, and gives a `Running`. Nothing is tuned until `suspend()`. The load ends with
the block, or after `seconds`. With `light`, remote clients send ten requests a second. In a guest,
a `link` stands for a NIC in place of v0.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.asker import PROTOCOLS
from tests.support.namespaces import sh
from tests.support.programs import CLIENT, IN_CLIENT, SERVER, add_client_link, received, started
from tests.support.running import eventually, napictl

TOOLS = ("haproxy", "memcached", "nginx", "ping", "redis-benchmark", "redis-server", "wrk")
SECONDS = 120

_PYTHON = (sys.executable, "-I", "-S")
_ASKER = str(Path(__file__).with_name("asker.py"))
_TOILER = str(Path(__file__).with_name("toiler.py"))

_HAPROXY = """
global
    nbthread 1
    maxconn 1000
    busy-polling
frontend test
    mode http
    timeout client 1h
    bind :80
    http-request return status 200 content-type text/plain string done
"""
_NGINX = """
daemon off; pid {folder}/pid; error_log stderr; worker_processes {workers};
events {{ worker_connections 1024; }}
http {{
    access_log off; keepalive_requests 1000000000;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    upstream beyond {{ server {upstream}; keepalive 64; keepalive_requests 1000000000; }}
    server {{ listen 80 reuseport; location / {{ {action} }} }}
}}
"""
_SLEEPERS = """
import sys, threading, time
threading.stack_size(1 << 16)
for _ in range(int(sys.argv[1])):
    threading.Thread(target=time.sleep, args=[int(sys.argv[2])]).start()
time.sleep(int(sys.argv[2]))
"""
_ANSWER = "return 200 done;"
_PASS_ON = 'proxy_pass http://beyond; proxy_http_version 1.1; proxy_set_header Connection "";'

# Connections, seconds of pause, and seconds between pauses.
LOADS = {
    "idle": (1, 0.5),
    "light": (1, 0.1),
    "trickle": (1, 0.02),
    "bursts": (32, 0.15, 0.1),
    "single": (1,),
    "pair": (2,),
    "saturation": (64,),
    "everywhere": (900, 0.1, 0.001),
}


class Latency(NamedTuple):
    """In seconds."""

    requests: int
    median: float
    p99: float
    worst: float


class Veth(NamedTuple):
    """The way to the clients, who are in the namespace `client`."""

    device: str = "v0"
    address: str = SERVER
    peer: str = CLIENT

    def prepare(self, queues):
        add_client_link(queues)

    def script(self, path, *arguments):
        return *_PYTHON, path, *map(str, arguments)

    def start(self, *command):
        return started(*IN_CLIENT, *command)

    def output(self, *command, check=True):
        done = subprocess.run((*IN_CLIENT, *command), capture_output=True, text=True, timeout=600)
        assert done.stdout and not (check and done.returncode), done.stderr
        return done.stdout

    def upstream(self):
        """An HTTP server at the peer's address."""
        return _nginx(1, _ANSWER, self, IN_CLIENT)


VETH = Veth()


class Running(NamedTuple):
    name: str
    protocol: str
    pids: tuple[int, ...]  # the processes that hold epoll instances
    link: Veth = VETH

    def suspend(self, preset="suspend20", *options):
        """Turns on both halves of suspension. The options are for the device."""
        napictl("set", self.link.device, "--preset", preset, *options)
        for pid in self.pids:
            napictl("app", "set", "--pid", pid, "--preset", preset)

    def asking(self, mode, *numbers):
        """The command of a remote client: see asker.py."""
        return self.link.script(_ASKER, mode, self.protocol, self.link.address, *numbers)

    def ask(self, mode, *numbers):
        return json.loads(self.link.output(*self.asking(mode, *numbers)))

    def latency(self, seconds=1, connections=1):
        """Of further clients in the peer's namespace, each asking as soon as it is answered."""
        times = sorted(self.ask("ask", seconds, connections))
        return Latency(len(times), times[len(times) // 2], times[len(times) * 99 // 100], times[-1])

    def worst_ping(self, seconds=1):
        """From the peer, in seconds. A ping that is unanswered at the end counts with its age."""
        count, interval = int(seconds * 50), 0.02
        ping = ("ping", "-n", f"-i{interval}", f"-c{count}", "-W1", self.link.address)
        report = self.link.output(*ping, check=False)
        times = dict(re.findall(r"icmp_seq=(\d+) .*time=([\d.]+)", report))
        return max(
            float(times[str(n)]) / 1000 if str(n) in times else (count - n) * interval
            for n in range(1, count + 1)
        )


@contextmanager
def _loaded(running, connections, *clients):
    """Gives `running` once these remote clients have that many connections to it."""
    with ExitStack() as stack:
        for client in clients:
            stack.enter_context(running.link.start(*client))
        listing = f"ss -Htn state established sport = {PROTOCOLS[running.protocol][0]}"
        eventually(lambda: len(sh(listing).splitlines()) >= connections)
        yield running


@contextmanager
def _lightly_loaded(running, seconds):
    """Each request comes on a new connection, and so on any queue."""
    before = received()
    with running.link.start(*running.asking("visit", seconds, 0.1)):
        eventually(lambda: received() > before + 10)
        yield running


def _asked(running, seconds, load):
    return _loaded(running, LOADS[load][0], running.asking("ask", seconds, *LOADS[load]))


@contextmanager
def _configuration(text, **fields):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "server.conf")
        path.write_text(text.format(folder=folder, **fields))
        yield path


@contextmanager
def _memcached(link, *options):
    with started("memcached", "-u", "nobody", "-l", "0.0.0.0", *options, port=11211) as process:
        yield Running("memcached", "memcached", (process.pid,), link)


@contextmanager
def _nginx(workers, action, link, prefix=()):
    with (
        _configuration(_NGINX, workers=workers, action=action, upstream=link.peer) as path,
        started(*prefix, "nginx", "-e", "stderr", "-c", path) as master,
    ):
        children = Path(f"/proc/{master.pid}/task/{master.pid}/children")
        eventually(lambda: len(children.read_text().split()) == workers)
        pids = tuple(map(int, children.read_text().split()))
        eventually(lambda: all("eventpoll" in sh(f"ls -l /proc/{pid}/fd") for pid in pids))
        yield Running("nginx", "http", pids, link)


@contextmanager
def timeout_zero(seconds=SECONDS, light=False, link=VETH):
    """HAProxy with `busy-polling` waits with a timeout of 0, which neither polls nor resumes."""
    link.prepare(1)
    with (
        _configuration(_HAPROXY) as path,
        started("haproxy", "-db", "-f", path, port=80) as process,
    ):
        running = Running("haproxy", "http", (process.pid,), link)
        with _lightly_loaded(running, seconds) if light else _asked(running, seconds, "single"):
            yield running


@contextmanager
def loopback_clients(seconds=SECONDS, light=True, link=VETH):
    """memcached always has a local request ready, so it never polls for the remote clients'."""
    link.prepare(1)
    local = (*_PYTHON, _ASKER, "flood", "memcached", "127.0.0.1", str(seconds))
    with (
        _memcached(link, "-t1") as running,
        _asked(running, seconds, "light" if light else "saturation"),
        started(*local),
        started(*local),
    ):
        eventually(lambda: len(sh("ss -Htn dst 127.0.0.1 sport = 11211").splitlines()) == 2)
        yield running


@contextmanager
def several_queues(seconds=SECONDS, light=False, link=VETH):
    """Redis has one epoll instance for four queues, and leaves each suspended as it moves on."""
    link.prepare(4)
    server = ("redis-server", "--save", "", "--protected-mode", "no", "--bind", link.address)
    load = ("redis-benchmark", "-h", link.address, "-c", "16", "-t", "get", "-n", "1000000000")
    with started(*server, port=6379) as process:
        running = Running("redis-server", "redis", (process.pid,), link)
        saturated = _loaded(running, 16, ("timeout", str(seconds), *load, "-q"))
        with _lightly_loaded(running, seconds) if light else saturated:
            yield running


@contextmanager
def proxy(seconds=SECONDS, light=False, link=VETH):
    """nginx's four workers get their upstream's replies on any of four queues."""
    link.prepare(4)
    load = ("wrk", "-t1", "-c16", f"-d{seconds}s", f"http://{link.address}/")
    with (
        link.upstream(),
        _nginx(4, _PASS_ON, link) as running,
        _lightly_loaded(running, seconds) if light else _loaded(running, 16, load),
    ):
        yield running


HARMS = {harm.__name__: harm for harm in (timeout_zero, loopback_clients, several_queues, proxy)}

# The number of queues, and how to start it.
HEALTHY = {
    "memcached": (1, lambda link: _memcached(link, "-t1")),
    "memcached-by-napi": (4, lambda link: _memcached(link, "-t4", "-N4")),
    "memcached-64": (64, lambda link: _memcached(link, "-t64", "-N64", "-c4096")),
    "nginx": (1, lambda link: _nginx(1, _ANSWER, link)),
}


@contextmanager
def healthy(server, load, seconds=SECONDS, link=VETH):
    """One of `HEALTHY` under one of `LOADS`."""
    queues, start = HEALTHY[server]
    link.prepare(queues)
    with start(link) as running, _asked(running, seconds, load):
        yield running


@contextmanager
def neighbour(server, load, seconds=SECONDS):
    """As `healthy`, inside another set-up, on a one-queue veth v2. Their ports must differ."""
    link = Veth("v2", "10.9.1.1", "10.9.1.2")
    sh("ip link add v2 numrxqueues 1 numtxqueues 1 type veth peer name v3 netns client")
    sh("ethtool -K v2 gro on")
    sh(f"{' '.join(IN_CLIENT)} ethtool -K v3 tso off")
    for ip, name, own in (("ip", "v2", link.address), ("ip -n client", "v3", link.peer)):
        sh(f"{ip} address add {own}/24 dev {name}")
        sh(f"{ip} link set {name} up")
    with HEALTHY[server][1](link) as running, _asked(running, seconds, load):
        yield running


@contextmanager
def toiling(load, cost=0, background=None, seconds=SECONDS):
    """A server that spends `cost` seconds of CPU on each request.

    With a `background` of "user" or "system", another thread spends such time without pause.
    """
    add_client_link()
    with started(*VETH.script(_TOILER, cost, *filter(None, [background])), port=80) as process:
        running = Running("toiler", "http", (process.pid,))
        with _asked(running, seconds, load):
            yield running


@contextmanager
def crowd(timers=0, busy=False, seconds=SECONDS):
    """A process with so many sleeping threads and, if `busy`, a busy process on each CPU."""
    spin = ("timeout", str(seconds), "sh", "-c", "while :; do :; done")
    with ExitStack() as stack:
        sleepers = stack.enter_context(
            started(*_PYTHON, "-c", _SLEEPERS, str(timers), str(seconds))
        )
        eventually(lambda: len(os.listdir(f"/proc/{sleepers.pid}/task")) > timers)
        for cpu in os.sched_getaffinity(0) if busy else ():
            stack.enter_context(started("taskset", "-c", str(cpu), *spin))
        yield sleepers.pid
