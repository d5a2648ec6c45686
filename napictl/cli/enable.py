import click

from napictl.cli import app_options, candidates, options
from napictl.core.commands import napictl
from napictl.core.cpuset import IdList
from napictl.core.errors import BadInput
from napictl.core.presets import Preset, parse_preset
from napictl.kinds.channels import CHANNELS
from napictl.server.kinds.placement import CPUS

_PRESET = "suspend20"


@click.command("enable", epilog="Example: napictl enable --unit nginx --revert-after 60")
@options.interfaces()
@app_options.program
@options.preset
@options.list_option(
    "--cpus",
    "A list, local (the default), isolated or none.",
    CPUS.parse,
    shell_complete=candidates.among(CPUS.words),
)
@options.queues
@options.setting_options([CHANNELS])
@options.revert_after
@click.option("--save", is_flag=True, help="Also write a profile, for every boot.")
@options.dry_run
@options.netns
@options.json
def command(
    names: tuple[str, ...],
    pid: int | None,
    unit: str | None,
    preset: Preset | None,
    cpus: str | None,
    queues: IdList | None,
    channels: int | None,
    revert_after: int | None,
    save: bool,
    dry_run: bool,
    netns: str | None,
    as_json: bool,
) -> None:
    """Give each of a server's workers one queue and one CPU, and turn on IRQ suspension.

    It checks the result under the live traffic, and rolls back on harm. --pid takes in that
    process's children. Without IFACE: those that its clients use. The default preset is suspend20.
    """
    from napictl.cli.sources import open_host
    from napictl.cli.transact import report, terms
    from napictl.discover.survey import Survey
    from napictl.enable import report as told
    from napictl.enable.profile import next_steps
    from napictl.enable.request import Options
    from napictl.enable.run import Enabling
    from napictl.engine.commit import commit, rehearse
    from napictl.host import signals
    from napictl.host.live import LiveHost
    from napictl.render.output import say
    from napictl.state.journal import Journal

    if save:
        _require_savable(pid, revert_after, netns)
    key = app_options.required_key(pid, unit, children=True)
    asked = Options(key, names, preset or parse_preset(_PRESET), cpus, queues, channels)
    with open_host(netns) as host:
        assert isinstance(host, LiveHost)
        state = Journal().state()
        enabling = Enabling(host, state, asked, save, revert_after)
        with signals.deferred() as arrived:
            if dry_run:
                outcome = rehearse(host, Journal(), enabling.request, state)
            else:
                outcome = commit(host, Journal(), enabling.request, terms(revert_after), arrived)
                if not enabling.proof.is_checked:  # all was already so
                    enabling.verify()
            for what, why, _ in enabling.proof.gaps:
                outcome.plan.warn(f"could not check {what}: {why}")
            part = enabling.setup.derived(survey := Survey(host), state)
            workers = told.rows(survey, part, enabling.proof, dry_run)
            steps = [str(step) for step in next_steps(enabling.setup)] if save else []
            more = told.document(part, workers, enabling.proof)
            more |= {"app": enabling.setup.app.name, "saved": enabling.saved, "next_steps": steps}
            lines = told.lines(part, workers, enabling.proof)
            report(outcome, dry_run, as_json, revert_after, more, lines)
            if save:
                say("note", f"{'would write' if dry_run else 'wrote'} {enabling.saved}")
                say("note", "for the next boot, also run:" if steps else "the next boot is ready")
            for step in steps:
                say("", step)


def _require_savable(pid: int | None, revert_after: int | None, netns: str | None) -> None:
    if pid is not None:
        raise BadInput("a profile cannot name a PID", "give --unit, with a unit or a /cgroup")
    if revert_after:
        hint = "first run it with --revert-after, then 'napictl confirm', then with --save"
        raise BadInput("--save would keep unconfirmed values over a reboot", hint)
    if netns is not None:
        hint = f"drop --save; '{napictl('export')}' prints a profile for a daemon in that namespace"
        raise BadInput("the profiles of a boot are for the host's own namespace", hint)
