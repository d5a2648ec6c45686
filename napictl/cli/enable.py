"""`enable`: giving a server IRQ suspension in one transaction."""

import click

from napictl.cli import app_options, candidates, options
from napictl.core.commands import CONFIRM, napictl
from napictl.core.cpuset import IdList
from napictl.core.errors import BadInput
from napictl.core.presets import SUSPEND_PRESET, Preset, parse_preset
from napictl.kinds.channels import CHANNELS
from napictl.server.kinds.guard import GUARD
from napictl.server.kinds.placement import CPUS


@click.command("enable", epilog="Example: napictl enable --unit nginx --revert-after 60")
@options.interfaces()
@app_options.program
@options.preset
@options.list_option(
    "--cpus",
    "Workers' CPUs: a list, local (default), isolated or none.",
    CPUS.parse,
    shell_complete=candidates.among(CPUS.words),
)
@options.queues
@options.setting_options([CHANNELS, GUARD])
@options.revert_after
@click.option("--save", is_flag=True, help="Also write a profile, to keep it after a reboot.")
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
    guard: str | None,
    revert_after: int | None,
    save: bool,
    dry_run: bool,
    netns: str | None,
    as_json: bool,
) -> None:
    """Give each server worker one queue and one CPU, and turn on IRQ suspension.

    It checks the result under live traffic, and rolls back if that shows harm. --pid includes the
    process's children. Without IFACE, it takes the interfaces that the server's clients use. The
    default preset is suspend20.
    """
    from napictl.cli.sources import open_host
    from napictl.cli.transact import commit_options, report
    from napictl.engine.commit import commit, rehearse
    from napictl.engine.enable import Enabling
    from napictl.engine.enable_profile import next_steps
    from napictl.engine.surveys import survey_for_planning
    from napictl.host import signals
    from napictl.render.enable import enable_document, enable_lines, worker_rows
    from napictl.render.output import say
    from napictl.server.enable import EnableOptions
    from napictl.state.journal import Journal

    if save:
        _require_savable(pid, revert_after, netns)
    key = app_options.required_key(pid, unit, children=True)
    asked = EnableOptions(
        key, names, preset or parse_preset(SUSPEND_PRESET), cpus, queues, channels, guard
    )
    with open_host(netns) as host:
        journal = Journal()
        state = journal.state()
        enabling = Enabling(survey_for_planning(host, journal), state, asked, save, revert_after)
        trial = enabling.trial
        with signals.deferred() as arrived:
            if dry_run:
                outcome = rehearse(host, journal, enabling.request, state)
            else:
                outcome = commit(
                    host, journal, enabling.request, commit_options(revert_after), arrived
                )
                if not trial.is_checked:  # nothing had to change, so the commit ran no check
                    trial.check_after()
            for what, why, _ in trial.gaps:
                outcome.plan.warn(f"could not check {what}: {why}")
            part = enabling.place(survey := outcome.survey.again())
            workers = worker_rows(survey, part, trial, dry_run)
            steps = [str(step) for step in next_steps(host, enabling.setup)] if save else []
            more = enable_document(part, workers, trial)
            more |= {"app": enabling.setup.app.name, "saved": enabling.saved, "next_steps": steps}
            lines = enable_lines(part, workers, trial)
            report(outcome, dry_run, as_json, revert_after, more, lines)
            if save:
                say("note", f"{'would write' if dry_run else 'wrote'} {enabling.saved}")
                say("note", "for the next boot, also run:" if steps else "the next boot is ready")
            for step in steps:
                say("", step)


def _require_savable(pid: int | None, revert_after: int | None, netns: str | None) -> None:
    """Raise BadInput if an option rules out --save."""
    if pid is not None:
        raise BadInput("a profile cannot name a PID", "give --unit, with a unit or a /cgroup")
    if revert_after:
        hint = f"first run it with --revert-after, then '{CONFIRM}', then with --save"
        raise BadInput("--save would keep unconfirmed values over a reboot", hint)
    if netns is not None:
        hint = f"drop --save; '{napictl('export')}' prints a profile for a daemon in that namespace"
        raise BadInput("the profiles of a boot are for the host's own namespace", hint)
