"""The steps shared by the verbs that write: commit or dry-run a request, and report on it."""

import shlex
from collections.abc import Iterable
from contextlib import suppress

import click

from napictl.cli.sources import open_host, wanted_state
from napictl.core.commands import CONFIRM
from napictl.core.errors import BadInput
from napictl.doctor.after_change import harms_of, why_unguarded
from napictl.engine.commit import CommitOptions, Outcome, commit, rehearse
from napictl.engine.proposal import Request
from napictl.host import signals
from napictl.render.documents import Document
from napictl.render.output import Line, say
from napictl.render.plans import print_plan
from napictl.render.status import deadline_document
from napictl.state.journal import Journal


def transact(
    request: Request,
    *,
    dry_run: bool,
    netns: str | None,
    snapshot: str | None,
    as_json: bool,
    revert_after: int | None = None,
    shares_deadline: bool = True,
) -> None:
    """Commit a request, or only plan it in a dry run, and print the outcome."""
    if snapshot is not None and not dry_run:
        raise BadInput("a snapshot cannot be changed", "add --dry-run, or drop --from")
    with open_host(netns, snapshot) as host:
        if dry_run:
            outcome = rehearse(host, Journal(), request, wanted_state(snapshot))
            report(_with_harm_warnings(outcome, dry_run), dry_run, as_json)
            return
        # Defer signals until the report is out, as exit code 1 would claim that nothing changed.
        with signals.deferred() as arrived:
            asked = commit_options(revert_after)._replace(shares_deadline=shares_deadline)
            outcome = commit(host, Journal(), request, asked, arrived)
            report(_with_harm_warnings(outcome, dry_run), dry_run, as_json, revert_after)


def commit_options(revert_after: int | None) -> CommitOptions:
    """Return a transaction's options: this command line, for the journal, and --revert-after."""
    return CommitOptions(
        shlex.join(["napictl", *click.get_current_context().obj.arguments]), revert_after
    )


def _with_harm_warnings(outcome: Outcome, dry_run: bool) -> Outcome:
    """Add a warning to the outcome's plan for each harm that its changes cause."""
    with suppress(Exception):  # the change is made, so a fault in advice must not fail the command
        for finding in harms_of(outcome.survey, Journal(), outcome.changes, dry_run):
            outcome.plan.warn(f"{finding.id}: {finding.message}. Fix: {finding.fix}")
    return outcome


def report(
    outcome: Outcome,
    dry_run: bool,
    as_json: bool,
    revert_after: int | None = None,
    more: Document | None = None,
    more_lines: Iterable[Line] = (),
) -> None:
    """Print a command's changes, notices and pending revert.

    `more` adds keys to the JSON, and `more_lines` adds lines beneath the changes.
    """
    plan = outcome.plan
    if revert_after and not (dry_run or outcome.deadline):
        plan.note("there is nothing to revert, and so nothing to confirm")
    with suppress(Exception):
        if not dry_run and (warning := why_unguarded(outcome.survey, Journal(), outcome.changes)):
            plan.warn(warning)
    deadline = outcome.deadline
    extra = {
        "dry_run": dry_run,
        "transaction": outcome.transaction,
        "pending_revert": deadline_document(deadline),
    }
    print_plan(plan, outcome.changes, as_json, extra | (more or {}), footer=more_lines)
    if dry_run:
        say("note", "dry run: nothing was changed")
    if deadline:
        joined = f", with all since transaction {deadline.transaction}"
        when = (
            f"in {deadline.seconds_left}s{joined * (deadline.transaction != outcome.transaction)}"
        )
        say("note", f"this is reverted {when}, unless you run '{CONFIRM}'")
