"""Destination ports, and the text that stands for them: "tcp/6379,udp6/53"."""

import re
from collections.abc import Collection
from typing import NamedTuple, Self

from napictl.core.errors import BadInput, quoted
from napictl.core.settings import Value

NONE = "none"


class DestinationPort(NamedTuple):
    """The protocol and the destination port that one flow rule matches."""

    flow: str  # tcp4, tcp6, udp4 or udp6
    port: int

    @property
    def over_ipv4(self) -> Self:
        """The same protocol and port, over IPv4."""
        return self._replace(flow=f"{self.flow[:3]}4")


def from_text(text: Value | None) -> set[DestinationPort]:
    """Return the ports in a list. Raises BadInput if it is none."""
    ports = set()
    for item in str(text or "").lower().replace(",", " ").split():
        found = re.fullmatch("(tcp|udp)([46]?)/([0-9]{1,5})", item)
        if not found or not 0 < int(found[3]) < 2**16:
            raise BadInput(
                f"{quoted(item)} is not a protocol and a port from 1 to 65535",
                f"write a list such as tcp/6379,udp/53, or {NONE}",
            )
        ports |= {
            DestinationPort(found[1] + version, int(found[3])) for version in found[2] or "46"
        }
    return ports


def to_text(ports: Collection[DestinationPort]) -> str:
    """Return the shortest list for these ports, sorted."""

    def word(flow: str, port: int) -> str:
        both = all(DestinationPort(flow[:3] + version, port) in ports for version in "46")
        return f"{flow[:3] if both else flow}/{port}"

    ordered = sorted(ports, key=lambda port: (port.flow[:3], port.port))
    return ",".join(dict.fromkeys(word(*port) for port in ordered))


def parse(text: str) -> str:
    """Return a user's list in its normal form. Raises BadInput if it is wrong or empty."""
    if ports := from_text(text):
        return to_text(ports)
    raise BadInput("the list is empty", f"write a port such as tcp/6379, or {NONE}")
