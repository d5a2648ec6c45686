import click

from napictl.cli import options
from napictl.errors import EXIT_FINDINGS


@click.command("diff", epilog="Example: napictl diff new.toml")
@options.files
@options.reading
def command(files: tuple[str, ...], netns: str | None, snapshot: str | None, as_json: bool) -> int:
    """Show what differs from the profiles, and exit with 3 if anything does.

    FILE replaces the profile folders.
    """
    from napictl.cli import session
    from napictl.plan.profiles import ProfileRequest
    from napictl.transactions.commit import rehearse

    request = ProfileRequest(session.read_profile(files), as_overrides=bool(files))
    with session.open_host(netns, snapshot) as host:
        plan = rehearse(host, request, session.stored_intent(host)).plan
    session.explain(plan)
    if_none = "No value differs." if plan.unmatched else "No drift."
    session.print_changes(plan.changes, as_json, session.plan_details(plan), plan, if_none)
    return EXIT_FINDINGS if plan.changes or plan.unmatched else 0
