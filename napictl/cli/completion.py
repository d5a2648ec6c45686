"""Prints the scripts in napictl/completions/.

They are our own because click's differ between its versions, and break on `=` and `:` in a word.
All three make click's request for zsh, whose answer is the same in every version: three lines for
each candidate, with its kind, its text, and its help or `_`.
"""

import click

_SCRIPTS = {"bash": "napictl.bash", "zsh": "_napictl", "fish": "napictl.fish"}


@click.command("completion", epilog='Example: eval "$(napictl completion bash)"')
@click.argument("shell", type=click.Choice(list(_SCRIPTS)))
def command(shell: str) -> None:
    """Print a shell's completion script."""
    from importlib.resources import files

    from napictl.render.output import print_text

    print_text((files("napictl") / "completions" / _SCRIPTS[shell]).read_text("utf-8"))
