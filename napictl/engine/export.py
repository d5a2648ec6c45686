"""The present state as the sections of a profile."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from napictl.core.keys import ProcessKey, UnitKey
from napictl.core.model import Device
from napictl.core.settings import Value
from napictl.discover.survey import Survey
from napictl.engine.matching import matching_devices
from napictl.engine.profiles import app_values
from napictl.kinds.base import ExportedSection
from napictl.kinds.hooks import StaysOnTunnel
from napictl.nic.tunnels import TUNNEL_KINDS
from napictl.profile.model import Match
from napictl.registry import inputs
from napictl.state.wanted import State

MatchKeys = dict[str, str]


class Export(NamedTuple):
    """The sections of an exported profile."""

    devices: list[tuple[MatchKeys, ExportedSection]]
    apps: list[dict[str, Value]]
    omissions: list[str]  # besides those of the devices


def export(survey: Survey, devices: Sequence[Device], state: State) -> Export:
    """Describe these devices, the tunnels above them and the apps as a profile."""
    sections = []
    for match, device in matches_for(survey, devices):
        section = ExportedSection({}, defaultdict(dict), [])
        if idle := device.why_idle:
            section.omissions.append(f"{device.name} {idle.reason}")
        for handler in inputs():
            handler.export(section, survey, device)
        sections.append((match, device, section))
    sections += _tunnels_above(survey, devices)
    apps, omissions = _apps(survey, state)
    omissions += [unnamable(device) for match, device, _ in sections if not match]
    return Export([(match, section) for match, _, section in sections if match], apps, omissions)


def _tunnels_above(
    survey: Survey, devices: Sequence[Device]
) -> Iterator[tuple[MatchKeys, Device, ExportedSection]]:
    """List a section for each tunnel above the devices that has values of its own."""
    keys = {device.key for device in devices}
    for link in survey.links.values():
        if link.kind in TUNNEL_KINDS and link.key not in keys:
            section, tunnel = ExportedSection({}, defaultdict(dict), []), survey.device(link)
            for handler in (handler for handler in inputs() if isinstance(handler, StaysOnTunnel)):
                handler.export(section, survey, tunnel)
            if section.keys and any(
                path[-1].key in keys for path in survey.stacks.walk(link).paths
            ):
                yield _match(survey, tunnel, link.name), tunnel, section


def matches_for(survey: Survey, devices: Sequence[Device]) -> list[tuple[MatchKeys, Device]]:
    """Pair each device with the `match` that means it in a profile.

    A VF's name changes when it returns, so it goes by the synthetic NIC in front of it.
    """
    fronts = {
        lower.key: link
        for link in survey.links.values()
        if link.bus_path and link.kind is None
        for lower in survey.stacks.lowers(link)
    }
    hidden = {fronts[device.key].key for device in devices if device.key in fronts}
    return [
        (_match(survey, device, fronts.get(device.key, device).name), device)
        for device in devices
        if device.key not in hidden
    ]


def _match(survey: Survey, device: Device, name: str) -> MatchKeys:
    """Return the `match` for a device of this name; empty if none can mean it alone."""
    if device.passed_through:
        return {"pci": name}
    # Blanks at its ends would be stripped, and TOML has no spelling for a byte that isn't UTF-8.
    glob = re.sub("[\udc80-\udcff]", "[! -~]", re.sub(r"[*?[\s]", r"[\g<0>]", name))
    if glob != name and matching_devices(survey, Match(glob))[0] != [device]:
        return {}
    return {"name": glob}


def unnamable(device: Device) -> str:
    """Return the message for a device that no `match` can mean alone."""
    return f"no match means {device.name} alone; give it a plain name"


def app_match(key: UnitKey) -> dict[str, Value]:
    """Return the key by which a profile names a unit or a cgroup."""
    return {"cgroup" if key.name.startswith("/") else "unit": key.name}


def _apps(survey: Survey, state: State) -> tuple[list[dict[str, Value]], list[str]]:
    """Return a section for each unit, and the apps that no profile can name.

    A section says what is wanted, as a restart may have taken that from the processes.
    """
    wanted = app_values(state, survey.host.namespace)
    apps = [
        {**app_match(key), **values}
        for key, values in wanted.items()
        if values and isinstance(key, UnitKey)
    ]
    omissions = [
        f"{item.name} was set by its PID, and a profile can name only a unit"
        for item in state.overrides
        if isinstance(item.subject, ProcessKey)
        and not (item.hold or survey.has_ended(item.subject))
    ]
    return apps, list(dict.fromkeys(omissions))
