"""The servers that napictl knows by name, one row for each. Any other gets general advice."""

from collections.abc import Iterable
from typing import NamedTuple


class ServerType(NamedTuple):
    """How to recognise a server, and what to put in its configuration. None where unknown."""

    process: str  # the name of its worker processes, as in /proc/PID/comm
    # The line that gives each worker its own connections. It may hold {port} and {count}.
    listener_line: str | None = None
    spread_step: str | None = None  # the same in words, for when no port is at hand
    workers_line: str | None = None  # the line that gives it {count} workers
    pin_directive: str | None = None  # gives each worker a CPU
    stop_spinning: str | None = None  # the step that ends its waiting with a timeout of 0
    # If it can hand connections to its threads by NAPI itself: a pattern for the option that tells
    # it how many NAPIs there are, and that option's short spelling.
    napi_option: tuple[str, str] | None = None
    single_epoll: str | None = None  # its proper name, if it can have only one epoll instance
    fork_cpus: str | None = None  # the directives for the CPUs of a child that saves its data


_REDIS = ServerType(
    "redis-server", single_epoll="Redis", fork_cpus="bgsave_cpulist and aof_rewrite_cpulist"
)
SERVERS = [
    ServerType(
        "envoy", listener_line="enable_reuse_port: true", workers_line="--concurrency {count}"
    ),
    ServerType(
        "gunicorn",
        listener_line="--reuse-port --worker-class gthread",
        workers_line="--workers {count}",
    ),
    ServerType(
        "haproxy",
        listener_line="bind :{port} shards by-thread",
        spread_step="add 'shards by-thread' to HAProxy's bind lines",
        workers_line="nbthread {count}",
        pin_directive="cpu-map",
        stop_spinning="remove 'busy-polling' from HAProxy's configuration",
    ),
    ServerType(
        "memcached",
        listener_line="-t {count} -N {count}",
        spread_step="start memcached with -t and -N both set to the number of RX queues",
        workers_line="-t {count} -N {count}",
        napi_option=("-[A-Za-z]*N|--napi[-_]ids", "-N"),
    ),
    ServerType(
        "nginx",
        listener_line="listen {port} reuseport;",
        spread_step="add 'reuseport' to nginx's listen directives",
        workers_line="worker_processes {count};",
        pin_directive="worker_cpu_affinity auto",
    ),
    _REDIS,
    _REDIS._replace(process="valkey-server", single_epoll="Valkey"),
]


def recognise(process_names: Iterable[str]) -> ServerType:
    """Return the row of the first of these processes that is known, or else an empty row."""
    known = (row for name in process_names for row in SERVERS if row.process == name)
    return next(known, ServerType(""))
