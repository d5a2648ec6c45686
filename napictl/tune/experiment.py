"""Warm up, then run the load under every candidate in interleaved rounds."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from napictl.core.commands import STATUS
from napictl.core.errors import Failure
from napictl.core.units import SECOND
from napictl.discover.survey import Survey
from napictl.engine.commit import CommitOptions, Outcome, commit
from napictl.engine.deadline import revert
from napictl.engine.undo import take_back
from napictl.host import signals
from napictl.host.base import Host
from napictl.monitor.activity import between
from napictl.monitor.counters import Sampler
from napictl.state.journal import Journal
from napictl.state.wanted import State
from napictl.tune import load
from napictl.tune.candidates import Setup
from napictl.tune.parsers import parse_output
from napictl.tune.results import Candidate, Result, Run, figures_of

_GRACE_NS = 10 * SECOND  # for the writes before a run, and for ending the load after it


class Method(NamedTuple):
    """How an experiment is run: the load command, the number of runs, and the goal."""

    argv: Sequence[str]
    rounds: int
    warm_ups: int
    timeout_ns: int  # for each run
    goal: str


class Step(NamedTuple):
    """One run of the load command, under one candidate."""

    candidate: Candidate
    round: int  # from 1; 0 for a warm-up

    def __str__(self) -> str:
        return f"{self.candidate.label}, {f'round {self.round}' if self.round else 'warm-up'}"


def schedule(candidates: Sequence[Candidate], method: Method) -> list[Step]:
    """List the runs in order: the warm-ups, then every candidate once in each round.

    Each round starts one candidate later, and every other round runs backwards. So neither a slow
    drift nor the after-effects of one preset always fall on the same candidate.
    """
    steps = [Step(candidates[0], 0)] * method.warm_ups
    for number in range(method.rounds):
        first, direction = number % len(candidates), -1 if number % 2 else 1
        places = ((first + direction * i) % len(candidates) for i in range(len(candidates)))
        steps += [Step(candidates[place], number + 1) for place in places]
    return steps


def run_experiment(
    host: Host, setup: Setup, method: Method, announce: Callable[[Step], None]
) -> list[Result]:
    """Run the load under each candidate, and return the results.

    However it ends, the starting state is restored, or the error says what was not.
    """
    journal = Journal()
    results = {candidate.label: Result(candidate) for candidate in setup.candidates}
    # A transaction ignores a signal that comes too late to stop it, but the pipe still gets it.
    with signals.piped() as stop, signals.deferred():
        for step in schedule(setup.candidates, method):
            announce(step)
            stop.check()
            with _applied(host, journal, setup, step.candidate, method.timeout_ns) as outcome:
                try:
                    run = _measure(outcome.survey, setup, step.candidate, method, stop)
                except Failure as error:
                    error.message += f" during {step}; its settings were taken back"
                    raise
            if step.round:
                results[step.candidate.label].runs.append(run)
        stop.check()
    return list(results.values())


def _measure(
    survey: Survey, setup: Setup, candidate: Candidate, method: Method, stop: signals.Pipe
) -> Run:
    """Run the load once, and then check that the candidate's values are still in force."""
    planner = setup.request(candidate, survey, State()).plan
    keys = {device.key for device in setup.devices}
    sampler = Sampler(survey, [survey.device(k) for k in survey.links.values() if k.key in keys])
    with load.watchdog() as watchdog:
        stop.check()
        before = sampler.take()
        output = load.run_load(method.argv, method.timeout_ns, stop, watchdog)
        activity = between(before, sampler.take())
    report = parse_output(output)
    held = not planner(survey.again()).changes
    return Run(report.source, activity.duration_ns / SECOND, figures_of(report, activity), held)


@contextmanager
def _applied(
    host: Host, journal: Journal, setup: Setup, candidate: Candidate, timeout_ns: int
) -> Iterator[Outcome]:
    """Put a candidate in force for the block, and always take it back.

    It is a transaction with a deadline, so the daemon honours it, other writes are refused
    meanwhile, and it is reverted even if this process is killed.
    """
    names = " ".join(device.name for device in setup.devices)
    command = f"napictl tune {names} (trying {candidate.label})"
    options = CommitOptions(command, timeout_ns + _GRACE_NS, shares_deadline=False)
    outcome = commit(host, journal, partial(setup.request, candidate), options)
    if outcome.transaction is None:  # these very values were overrides already
        yield outcome
        return
    try:
        yield outcome
    finally:
        with journal.lock(patience_s=math.inf):
            # After an `undo`, another transaction gets the same number.
            top, deadline = journal.transactions(outcome.transaction), journal.deadline()
            was_changed = [transaction.command for transaction in top] != [command]
            if deadline and deadline == outcome.deadline:
                revert(host, journal, deadline)
            elif not was_changed:  # somebody confirmed it
                take_back(host, journal, top, top[0], None)
    if was_changed:
        raise Failure(
            "another napictl command, or the deadline, changed the settings during the run",
            f"see '{STATUS}', and run the command again",
        )
