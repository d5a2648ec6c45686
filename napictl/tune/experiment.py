"""Warm up, then run the load under every candidate in interleaved rounds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from napictl import signals
from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.host.live import LiveHost
from napictl.journal.intent import Intent
from napictl.journal.store import Journal
from napictl.monitor.activity import Activity, between, total
from napictl.monitor.counters import Sampler
from napictl.tune import load
from napictl.tune.candidates import Lineup, Scope
from napictl.tune.readers import read_output
from napictl.tune.results import Candidate, Result, Run, Usage, figures_of
from napictl.tune.trial import in_force
from napictl.units import SECOND


class Method(NamedTuple):
    argv: Sequence[str]
    rounds: int
    warm_ups: int
    limit_ns: int  # for each run


class Step(NamedTuple):
    candidate: Candidate
    round: int  # from 1; 0 for a warm-up

    def __str__(self) -> str:
        return f"{self.candidate.label}, {f'round {self.round}' if self.round else 'warm-up'}"


def schedule(candidates: Sequence[Candidate], method: Method) -> list[Step]:
    """Each round starts one further on, and every other one runs backwards.

    So neither a drift nor the wake of one preset always falls on the same other.
    """
    steps = [Step(candidates[0], 0)] * method.warm_ups
    for number in range(method.rounds):
        first, direction = number % len(candidates), -1 if number % 2 else 1
        places = ((first + direction * i) % len(candidates) for i in range(len(candidates)))
        steps += [Step(candidates[place], number + 1) for place in places]
    return steps


def run_experiment(
    host: LiveHost,
    journal: Journal,
    lineup: Lineup,
    method: Method,
    announce: Callable[[Step], None],
) -> list[Result]:
    """However this ends, the starting state is back, or the error says what is not."""
    results = {candidate.label: Result(candidate) for candidate in lineup.candidates}
    # A transaction swallows a signal that comes too late to stop it. The pipe still hears of it.
    with signals.piped() as stop, signals.deferred():
        for step in schedule(lineup.candidates, method):
            announce(step)
            stop.check()
            with in_force(host, journal, lineup.scope, step.candidate, method.limit_ns) as outcome:
                try:
                    run = _measure(outcome.survey, lineup.scope, step.candidate, method, stop)
                except Failure as error:
                    error.message += f" during {step}; its settings were taken back"
                    raise
            if step.round:
                results[step.candidate.label].runs.append(run)
        stop.check()
    return list(results.values())


def _measure(
    survey: Survey, scope: Scope, candidate: Candidate, method: Method, stop: signals.Pipe
) -> Run:
    planner = scope.planner(candidate, survey, Intent())
    keys = {device.key for device in scope.devices}
    sampler = Sampler(survey, [survey.device(k) for k in survey.links.values() if k.key in keys])
    with load.guard() as guard:
        stop.check()
        before = sampler.take()
        output = load.run_load(method.argv, method.limit_ns, stop, guard)
        activity = between(before, sampler.take())
    reading = read_output(output)
    held = not planner(Survey(survey.host)).changes
    figures = figures_of(reading, _usage(activity))
    return Run(reading.source, activity.duration_ns / SECOND, figures, held)


def _usage(activity: Activity) -> Usage:
    return Usage(
        activity.busy_cpus,
        activity.per_second(total(device.packets for device in activity.devices)),
        activity.per_second(total(device.interrupts for device in activity.devices)),
        activity.per_second(activity.host_interrupts),
        activity.busy_polled_share,
    )
