"""The service manager and its journal. systemd-python is used where it is installed."""

import os
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

_PRIORITIES = {"error": 3, "warning": 4, "info": 6}


@cache
def _binding(name: str) -> Any:
    """Return a module of systemd-python; None if that isn't installed."""
    try:
        return import_module(f"systemd.{name}")
    except ImportError:
        return None


def is_service() -> bool:
    """True if systemd started this process as a service that reports its state."""
    return bool(os.environ.get("NOTIFY_SOCKET"))


def notify(*assignments: str) -> None:
    """Tell systemd of our state, as sd_notify(3) does. Outside a service, do nothing."""
    if not is_service():
        return
    message = "\n".join(assignments)
    with suppress(OSError):
        if daemon := _binding("daemon"):
            daemon.notify(message)
            return
        # Without this, the unit would never finish starting on a host that lacks the package.
        address = os.environ["NOTIFY_SOCKET"]
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.settimeout(5)
            manager.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


def watchdog_s() -> float | None:
    """Return the time after which systemd takes silence for a hang; None without a watchdog."""
    period = os.environ.get("WATCHDOG_USEC", "")
    is_ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    return int(period) / 1e6 if is_ours and period.isdecimal() and int(period) else None


def log_to_journal(level: str, message: str, fields: Mapping[str, str]) -> bool:
    """Log to the journal if standard error leads there anyway. True if the message was logged."""
    with suppress(OSError):
        stream = os.fstat(sys.stderr.fileno())
        if os.environ.get("JOURNAL_STREAM") != f"{stream.st_dev}:{stream.st_ino}":
            return False
        if journal := _binding("journal"):
            entry = {"MESSAGE": message, "PRIORITY": _PRIORITIES[level], **fields}
            journal.sendv("SYSLOG_IDENTIFIER=napictl", *(f"{k}={v}" for k, v in entry.items()))
        else:
            os.write(sys.stderr.fileno(), f"<{_PRIORITIES[level]}>{message}\n".encode())
        return True
    return False
