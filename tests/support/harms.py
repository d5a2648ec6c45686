"""Stock servers under load: those that IRQ suspension harms, and healthy ones to tell them from.

Each set-up is a context manager, to be entered in `private_namespaces()`. It makes v0, starts the
server and its load, and gives a `Running`. Nothing is tuned until `suspend()`. The load ends with
the block, or after `seconds`.
"""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.asker import PROTOCOLS
from tests.support.namespaces import sh
from tests.support.programs import CLIENT, IN_CLIENT, SERVER, add_client_link, started
from tests.support.running import eventually, napictl

TOOLS = ("haproxy", "memcached", "nginx", "ping", "redis-benchmark", "redis-server", "wrk")
SECONDS = 120

_PYTHON = (sys.executable, "-I", "-S")
_ASKER = (*_PYTHON, str(Path(__file__).with_name("asker.py")))
_TOILER = (*_PYTHON, str(Path(__file__).with_name("toiler.py")))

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
_ANSWER = "return 200 done;"
_PASS_ON = 'proxy_pass http://beyond; proxy_http_version 1.1; proxy_set_header Connection "";'

# Connections, seconds of pause, and seconds between pauses.
LOADS = {
    "idle": (1, 0.5),
    "trickle": (1, 0.02),
    "bursts": (32, 0.15, 0.1),
    "pair": (2,),
    "saturation": (64,),
}


class Latency(NamedTuple):
    """In seconds."""

    requests: int
    median: float
    p99: float
    worst: float


