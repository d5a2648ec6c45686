"""What a running daemon tells `status`, `doctor` and `metrics`."""

import json
from typing import NamedTuple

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
