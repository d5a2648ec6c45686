"""What the daemon sleeps on: link and ethtool notifications, signals, and processes that end."""

import errno
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from napictl import signals
from napictl.errors import Failure
from napictl.host.live import LiveHost
from napictl.host.netlink import GENERIC, ROUTE, split_attributes
from napictl.host.syscalls import pidfd_open

_SOL_NETLINK, _ADD_MEMBERSHIP = 270, 1
_LINK_GROUP = 1
_HEADER_SIZE = 16
_ETHTOOL_HEADER = _ETHTOOL_IFINDEX = 1
_PREFIX_SIZE = 256  # holds the ifindex; the kernel drops the rest of a message for us
_BURST = 1000  # messages read in one go, so that a storm can't keep us here
_MAX_PROCESSES = 128

_RELOAD = signal.SIGHUP
_STOP = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT)


@dataclass
class News:
    links: set[int] = field(default_factory=set)  # by ifindex
    overflow: bool = False  # notifications were lost, so any link may have changed
    exits: bool = False
    reload: bool = False
    stop: bool = False


class Events:
    def __init__(self, sockets: list[socket.socket], pipe: signals.Pipe) -> None:
        self._sockets = sockets
        self._pipe = pipe
        self._pidfds: dict[int, int] = {}

    def wait(self, timeout_s: float) -> News:
        poller = select.poll()
        for fd in (*(s.fileno() for s in self._sockets), self._pipe.fd, *self._pidfds.values()):
            poller.register(fd, select.POLLIN)
        ready = {fd for fd, _ in poller.poll(max(timeout_s, 0) * 1000)}
        news = News()
        for connection in self._sockets:
            if connection.fileno() in ready:
                _drain(connection, news)
        if self._pipe.fd in ready:
            numbers = self._pipe.read()
            news.reload, news.stop = _RELOAD in numbers, any(n in numbers for n in _STOP)
        for pid in [pid for pid, fd in self._pidfds.items() if fd in ready]:
            os.close(self._pidfds.pop(pid))
            news.exits = True
        return news

    def watch_processes(self, pids: Collection[int]) -> None:
        """From now on, wake when one of these ends."""
        wanted = set(sorted(pids)[:_MAX_PROCESSES])
        for pid in self._pidfds.keys() - wanted:
            os.close(self._pidfds.pop(pid))
        for pid in wanted - self._pidfds.keys():
            with suppress(OSError):
                self._pidfds[pid] = pidfd_open(pid)


@contextmanager
def subscribed(host: LiveHost) -> Iterator[Events]:
    with ExitStack() as stack:
        pipe = stack.enter_context(signals.piped(_RELOAD, *_STOP))  # so none cuts a repair short
        sockets = []
        try:
            for protocol, group in _groups(host):
                with host.inside():
                    connection = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
                sockets.append(stack.enter_context(connection))
                connection.setblocking(False)
                connection.bind((0, 0))
                connection.setsockopt(_SOL_NETLINK, _ADD_MEMBERSHIP, group)
        except OSError as error:
            raise Failure(
                f"cannot listen for link events: {error.strerror}",
                "a sandbox must allow AF_NETLINK sockets",
            ) from None
        events = Events(sockets, pipe)
        stack.callback(events.watch_processes, ())
        yield events


def _groups(host: LiveHost) -> Iterator[tuple[int, int]]:
    yield ROUTE, _LINK_GROUP
    try:
        groups = host.socket(GENERIC).family("ethtool")["groups"]["group"]
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return
    yield from ((GENERIC, group["id"]) for group in groups if group["name"] == "monitor")


def _drain(connection: socket.socket, news: News) -> None:
    for _ in range(_BURST):
        try:
            payload = connection.recv(_PREFIX_SIZE)[_HEADER_SIZE:]
        except BlockingIOError:
            return
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            news.overflow = True
            continue
        if ifindex := (_of_link if connection.proto == ROUTE else _of_ethtool)(payload):
            news.links.add(ifindex)


def _of_link(payload: bytes) -> int:
    return int(struct.unpack_from("i", payload, 4)[0])


def _of_ethtool(payload: bytes) -> int:
    header = dict(split_attributes(payload[4:])).get(_ETHTOOL_HEADER, b"")
    return int.from_bytes(dict(split_attributes(header)).get(_ETHTOOL_IFINDEX, b""), sys.byteorder)
