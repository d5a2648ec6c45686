"""Why a server can't have a queue for each worker, and what in its configuration would do it."""

from napictl.core.commands import Command, napictl, selector
from napictl.core.errors import Failure
from napictl.core.model import App
from napictl.server.servers import Server

SAFE_PRESET = "defer20"

# By the name of its process: the line for a listener each, and that for the number of workers.
_LINES = {
    "nginx": ("listen {port} reuseport;", "worker_processes {count};"),
    "haproxy": ("bind :{port} shards by-thread", "nbthread {count}"),
    "memcached": ("-t {count} -N {count}", "-t {count} -N {count}"),
    "gunicorn": ("--reuse-port --worker-class gthread", "--workers {count}"),
    "envoy": ("enable_reuse_port: true", "--concurrency {count}"),
}


class Misfit(Failure):
    """It lasts until the server or the NIC is set up otherwise."""


class Waiting(Failure):
    """It ends with the connections that are open."""


def deferring(app: App) -> Command:
    return napictl("enable", **selector(app.key), preset=SAFE_PRESET)


def deferral(app: App) -> str:
    return f"run '{deferring(app)}', which is safe for it as it is"


def has_listener_for_each(server: Server) -> bool:
    """Or would have, with more workers."""
    grouped = any(held.listener.inodes[1:] for held in server.listeners)
    return grouped or (server.name in _LINES and server.name != "memcached")


def _configure(server: Server, which: int, otherwise: str, **fields: int) -> str:
    if lines := _LINES.get(server.name or ""):
        line = lines[which].format(**fields)
        return f'put "{line}" in the configuration of {server.name}, and restart it'
    return otherwise.format(**fields)


def own_listeners(server: Server, port: int, count: int) -> str:
    otherwise = "give each of {count} workers a listener of its own, with SO_REUSEPORT"
    return _configure(server, 0, otherwise, port=port, count=count)


def worker_count(server: Server, count: int) -> str:
    return _configure(server, 1, "run it with {count} workers", count=count)


def misfit(server: Server, why: str, *fixes: str) -> Misfit:
    return Misfit(why, "; or ".join([*fixes, deferral(server.app)]))
