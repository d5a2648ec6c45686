"""Checks for tunnels whose traffic lands on one queue, or that busy polling can't see through."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from napictl.core.commands import Command, Fix, chain, ip, napictl
from napictl.core.cpuset import CpuSet, format_list
from napictl.core.errors import Failure
from napictl.core.model import Link
from napictl.discover.survey import Survey
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding
from napictl.nic.tunnels import IP_KINDS, TUNNEL_KINDS, VPN_KINDS, Tunnel, hashes_udp_ports

_SUGGESTED_PORT = 5555


class _Nic(NamedTuple):
    """A NIC beneath a tunnel."""

    name: str
    rx_queues: int
    hashes_udp_ports: Mapping[int, bool]  # by IP version, where known


class _TunnelFacts(NamedTuple):
    """What the checks know of one tunnel."""

    tunnel: Tunnel
    ports: Sequence[_Nic]  # those that see its headers, with no other tunnel in between
    wrapped: bool  # it reaches NICs only inside other tunnels
    dead_ends: Sequence[Failure]
    has_rps: bool
    free_cpus: CpuSet

    @property
    def name(self) -> str:
        return self.tunnel.link.name

    @property
    def spreading_ports(self) -> list[_Nic]:
        return [port for port in self.ports if port.rx_queues > 1]


def tunnel_findings(facts: Facts) -> list[Finding]:
    """Check the tunnels at or beneath the named links; without names, all that are up."""
    links = _tunnels(facts.survey, facts.names)
    return [finding for link in links for finding in _check(_gather(facts.survey, link))]


def _tunnels(survey: Survey, names: Sequence[str]) -> list[Link]:
    tops = [link for name in names if (link := survey.link_named(name))]
    beneath = {link.ifindex for top in tops for link in survey.stacks.walk(top).visited}
    return [
        link
        for link in survey.links.values()
        if link.kind in TUNNEL_KINDS and (link.ifindex in beneath if names else link.up)
    ]


def _gather(survey: Survey, link: Link) -> _TunnelFacts:
    paths, dead_ends, _ = survey.stacks.walk(link)
    direct = [p[-1] for p in paths if not any(lower.kind in TUNNEL_KINDS for lower in p[1:])]
    return _TunnelFacts(
        tunnel=survey.stacks.tunnel(link),
        ports=[
            _Nic(port.name, len(survey.device(port).rx), hashes_udp_ports(survey.host, port))
            for port in direct
        ],
        wrapped=bool(paths) and not direct,
        dead_ends=dead_ends,
        has_rps=any(queue.cpu_map for queue in survey.device(link).rx.values()),
        free_cpus=(survey.cpus.online or frozenset()) - survey.cpus.reserved,
    )


def _check(facts: _TunnelFacts) -> Iterator[Finding]:
    yield from _unresolved(facts)
    yield from _fixed_source_port(facts)
    yield from _without_udp(facts)
    yield from _ports_not_hashed(facts)
    yield from _one_flow_per_peer(facts)
    yield from _no_busy_poll(facts)


def _unresolved(facts: _TunnelFacts) -> Iterator[Finding]:
    """Report the parts of a tunnel that lead to no NIC."""
    for error in facts.dead_ends:
        yield Finding("tunnel-unresolved", "info", facts.name, error.message, error.hint)


def _fixed_source_port(facts: _TunnelFacts) -> Iterator[Finding]:
    """Report a tunnel whose outer packets all have one source port."""
    tunnel = facts.tunnel
    if tunnel.fixed_sport is None or facts.wrapped:
        return
    fix: Fix
    if tunnel.encap:
        fix = _set_encap(tunnel.link, tunnel.encap, tunnel.encap_dport)
    else:
        fix = f"create {facts.name} anew without srcport, which the kernel lets nobody change"
    message = (
        f"every outer packet has the source port {tunnel.fixed_sport}, so the peer's NIC sees one "
        "flow and uses one queue; so does this host's if the peer is set up alike. "
        "Fix both ends, unless a NAT or firewall needs that port"
    )
    yield Finding("tunnel-fixed-source-port", "warning", facts.name, message, fix)


def _without_udp(facts: _TunnelFacts) -> Iterator[Finding]:
    """Report an IP tunnel that has no UDP header for the NIC to hash."""
    tunnel, link = facts.tunnel, facts.tunnel.link
    if link.kind not in IP_KINDS or tunnel.encap or not tunnel.recorded:
        return
    if ports := facts.spreading_ports:
        module, flag = ("fou6", ["-6"]) if str(link.kind).startswith("ip6") else ("fou", [])
        message = (
            f"{link.kind} without UDP has no ports to hash, so each peer's traffic lands on one "
            f"queue of {_names(ports)}, unless the NIC hashes inner headers. "
            "Wrap it in UDP at both ends together: it is cut off while they differ"
        )
        receive = ip("fou", "add", "port", str(_SUGGESTED_PORT), "gue", *flag)
        send = _set_encap(link, "gue", _SUGGESTED_PORT)
        fix = chain([Command(("modprobe", module)), receive, send])
        yield Finding("tunnel-without-udp", "info", facts.name, message, fix)


def _ports_not_hashed(facts: _TunnelFacts) -> Iterator[Finding]:
    """Report NICs that don't hash the ports of a UDP tunnel.

    It is only an info, as several drivers start like this to keep fragments in order.
    """
    tunnel = facts.tunnel
    if not tunnel.encap and tunnel.link.kind not in ("vxlan", "geneve"):
        return
    versions = {route.ip_version for route in tunnel.routes or ()}
    for port in facts.spreading_ports:
        for version, hashed in port.hashes_udp_ports.items():
            if not hashed and versions & {version, None}:
                message = (
                    f"{port.name} hashes only the addresses of UDP over IPv{version}, so each "
                    f"peer's traffic lands on one of its {port.rx_queues} queues"
                )
                fix = napictl("set", port.name, rss_udp_ports="on")
                yield Finding("tunnel-udp-ports-not-hashed", "info", facts.name, message, fix)


def _one_flow_per_peer(facts: _TunnelFacts) -> Iterator[Finding]:
    """Report a VPN that has fewer peers than its NIC has RX queues, and no RPS."""
    if facts.tunnel.link.kind not in VPN_KINDS or facts.has_rps:
        return
    # Multipath lists a peer once for each hop, so the busiest route is the count that is sure.
    peers = max((route.peers for route in facts.tunnel.routes or ()), default=0)
    if ports := [port for port in facts.spreading_ports if peers < port.rx_queues]:
        message = (
            f"each peer is one outer flow, so its traffic lands on one queue of {_names(ports)}. "
            "Only more peers use more queues; RPS can spread the inner flows after decryption"
        )
        cpus = format_list(facts.free_cpus)
        fix = napictl("set", facts.name, rps_cpus=cpus) if cpus else None
        yield Finding("tunnel-one-flow-per-peer", "info", facts.name, message, fix)


def _no_busy_poll(facts: _TunnelFacts) -> Iterator[Finding]:
    """Report WireGuard, inside which no socket can busy poll."""
    if facts.tunnel.link.kind == "wireguard":
        message = (
            "WireGuard drops the NAPI id when it decrypts, so a socket inside it cannot busy-poll "
            "or suspend IRQs. Deferral on the NIC beneath still works"
        )
        yield Finding("tunnel-no-busy-poll", "info", facts.name, message, None)


def _set_encap(link: Link, encap: str, dport: int | None) -> Command:
    ports = ["encap-sport", "auto", *(["encap-dport", str(dport)] if dport else [])]
    return ip("link", "set", "dev", link.name, "type", str(link.kind), "encap", encap, *ports)


def _names(ports: Sequence[_Nic]) -> str:
    return " or ".join(port.name for port in ports)