class Running(NamedTuple):
    name: str
    protocol: str
    pids: tuple[int, ...]  # the processes that hold epoll instances
    device: str = "v0"
    address: str = SERVER

    def suspend(self, preset="suspend20"):
        """Turns on both halves of suspension."""
        napictl("set", self.device, "--preset", preset)
        for pid in self.pids:
            napictl("app", "set", "--pid", pid, "--preset", preset)

    def latency(self, seconds=1, connections=1):
        """Of further clients in the peer's namespace, each asking as soon as it is answered."""
        times = sorted(json.loads(_output(*_ask(self, seconds, connections))))
        return Latency(len(times), times[len(times) // 2], times[len(times) * 99 // 100], times[-1])

    def worst_ping(self, seconds=1):
        """From the peer, in seconds. A ping that is unanswered at the end counts with its age."""
        count, interval = int(seconds * 50), 0.02
        ping = ("ping", "-n", f"-i{interval}", f"-c{count}", "-W1", self.address)
        report = _output(*IN_CLIENT, *ping, check=False)
        times = dict(re.findall(r"icmp_seq=(\d+) .*time=([\d.]+)", report))
        return max(
            float(times[str(n)]) / 1000 if str(n) in times else (count - n) * interval
            for n in range(1, count + 1)
        )


def _output(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.stdout and not (check and done.returncode), done.stderr
    return done.stdout


def _ask(running, seconds, *load):
    numbers = map(str, (seconds, *load))
    return *IN_CLIENT, *_ASKER, "ask", running.protocol, running.address, *numbers


@contextmanager
def _loaded(running, connections, *clients):
    """Gives `running` once the clients have that many connections to it."""
    with ExitStack() as stack:
        for client in clients:
            stack.enter_context(started(*client))
        listing = f"ss -Htn state established sport = {PROTOCOLS[running.protocol][0]}"
        eventually(lambda: len(sh(listing).splitlines()) >= connections)
        yield running


@contextmanager
def _configuration(text, **fields):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "server.conf")
        path.write_text(text.format(folder=folder, **fields))
        yield path


@contextmanager
def _memcached(*options):
    with started("memcached", "-u", "nobody", "-l", "0.0.0.0", *options, port=11211) as process:
        yield Running("memcached", "memcached", (process.pid,))


@contextmanager
def _nginx(workers, action, prefix=()):
    with (
        _configuration(_NGINX, workers=workers, action=action, upstream=CLIENT) as path,
        started(*prefix, "nginx", "-e", "stderr", "-c", path) as master,
    ):
        children = Path(f"/proc/{master.pid}/task/{master.pid}/children")
        eventually(lambda: len(children.read_text().split()) == workers)
        pids = tuple(map(int, children.read_text().split()))
        eventually(lambda: all("eventpoll" in sh(f"ls -l /proc/{pid}/fd") for pid in pids))
        yield Running("nginx", "http", pids)


@contextmanager
def timeout_zero(seconds=SECONDS, connections=1):
    """HAProxy with `busy-polling` waits with a timeout of 0, which neither polls nor resumes."""
    add_client_link()
    with (
        _configuration(_HAPROXY) as path,
        started("haproxy", "-db", "-f", path, port=80) as process,
    ):
        running = Running("haproxy", "http", (process.pid,))
        clients = [_ask(running, seconds, connections)] if connections else []
        with _loaded(running, connections, *clients):
            yield running


@contextmanager
def loopback_clients(seconds=SECONDS):
    """memcached always has a local request ready, so it never polls for the remote client's."""
    add_client_link()
    local = (*_ASKER, "flood", "memcached", "127.0.0.1", str(seconds))
    with (
        _memcached("-t1") as running,
        _loaded(running, 3, _ask(running, seconds, 1, 0.1), local, local),
    ):
        yield running


@contextmanager
def several_queues(seconds=SECONDS):
    """Redis has one epoll instance for four queues, and leaves each suspended as it moves on."""
    add_client_link(queues=4)
    server = ("redis-server", "--save", "", "--protected-mode", "no", "--bind", SERVER)
    load = ("redis-benchmark", "-h", SERVER, "-c", "16", "-t", "get", "-n", "1000000000", "-q")
    with started(*server, port=6379) as process:
        running = Running("redis-server", "redis", (process.pid,))
        with _loaded(running, 16, (*IN_CLIENT, "timeout", str(seconds), *load)):
            yield running


@contextmanager
def proxy(seconds=SECONDS):
    """nginx's four workers get their upstream's replies on any of four queues."""
    add_client_link(queues=4)
    load = (*IN_CLIENT, "wrk", "-t1", "-c16", f"-d{seconds}s", f"http://{SERVER}/")
    with (
        _nginx(1, _ANSWER, IN_CLIENT),
        _nginx(4, _PASS_ON) as running,
        _loaded(running, 16, load),
    ):
        yield running


HARMS = {harm.__name__: harm for harm in (timeout_zero, loopback_clients, several_queues, proxy)}

# The number of queues, and how to start it.
HEALTHY = {
    "memcached": (1, lambda: _memcached("-t1")),
    "memcached-by-napi": (4, lambda: _memcached("-t4", "-N4")),
    "nginx": (1, lambda: _nginx(1, _ANSWER)),
}


@contextmanager
def healthy(server, load, seconds=SECONDS):
    """One of `HEALTHY` under one of `LOADS`."""
    queues, start = HEALTHY[server]
    add_client_link(queues)
    with (
        start() as running,
        _loaded(running, LOADS[load][0], _ask(running, seconds, *LOADS[load])),
    ):
        yield running


@contextmanager
def neighbour(server, load, seconds=SECONDS):
    """As `healthy`, inside another set-up, on a one-queue veth v2. Their ports must differ."""
    address = "10.9.1.1"
    sh("ip link add v2 numrxqueues 1 numtxqueues 1 type veth peer name v3 netns client")
    sh("ethtool -K v2 gro on")
    sh(f"{' '.join(IN_CLIENT)} ethtool -K v3 tso off")
    for ip, name, own in (("ip", "v2", address), ("ip -n client", "v3", "10.9.1.2")):
        sh(f"{ip} address add {own}/24 dev {name}")
        sh(f"{ip} link set {name} up")
    with HEALTHY[server][1]() as elsewhere:
        running = elsewhere._replace(device="v2", address=address)
        with _loaded(running, LOADS[load][0], _ask(running, seconds, *LOADS[load])):
            yield running


@contextmanager
def toiling(load, cost=0, background=None, seconds=SECONDS):
    """A healthy server that spends `cost` seconds of CPU on each request.

    With a `background` of "user" or "system", another thread spends such time without pause.
    """
    add_client_link()
    with started(*_TOILER, str(cost), *filter(None, [background]), port=80) as process:
        running = Running("toiler", "http", (process.pid,))
        with _loaded(running, LOADS[load][0], _ask(running, seconds, *LOADS[load])):
            yield running
