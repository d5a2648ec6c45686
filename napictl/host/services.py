"""Other programs that move IRQs or write the same settings."""

import os
import re
import signal
import socket
import struct
import time
from contextlib import suppress

from napictl.host import procfs
from napictl.host.base import Entry, Host

POLICY_SCRIPT = "irqbalance-policy"
_NAMES = ("irqbalance", "tuned")
_SOCKETS = "/run/irqbalance"
_REQUEST_LIMIT = 500  # irqbalance cuts a longer one short
_PATIENCE_S = 10.0
_START_S = 30.0


def running_services(host: Host) -> list[Entry]:
    """List the running irqbalance and tuned processes, each with its `name` and `pid`.

    irqbalance also has `napictl-policy`, which is true if it asks our policy script.
    """
    found = []
    for pid in procfs.pids(host):
        name = procfs.name(host, pid)
        if name in _NAMES and (command := procfs.arguments(host, pid)):
            entry: Entry = {"name": name, "pid": pid}
            if name == "irqbalance":
                entry["napictl-policy"] = _asks_our_script(command)
            found.append(entry)
    return found


def _asks_our_script(arguments: list[str]) -> bool:
    """True if irqbalance's last --policyscript is ours, however getopt lets it be spelt."""
    script = ""
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if option := re.match("-[dfjo]*l|--pol[a-z]*=?", argument):
            script = argument[option.end() :] or following
    return script.endswith(f"napictl/{POLICY_SCRIPT}")


def rescan_irqbalance(host: Host) -> None:
    """Make irqbalance ask our policy script about every IRQ again; it asks only about new ones.

    SIGHUP requests such a rescan, but is ignored in the interval after a start or a rescan, which
    is just when irqbalance is about to move every IRQ. So its socket is tried first.
    """
    for service in host.services() or []:
        if service.get("napictl-policy") and not _rescan_through_socket(host, service["pid"]):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(service["pid"], signal.SIGHUP)


def _rescan_through_socket(host: Host, pid: int) -> bool:
    """Cause a rescan by setting the list of banned IRQs to what it is. True if that worked."""
    try:
        setup = _ask_irqbalance(host, pid, "setup")
        # Sorted, as irqbalance stops reading the list at a 0 that isn't first.
        banned = " ".join(sorted(re.findall(r"IRQ ([0-9]+) ", setup), key=int)) or "NONE"
        request = f"settings ban irqs {banned}"
        if "BANNED" not in setup or len(request) >= _REQUEST_LIMIT:
            return False
        _ask_irqbalance(host, pid, request)
    except OSError:
        return False
    return True


def _ask_irqbalance(host: Host, pid: int, request: str) -> str:
    """Send a request to irqbalance's socket, and return the answer."""
    path = f"{_SOCKETS}/irqbalance{pid}.sock"
    # One that is starting reads the policy first, and listens only then.
    give_up = time.monotonic() + _PATIENCE_S
    while not os.path.exists(path) and _is_starting(host, pid) and time.monotonic() < give_up:
        time.sleep(0.05)
    credentials = struct.pack("iII", os.getpid(), os.geteuid(), os.getegid())
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_PATIENCE_S)
        connection.connect(path)
        # Some versions read up to a NUL that they don't add.
        connection.sendmsg(
            [f"{request}\0".encode()], [(socket.SOL_SOCKET, socket.SCM_CREDENTIALS, credentials)]
        )
        return b"".join(iter(lambda: connection.recv(4096), b"")).decode("ascii", "replace")


def _is_starting(host: Host, pid: int) -> bool:
    found = procfs.stat(host, pid)
    return bool(found and not found.has_exited and procfs.age_s(host, found.started) < _START_S)
