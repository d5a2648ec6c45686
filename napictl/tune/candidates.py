"""From the presets that were asked for to candidates that this host can take."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from napictl.changes import Rule
from napictl.cpuset import IdList
from napictl.discover.survey import Survey
from napictl.errors import BadInput, Failure
from napictl.journal.intent import Intent
from napictl.model import Device, Stack
from napictl.plan.commands import Job, planner_for, usable_devices
from napictl.plan.draft import Notice, Plan, Planner
from napictl.presets import Preset, parse_preset
from napictl.settings import (
    EPOLL_SETTINGS,
    GRO_FLUSH,
    NAPI_SETTINGS,
    PREFER,
    SUSPEND,
    USECS,
    Setting,
    Value,
)
from napictl.tune.results import Candidate

# Plainest first, as a tie goes to the earlier. fullbusy takes whole CPUs, so it must be named.
DEFAULT_PRESETS = ("base", "defer20", "defer200", "suspend20", "suspend200", "napibusy")
_SCALED = (GRO_FLUSH, SUSPEND, USECS)


class Scope(NamedTuple):
    """What the presets are applied to."""

    devices: Sequence[Device]
    stacks: Sequence[Stack]
    queues: IdList | None
    app: str | None  # its key

    def planner(self, candidate: Candidate, survey: Survey, intent: Intent) -> Planner:
        jobs: list[Job] = [(Rule(only(candidate, NAPI_SETTINGS), self.queues), self.devices)]
        if self.app:
            jobs.append((Rule(only(candidate, EPOLL_SETTINGS)), [survey.app(self.app)]))
        return planner_for(jobs, intent, self.stacks)


class Lineup(NamedTuple):
    scope: Scope
    candidates: list[Candidate]
    plans: list[Plan]  # for each candidate, what it would change from the starting state
    notices: list[Notice]


def only(candidate: Candidate, settings: Sequence[Setting]) -> dict[str, Value]:
    return {s.name: candidate.values[s.name] for s in settings if s.name in candidate.values}


def line_up(
    survey: Survey,
    names: Sequence[str],
    queues: IdList | None,
    app: str | None,
    presets: Sequence[Preset] | None,
    scale: int,
) -> Lineup:
    """Rehearse every preset. A named one must be possible; a default one may be left out."""
    devices, stacks, skipped = usable_devices(survey, names, Rule(queues=queues))
    scope = Scope(devices, stacks, queues, app)
    lineup = Lineup(scope, [], [], [Notice("warning", message) for message in skipped])
    if not app:
        lineup.notices.extend(_without_app(presets))
    defaults = [p for p in map(parse_preset, DEFAULT_PRESETS) if app or not _polls(p)]
    for candidate in _candidates(presets or defaults, scale, bool(app)):
        try:
            plan = scope.planner(candidate, survey, Intent())(survey)
        except Failure as error:
            if presets or not lineup.candidates:  # what stops base stops all
                raise
            lineup.notices.append(Notice("note", f"left out {candidate.label}: {error.message}"))
            continue
        lineup.candidates.append(candidate)
        lineup.plans.append(plan)
        lineup.notices.extend(n for n in plan.notices if n not in lineup.notices)
    return lineup


def _polls(preset: Preset) -> bool:
    return preset.values[PREFER.name] == "on"


def _without_app(presets: Sequence[Preset] | None) -> list[Notice]:
    if not presets:
        return [Notice("note", "give --pid or --unit to try the presets that busy-poll too")]
    message = "without --pid or --unit, {} polls only if the program asks for that itself"
    polling = dict.fromkeys(preset.name for preset in presets if _polls(preset))
    return [Notice("warning", message.format(name)) for name in polling]


def _candidates(presets: Sequence[Preset], scale: int, with_app: bool) -> list[Candidate]:
    seen: Counter[str] = Counter()
    candidates = []
    for preset in presets:
        seen[preset.name] += 1
        label = preset.name if seen[preset.name] == 1 else f"{preset.name}#{seen[preset.name]}"
        values = preset.only(NAPI_SETTINGS + EPOLL_SETTINGS if with_app else NAPI_SETTINGS)
        for setting in (setting for setting in _SCALED if setting.name in values):
            values[setting.name] = scaled = int(values[setting.name]) * scale
            if scaled > setting.maximum:
                message = f"--scale makes {preset.name}'s {setting.name} more than the kernel takes"
                raise BadInput(message, "give a smaller factor")
        candidates.append(Candidate(label, preset.name, values))
    return candidates
