"""`presets`: listing the presets."""

import click

from napictl.cli import options


@click.command("presets", epilog="Example: napictl presets --json")
@options.json
def command(as_json: bool) -> None:
    """List what each preset sets, and when to pick it."""
    from napictl.render.output import print_json, print_lines
    from napictl.render.presets import preset_documents, preset_lines

    if as_json:
        print_json({"presets": preset_documents()})
    else:
        print_lines(preset_lines())
