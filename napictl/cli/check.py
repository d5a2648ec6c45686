"""`check`: validating profiles without applying them."""

import click

from napictl.cli import options


@click.command("check", epilog="Example: napictl check new.toml")
@options.files
@options.json
def command(files: tuple[str, ...], as_json: bool) -> None:
    """Validate profiles; without FILE, those in the profile folders.

    Needs no privilege and no NIC.
    """
    from napictl.engine.drift import drop_in_needed
    from napictl.host.dropin import NEEDS_DROP_IN
    from napictl.host.live import LiveHost
    from napictl.kinds.napi import concerns
    from napictl.profile.load import load_profile
    from napictl.render.output import Line, print_json, print_lines, say
    from napictl.server.units import why_unknown
    from napictl.state.journal import Journal

    profile = load_profile(files)
    warnings = list(profile.warnings)
    for section in profile.devices:
        for rule in section.rules:
            values = {**section.rules[0].options, **rule.options}
            warnings += [f"{section.place}: {c.message}" for c in concerns(values, partial=True)]
    for app in profile.apps:
        if unknown := why_unknown(LiveHost(), app.unit):
            warnings.append(f"{app.place}: {'; '.join(unknown)}")
    if fix := drop_in_needed(Journal(), profile):
        warnings.append(f"{NEEDS_DROP_IN}; run '{fix}'")
    warnings = list(dict.fromkeys(warnings))
    for warning in warnings:
        say("warning", warning)
    if as_json:
        print_json({"files": [file.path for file in profile.files], "warnings": warnings})
    else:
        lines = [Line(f"{path}: valid") for path, _ in profile.files]
        print_lines(lines or [Line("There are no profiles.")])
