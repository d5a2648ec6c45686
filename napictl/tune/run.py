"""The steps of `tune` after its setup: run the experiment, decide, report and save."""

from pathlib import Path

from napictl.core.commands import napictl
from napictl.core.errors import Failure
from napictl.core.keys import UnitKey
from napictl.discover.survey import Survey
from napictl.profile.store import store
from napictl.render.output import print_json, print_lines, say
from napictl.tune import profile, report
from napictl.tune.candidates import Setup
from napictl.tune.caveats import caveats
from napictl.tune.decision import Decision, decide
from napictl.tune.experiment import Method, run_experiment, schedule
from napictl.tune.progress import progress


def tune(
    survey: Survey, setup: Setup, method: Method, output: Path | None, dry_run: bool, as_json: bool
) -> None:
    """Run the experiment and print its recommendation; in a dry run, print what it would try."""
    for notice in setup.notices:
        say(*notice)
    if dry_run:
        if as_json:
            print_json(report.dry_run_document(setup, method))
        else:
            print_lines(report.dry_run_lines(setup, method))
        say("note", "dry run: nothing was changed, and nothing was run")
        return
    with progress(len(schedule(setup.candidates, method))) as announce:
        results = run_experiment(survey.host, setup, method, announce)
    decision, notices = decide(results, method.goal), caveats(results)
    for level, message in notices:
        say(level, message)
    if not as_json:
        print_lines(report.comparison_lines(setup, results, decision))
    if output:
        _save(output, survey, setup, decision)
    if as_json:
        warnings = [text for level, text in (*setup.notices, *notices) if level == "warning"]
        more = {"warnings": warnings, "output": str(output) if output and decision.choice else None}
        print_json(report.comparison_document(setup, method, results, decision) | more)


def _save(output: Path, survey: Survey, setup: Setup, decision: Decision) -> None:
    if not decision.choice:
        say("warning", f"{output} was not written, as there is no recommendation")
        return
    try:
        store(str(output), profile.choice_text(survey, setup, decision.choice, decision.goal))
    except Failure as error:
        error.message += f"; the recommendation was {decision.choice.preset}"
        raise
    say("note", f"wrote {output}; '{napictl('apply', str(output))}' puts it in force")
    if setup.app and not isinstance(setup.app, UnitKey):
        say("warning", f"a profile cannot name a PID: fill in the program's unit in {output}")
