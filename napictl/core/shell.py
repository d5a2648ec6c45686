"""Commands for a person to paste, in which any name stays one word and runs nothing."""

import os
import re


def quote(text: str) -> str:
    """With backslashes, as messages cite a whole command in single quotes."""
    if text.isprintable():
        return re.sub(r"[^\w@%+:,./-]", r"\\\g<0>", text) or '""'
    octal = re.sub(rb"\W", lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(text))
    return f'"$(printf "{octal.decode()}")"'


def napictl(verb: str, *names: str, options: str = "") -> str:
    """A name that could be taken for an option goes last, after `--`."""
    words = " ".join(map(quote, names))
    dashed = any(name.startswith("-") for name in names)
    parts = (options, "--", words) if dashed else (words, options)
    return " ".join(filter(None, ("napictl", verb, *parts)))


def selector(key: str) -> str:
    """The option that names the app with this key."""
    kind, name = key.split(":", 1)
    return f"--unit {quote(name)}" if kind == "unit" else f"--pid {name.partition(':')[0]}"


def ip_link_set(name: str, options: str) -> str:
    """Without `dev`, ip takes a name such as `up` for a keyword. No keyword ends in a digit."""
    return f"ip link set {'' if name[-1:].isdigit() else 'dev '}{quote(name)} {options}"
