"""Parsing that the command line and profiles share."""

import re
from collections.abc import Mapping, Sequence

from napictl.changes import CPU_WORDS
from napictl.cpuset import IdList, parse_list
from napictl.errors import BadInput, quoted
from napictl.presets import Preset
from napictl.settings import Setting, Value


def parse_cpus(text: str) -> IdList | str:
    word = text.strip().lower()
    if word in CPU_WORDS:
        return word
    try:
        return parse_list(text)
    except BadInput as error:
        raise BadInput(error.message, f"{error.hint}; or write local or isolated") from None


def parse_unit(text: str) -> str:
    """A unit's full name; as for systemctl, the type is .service unless it says otherwise."""
    name = text.strip()
    if not re.fullmatch(r"[A-Za-z0-9:_\\][A-Za-z0-9:_.@\\-]{0,246}", name):
        raise BadInput(f"{quoted(text)} is not a unit's name", "write one like memcached.service")
    return name if name.endswith((".service", ".scope", ".slice")) else f"{name}.service"


def merged_values(
    settings: Sequence[Setting], preset: Preset | None, explicit: Mapping[str, Value | None]
) -> dict[str, Value]:
    """The preset's values, overridden by those that are named."""
    values = preset.only(settings) if preset else {}
    return values | {s.name: v for s in settings if (v := explicit.get(s.name)) is not None}
