"""Writing the tables of a profile as TOML."""

import json
from collections.abc import Iterator, Mapping

from napictl.core.settings import Value
from napictl.registry import inputs

Keys = Mapping[str, Value | Mapping[str, str]]


def toml_table(name: str, keys: Keys) -> str:
    """Return one entry of a TOML array of tables."""
    return "".join(f"{line}\n" for line in (f"[[{name}]]", *_key_lines(keys)))


def _key_lines(keys: Keys) -> Iterator[str]:
    durations = {s.name: s for source in inputs() for s in source.options if s.is_duration}
    for key, value in keys.items():
        if isinstance(value, Mapping):
            yield f"{key} = {{ {', '.join(_key_lines(value))} }}"
            continue
        if key in durations and value:
            value = durations[key].format(value)
        yield f"{key} = {_string(value) if isinstance(value, str) else json.dumps(value)}"


def _string(text: str) -> str:
    """Return a text as a TOML string."""
    plain = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
    return f'"{"".join(plain)}"'
