import click

from napictl.cli import options


@click.command("export", epilog="Example: napictl export eth0 > /etc/napictl.d/50-eth0.toml")
@options.interfaces()
@options.reading
def command(names: tuple[str, ...], netns: str | None, snapshot: str | None, as_json: bool) -> None:
    """Print the present state as a profile, with the units that napictl has set."""
    from napictl.cli.sources import open_host, wanted_state
    from napictl.discover.survey import Survey
    from napictl.engine.export import export
    from napictl.render.output import print_json, print_text, say
    from napictl.render.profile import profile_document, profile_text

    with open_host(netns, snapshot) as host:
        survey = Survey(host)
        found = export(survey, survey.select(names).devices, wanted_state(snapshot))
    for omission in [
        *(o for _, section in found.devices for o in section.omissions),
        *found.omissions,
    ]:
        say("warning", f"left out: {omission}")
    if as_json:
        print_json(profile_document(found))
    else:
        print_text(profile_text(found))
