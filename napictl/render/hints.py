"""Commands for a shell outside the namespace of --netns, where eth0 is another device."""

import re

from napictl.core import shell

_OURS = re.compile(
    "napictl (show|doctor|top|set|pin|enable|app (set|show)|reset|apply|diff|export)( |$)"
)
_TOOLS = re.compile("ip (?!netns)")


def in_namespace(text: str, netns: str | None) -> str:
    """`text` is a chain of commands, or prose that cites commands in single quotes."""
    if netns is None:
        return text
    name = shell.quote(netns)

    def moved(command: str) -> str:
        options, end, names = command.partition(" -- ")
        if _OURS.match(command) and " --netns " not in options:
            return f"{options} --netns {name}{end}{names}"
        return f"ip netns exec {name} {command}" if _TOOLS.match(command) else command

    if _OURS.match(text) or _TOOLS.match(text) or text.startswith("modprobe "):
        return " && ".join(map(moved, text.split(" && ")))
    return re.sub(r"(?<!\w)'((?:[^'\\]|\\.)+)'", lambda cited: f"'{moved(cited[1])}'", text)
