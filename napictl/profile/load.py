"""From TOML to a checked profile."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from napictl.changes import Rule
from napictl.cpuset import HIGHEST_INDEX, parse_list
from napictl.errors import BadInput
from napictl.presets import parse_preset
from napictl.profile.files import parse_toml, profile_paths, read_text
from napictl.profile.model import AppSection, DeviceSection, Match, Profile
from napictl.profile.tables import Source, Table
from napictl.rules import merged_values, parse_cpus, parse_unit
from napictl.settings import CHANNELS, EPOLL_SETTINGS, NAPI_SETTINGS, Setting, Value
from napictl.units import parse_count

T = TypeVar("T")

_TUNING_KEYS = ("preset", *(setting.name for setting in NAPI_SETTINGS), "cpus", "xps")
DEVICE_KEYS = ("match", "optional", *_TUNING_KEYS, "other-cpus", CHANNELS, "queue")
QUEUE_KEYS = ("ids", *_TUNING_KEYS)
APP_KEYS = ("unit", "preset", *(setting.name for setting in EPOLL_SETTINGS))
MATCH_KEYS = Match._fields


def load_profile(files: Sequence[str] = (), staged: str | None = None) -> Profile:
    """Read the files in order; without any, the profile folders."""
    paths = list(files) or profile_paths(staged=staged)
    devices: list[DeviceSection] = []
    apps: list[AppSection] = []
    warnings: list[str] = []
    for path in paths:
        text = read_text(path)
        source = Source(path, text)
        top = Table(source, 0, parse_toml(path, text), ("device", "app"))
        devices += map(_device_section, top.sections("device", DEVICE_KEYS))
        apps += map(_app_section, top.sections("app", APP_KEYS))
        warnings += source.warnings
    return Profile(tuple(paths), tuple(devices), tuple(apps), tuple(warnings))


def _device_section(table: Table) -> DeviceSection:
    criteria = table.inline(table.require("match", _criteria, '{ name = "eth0" }'), MATCH_KEYS)
    match = Match(
        name=criteria.get("name", _string),
        driver=criteria.get("driver", _string),
        pci=criteria.get("pci", _pci_glob),
        mac=criteria.get("mac", lambda value: _string(value).lower().replace("-", ":")),
    )
    rules = [_tuning(table)._replace(other_cpus=table.get("other-cpus", _listed(parse_cpus)))]
    for block in table.sections("device.queue", QUEUE_KEYS):
        rules.append(
            _tuning(block)._replace(queues=block.require("ids", _listed(parse_list), '"0"'))
        )
    optional, channels = table.get("optional", _boolean), table.get(CHANNELS, _channels)
    return DeviceSection(table.place, match, bool(optional), channels, tuple(rules))


def _app_section(table: Table) -> AppSection:
    unit = table.require("unit", lambda value: parse_unit(_string(value)), '"memcached.service"')
    return AppSection(
        table.place, unit, Rule(_values(table, EPOLL_SETTINGS), origin=_origin(table))
    )


def _origin(table: Table) -> str:
    return os.path.abspath(table.source.path)


def _tuning(table: Table) -> Rule:
    return Rule(
        values=_values(table, NAPI_SETTINGS),
        cpus=table.get("cpus", _listed(parse_cpus)),
        xps=table.get("xps", _boolean),
        origin=_origin(table),
    )


def _values(table: Table, settings: Sequence[Setting]) -> dict[str, Value]:
    preset = table.get("preset", lambda value: parse_preset(_string(value)))
    explicit = {s.name: table.get(s.name, partial(_setting, table, s)) for s in settings}
    return merged_values(settings, preset, explicit)


def _setting(table: Table, setting: Setting, value: Any) -> Value:
    if setting.choices and isinstance(value, bool):
        return setting.choices[value]
    text = _string(value) if setting.choices else _number_or_string(value)
    parsed = setting.parse(text)
    if doubt := setting.doubt(text):
        table.warn(setting.name, doubt)
    return parsed


def _shown(value: Any) -> str:
    kinds = {dict: "a table", list: "an array", str: "a string", int: "a number"}
    return kinds.get(type(value)) or str(value).lower()


def _string(value: Any) -> str:
    if not isinstance(value, str):
        raise BadInput(f"this takes a string, not {_shown(value)}", "put the value in quotes")
    if not value.strip():
        raise BadInput("the value is empty", "give one, or remove the key")
    return value.strip()


def _number_or_string(value: Any) -> str:
    if type(value) is int and abs(value) < 2**128:
        return str(value)
    if not isinstance(value, str):
        hint = 'write digits, or a string such as "0.5ms"'
        raise BadInput(f"{_shown(value)} is no whole number in range", hint)
    return value


def _listed(parse: Callable[[str], T]) -> Callable[[Any], T]:
    """A list may be a string, a number or an array of those."""

    def convert(value: Any) -> T:
        items = value if isinstance(value, list) else [value]
        return parse(",".join(map(_number_or_string, items)))

    return convert


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"this takes true or false, not {_shown(value)}", "write it without quotes")
    return value


def _channels(value: Any) -> int:
    count = parse_count(_number_or_string(value))
    if not 1 <= count <= HIGHEST_INDEX:
        raise BadInput(f"a NIC cannot have {count} channels", "'ethtool -l IFACE' gives its limit")
    return count


def _criteria(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict) or not value:
        raise BadInput("this takes a table of criteria", 'write match = { name = "eth0" }')
    return value


def _pci_glob(value: Any) -> str:
    glob = _string(value).lower()
    return f"0000:{glob}" if re.fullmatch(r"[0-9a-f]{2}:[^:]*\.[^:]*", glob) else glob
