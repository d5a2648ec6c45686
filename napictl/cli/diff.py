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
    from napictl.cli.sources import open_host, read_profile, wanted_state
    from napictl.discover.survey import Survey
    from napictl.engine.apply import apply
    from napictl.engine.drift import plan_drift
    from napictl.render.plans import print_plan

    profile = read_profile(files)
    with open_host(netns, snapshot) as host:
        survey, state = Survey(host), wanted_state(snapshot)
        if files:
            plan = apply(profile, as_overrides=True)(survey, state).planner(survey)
        else:
            plan = plan_drift(survey, state, profile, ())
    plan.raise_if_blocked()
    print_plan(
        plan, plan.changes, as_json, {}, "No value differs." if plan.unmatched else "No drift."
    )
    return EXIT_FINDINGS if plan.changes or plan.unmatched else 0
