"""Turning the requested presets into the candidates that this host supports."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from napictl.core.changes import Rule
from napictl.core.commands import napictl
from napictl.core.cpuset import IdList
from napictl.core.errors import BadInput, Failure
from napictl.core.keys import AppKey
from napictl.core.model import Device, Stack
from napictl.core.plan import Job, Notice
from napictl.core.polling import EPOLL_SETTINGS, GRO_FLUSH, NAPI_SETTINGS, SUSPEND, USECS
from napictl.core.presets import Preset, parse_preset
from napictl.core.settings import Value
from napictl.discover.survey import Survey
from napictl.engine.commands import overriding, usable_devices
from napictl.engine.intents import PLACING
from napictl.engine.profiles import app_values
from napictl.engine.proposal import Proposal
from napictl.state.wanted import State
from napictl.tune.results import Candidate

# Plainest first, as a tie goes to the earlier. fullbusy takes whole CPUs, so it must be named.
DEFAULT_PRESETS = ("base", "defer20", "defer200", "suspend20", "suspend200", "napibusy")
_SCALED_SETTINGS = (GRO_FLUSH, SUSPEND, USECS)


class Setup(NamedTuple):
    """The candidates of an experiment, and the devices, queues and app that they apply to."""

    devices: Sequence[Device]
    stacks: Sequence[Stack]
    queues: IdList | None
    app: AppKey | None
    candidates: list[Candidate]
    notices: list[Notice]
    intent: Mapping[str, Value] = {}  # the app's steering and CPUs, which stay as they are

    def request(self, candidate: Candidate, survey: Survey, state: State) -> Proposal:
        """Propose a candidate's values as overrides for the devices and the app."""
        jobs: list[Job] = [(Rule(candidate.only(NAPI_SETTINGS), self.queues), self.devices)]
        if self.app:
            jobs.append((Rule(candidate.only(EPOLL_SETTINGS)), [survey.app(self.app)]))
        return overriding(jobs, state, self.stacks)


def set_up(
    survey: Survey,
    names: Sequence[str],
    queues: IdList | None,
    app: AppKey | None,
    presets: Sequence[Preset] | None,
    scale: int,
    state: State,
) -> Setup:
    """Plan every preset, and return the experiment's setup.

    A preset that the user named must be possible on this host. A default one that isn't is left out
    with a note, unless it is the first.
    """
    (devices, stacks, _), skipped = usable_devices(survey, names, Rule(queues=queues))
    notices = [Notice("warning", message) for message in skipped]
    if not app:
        notices += _notices_without_app(presets)
    wanted = app_values(state, survey.host.namespace).get(app, {}) if app else {}
    intent = {name: value for name, value in wanted.items() if name in PLACING}
    if app and not intent and not queues and sum(len(device.rx) for device in devices) > 1:
        message = (
            f"suspension needs one queue for each worker; '{napictl('enable')}' first sees to that"
        )
        notices.append(Notice("note", message))
    setup = Setup(devices, stacks, queues, app, [], notices, intent)
    defaults = [p for p in map(parse_preset, DEFAULT_PRESETS) if app or not p.polls]
    for candidate in _candidates(presets or defaults, scale, bool(app)):
        try:
            plan = setup.request(candidate, survey, State()).plan(survey)
        except Failure as error:
            if presets or not setup.candidates:  # if base is impossible, so are the others
                raise
            notices.append(Notice("note", f"left out {candidate.label}: {error.message}"))
            continue
        setup.candidates.append(candidate._replace(changes=plan.changes))
        notices.extend(n for n in plan.notices if n not in notices)
    return setup


def _notices_without_app(presets: Sequence[Preset] | None) -> list[Notice]:
    if not presets:
        return [Notice("note", "give --pid or --unit to try the presets that busy-poll too")]
    message = "without --pid or --unit, {} polls only if the program asks for that itself"
    polling = dict.fromkeys(preset.name for preset in presets if preset.polls)
    return [Notice("warning", message.format(name)) for name in polling]


def _candidates(presets: Sequence[Preset], scale: int, with_app: bool) -> list[Candidate]:
    """Make a candidate of each preset, with its timeouts multiplied by `scale`."""
    seen: Counter[str] = Counter()
    candidates = []
    for preset in presets:
        seen[preset.name] += 1
        label = preset.name if seen[preset.name] == 1 else f"{preset.name}#{seen[preset.name]}"
        values = preset.only(NAPI_SETTINGS + EPOLL_SETTINGS if with_app else NAPI_SETTINGS)
        for setting in (setting for setting in _SCALED_SETTINGS if setting.name in values):
            values[setting.name] = scaled = int(values[setting.name]) * scale
            if scaled > setting.maximum:
                message = f"--scale makes {preset.name}'s {setting.name} more than the kernel takes"
                raise BadInput(message, "give a smaller factor")
        candidates.append(Candidate(label, preset.name, values))
    return candidates
