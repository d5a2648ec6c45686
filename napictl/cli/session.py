"""What the verbs share once they run: the host, a transaction, and its report."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from napictl import signals
from napictl.changes import Change
from napictl.errors import BadInput, Failure
from napictl.host.base import Host
from napictl.host.live import LiveHost
from napictl.journal.intent import Intent
from napictl.journal.store import Journal
from napictl.plan.draft import Plan, Request
from napictl.profile.model import Profile
from napictl.render.changes import change_lines, outranking_notes
from napictl.render.devices import stack_lines
from napictl.render.documents import change_document, stack_document, wish_document
from napictl.render.output import Line, print_json, print_lines, say
from napictl.render.status import pending_document
from napictl.transactions.commit import Outcome, Terms, commit, rehearse
from napictl.transactions.deadline import seconds_left
from napictl.transactions.delivery import delivery_notices
from napictl.transactions.undo import unfinished


@contextmanager
def open_host(netns: str | None, snapshot: str | None = None) -> Iterator[Host]:
    if snapshot is None:
        warn_of_unfinished()
        with LiveHost.named(netns) as host:
            yield host
    elif netns is not None:
        raise BadInput(
            "--from and --netns exclude each other", "give --netns to 'napictl snapshot'"
        )
    else:
        from napictl.host.recorded import RecordedHost

        yield RecordedHost.load(snapshot)


def stored_intent(host: Host) -> Intent:
    """This host's journal says nothing about a recorded one."""
    return Journal().intent() if isinstance(host, LiveHost) else Intent()


def warn_of_unfinished() -> None:
    try:
        transaction = unfinished(Journal())
    except Failure:  # a damaged journal is no reason not to look at the host
        return
    if transaction:
        say(
            "warning",
            f"'{transaction.command}' was interrupted and may be half done; "
            "'napictl undo' takes it back",
        )


def read_profile(files: Sequence[str], staged: str | None = None) -> Profile:
    from napictl.profile.load import load_profile

    profile = load_profile(files, staged)
    for warning in profile.warnings:
        say("warning", warning)
    if not profile.files:
        say("note", "there are no profiles in /etc/napictl.d or the other profile folders")
    return profile


def command_line() -> str:
    return shlex.join(["napictl", *click.get_current_context().obj.arguments])


def transact(
    request: Request,
    *,
    dry_run: bool,
    netns: str | None,
    snapshot: str | None,
    as_json: bool,
    revert_after: int | None = None,
    applies_profiles: bool = False,
    resets: bool = False,
) -> None:
    """Carry a request out, or rehearse it, and report."""
    if snapshot is not None and not dry_run:
        raise BadInput("a snapshot cannot be changed", "add --dry-run, or drop --from")
    with open_host(netns, snapshot) as host:
        if dry_run or not isinstance(host, LiveHost):
            _report(rehearse(host, request, stored_intent(host)), dry_run, as_json)
            return
        terms = Terms(command_line(), revert_after, applies_profiles, resets)
        # Up to the last line of the report, as exit code 1 would claim that nothing changed.
        with signals.deferred() as arrived:
            outcome = commit(host, Journal(), request, terms, arrived)
            outcome.plan.notices += delivery_notices(host, outcome.changes)
            if revert_after and not outcome.pending:
                outcome.plan.note("there is nothing to revert, and so nothing to confirm")
            _report(outcome, dry_run, as_json)


def _report(outcome: Outcome, dry_run: bool, as_json: bool) -> None:
    explain(outcome.plan)
    extra = {
        "dry_run": dry_run,
        "transaction": outcome.transaction,
        "pending_revert": pending_document(outcome.pending),
    }
    print_changes(outcome.changes, as_json, extra | plan_details(outcome.plan), outcome.plan)
    if dry_run:
        say("note", "dry run: nothing was changed")
    if outcome.pending:
        left = seconds_left(outcome.pending)
        say("note", f"this is reverted in {left}s, unless you run 'napictl confirm'")


def explain(plan: Plan) -> None:
    for level, message in plan.notices:
        say(level, message)
    for message in plan.unmatched:
        say("warning", message)
    for message in _pending(plan):
        say("note", f"pending: {message}")
    for message in outranking_notes(plan.honoured):
        say("note", message)


def _pending(plan: Plan) -> list[str]:
    return list(dict.fromkeys(o.error.message for o in plan.obstacles if o.pending))


def plan_details(plan: Plan) -> dict[str, Any]:
    return {
        "stacks": [stack_document(stack) for stack in plan.stacks],
        "warnings": [message for level, message in plan.notices if level == "warning"],
        "unmatched": plan.unmatched,
        "pending": _pending(plan),
        "overrides": [wish_document(wish) for wish in plan.honoured],
    }


def print_changes(
    changes: Sequence[Change],
    as_json: bool,
    extra: dict[str, Any],
    plan: Plan | None = None,
    if_none: str = "Nothing to change.",
) -> None:
    try:
        if as_json:
            print_json({"changes": [change_document(change) for change in changes], **extra})
        else:
            stacks = stack_lines(plan.stacks if plan else ())
            print_lines([*stacks, *(change_lines(changes) or [Line(if_none)])])
    except Failure as error:  # exit code 1 would claim that nothing changed
        say("warning", error.message)
