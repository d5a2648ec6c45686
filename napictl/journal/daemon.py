"""The daemon's files: its lock, what it tells `status`, `doctor` and `metrics`, and its memory."""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from napictl.errors import Failure
from napictl.journal.store import Journal, is_flocked


class BackOff(NamedTuple):
    """A value that the daemon has stopped repairing for a while."""

    name: str  # of the device or unit
    setting: str


class DaemonState(NamedTuple):
    pid: int
    summary: str
    problems: tuple[str, ...] = ()
    backoffs: tuple[BackOff, ...] = ()
    repairs: int = 0


LOCK_FILE = "daemon.lock"
STATE_FILE = "daemon.json"
_LINKS_FILE = "daemon-links.json"


def daemon_state(journal: Journal) -> DaemonState | None:
    """None unless a daemon is running: a dead one's lock is gone, though its file may stay."""
    if not is_flocked(journal.folder / LOCK_FILE):
        return None
    try:
        state = json.loads((journal.folder / STATE_FILE).read_bytes())
        backoffs = tuple(BackOff(*backoff) for backoff in state["backoffs"])
        return DaemonState(
            state["pid"], state["summary"], tuple(state["problems"]), backoffs, state["repairs"]
        )
    except (OSError, ValueError, KeyError, TypeError):
        return None


@contextmanager
def sole_daemon(journal: Journal) -> Iterator[None]:
    """Two daemons with different profiles would undo each other's work for ever."""
    try:
        with suppress(FileExistsError):
            journal.folder.mkdir()
            journal.folder.chmod(0o755)
        fd = os.open(journal.folder / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise Failure(
            f"cannot keep the daemon's state in {journal.folder}: {error.strerror}",
            "run napictl as root, or add --dry-run to see what it would do"
            if isinstance(error, PermissionError)
            else f"make room in {journal.folder.parent}",
        ) from None
    with open(fd, "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            other = daemon_state(journal)
            raise Failure(
                "a napictl daemon is already running" + (f", as PID {other.pid}" if other else ""),
                "a host takes one; stop that one first, as with 'systemctl stop napictl'",
            ) from None
        (journal.folder / STATE_FILE).unlink(missing_ok=True)
        yield


def save_state(journal: Journal, state: DaemonState) -> bool:
    return _save(journal, STATE_FILE, state._asdict())


def known_links(journal: Journal) -> set[str]:
    """The links that an earlier daemon saw in this boot."""
    try:
        return set(json.loads((journal.folder / _LINKS_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return set()


def save_known_links(journal: Journal, links: Iterable[str]) -> bool:
    return _save(journal, _LINKS_FILE, sorted(links))


def stamp(journal: Journal) -> object:
    """Changes when a command changes what is wanted. It is cheap enough to poll."""
    marks: list[object] = [journal.profiles_applied()]
    for name in ("intent.json", "transactions"):
        with suppress(OSError):
            file = os.stat(f"{journal.folder}/{name}")
            marks.append((file.st_ino, file.st_mtime_ns))
    return marks


def _save(journal: Journal, name: str, document: object) -> bool:
    """A full /run must not stop the repairs that need no room."""
    draft = journal.folder / "daemon.draft"
    try:
        draft.write_text(json.dumps(document))
        draft.chmod(0o644)
        draft.replace(journal.folder / name)
    except OSError:
        return False
    return True
