"""The verbs that compare profiles with the host, put them in force or write them."""

from typing import Any

import click

from napictl.cli import candidates, options
from napictl.core.errors import EXIT_FINDINGS, BadInput, Failure


@click.command("diff", epilog="Example: napictl diff new.toml")
@options.files
@options.reading
def diff_command(
    files: tuple[str, ...], netns: str | None, snapshot: str | None, as_json: bool
) -> int:
    """Show what differs from the profiles, and exit with 3 if anything does.

    With FILE, compare with those files instead of the profile folders.
    """
    from napictl.cli.sources import open_host, read_profile, wanted_state
    from napictl.engine.apply import apply
    from napictl.engine.drift import plan_drift
    from napictl.engine.surveys import survey_for_planning
    from napictl.render.plans import print_plan
    from napictl.state.journal import Journal

    profile = read_profile(files)
    with open_host(netns, snapshot) as host:
        survey, state = survey_for_planning(host, Journal()), wanted_state(snapshot)
        if files:
            plan = apply(profile, as_overrides=True)(survey, state).plan(survey)
        else:
            plan = plan_drift(survey, Journal(), state, profile, ())
    plan.unless_blocked()
    print_plan(
        plan,
        plan.changes,
        as_json,
        {},
        "No value differs." if plan.unmatched else "No drift.",
    )
    return EXIT_FINDINGS if plan.changes or plan.unmatched else 0


@click.command("apply", epilog="Example: napictl apply --revert-after 60")
@options.files
@click.option(
    "--staged",
    metavar="FILE",
    shell_complete=candidates.profiles,
    help="Apply as if FILE were in /etc/napictl.d.",
)
@options.time_option("--wait", "Wait this long for devices to come up.")
@click.option(
    "--clear-overrides", is_flag=True, help="Drop the overrides, so that the profiles win again."
)
@click.option(
    "--device",
    multiple=True,
    metavar="IFACE",
    shell_complete=candidates.interfaces,
    help="Only this interface; may be repeated.",
)
@options.revert_after
@options.writing
def apply_command(
    files: tuple[str, ...],
    staged: str | None,
    wait: int | None,
    clear_overrides: bool,
    device: tuple[str, ...],
    **rest: Any,
) -> None:
    """Put the profiles in force.

    With FILE, apply those files instead of the profile folders; their values become overrides.
    """
    from napictl.cli.sources import open_host, read_profile
    from napictl.cli.transact import transact
    from napictl.engine.apply import apply, wait_for_devices

    if files and staged is not None:
        raise BadInput("FILE and --staged exclude each other", "give one of them")
    profile = read_profile(files, staged)
    if wait is not None and rest["snapshot"] is None:
        with open_host(rest["netns"], warn=False) as host:
            wait_for_devices(host, profile, device, wait)
    request = apply(profile, device, bool(files), clear_overrides, bool(staged))
    # A rollout confirms its own trial unattended, and must not confirm anybody else's with it.
    transact(request, shares_deadline=staged is None, **rest)


@click.command("export", epilog="Example: napictl export eth0 > /etc/napictl.d/50-eth0.toml")
@options.interfaces()
@options.reading
def export_command(
    names: tuple[str, ...], netns: str | None, snapshot: str | None, as_json: bool
) -> None:
    """Print the present state as a profile, with the units that napictl has set."""
    from napictl.cli.sources import open_host, wanted_state
    from napictl.discover.survey import Survey
    from napictl.engine.export import export
    from napictl.render.output import print_json, print_text, say
    from napictl.render.profile import profile_document, profile_text
    from napictl.state.wanted import State

    try:
        state = wanted_state(snapshot)
    except Failure as error:  # the devices need no journal
        say("warning", f"left out: the units, as {error.message}")
        state = State()
    with open_host(netns, snapshot) as host:
        survey = Survey(host)
        found = export(survey, survey.select(names).devices, state)
    of_devices = [omission for _, section in found.devices for omission in section.omissions]
    for omission in of_devices + found.omissions:
        say("warning", f"left out: {omission}")
    if as_json:
        print_json(profile_document(found))
    else:
        print_text(profile_text(found))
