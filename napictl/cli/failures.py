"""Printing the error that ends a command."""

from contextlib import suppress
from difflib import get_close_matches

from napictl.cli.root import SUMMARIES, Invocation
from napictl.core.changes import Incomplete
from napictl.core.errors import BadInput, Failure
from napictl.render.changes import change_lines
from napictl.render.documents import change_document
from napictl.render.output import print_json, say


def report(failure: Failure, invocation: Invocation) -> None:
    """Print an error, the values that it left changed, and its hint; with --json, also as JSON."""
    left = failure.left if isinstance(failure, Incomplete) else ()
    hint = _mistyped_verb(failure, invocation) or failure.hint
    say("error", failure.message)
    if left:
        say("", "These values are still changed:")
        for line in change_lines(left):
            say("", line.text)
    say("hint", hint)
    if invocation.json and not isinstance(failure, BadInput):
        error = {"message": failure.message, "hint": hint}
        with suppress(Failure):
            print_json({"error": error, "changes": [change_document(change) for change in left]})


def _mistyped_verb(failure: Failure, invocation: Invocation) -> str | None:
    """Return a hint if the first word, which was taken for an interface, resembles a verb."""
    word = invocation.arguments[0] if invocation.verb_implied and invocation.arguments else "-"
    nearest = get_close_matches(word[:100], SUMMARIES, n=1, cutoff=0.7)
    return f"did you mean 'napictl {nearest[0]}'? If not, {failure.hint}" if nearest else None
