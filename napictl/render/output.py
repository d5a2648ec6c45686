"""The only code that prints. It escapes control characters in text that comes from the host."""

import errno
import json
import os
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple, TextIO

from napictl.core.errors import Failure

JSON_VERSION = 1


class Line(NamedTuple):
    """One line of output."""

    text: str
    style: str = ""  # a rich style, used only on a terminal


def printable(text: str) -> str:
    """Escape a text's control characters, so that a name can't send commands to the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def is_terminal() -> bool:
    return sys.stdout.isatty()


def wants_style() -> bool:
    """True if the output may have colours and bold text."""
    return is_terminal() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def terminal_size() -> tuple[int, int]:
    """Return the terminal's columns and lines; 80 by 24 if unknown, as on a serial console."""
    try:
        columns, lines = os.get_terminal_size()
    except OSError:
        columns = lines = 0
    return columns or 80, lines or 24


def width() -> int:
    return terminal_size()[0]


def print_lines(lines: Iterable[Line]) -> bool:
    """Print lines, escaped and styled. Like every `print_` here, return False if nobody reads."""
    lines = [Line(printable(line.text), line.style) for line in lines]
    if not (wants_style() and any(line.style for line in lines)):
        return print_text("".join(f"{line.text}\n" for line in lines))
    from rich.style import Style

    return print_text("".join(f"{Style.parse(s).render(t) if s else t}\n" for t, s in lines))


def print_json(document: dict[str, Any], one_line: bool = False) -> bool:
    """Print a document with its version. It is indented on a terminal, unless `one_line`."""
    indent = None if one_line or not is_terminal() else 2
    return print_text(json.dumps({"version": JSON_VERSION, **document}, indent=indent) + "\n")


def print_text(text: str) -> bool:
    """Print text as it is. The caller must have escaped what comes from the host."""
    try:
        _write(sys.stdout, text)
    except OSError as error:
        abandon_output(error)
        return False
    return True


def abandon_output(error: OSError) -> None:
    """Give up on standard output after a failed write. Raises Failure unless the reader left."""
    _discard(sys.stdout)
    if error.errno not in (errno.EPIPE, errno.EIO):  # a closed pipe, a lost terminal
        message = f"cannot write the output: {error.strerror}"
        raise Failure(message, "make room for it, or send it elsewhere") from None


def say(level: str, message: str) -> None:
    """Print one line on standard error, such as "warning: ...". Without a level, indent it."""
    try:
        _write(sys.stderr, f"{level}{': ' if level else '  '}{printable(message)}\n")
    except OSError:
        _discard(sys.stderr)


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def _discard(stream: TextIO) -> None:
    """Point a stream at /dev/null, or Python would complain when it flushes at exit."""
    with open(os.devnull, "wb") as sink:
        os.dup2(sink.fileno(), stream.fileno())
