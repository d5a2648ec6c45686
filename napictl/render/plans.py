"""What `diff` and the verbs that write print."""

from collections.abc import Iterable, Sequence

from napictl.core.changes import Change
from napictl.core.errors import Failure
from napictl.core.plan import Plan
from napictl.render.changes import change_lines, outranking_notes
from napictl.render.devices import stack_lines
from napictl.render.documents import Document, change_document, override_document, stack_document
from napictl.render.output import Line, print_json, print_lines, say

_NO_CHANGE = "Nothing to change."


def print_plan(
    plan: Plan,
    changes: Sequence[Change],
    as_json: bool,
    extra: Document,
    if_none: str = _NO_CHANGE,
    footer: Iterable[Line] = (),
) -> None:
    """Print a plan's notices on standard error, and then the changes."""
    pending = list(dict.fromkeys(o.error.message for o in plan.obstacles if o.pending))
    notices = plan.notices
    overrides = plan.overrides
    for level, message in notices:
        say(level, message)
    for message in plan.unmatched:
        say("warning", message)
    for message in [*(f"pending: {text}" for text in pending), *outranking_notes(overrides)]:
        say("note", message)
    details = {
        "stacks": [stack_document(stack) for stack in plan.stacks],
        "warnings": [message for level, message in notices if level == "warning"],
        "unmatched": plan.unmatched,
        "pending": pending,
        "overrides": [override_document(item) for item in overrides],
    }
    print_changes(changes, as_json, extra | details, if_none, stack_lines(plan.stacks), footer)


def print_changes(
    changes: Sequence[Change],
    as_json: bool,
    extra: Document,
    if_none: str = _NO_CHANGE,
    heading: Sequence[Line] = (),
    footer: Iterable[Line] = (),
) -> None:
    """Print changes as text, or `if_none` without any; or as JSON, with the keys of `extra`."""
    try:
        if as_json:
            print_json({"changes": [change_document(change) for change in changes], **extra})
        else:
            print_lines([*heading, *(change_lines(changes) or [Line(if_none)]), *footer])
    except Failure as error:  # exit code 1 would claim that nothing changed
        say("warning", error.message)
