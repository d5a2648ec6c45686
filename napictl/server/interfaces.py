"""The interfaces through which a server's clients come, where nobody has named them."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from napictl.core.commands import napictl
from napictl.core.errors import Failure
from napictl.core.model import Device
from napictl.host.base import Host
from napictl.nic.survey import DeviceSurvey
from napictl.server.model import Observation
from napictl.server.view import ServerView

_REJECT = 0x200


def likely_interfaces(
    survey: ServerView | DeviceSurvey, server: Observation, clients: Iterable[bytes] = ()
) -> list[str]:
    """Name the interfaces of the routes to these clients, or else to the server's addresses.

    A wildcard address stands for the default route.
    """
    routes = sorted(_routes(survey.host), key=lambda route: (-route[0].prefixlen, route[1]))
    own = (held.listener for held in server.listeners)
    bound = [bytes(4) if listener.dual else listener.address for listener in own]
    for addresses in (clients, bound):
        best = (
            next((name for network, _, name in routes if ip_address(address) in network), "lo")
            for address in set(addresses)
        )
        if names := sorted(set(best) - {"lo"}):
            return names
    if len(links := survey.receiving_links()) == 1:
        return [links[0].name]
    raise Failure(
        f"it is unknown through which interface the clients of {server.app.name} come",
        f"name it; '{napictl('show')}' lists them",
    )


def active_devices(survey: ServerView, names: Sequence[str]) -> list[Device]:
    """List the devices that names stand for, without a bond's ports that stand by."""
    devices = survey.select(names).devices
    read = survey.host.read
    return [d for d in devices if read(f"{d.path}/bonding_slave/state") != "backup\n"] or [*devices]


def _routes(host: Host) -> Iterator[tuple[IPv4Network | IPv6Network, int, str]]:
    """Yield the destination, the metric and the interface of each route."""
    for row in map(str.split, (host.read("/proc/net/route") or "").splitlines()[1:]):
        if not int(row[3], 16) & _REJECT and row[0] != "*":
            network = int(row[1], 16).to_bytes(4, sys.byteorder), int(row[7], 16).bit_count()
            yield ip_network(network), int(row[6]), row[0]
    for row in map(str.split, (host.read("/proc/net/ipv6_route") or "").splitlines()):
        if not int(row[8], 16) & _REJECT and row[9:]:
            yield ip_network((bytes.fromhex(row[0]), int(row[1], 16))), int(row[5], 16), row[9]
