"""Named combinations of NAPI and epoll settings."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from napictl.core.errors import BadInput, quoted, suggest
from napictl.core.polling import BUDGET, DEFER, GRO_FLUSH, PREFER, SUSPEND, USECS
from napictl.core.settings import Setting, Value
from napictl.core.units import MS, US, format_scaled

DEFERRAL_PRESET, SUSPEND_PRESET = "defer20", "suspend20"  # those that hints advise


class Preset(NamedTuple):
    """A named set of values, with advice on when to use it."""

    name: str  # a final X stands for gro-flush-timeout in microseconds
    values: Mapping[str, Value]
    advice: str

    @property
    def polls(self) -> bool:
        """True if it has the program poll, which takes a queue for each worker."""
        return self.values[PREFER.name] == "on"

    def only(self, settings: Sequence[Setting]) -> dict[str, Value]:
        return {s.name: self.values[s.name] for s in settings if s.name in self.values}


PRESET_SETTINGS = (DEFER, GRO_FLUSH, SUSPEND, PREFER, USECS, BUDGET)


def _preset(name: str, row: tuple[Value | None, ...], advice: str) -> Preset:
    columns = zip((DEFER, GRO_FLUSH, SUSPEND, USECS, BUDGET, PREFER), row, strict=True)
    return Preset(name, {s.name: value for s, value in columns if value is not None}, advice)


PRESETS = (
    _preset(
        "base",
        (0, 0, 0, 0, 0, "off"),
        "Plain interrupts. For mixed or light traffic, and to turn tuning off.",
    ),
    _preset(
        "deferX",
        (100, None, 0, 0, 0, "off"),
        "Fewer interrupts for up to X us more latency. Needs nothing of the program.",
    ),
    _preset(
        "napibusy",
        (100, 200 * US, 0, 64, 64, "on"),
        "The program polls briefly before it sleeps. For kernels without suspension.",
    ),
    _preset(
        "fullbusy",
        (100, 5 * MS, 0, 1000, 64, "on"),
        "Lowest latency for a whole CPU per queue. Other traffic waits up to 5ms.",
    ),
    _preset(
        "suspendX",
        (100, None, 20 * MS, 0, 64, "on"),
        "Polls under load, sleeps when idle. For one epoll server; try suspend20.",
    ),
)
COMMON_NAMES = (
    "base",
    *(f"{family}{x}" for family in ("defer", "suspend") for x in (10, 20, 50, 200)),
    "napibusy",
    "fullbusy",
)


def parse_preset(text: str) -> Preset:
    """Return the preset of this name. In one such as suspend20, the number is the X."""
    name = text.strip().lower()
    for preset in PRESETS:
        if name == preset.name:
            return preset
        family = preset.name.removesuffix("X")
        if family != preset.name and (match := re.fullmatch(rf"{family}([0-9][0-9_.,]*)", name)):
            timeout = GRO_FLUSH.parse(f"{match[1]}us")
            if not timeout:
                raise BadInput(f"X must be above 0 in {quoted(text)}", f"try {family}20")
            return Preset(name, {**preset.values, GRO_FLUSH.name: timeout}, preset.advice)
    hint = suggest(name, COMMON_NAMES, "see 'napictl presets'")
    raise BadInput(f"there is no preset {quoted(text)}", hint)


def with_preset(
    settings: Sequence[Setting], preset: Preset | None, explicit: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the preset's values for these settings, overridden by the explicit ones."""
    values = preset.only(settings) if preset else {}
    return values | {s.name: v for s in settings if (v := explicit.get(s.name)) is not None}


def matching_presets(values: Mapping[str, Value | None]) -> list[str]:
    """Name the presets that give a NAPI these values.

    There may be several, as some differ only in their epoll settings.
    """
    timeout = values.get(GRO_FLUSH.name)
    if not isinstance(timeout, int):
        return []
    # A kernel without suspension behaves as with a timeout of 0.
    present = (values.get(DEFER.name), timeout, values.get(SUSPEND.name) or 0)
    names = []
    for name, wanted, _ in PRESETS:
        x = wanted.get(GRO_FLUSH.name, timeout or None)
        if present == (wanted[DEFER.name], x, wanted[SUSPEND.name]):
            names.append(name.replace("X", format_scaled(timeout, US)))
    return names
