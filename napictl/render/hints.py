"""Commands for a shell outside the namespace of --netns, where eth0 is another device."""

import re
import shlex

_OURS = re.compile("napictl (show|doctor|top|set|pin|app (set|show)|reset|apply|diff|export)( |$)")
_TOOLS = re.compile("(ip(?! netns)|ethtool) ")
_SHELL = re.compile("(echo|for) ")


def in_namespace(text: str, netns: str | None) -> str:
    """`text` is a chain of commands, or prose that cites commands in single quotes."""
    if netns is None:
        return text
    name = shlex.quote(netns)

    def moved(command: str) -> str:
        if _OURS.match(command) and " --netns " not in command:
            return f"{command} --netns {name}"
        if _SHELL.match(command):
            return f"ip netns exec {name} sh -c {shlex.quote(command)}"
        return f"ip netns exec {name} {command}" if _TOOLS.match(command) else command

    if any(start.match(text) for start in (_OURS, _TOOLS, _SHELL)):
        return " && ".join(map(moved, text.split(" && ")))
    return re.sub(r"(?<!\w)'([^']+)'", lambda cited: f"'{moved(cited[1])}'", text)
