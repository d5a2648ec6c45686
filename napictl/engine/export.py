"""The present state as the sections of a profile."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from napictl.core.keys import (
    ProcessKey,
    UnitKey,
)
from napictl.core.model import Device
from napictl.core.settings import Value
from napictl.discover.survey import Survey
from napictl.engine.matching import matching_devices
from napictl.engine.profiles import app_values
from napictl.kinds.base import Section
from napictl.nic.tunnels import TUNNEL_KINDS
from napictl.profile import model
from napictl.registry import inputs
from napictl.state.wanted import State

Match = dict[str, str]


class Export(NamedTuple):
    devices: list[tuple[Match, Section]]
    apps: list[dict[str, Value]]
    omissions: list[str]  # besides those of the devices


def export(survey: Survey, devices: Sequence[Device], state: State) -> Export:
    sections = []
    for match, device in matches_for(survey, devices):
        section = Section({}, defaultdict(dict), [])
        if idle := device.why_idle:
            section.omissions.append(f"{device.name} {idle.reason}")
        for source in inputs():
            source.export(section, survey, device)
        sections.append((match, device, section))
    sections += _tunnels_above(survey, devices)
    apps, omissions = _apps(survey, state)
    omissions += [unnamable(device) for match, device, _ in sections if not match]
    return Export([(match, section) for match, _, section in sections if match], apps, omissions)


def _tunnels_above(
    survey: Survey, devices: Sequence[Device]
) -> Iterator[tuple[Match, Device, Section]]:
    """Those that have values of their own."""
    keys = {device.key for device in devices}
    for link in survey.links.values():
        if link.kind in TUNNEL_KINDS and link.key not in keys:
            section, tunnel = Section({}, defaultdict(dict), []), survey.device(link)
            for source in (source for source in inputs() if source.stays_on_tunnel):
                source.export(section, survey, tunnel)
            if section.keys and any(
                path[-1].key in keys for path in survey.stacks.walk(link).paths
            ):
                yield _match(survey, tunnel, link.name), tunnel, section


def matches_for(survey: Survey, devices: Sequence[Device]) -> list[tuple[Match, Device]]:
    """A VF's name changes when it returns, so it goes by the synthetic NIC in front of it."""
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


def _match(survey: Survey, device: Device, name: str) -> Match:
    """Empty if no profile can mean this device alone."""
    if device.passed_through:
        return {"pci": name}
    # Blanks at its ends would be stripped, and TOML has no spelling for a byte that isn't UTF-8.
    glob = re.sub("[\udc80-\udcff]", "[! -~]", re.sub(r"[*?[\s]", r"[\g<0>]", name))
    if glob != name and matching_devices(survey, model.Match(glob))[0] != [device]:
        return {}
    return {"name": glob}


def unnamable(device: Device) -> str:
    return f"no match means {device.name} alone; give it a plain name"


def app_match(key: UnitKey) -> dict[str, Value]:
    return {"cgroup" if key.name.startswith("/") else "unit": key.name}


def _apps(survey: Survey, state: State) -> tuple[list[dict[str, Value]], list[str]]:
    """What is wanted of each unit, which a restart may have taken from its processes."""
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
