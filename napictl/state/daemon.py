"""The daemon's files: its lock, what it publishes for other commands, and the links it has seen."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from napictl.core.errors import Failure
from napictl.core.keys import parse_app_key
from napictl.core.polls import Waits
from napictl.core.trips import Trip
from napictl.state.folder import CannotStore, Folder

LOCK_FILE = "daemon.lock"
STATUS_FILE = "daemon.json"
_WAITS_FILE = "daemon-waits.json"
_LINKS_FILE = "daemon-links.json"


class BackOff(NamedTuple):
    """A value that the daemon has stopped repairing for a while."""

    name: str  # of the device or unit
    setting: str


class DaemonStatus(NamedTuple):
    """What the daemon publishes for `status`, `doctor` and `metrics`."""

    pid: int
    summary: str
    problems: tuple[str, ...] = ()
    backoffs: tuple[BackOff, ...] = ()
    repairs: int = 0
    namespace: str = ""
    cannot_guard: str | None = None  # why the guard can't work
    trips: tuple[Trip, ...] = ()
    trip_count: int = 0
    may_steer: bool = False  # it has the capabilities to steer connections


def daemon_status(folder: Folder) -> DaemonStatus | None:
    """Return the running daemon's status; None if none runs, or its status can't be read.

    The lock tells whether one runs, as a dead daemon's status file may stay.
    """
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
    """The lock that allows one daemon per host. Two might undo each other's work for ever."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        if pid := folder.holder_of_deleted(LOCK_FILE):  # it is about to renew its lock
            raise _already_running(pid)
        self._fd = self._take()

    def renew(self) -> bool:
        """Take the lock again if its file was deleted. Return True if it was."""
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
        self._folder.remove(_WAITS_FILE)
        return fd


def _already_running(pid: int | None) -> Failure:
    return Failure(
        "a napictl daemon is already running" + (f", as PID {pid}" if pid else ""),
        "a host takes one; stop that one first, as with 'systemctl stop napictl'",
    )


def save_status(folder: Folder, status: DaemonStatus) -> bool:
    """Publish the daemon's status. Return False if it can't be stored."""
    trips = [(str(key), *rest) for key, *rest in status.trips]
    return _save(folder, STATUS_FILE, status._asdict() | {"trips": trips})


def measured_waits(folder: Folder) -> dict[int, Waits]:
    """Return, by NAPI id, the waits that the daemon has published. It may have ended since."""
    try:
        return {napi: Waits(*figures) for napi, *figures in json.loads(folder.read(_WAITS_FILE))}
    except (ValueError, TypeError):
        return {}


def save_waits(folder: Folder, waits: Mapping[int, Waits]) -> bool:
    """Publish the suspended queues' waits. Return False if they can't be stored."""
    return _save(folder, _WAITS_FILE, [(napi, *figures) for napi, figures in waits.items()])


def known_links(folder: Folder) -> set[str]:
    """Return the links that an earlier daemon saw in this boot."""
    try:
        return set(json.loads(folder.read(_LINKS_FILE)))
    except (ValueError, TypeError):
        return set()


def save_known_links(folder: Folder, links: Iterable[str]) -> bool:
    return _save(folder, _LINKS_FILE, sorted(links))


def _save(folder: Folder, name: str, document: object) -> bool:
    """Store a document, or return False: a full /run must not stop repairs that need no room."""
    try:
        folder.replace(name, json.dumps(document))
    except CannotStore:
        return False
    return True
