"""The daemon's files: its lock, what it tells `status`, `doctor` and `metrics`, and its memory."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from napictl.core.errors import Failure
from napictl.core.keys import (
    parse_app_key,
)
from napictl.core.trips import Trip
from napictl.state.folder import CannotStore, Folder

LOCK_FILE = "daemon.lock"
STATUS_FILE = "daemon.json"
_LINKS_FILE = "daemon-links.json"


class BackOff(NamedTuple):
    """A value that the daemon has stopped repairing for a while."""

    name: str  # of the device or unit
    setting: str


class DaemonStatus(NamedTuple):
    pid: int
    summary: str
    problems: tuple[str, ...] = ()
    backoffs: tuple[BackOff, ...] = ()
    repairs: int = 0
    namespace: str = ""
    cannot_guard: str | None = None
    trips: tuple[Trip, ...] = ()
    trip_count: int = 0
    may_steer: bool = False


def daemon_status(folder: Folder) -> DaemonStatus | None:
    """None unless a daemon is running: a dead one's lock is gone, though its file may stay."""
    if not folder.is_locked(LOCK_FILE):
        return None
    try:
        status = DaemonStatus(**json.loads(folder.read(STATUS_FILE)))
        return status._replace(
            problems=tuple(status.problems),
            backoffs=tuple(BackOff(*backoff) for backoff in status.backoffs),
            trips=tuple(Trip(parse_app_key(str(key)), *rest) for key, *rest in status.trips),
        )
    except (ValueError, KeyError, TypeError):
        return None


class DaemonLock:
    """Two daemons with different profiles would undo each other's work for ever."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        if pid := folder.holder_of_deleted(LOCK_FILE):  # it is about to renew its lock
            raise _already_running(pid)
        self._fd = self._take()

    def renew(self) -> bool:
        """Takes the lock again if its file was deleted, and says whether it was."""
        with suppress(OSError):
            if os.path.samestat(os.fstat(self._fd), os.stat(self._folder.folder / LOCK_FILE)):
                return False
        deleted, self._fd = self._fd, self._take()
        os.close(deleted)
        return True

    def close(self) -> None:
        os.close(self._fd)

    def _take(self) -> int:
        if (fd := self._folder.try_lock(LOCK_FILE)) is None:
            other = daemon_status(self._folder)
            raise _already_running(other.pid if other else None)
        self._folder.remove(STATUS_FILE)
        return fd


def _already_running(pid: int | None) -> Failure:
    return Failure(
        "a napictl daemon is already running" + (f", as PID {pid}" if pid else ""),
        "a host takes one; stop that one first, as with 'systemctl stop napictl'",
    )


def save_status(folder: Folder, status: DaemonStatus) -> bool:
    trips = [(str(key), *rest) for key, *rest in status.trips]
    return _save(folder, STATUS_FILE, status._asdict() | {"trips": trips})


def known_links(folder: Folder) -> set[str]:
    """The links that an earlier daemon saw in this boot."""
    try:
        return set(json.loads(folder.read(_LINKS_FILE)))
    except (ValueError, TypeError):
        return set()


def save_known_links(folder: Folder, links: Iterable[str]) -> bool:
    return _save(folder, _LINKS_FILE, sorted(links))


def _save(folder: Folder, name: str, document: object) -> bool:
    """A full /run must not stop the repairs that need no room."""
    try:
        folder.replace(name, json.dumps(document))
    except CannotStore:
        return False
    return True
