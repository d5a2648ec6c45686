"""Loading profiles: checking their TOML and turning it into sections and rules."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from napictl.core.changes import Rule
from napictl.core.cpuset import parse_list
from napictl.core.errors import BadInput
from napictl.core.model import App, Device
from napictl.core.presets import parse_preset, with_preset
from napictl.core.settings import Setting
from napictl.profile import files
from napictl.profile.model import (
    AppSection,
    DeviceSection,
    Match,
    Profile,
    ProfileFile,
    parse_cgroup,
    parse_unit,
)
from napictl.profile.tables import SourceLines, TomlTable
from napictl.registry import options

_DEVICE, _APP = options(Device), options(App)
_QUEUE = [setting for setting in _DEVICE if setting.per_queue]
DEVICE_KEYS = ("match", "optional", "preset", *(setting.name for setting in _DEVICE), "queue")
QUEUE_KEYS = ("ids", "preset", *(setting.name for setting in _QUEUE))
APP_KEYS = ("unit", "cgroup", "preset", *(setting.name for setting in _APP))
MATCH_KEYS = Match._fields


def load_profile(paths: Sequence[str] = (), staged: str | None = None) -> Profile:
    """Read and check these files in order or, without any, those in the profile folders."""
    ignored = [] if paths else files.ignored_paths(files.FOLDERS)
    paths = paths or files.profile_paths(files.FOLDERS, staged and os.path.abspath(staged))
    profile = parse_profile(tuple(map(files.read_file, paths)))
    warnings = (f"{path} is ignored; {files.NAMING}" for path in ignored)
    return profile._replace(warnings=(*warnings, *profile.warnings))


@lru_cache(maxsize=8)
def parse_profile(sources: tuple[ProfileFile, ...]) -> Profile:
    """Check the files' texts, and join their sections into one profile."""
    devices: list[DeviceSection] = []
    apps: list[AppSection] = []
    warnings: list[str] = []
    for path, text in sources:
        source = SourceLines(path, text)
        top = TomlTable(source, 0, files.parse_toml(path, text), ("device", "app"))
        devices += map(_device_section, top.sections("device", DEVICE_KEYS))
        apps += map(_app_section, top.sections("app", APP_KEYS))
        warnings += source.warnings
    return Profile(sources, tuple(devices), tuple(apps), tuple(warnings))


def _device_section(table: TomlTable) -> DeviceSection:
    criteria = table.inline(table.require("match", _criteria, '{ name = "eth0" }'), MATCH_KEYS)
    match = Match(
        name=criteria.get("name", _string),
        driver=criteria.get("driver", _string),
        pci=criteria.get("pci", _pci_glob),
        mac=criteria.get("mac", lambda value: _string(value).lower().replace("-", ":")),
    )
    rules = [_rule(table, _DEVICE)]
    for block in table.sections("device.queue", QUEUE_KEYS):
        ids = block.require("ids", lambda value: parse_list(_list_text(value)), '"0"')
        rules.append(_rule(block, _QUEUE)._replace(queues=ids))
    return DeviceSection(table.place, match, bool(table.get("optional", _boolean)), tuple(rules))


def _app_section(table: TomlTable) -> AppSection:
    cgroup = table.get("cgroup", lambda value: parse_cgroup(_string(value)))
    if cgroup and table.get("unit", _string):
        raise BadInput(f"{table.place}: unit and cgroup exclude each other", "keep one of them")
    name = cgroup or table.require("unit", lambda v: parse_unit(_string(v)), '"memcached.service"')
    return AppSection(table.place, name, _rule(table, _APP))


def _rule(table: TomlTable, settings: Sequence[Setting]) -> Rule:
    preset = table.get("preset", lambda value: parse_preset(_string(value)))
    explicit = {s.name: table.get(s.name, partial(_value, table, s)) for s in settings}
    return Rule(with_preset(settings, preset, explicit), origin=os.path.abspath(table.source.path))


def _value(table: TomlTable, setting: Setting, value: Any) -> Any:
    """Convert a TOML value to a setting's. A boolean may stand for off or on."""
    if setting.syntax == "switch":
        return _boolean(value)
    if isinstance(value, bool) and (setting.choices or "on" in setting.words):
        return (setting.choices or setting.words)[value]
    readers = {"choice": _string, "cpus": _list_text, "list": _list_text}
    text = readers.get(setting.syntax, _number_or_string)(value)
    parsed = setting.parse(text)
    if doubt := setting.doubt(text):
        table.warn(setting.name, doubt)
    return parsed


def _describe(value: Any) -> str:
    """Name a TOML value for an error message, mostly by its type."""
    kinds = {dict: "a table", list: "an array", str: "a string", int: "a number"}
    return kinds.get(type(value)) or str(value).lower()


def _string(value: Any) -> str:
    if not isinstance(value, str):
        raise BadInput(f"this takes a string, not {_describe(value)}", "put the value in quotes")
    if not value.strip():
        raise BadInput("the value is empty", "give one, or remove the key")
    return value.strip()


def _number_or_string(value: Any) -> str:
    if type(value) is int and abs(value) < 2**128:
        return str(value)
    if not isinstance(value, str):
        hint = 'write digits, or a string such as "0.5ms"'
        raise BadInput(f"{_describe(value)} is no whole number in range", hint)
    return value


def _list_text(value: Any) -> str:
    """Return the text of a list that was written as a string, a number or an array of those."""
    return ",".join(map(_number_or_string, value if isinstance(value, list) else [value]))


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise BadInput(
            f"this takes true or false, not {_describe(value)}", "write it without quotes"
        )
    return value


def _criteria(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict) or not value:
        raise BadInput("this takes a table of criteria", 'write match = { name = "eth0" }')
    return value


def _pci_glob(value: Any) -> str:
    """Return a glob of PCI addresses, with domain 0000 added if it has none."""
    glob = _string(value).lower()
    return f"0000:{glob}" if re.fullmatch(r"[0-9a-f]{2}:[^:]*\.[^:]*", glob) else glob
