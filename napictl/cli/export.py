import click

from napictl.cli import options


@click.command("export", epilog="Example: napictl export eth0 > /etc/napictl.d/50-eth0.toml")
@options.interfaces()
@options.reading
def command(names: tuple[str, ...], netns: str | None, snapshot: str | None, as_json: bool) -> None:
    """Print the present state as a profile."""
    from napictl.cli.session import open_host
    from napictl.discover.survey import Survey
    from napictl.render.output import print_json, print_text, say
    from napictl.render.profile import describe_devices, profile_text, section_document

    with open_host(netns, snapshot) as host:
        survey = Survey(host)
        sections = describe_devices(survey, survey.select(names).devices)
    for omission in (omission for section in sections for omission in section.omissions):
        say("warning", f"left out: {omission}")
    if as_json:
        print_json({"device": [section_document(section) for section in sections]})
    else:
        print_text(profile_text(sections))
