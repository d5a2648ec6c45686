"""Commands that napictl prints for a person to paste.

Each is an argv, in which any name stays one word and runs nothing. Its text is made in one place,
which adds the network namespace that this run of napictl was given: outside it, eth0 is another
device.
"""

import os
import re
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Literal, NamedTuple

from napictl.core.keys import AppKey, UnitKey


class NetnsOption(NamedTuple):
    """The value of --netns."""

    text: str
    path: str | None = None  # the namespace's file; None if the text is a name for `ip netns`


# The command line sets it, once.
NETNS: ContextVar[NetnsOption | None] = ContextVar("netns", default=None)


class Command(NamedTuple):
    """One program and its arguments."""

    argv: tuple[str, ...]
    # How it gets into the namespace: by --netns, or by being run there. None if it needn't.
    enters: Literal["option", "wrapper"] | None = None
    operands: tuple[str, ...] = ()  # those that look like options, and so go after `--`

    def __str__(self) -> str:
        argv, netns = self.argv, NETNS.get()
        if netns and self.enters == "option":
            argv += ("--netns", netns.text)
        elif netns and self.enters == "wrapper" and netns.path:
            argv = ("nsenter", f"--net={netns.path}", *argv)
        elif netns and self.enters == "wrapper":
            argv = ("ip", "netns", "exec", netns.text, *argv)
        return " ".join(map(quote, (*argv, "--", *self.operands) if self.operands else argv))


class Chain(NamedTuple):
    """Commands joined by `&&`: each runs only if the one before succeeded."""

    commands: tuple[Command, ...]

    def __str__(self) -> str:
        return " && ".join(map(str, self.commands))


# These verbs know no namespace.
UNDO, CONFIRM, STATUS = (Command(("napictl", verb)) for verb in ("undo", "confirm", "status"))

Fix = Command | Chain | str  # a step is given in words only where no command does it
Option = str | int | bool | None  # True for a bare flag; None and False leave the option out


def chain(commands: Iterable[Command]) -> Chain:
    """Join commands, without repeats."""
    return Chain(tuple(dict.fromkeys(commands)))


def napictl(verb: str, /, *names: str, **options: Option) -> Command:
    """Make a napictl command for a verb that takes --netns. `gro="on"` gives --gro on."""
    flags: list[str] = []
    for name, value in options.items():
        if value is not None and value is not False:
            flags += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    if any(name.startswith("-") for name in names):
        return Command(("napictl", *verb.split(), *flags), "option", names)
    return Command(("napictl", *verb.split(), *names, *flags), "option")


def selector(key: AppKey) -> dict[str, Option]:
    """Return the option that names an app, as a keyword argument for `napictl()`."""
    return {"unit": key.name} if isinstance(key, UnitKey) else {"pid": key.pid}


def ip(*arguments: str) -> Command:
    """Make an `ip` command, which runs in the network namespace of --netns."""
    return Command(("ip", *arguments), "wrapper")


def ip_link_set(name: str, state: str) -> Command:
    """Make the command that takes a link up or down.

    Without `dev`, ip takes a name such as `up` for a keyword. No keyword ends in a digit.
    """
    return ip("link", "set", *([] if name[-1:].isdigit() else ["dev"]), name, state)


def systemctl(*arguments: str) -> Command:
    """Make a `systemctl` command."""
    return Command(("systemctl", *arguments))


def quote(text: str) -> str:
    """Escape text as one shell word. It uses backslashes, as messages put commands in quotes."""
    if re.fullmatch(r"--\w+=[\w/]+", text):
        return text
    if text.isprintable():
        return re.sub(r"[^\w@%+:,./-]", r"\\\g<0>", text) or '""'
    octal = re.sub(rb"\W", lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(text))
    return f'"$(printf "{octal.decode()}")"'
