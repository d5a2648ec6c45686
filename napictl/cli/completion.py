import click


@click.command("completion", epilog='Example: eval "$(napictl completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print a shell's completion script."""
    from click.shell_completion import get_completion_class

    from napictl.render.output import print_text

    writer = get_completion_class(shell)
    assert writer
    root = click.get_current_context().find_root().command
    print_text(writer(root, {}, "napictl", "_NAPICTL_COMPLETE").source())
