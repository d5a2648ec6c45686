"""Other programs that move IRQs or write the same settings."""

import os
import signal
from contextlib import suppress

from napictl.host.base import Entry, Host

POLICY_SCRIPT = "irqbalance-policy"
_NAMES = ("irqbalance", "tuned")


def running_services(host: Host) -> list[Entry]:
    """Each has a `name` and a `pid`; irqbalance says whether it asks our policy script."""
    found = []
    for pid in filter(str.isdigit, host.listdir("/proc")):
        name = (host.read(f"/proc/{pid}/comm") or "").strip()
        if name in _NAMES and (command := host.read(f"/proc/{pid}/cmdline")):
            entry: Entry = {"name": name, "pid": int(pid)}
            if name == "irqbalance":
                entry["napictl-policy"] = _asks_our_script(command.split("\0"))
            found.append(entry)
    return found


def _asks_our_script(arguments: list[str]) -> bool:
    """Only the last --policyscript counts."""
    script = ""
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        if argument in ("-l", "--policyscript"):
            script = following
        elif argument.startswith(("-l", "--policyscript=")):
            script = argument
    return script.endswith(f"napictl/{POLICY_SCRIPT}")


def rescan_irqbalance(host: Host) -> None:
    """irqbalance asks its policy script only about IRQs that are new to it; SIGHUP renews all."""
    for service in host.services() or []:
        if service.get("napictl-policy"):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(service["pid"], signal.SIGHUP)
