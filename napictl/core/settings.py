"""How a setting is declared. Flags, profile keys, JSON keys and columns derive from this."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from napictl.core.errors import BadInput, quoted
from napictl.core.units import format_duration, looks_like_microseconds, parse_count, parse_timeout

Value = int | str


class Setting(NamedTuple):
    """One setting's name, syntax and help."""

    name: str
    help: str = ""
    column: str = ""
    syntax: Literal["count", "duration", "choice", "cpus", "list", "switch"] = "count"
    minimum: int = 0
    maximum: int = 2**31 - 1
    choices: tuple[str, ...] = ()  # the kernel's number for a choice is its index
    per_queue: bool = False  # --queues, --napi and queue blocks can narrow it
    parser: Callable[[str], Any] | None = None  # for text that is more than a plain value
    words: tuple[str, ...] = ()  # that it takes besides a number or a list
    plural: bool = False  # its name counts things, as in "4 channels"
    usually_resets: bool = False  # a change resets the NIC, unless its driver's row says otherwise
    # The value of a queue or a NAPI on which it is not in use. An export leaves that out, and a
    # device that lacks the setting is as good as one that has this value.
    neutral: Value | None = None

    @property
    def is_duration(self) -> bool:
        """True if its values are nanoseconds."""
        return self.syntax == "duration"

    @property
    def identifier(self) -> str:
        """Its name as a Python identifier."""
        return self.name.replace("-", "_")

    @property
    def json_key(self) -> str:
        """Its key in JSON, which gives a duration's unit."""
        return self.identifier + ("_ns" if self.is_duration else "")

    @property
    def metavar(self) -> str:
        """The placeholder for its value in help."""
        plain = {"duration": "T", "cpus": "LIST", "list": "LIST"}.get(self.syntax, "N")
        whole = "|".join(self.choices or (plain, *self.words))
        return whole if self.choices or len(whole) < 20 else plain  # then its help has the words

    def parse(self, text: str) -> Any:
        """Return the value that a user's text means. Raises BadInput if it means none."""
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
        """Return a warning if a text is valid, but probably not what was meant."""
        if self.is_duration and looks_like_microseconds(text):
            number = int(text)
            return f"{self.name} {number} means {number}ns; for microseconds, write {number}us"
        return None

    def format(self, value: Value | None) -> str:
        """Return a value as a person reads it."""
        if self.is_duration and isinstance(value, int):
            return format_duration(value)
        return "?" if value is None else str(value) or "none"

    def phrase(self, value: Value | None) -> str:
        """Return a value with the setting's name, as in "4 channels" or "gro on"."""
        shown = self.format(value)
        return f"{shown} {self.name}" if self.plural else f"{self.name} {shown}"

    def to_kernel(self, value: Value) -> int:
        """Return the kernel's number for a value."""
        return self.choices.index(value) if isinstance(value, str) else value

    def from_kernel(self, number: int | None) -> Value | None:
        """Return the value for the kernel's number; None if there is none."""
        if number is None or not self.choices:
            return number
        return self.choices[number] if 0 <= number < len(self.choices) else None
