"""The profile that --save writes, and what else the next boot needs."""

import re

from napictl.core.commands import Command, systemctl
from napictl.core.errors import Failure
from napictl.core.keys import UnitKey
from napictl.discover.survey import Survey
from napictl.engine.export import app_match, matches_for, unnamable
from napictl.host.base import Host
from napictl.host.dropin import drop_in_fix
from napictl.profile import files
from napictl.profile.model import ProfileFile, SavedFile
from napictl.profile.store import present_text
from napictl.profile.write import toml_table
from napictl.server.enable import EnableSetup

_SIGNATURE = "# Written by napictl enable"


def profile_of(survey: Survey, setup: EnableSetup) -> tuple[SavedFile, ProfileFile]:
    """Make the profile for --save, both as it is written and as it is put in force."""
    assert isinstance(setup.app.key, UnitKey)
    unit = setup.app.name.removesuffix(".service")
    stem = re.sub(r"[^\w@.-]", lambda odd: f"%{ord(odd[0]):02x}", unit.strip("/"), flags=re.A)
    path = f"{files.FOLDERS[0]}/60-enable-{stem[-200:]}.toml"
    if (old := present_text(path)) and not old.startswith(_SIGNATURE):
        raise Failure(f"{path} exists, and enable didn't write it", "rename it, or remove it")
    preset = {"preset": setup.options.preset.name}
    keys = {**setup.channels, **({} if setup.queues else preset)}
    tables = []
    for match in _matches(survey, setup):
        tables.append(toml_table("device", {"match": match, **keys}))
        if setup.queues:
            tables.append(toml_table("device.queue", {"ids": setup.queues.text, **preset}))
    if setup.app.epolls:
        tables.append(toml_table("app", {**app_match(setup.app.key), **preset, **setup.intent}))
    body = "\n\n" + "\n".join(tables)
    text = f"{_SIGNATURE} --save, which replaces it when it is run again.{body}"
    return SavedFile(path, old, text), ProfileFile(path, body)


def _matches(survey: Survey, setup: EnableSetup) -> list[dict[str, str]]:
    """List a `match` for each device. A bond goes by its own name, so its ports may change."""
    beneath = {path[-1] for stack in setup.stacks for path in stack.paths}
    matches = [{"name": stack.name} for stack in setup.stacks]
    for match, device in matches_for(survey, [d for d in setup.devices if d.name not in beneath]):
        if not match:
            raise Failure(unnamable(device), "or drop --save")
        matches.append(match)
    return matches


def next_steps(host: Host, setup: EnableSetup) -> list[Command]:
    """List the commands that are still needed for the setup to come back after a reboot."""
    steps = drop_in_fix() if setup.options.preset.polls or setup.intent else []
    if not _is_enabled(host, "napictl.service"):
        steps.append(systemctl("enable", "--now", "napictl"))
    unit = setup.app.name
    if re.fullmatch(r"[^/*?[]+\.service", unit) and not _is_enabled(host, unit):
        steps.append(systemctl("enable", unit))
    return steps


def _is_enabled(host: Host, unit: str) -> bool:
    folders = [f"/{top}/systemd/system" for top in ("etc", "usr/lib", "lib")]
    entries = (f"{folder}/{name}" for folder in folders for name in host.listdir(folder))
    return any(unit in host.listdir(e) for e in entries if e.endswith((".wants", ".requires")))
