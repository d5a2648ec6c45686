"""What every verb that writes does with its request: carry it out or rehearse it, and report."""

import shlex
from contextlib import suppress

import click

from napictl import signals
from napictl.cli.sources import open_host, wanted_state
from napictl.doctor.aftermath import harms_of, why_unguarded
from napictl.engine.commit import Outcome, Terms, commit, rehearse
from napictl.engine.compare import Request
from napictl.errors import BadInput
from napictl.render.hints import in_namespace
from napictl.render.output import say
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
    if snapshot is not None and not dry_run:
        raise BadInput("a snapshot cannot be changed", "add --dry-run, or drop --from")
    with open_host(netns, snapshot) as host:
        if dry_run:
            _report(rehearse(host, request, wanted_state(snapshot)), dry_run, as_json, netns)
            return
        command = shlex.join(["napictl", *click.get_current_context().obj.arguments])
        # Up to the last line of the report, as exit code 1 would claim that nothing changed.
        with signals.deferred() as arrived:
            terms = Terms(command, revert_after, shares_deadline)
            outcome = commit(host, Journal(), request, terms, arrived)
            if revert_after and not outcome.deadline:
                outcome.plan.note("there is nothing to revert, and so nothing to confirm")
            _report(outcome, dry_run, as_json, netns)


def _report(outcome: Outcome, dry_run: bool, as_json: bool, netns: str | None) -> None:
    plan = outcome.plan
    with suppress(Exception):  # the change is made, so no fault in mere advice may say otherwise
        if not dry_run and (warning := why_unguarded(outcome.survey, Journal(), outcome.changes)):
            plan.warn(warning)
        for finding in harms_of(outcome.survey.host, outcome.changes, dry_run):
            fix = in_namespace(finding.fix or "", netns)
            plan.warn(f"{finding.id}: {finding.message}. Fix: {fix}")
    deadline = outcome.deadline
    extra = {
        "dry_run": dry_run,
        "transaction": outcome.transaction,
        "pending_revert": deadline_document(deadline),
    }
    print_plan(plan, outcome.changes, as_json, extra, netns)
    if dry_run:
        say("note", "dry run: nothing was changed")
    if deadline:
        joined = f", with all since transaction {deadline.transaction}"
        when = (
            f"in {deadline.seconds_left}s{joined * (deadline.transaction != outcome.transaction)}"
        )
        say("note", f"this is reverted {when}, unless you run 'napictl confirm'")
