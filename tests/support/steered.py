"""Stock servers with several workers, and the NAPIs that feed each, by its sockets' own word."""

import ctypes
import fcntl
import glob
import os
import re
import signal
import socket
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.namespaces import sh
from tests.support.programs import started
from tests.support.running import eventually

PYTHON = (sys.executable, "-I", "-S")
ASKER = str(Path(__file__).with_name("asker.py"))

NGINX = """
pid {folder}/pid; error_log stderr crit; worker_processes {workers};
events {{ worker_connections 1024; }}
http {{
    access_log off; keepalive_requests 1000000000;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 80 {option}; listen [::]:80 {option}; listen 81 {option};
        listen 127.0.0.1:8080; return 200 done;
    }}
}}
"""
_HAPROXY = """
global
    nbthread {workers}
    maxconn 1000
    {more}
frontend test
    mode http
    timeout client 1h
    bind :80 {option}
    bind :::80 v6only {option}
    bind :81 {option}
    http-request return status 200 content-type text/plain string done
"""
_SO_INCOMING_NAPI_ID, _PIDFD_GETFD = 56, 438
_libc = ctypes.CDLL(None, use_errno=True)


class Server:
    def __init__(self, pid, protocol="http", configuration=None):
        self.pid, self.protocol, self._configuration = pid, protocol, configuration
        self.named = ("--pid", pid)

    def pids(self):
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
        return [self.pid, *map(int, children.split())]

    def _entries(self, folder):
        # A worker may exit meanwhile. glob skips it then, where Path.glob raises.
        return [Path(path) for pid in self.pids() for path in glob.glob(f"/proc/{pid}/{folder}/*")]

    def epolls(self):
        """The text of each one's fdinfo, by its PID and descriptor."""
        found = {}
        for path in self._entries("fd"):
            with suppress(OSError):
                if os.readlink(path) == "anon_inode:[eventpoll]":
                    info = path.parent.with_name("fdinfo") / path.name
                    found[int(path.parts[2]), int(path.name)] = info.read_text()
        return found

    def feeds(self):
        """The NAPIs of each instance's connections, which must be staying open meanwhile."""
        found = {}
        for (pid, epoll), info in self.epolls().items():
            for fd in map(int, re.findall(r"tfd: *(\d+)", info)):
                with suppress(OSError), _copy(pid, fd) as sock:
                    if sock.family != socket.AF_UNIX and sock.getpeername():
                        napi = sock.getsockopt(socket.SOL_SOCKET, _SO_INCOMING_NAPI_ID)
                        found.setdefault((pid, epoll), set()).add(napi)
        return found

    def preferring(self):
        """For each instance, whether it prefers busy polling."""
        found = {}
        for pid, fd in self.epolls():
            with suppress(OSError), open(_getfd(pid, fd), "rb") as epoll:
                found[pid, fd] = bool(fcntl.ioctl(epoll, 0x80088A02, bytes(8))[6])
        return found

    def masks(self):
        """Each thread's CPUs."""
        found = {}
        for thread in (int(task.name) for task in self._entries("task")):
            with suppress(ProcessLookupError):
                found[thread] = os.sched_getaffinity(thread)
        return found

    def reload(self, workers, await_old=True):
        """nginx's, with this many workers."""
        text, old = self._configuration.read_text(), set(self.epolls())
        self._configuration.write_text(re.sub(r"processes \d+", f"processes {workers}", text))
        os.kill(self.pid, signal.SIGHUP)
        eventually(lambda: len(self.epolls().keys() - old) == workers)
        eventually(lambda: not (await_old and old & self.epolls().keys()))


def _getfd(pid, fd):
    with open(os.pidfd_open(pid), "rb", buffering=0) as handle:
        if (copy := _libc.syscall(_PIDFD_GETFD, handle.fileno(), fd, 0)) < 0:
            raise OSError(ctypes.get_errno(), "pidfd_getfd")
    return copy


@contextmanager
def _copy(pid, fd):
    copy = _getfd(pid, fd)
    try:
        sock = socket.socket(fileno=copy)
        try:
            yield sock
        finally:
            sock.detach()
    finally:
        os.close(copy)


@contextmanager
def _ready(command, epolls, port=80, **known):
    with started(*command, port=port) as process:
        server = Server(process.pid, **known)
        eventually(lambda: sum("tfd" in info for info in server.epolls().values()) >= epolls)
        yield server


@contextmanager
def _written(text, **fields):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "server.conf")).write_text(text.format(folder=folder, **fields))
        yield path


@contextmanager
def nginx(workers=4, option="reuseport", prefix=()):
    with _written(NGINX, workers=workers, option=option) as path:
        command = (*prefix, "nginx", "-e", "stderr", "-g", "daemon off;", "-c", path)
        with _ready(command, workers, None, configuration=path) as server:
            yield server


@contextmanager
def haproxy(workers=4, option="shards by-thread", more=""):
    with (
        _written(_HAPROXY, workers=workers, option=option, more=more) as path,
        _ready(("haproxy", "-db", "-q", "-f", path), workers) as server,
    ):
        yield server


def memcached(workers=4, option="-N{}"):
    options = filter(None, (f"-t{workers}", option.format(workers)))
    return _ready(("memcached", "-u", "nobody", *options), workers + 1, 11211, protocol="memcached")


def redis():
    command = ("redis-server", "--save", "", "--protected-mode", "no")
    return _ready(command, 1, 6379, protocol="redis")


def forking(workers=4, *oddity):
    script = Path(__file__).with_name("forking_server.py")
    return _ready((*PYTHON, script, str(workers), *oddity), workers)


def asking(protocol, address, connections, pause=0.02, seconds=240):
    """The command of clients that keep their connections."""
    return *PYTHON, ASKER, "ask", protocol, address, *map(str, (seconds, connections, pause))


def connections():
    """Those that a server in this namespace has accepted."""
    listed = sh("ss -Htne state established").splitlines()
    served = (line for line in listed if re.search(r":(80|81|6379|11211)$", line.split()[2]))
    return sum(" ino:0 " not in line for line in served)


def has_one_napi_each(server, workers):
    feeds = list(server.feeds().values())
    return [len(napis) for napis in feeds] == [1] * workers == [1] * len(set().union(*feeds))
