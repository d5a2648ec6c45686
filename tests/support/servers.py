"""Debian's memcached and nginx, unmodified, with one worker and a load that saturates it."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.programs import IN_CLIENT, SERVER, started
from tests.support.running import eventually

_NGINX = """
daemon off; pid {0}/pid; error_log stderr; worker_processes 1;
events {{ worker_connections 1024; }}
http {{
    access_log /dev/null; keepalive_requests 1000000000;
    client_body_temp_path {0}; proxy_temp_path {0}; fastcgi_temp_path {0};
    uwsgi_temp_path {0}; scgi_temp_path {0};
    server {{ listen 80; root /usr/share/nginx/html; }}
}}
"""
LOADS = {
    "memcached": ("memcaslap", "-s", f"{SERVER}:11211", "-T", "1", "-c", "64", "-t", "300s"),
    "nginx": ("wrk", "-t1", "-c64", "-d300s", f"http://{SERVER}/"),
}
TOOLS = ("memcached", "memcaslap", "nginx", "wrk")


def _on_cpu(index):
    return "taskset", "-c", str(sorted(os.sched_getaffinity(0))[index])


@contextmanager
def memcached(_folder, *options):
    """Gives the PID of the process with the epoll instances."""
    command = ("memcached", "-u", "nobody", "-t", "1", "-c", "16000", "-l", SERVER, *options)
    with started(*_on_cpu(0), *command, port=11211) as process:
        yield process.pid


@contextmanager
def nginx(folder):
    (folder / "nginx.conf").write_text(_NGINX.format(folder))
    command = ("nginx", "-e", "stderr", "-c", folder / "nginx.conf")
    with started(*_on_cpu(0), *command, port=80) as master:
        yield int(eventually(Path(f"/proc/{master.pid}/task/{master.pid}/children").read_text))


SERVERS = {"memcached": memcached, "nginx": nginx}


def load(server):
    return started(*IN_CLIENT, *_on_cpu(-1), *LOADS[server])


@contextmanager
def undisturbed(*pids):
    """Real-time priority: if other work holds up server or load, there is no saturation."""
    threads = [int(thread) for pid in pids for thread in os.listdir(f"/proc/{pid}/task")]
    try:
        with suppress(PermissionError):  # a cgroup may have no real-time budget
            for thread in threads:
                os.sched_setscheduler(thread, os.SCHED_RR, os.sched_param(1))
        yield
    finally:
        for thread in threads:
            os.sched_setscheduler(thread, os.SCHED_OTHER, os.sched_param(0))
