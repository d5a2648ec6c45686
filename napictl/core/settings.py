"""How a setting is declared. Flags, profile keys, JSON keys and columns derive from this."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from napictl.core.errors import BadInput, quoted
from napictl.core.units import format_duration, looks_like_microseconds, parse_count, parse_timeout

Value = int | str


class Setting(NamedTuple):
    name: str
    help: str = ""
    column: str = ""
    syntax: Literal["count", "duration", "choice", "cpus", "list", "switch"] = "count"
    minimum: int = 0
    maximum: int = 2**31 - 1
    choices: tuple[str, ...] = ()  # the kernel's number for a choice is its index
    per_queue: bool = False  # whether --queues and queue blocks can narrow it
    parser: Callable[[str], Any] | None = None  # for text that is more than a plain value
    words: tuple[str, ...] = ()  # that it takes besides a number or a list
    plural: bool = False  # its name counts things, as in "4 channels"

    @property
    def is_duration(self) -> bool:
        return self.syntax == "duration"

    @property
    def identifier(self) -> str:
        return self.name.replace("-", "_")

    @property
    def json_key(self) -> str:
        return self.identifier + ("_ns" if self.is_duration else "")

    @property
    def metavar(self) -> str:
        plain = {"duration": "T", "cpus": "LIST", "list": "LIST"}.get(self.syntax, "N")
        whole = "|".join(self.choices or (plain, *self.words))
        return whole if self.choices or len(whole) < 20 else plain  # then its help has the words

    def parse(self, text: str) -> Any:
        if (word := text.strip().lower()) in self.words:
            return word
        if self.parser:
            return self.parser(text)
        if self.choices:
            choice = text.strip().lower().replace("_", "-")
            if choice not in self.choices:
                raise BadInput(f"{quoted(text)} is not a choice", f"write one of {self.metavar}")
            return choice
        if self.words and word.isalpha():
            hint = f"write a number, or {' or '.join(self.words)}"
            raise BadInput(f"{quoted(text)} is not a number", hint)
        number = parse_timeout(text) if self.is_duration else parse_count(text)
        if not self.minimum <= number <= self.maximum:
            side, end = ("more", "highest") if number > self.maximum else ("less", "lowest")
            limit = self.format(max(self.minimum, min(number, self.maximum)))
            raise BadInput(
                f"{quoted(text)} is {side} than the kernel takes", f"the {end} value is {limit}"
            )
        return number

    def doubt(self, text: str) -> str | None:
        """A warning for a value that is valid, but probably not what was meant."""
        if self.is_duration and looks_like_microseconds(text):
            number = int(text)
            return f"{self.name} {number} means {number}ns; for microseconds, write {number}us"
        return None

    def format(self, value: Value | None) -> str:
        if self.is_duration and isinstance(value, int):
            return format_duration(value)
        return "?" if value is None else str(value) or "none"

    def phrase(self, value: Value | None) -> str:
        shown = self.format(value)
        return f"{shown} {self.name}" if self.plural else f"{self.name} {shown}"

    def to_kernel(self, value: Value) -> int:
        return self.choices.index(value) if isinstance(value, str) else value

    def from_kernel(self, number: int | None) -> Value | None:
        if number is None or not self.choices:
            return number
        return self.choices[number] if 0 <= number < len(self.choices) else None
