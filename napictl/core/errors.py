"""Errors that a user sees. Each carries its cause, the next step and its exit code."""

from collections.abc import Iterable

EXIT_FINDINGS = 3


class Failure(Exception):
    """An error with a hint at the next step. Exit code 1 says that nothing is left changed."""

    exit_code = 1

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class BadInput(Failure):
    """A value, profile or snapshot that is wrong on any host."""

    exit_code = 2


class Unreadable(BadInput):
    """We lack the permission to read a profile or its folder, so it may well be valid."""


class Interrupted(Failure):
    """A signal asked the process to stop."""

    def __init__(self, signal_name: str) -> None:
        super().__init__(f"interrupted by {signal_name}", "run the command again")


def suggest(word: str, valid: Iterable[str], otherwise: str) -> str:
    """Return the hint `otherwise`, led by the valid word nearest to a mistyped one, if any."""
    from difflib import get_close_matches

    nearest = get_close_matches(word[:100], list(valid), n=1)
    return f"did you mean {nearest[0]}? If not, {otherwise}" if nearest else otherwise


def quoted(text: str) -> str:
    """Quote user input for a message, cut to a readable length."""
    shown = f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"
    # A pasted look-alike, such as a full-width letter, is otherwise invisible.
    odd = next((c for c in text[:60] if not c.isascii() and c not in "µμ"), None)
    return f"{shown} (with U+{ord(odd):04X})" if odd else shown


class NoAccess(Failure):
    """We lack the permission to inspect or change another process, or to trace the kernel."""


class NoSupport(Failure):
    """The kernel is too old to show or set another process's epoll parameters."""

    def __init__(self) -> None:
        super().__init__(
            "this kernel has no busy-poll parameters for epoll instances",
            "use Linux 6.9 or later; IRQ suspension needs 6.13, or napictl's series for 6.12",
        )
