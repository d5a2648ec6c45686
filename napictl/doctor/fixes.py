"""Spelling the commands that mend, and the places that findings name."""

import re
import shlex
from collections.abc import Iterable, Sequence

from napictl.cpuset import format_list
from napictl.model import App, Device, Napi

SUSPEND_PRESET = "suspend20"


def napictl(verb: str, device: Device, options: str) -> str:
    return f"napictl {verb} {shlex.quote(device.name)} {options}"


def selector(app: App) -> str:
    kind, name = app.key.split(":", 1)
    return shlex.join(("--unit", name) if kind == "unit" else ("--pid", name.partition(":")[0]))


def set_napis(device: Device, napis: Sequence[Napi], options: str) -> str:
    """Narrowed to these NAPIs, where they aren't all and the kernel can tell them apart."""
    if len(napis) < len(device.napis) and device.kernel.per_napi:
        queues = _queues(device, napis)
        ids = format_list(queues or (napi.id for napi in napis))
        options = f"{'--queues' if queues else '--napi'} {ids} {options}"
    return napictl("set", device, options)


def place(device: Device, napis: Sequence[Napi]) -> str:
    if len(napis) == len(device.napis):
        return "every queue"
    if queues := _queues(device, napis):
        return f"RX queue {format_list(queues)}"
    return f"NAPI {format_list(napi.id for napi in napis)}"


def _queues(device: Device, napis: Sequence[Napi]) -> list[int]:
    """The RX queues of these NAPIs; none unless each has one."""
    ids = {napi.id for napi in napis}
    queues = [queue for queue in device.rx.values() if queue.napi in ids]
    return [queue.id for queue in queues] if {queue.napi for queue in queues} == ids else []


def chain(commands: Iterable[str]) -> str:
    return " && ".join(dict.fromkeys(commands))


def in_namespace(fix: str, netns: str) -> str:
    """The same commands, for a shell outside the named network namespace."""
    name = shlex.quote(netns)

    def moved(command: str) -> str:
        if re.match("napictl (set|pin|apply)( |$)", command):
            return f"{command} --netns {name}"
        if re.match("(echo|for) ", command):
            return f"ip netns exec {name} sh -c {shlex.quote(command)}"
        return f"ip netns exec {name} {command}" if re.match("(ip|ethtool) ", command) else command

    return chain(map(moved, fix.split(" && ")))
