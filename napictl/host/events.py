"""What the daemon sleeps on: link and ethtool notifications, signals, and processes that end."""

import errno
import os
import select
import signal
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from napictl.core.errors import Failure
from napictl.host import signals
from napictl.host.base import News
from napictl.host.ethtool import EthtoolNotification
from napictl.host.links import LinkHeader
from napictl.host.netlink import GENERIC, ROUTE, LiveNamespace, Netlink, decode
from napictl.host.syscalls import pidfd_open

_LINK_GROUP = 1
_BURST = 1000  # messages read in one go, so that a storm can't keep us here
_MAX_PROCESSES = 128

_RELOAD = signal.SIGHUP
_STOP = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT)


class LiveEvents:
    """The running host's implementation of `Events`."""

    def __init__(self, sockets: dict[int, Netlink], pipe: signals.Pipe) -> None:
        self._sockets = sockets
        self._pipe = pipe
        self._pidfds: dict[int, int] = {}

    def wait(self, timeout_s: float) -> News:
        """Sleep until something happens or the time is up, and return what happened."""
        poller = select.poll()
        protocols = {each.fileno(): protocol for protocol, each in self._sockets.items()}
        for fd in (*protocols, self._pipe.fd, *self._pidfds.values()):
            poller.register(fd, select.POLLIN)
        ready = {fd for fd, _ in poller.poll(max(timeout_s, 0) * 1000)}
        if not ready:
            return News()
        links: set[int | None] = set()
        for protocol in (protocols[fd] for fd in ready & protocols.keys()):
            links.update(_drain(self._sockets[protocol], protocol))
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
        """From now on, also wake when one of these processes ends."""
        wanted = set(sorted(pids)[:_MAX_PROCESSES])
        for pid in self._pidfds.keys() - wanted:
            os.close(self._pidfds.pop(pid))
        for pid in wanted - self._pidfds.keys():
            with suppress(OSError):
                self._pidfds[pid] = pidfd_open(pid)


@contextmanager
def subscribed(host: LiveNamespace) -> Iterator[LiveEvents]:
    """Listen for notifications and signals during the block."""
    with ExitStack() as stack:
        pipe = stack.enter_context(signals.piped(_RELOAD, *_STOP))  # so none cuts a repair short
        sockets = {}
        try:
            for protocol, group in _groups(host):
                with host.inside():
                    sockets[protocol] = stack.enter_context(closing(Netlink(protocol)))
                    sockets[protocol].subscribe(group)
        except OSError as error:
            raise Failure(
                f"cannot listen for link events: {error.strerror}",
                "a sandbox must allow AF_NETLINK sockets",
            ) from None
        events = LiveEvents(sockets, pipe)
        stack.callback(events.watch_processes, ())
        yield events


def _groups(host: LiveNamespace) -> Iterator[tuple[int, int]]:
    """Yield the protocol and number of each multicast group that tells of a link's changes."""
    yield ROUTE, _LINK_GROUP
    try:
        yield GENERIC, host.socket(GENERIC).family("ethtool").groups["monitor"]
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise


def _drain(subscriber: Netlink, protocol: int) -> Iterator[int | None]:
    """Yield the ifindex in each waiting notification, and None where some were lost."""
    for _ in range(_BURST):
        try:
            data = subscriber.notification()
        except BlockingIOError:
            return
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            yield None
            continue
        if protocol == ROUTE:
            yield decode(LinkHeader, data)["index"]
        else:
            for device in decode(EthtoolNotification, data).get_attrs("device"):
                yield from device.get_attrs("ifindex")
