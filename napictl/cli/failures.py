"""How every error reaches the user."""

from contextlib import suppress
from difflib import get_close_matches
from itertools import pairwise, takewhile

from napictl.cli.root import SUMMARIES, Invocation
from napictl.core.changes import Incomplete
from napictl.core.errors import BadInput, Failure
from napictl.render.changes import change_lines
from napictl.render.documents import change_document
from napictl.render.hints import in_namespace
from napictl.render.output import print_json, say


def report(failure: Failure, invocation: Invocation) -> None:
    left = failure.left if isinstance(failure, Incomplete) else ()
    hint = in_namespace(_mistyped_verb(failure, invocation) or failure.hint, _netns(invocation))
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


def _netns(invocation: Invocation) -> str | None:
    """The last --netns. What follows `--` is a load command's."""
    own = takewhile("--".__ne__, invocation.arguments)
    words = (part for word in own for part in (word.split("=", 1) if word[:2] == "--" else [word]))
    return dict(pairwise(words)).get("--netns")


def _mistyped_verb(failure: Failure, invocation: Invocation) -> str | None:
    """A first word that is no verb is taken for an interface, but may be a slip."""
    word = invocation.arguments[0] if invocation.verb_implied and invocation.arguments else "-"
    nearest = get_close_matches(word[:100], SUMMARIES, n=1, cutoff=0.7)
    return f"did you mean 'napictl {nearest[0]}'? If not, {failure.hint}" if nearest else None
