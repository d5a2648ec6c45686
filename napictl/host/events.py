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

from napictl.core.errors import Failure
from napictl.host import signals
from napictl.host.base import News
from napictl.host.netlink import GENERIC, ROUTE, Namespace, split_attributes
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


class LiveEvents:
    def __init__(self, sockets: list[socket.socket], pipe: signals.Pipe) -> None:
        self._sockets = sockets
        self._pipe = pipe
        self._pidfds: dict[int, int] = {}

    def wait(self, timeout_s: float) -> News:
        poller = select.poll()
        for fd in (*(s.fileno() for s in self._sockets), self._pipe.fd, *self._pidfds.values()):
            poller.register(fd, select.POLLIN)
        ready = {fd for fd, _ in poller.poll(max(timeout_s, 0) * 1000)}
        links = {link for each in self._sockets if each.fileno() in ready for link in _drain(each)}
        numbers = self._pipe.read() if self._pipe.fd in ready else []
        exited = [pid for pid, fd in self._pidfds.items() if fd in ready]
        for pid in exited:
            os.close(self._pidfds.pop(pid))
        return News(
            links=frozenset(filter(None, links)),
            overflow=None in links,
            exits=bool(exited),
            reload=_RELOAD in numbers,
            stop=any(number in numbers for number in _STOP),
        )

    def watch_processes(self, pids: Collection[int]) -> None:
        """From now on, wake when one of these ends."""
        wanted = set(sorted(pids)[:_MAX_PROCESSES])
        for pid in self._pidfds.keys() - wanted:
            os.close(self._pidfds.pop(pid))
        for pid in wanted - self._pidfds.keys():
            with suppress(OSError):
                self._pidfds[pid] = pidfd_open(pid)


@contextmanager
def subscribed(host: Namespace) -> Iterator[LiveEvents]:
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
        events = LiveEvents(sockets, pipe)
        stack.callback(events.watch_processes, ())
        yield events


def _groups(host: Namespace) -> Iterator[tuple[int, int]]:
    yield ROUTE, _LINK_GROUP
    try:
        groups = host.socket(GENERIC).family("ethtool")["groups"]["group"]
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return
    yield from ((GENERIC, group["id"]) for group in groups if group["name"] == "monitor")


def _drain(connection: socket.socket) -> Iterator[int | None]:
    """Yield the ifindex in each waiting notification, and None where some were lost."""
    for _ in range(_BURST):
        try:
            payload = connection.recv(_PREFIX_SIZE)[_HEADER_SIZE:]
        except BlockingIOError:
            return
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            yield None
            continue
        if ifindex := (_of_link if connection.proto == ROUTE else _of_ethtool)(payload):
            yield ifindex


def _of_link(payload: bytes) -> int:
    return int(struct.unpack_from("i", payload, 4)[0])


def _of_ethtool(payload: bytes) -> int:
    header = dict(split_attributes(payload[4:])).get(_ETHTOOL_HEADER, b"")
    return int.from_bytes(dict(split_attributes(header)).get(_ETHTOOL_IFINDEX, b""), sys.byteorder)
