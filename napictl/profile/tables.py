"""One TOML table of a profile, read so that every error names its file, line and key."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from napictl.core.errors import BadInput, quoted
from napictl.profile.model import Match

T = TypeVar("T")

_HEADER = re.compile(r"\s*\[\[\s*([^]]*?)\s*\]\]")


class SourceLines:
    """A file's lines, in which headers and keys are looked up, as tomllib keeps no positions."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self.warnings: list[str] = []
        self._lines = text.split("\n")
        self._headers = [
            (index, "".join(found[1].split()))
            for index, line in enumerate(self._lines)
            if len(line) < 100 and (found := _HEADER.match(line))
        ]
        self._starts: dict[str, Iterator[int]] = {}

    def next_header(self, name: str) -> int:
        """Return the line index of the next [[name]]; 0 if the section has no such header."""
        if name not in self._starts:
            self._starts[name] = (index for index, header in self._headers if header == name)
        return next(self._starts[name], 0)

    def place(self, start: int, key: str | None = None) -> str:
        """Return FILE:LINE for the line with index `start`, or for the next line with `key`."""
        if key is not None:
            spelling = re.compile(rf"""(?<![\w-]){re.escape(key)}["']?\s*[=.\]]""")
            lines = range(start, len(self._lines))
            start = next((i for i in lines if spelling.search(self._lines[i].split("#")[0])), start)
        return f"{self.path}:{start + 1}"


class TomlTable:
    """A TOML table that may have only the given keys. In a key, `_` may stand for `-`."""

    def __init__(
        self, source: SourceLines, start: int, content: dict[str, Any], keys: Iterable[str]
    ):
        self.source = source
        self.place = source.place(start)
        self._start = start
        self._content = content
        self._spelling: dict[str, str] = {}
        valid = list(keys)
        for written in content:
            key = written.replace("_", "-")
            if key not in valid:
                hint = _unknown_key_hint(key, valid)
                if key in Match._fields and "match" in valid:
                    hint = f'it goes inside match, as in match = {{ {key} = "..." }}'
                raise self._error(written, f"unknown key {quoted(written)}", hint)
            if self._spelling.setdefault(key, written) != written:
                raise self._error(written, f"{key} is given twice", "keep one spelling")

    def _error(self, written: str, message: str, hint: str) -> BadInput:
        return BadInput(f"{self.source.place(self._start, written)}: {message}", hint)

    def get(self, key: str, convert: Callable[[Any], T]) -> T | None:
        """Return a key's converted value, or None. An error gets the key's file and line."""
        if (written := self._spelling.get(key)) is None:
            return None
        try:
            return convert(self._content[written])
        except BadInput as error:
            raise self._error(written, f"{written}: {error.message}", error.hint) from None

    def require(self, key: str, convert: Callable[[Any], T], example: str) -> T:
        """Like `get`, but raise BadInput if the key is missing."""
        if (value := self.get(key, convert)) is None:
            raise BadInput(f"{self.place}: this section has no {key}", f"add {key} = {example}")
        return value

    def warn(self, key: str, message: str) -> None:
        place = self.source.place(self._start, self._spelling[key])
        self.source.warnings.append(f"{place}: {message}")

    def inline(self, content: dict[str, Any], keys: Iterable[str]) -> "TomlTable":
        """Wrap an inline table that is a value in this one."""
        return TomlTable(self.source, self._start, content, keys)

    def sections(self, header: str, keys: Iterable[str]) -> Iterator["TomlTable"]:
        """Yield the [[header]] sections within this table."""

        def array(value: Any) -> list[dict[str, Any]]:
            if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
                raise BadInput("this must be a list of sections", f"start each with [[{header}]]")
            return value

        for content in self.get(header.rpartition(".")[2], array) or []:
            yield TomlTable(self.source, self.source.next_header(header), content, keys)


def _unknown_key_hint(key: str, valid: list[str]) -> str:
    from difflib import get_close_matches

    key = key.lower()[:100]
    near = get_close_matches(key, valid, n=1, cutoff=0.7)
    near = near or [name for name in valid if len(key) > 3 and key in name]
    lead = f"the nearest valid key is {near[0]}; " if near else ""
    return f"{lead}this place takes {', '.join(valid)}"
