"""Which devices a profile's section means."""

from fnmatch import fnmatchcase

from napictl.core.changes import Rule
from napictl.core.model import Device, Link, Stack
from napictl.discover.survey import Survey
from napictl.kinds.hooks import SkipsPorts, StaysOnTunnel
from napictl.nic.links import pci_address
from napictl.nic.passthrough import PCI_DEVICES
from napictl.nic.tunnels import TUNNEL_KINDS
from napictl.profile.model import Match
from napictl.registry import inputs


def matching_devices(survey: Survey, match: Match) -> tuple[list[Device], list[Stack]]:
    """Return the devices that a `match` means, and the stacks that lead to them.

    Only an exact name reaches through a stacked device; a glob never does.
    """
    if match.name is not None and not set(match.name) & set("*?["):
        return _beneath(survey, match, survey.link_named(match.name))
    links = [
        link
        for link in survey.links.values()
        if any(_fits(match.name, name) for name in (link.name, *link.altnames))
        and _hardware_fits(match, link)
        and (link.bus_path or link.kind in ("veth", "tun"))
        and not survey.stacks.is_virtual_stack(link)
    ]
    return [survey.device(link) for link in links] + _passed_through(survey, match), []


def tunnel_named(survey: Survey, name: str | None) -> Device | None:
    """Return the tunnel of this name; None if the name is no tunnel's."""
    link = survey.link_named(name or "")
    return survey.device(link) if link and link.kind in TUNNEL_KINDS else None


def split_for_tunnel(rule: Rule) -> tuple[Rule, Rule]:
    """Split a rule into what a tunnel takes itself, and what goes to the NIC beneath it."""
    staying = {s.name for each in inputs() if isinstance(each, StaysOnTunnel) for s in each.options}
    own = {name: value for name, value in rule.options.items() if name in staying}
    rest = {name: value for name, value in rule.options.items() if name not in staying}
    return rule._replace(options=own), rule._replace(options=rest)


def why_skipped(rule: Rule, port: Device) -> str | None:
    """Return why a port of a bond or a bridge cannot take a rule; None if it can."""
    reasons = (each.why_skipped(rule, port) for each in inputs() if isinstance(each, SkipsPorts))
    return next(filter(None, reasons), None)


def _beneath(survey: Survey, match: Match, top: Link | None) -> tuple[list[Device], list[Stack]]:
    """Return the matching ports at or beneath a link, and their stack if it is one."""
    if top is None:
        return [], []
    paths = [
        path
        for path in survey.stacks.paths(top)
        if _hardware_fits(match, top) or _hardware_fits(match, path[-1])
    ]
    stacked = paths and paths != [(top,)]
    stacks = [Stack.of(paths, survey.stacks.dead_ends(top))] if stacked else []
    return [survey.device(path[-1]) for path in paths], stacks


def _passed_through(survey: Survey, match: Match) -> list[Device]:
    if match.pci is None or match.name or match.mac:
        return []
    addresses = (a for a in sorted(survey.host.listdir(PCI_DEVICES)) if _fits(match.pci, a))
    devices = (survey.passed_through(address) for address in addresses)
    return [device for device in devices if device and _fits(match.driver, device.driver)]


def _hardware_fits(match: Match, link: Link) -> bool:
    facts = ((match.driver, link.driver), (match.pci, pci_address(link)), (match.mac, link.mac))
    return all(_fits(pattern, fact) for pattern, fact in facts)


def _fits(pattern: str | None, fact: str | None) -> bool:
    return pattern is None or (fact is not None and fnmatchcase(fact, pattern))
