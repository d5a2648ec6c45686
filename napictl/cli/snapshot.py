import click

from napictl.cli import options


@click.command("snapshot", epilog="Example: napictl snapshot > host.json")
@click.option("--macs", is_flag=True, help="Keep the permanent MAC addresses.")
@options.netns
@options.json
def command(macs: bool, netns: str | None, as_json: bool) -> None:
    """Record this host's raw facts as JSON, for --from and for bug reports.

    It holds no IP addresses, host names or command lines.
    """
    import json

    from napictl.cli.sources import open_host
    from napictl.discover.snapshot import record
    from napictl.render.output import print_text

    with open_host(netns) as host:
        print_text(json.dumps(record(host, macs), indent=1) + "\n")
