"""Destination ports, and the text that stands for them: "tcp/6379,udp6/53"."""

import re
from collections.abc import Collection
from typing import NamedTuple

from napictl.core.errors import BadInput, quoted
from napictl.core.settings import Value

NONE = "none"


class Port(NamedTuple):
    """What one flow rule matches."""

    flow: str  # tcp4, tcp6, udp4 or udp6
    port: int


def from_text(text: Value | None) -> set[Port]:
    ports = set()
    for item in str(text or "").lower().replace(",", " ").split():
        found = re.fullmatch("(tcp|udp)([46]?)/([0-9]{1,5})", item)
        if not found or not 0 < int(found[3]) < 2**16:
            raise BadInput(
                f"{quoted(item)} is not a protocol and a port from 1 to 65535",
                f"write a list such as tcp/6379,udp/53, or {NONE}",
            )
        ports |= {Port(found[1] + version, int(found[3])) for version in found[2] or "46"}
    return ports


def to_text(ports: Collection[Port]) -> str:
    def word(flow: str, port: int) -> str:
        both = all(Port(flow[:3] + version, port) in ports for version in "46")
        return f"{flow[:3] if both else flow}/{port}"

    ordered = sorted(ports, key=lambda port: (port.flow[:3], port.port))
    return ",".join(dict.fromkeys(word(*port) for port in ordered))


def parse(text: str) -> str:
    if ports := from_text(text):
        return to_text(ports)
    raise BadInput("the list is empty", f"write a port such as tcp/6379, or {NONE}")
