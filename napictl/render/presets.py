"""The output of `presets`, as text and as JSON."""

from typing import Any

from napictl.core.presets import PRESET_SETTINGS, PRESETS
from napictl.render.output import Line
from napictl.render.table import table


def preset_lines() -> list[Line]:
    rows = [
        [name, *(s.format(values[s.name]) if s.name in values else "Xus" for s in PRESET_SETTINGS)]
        for name, values, _ in PRESETS
    ]
    lines = [*table(["PRESET", *(setting.column for setting in PRESET_SETTINGS)], rows), Line("")]
    for preset in PRESETS:
        lines += [Line(preset.name, "bold"), Line(f"  {preset.advice}")]
    return [
        *lines,
        Line(""),
        Line("X is any positive number of microseconds. 'napictl set' writes DEFER, GRO and"),
        Line("SUSPEND to a device; 'napictl app set' writes the rest to a program."),
    ]


def preset_documents() -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            **{s.json_key: values.get(s.name) for s in PRESET_SETTINGS},
            "advice": advice,
        }
        for name, values, advice in PRESETS
    ]
