"""Writing a plan, reading it back and rolling it back. Every change goes through here."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from typing import NamedTuple

from napictl.core.changes import Change, Topic, grouped, topic
from napictl.core.commands import napictl
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT, Slot, SubjectKey
from napictl.core.model import Device
from napictl.core.plan import Plan
from napictl.core.settings import Value
from napictl.discover.survey import Survey
from napictl.engine.compare import Disturbance, disturbance
from napictl.engine.proposal import Planner
from napictl.engine.restore import Restoration, plan_restoration, undo_records, writes_to_new_places
from napictl.engine.surveys import remember_rounded
from napictl.kinds.hooks import ResetAware, Settling
from napictl.registry import KINDS, kind_of, setting_of
from napictl.state.journal import Journal

_SETTLE_PATIENCE_S = 10.0

_Target = tuple[SubjectKey, str, Slot]


class Restored(NamedTuple):
    """The outcome of putting old values back."""

    changes: list[Change]  # those that were made
    left: list[Change]  # from the value that should be there to the one that is
    reasons: list[str]  # why those are left
    gone: dict[str, list[Change]]  # the records of subjects that no longer exist, by name
    survey: Survey


class Execution:
    """Carries out a plan in stages, and plans again after each, as places come and go."""

    def __init__(self, planner: Planner, survey: Survey, plan: Plan, journal: Journal) -> None:
        self._journal = journal
        self.survey = survey
        self.plan = plan
        self.written: list[Change] = []
        self.records: list[Change] = []
        self._planner = planner
        self._unwritten: set[_Target] = set()

    def run(self, before_stage: Callable[[], None], check: Callable[[], None]) -> None:
        """Write and read back every stage. Raises Failure, and leaves the rollback to the caller.

        `before_stage` must store `records`. `check` raises to stop between two writes.
        """
        attempted: set[_Target] = set()
        while stage := _next_stage(self.survey, self.plan.changes, attempted):
            carrier = _carrier_to_await(self.survey, stage, self.plan.changes)
            resetting = bool(_reset_subjects(self.survey, stage))
            self._unwritten = set(map(_target, stage))
            self.records += undo_records(self.survey, stage)
            before_stage()
            for batch in _batches(stage):
                check()
                self._unwritten -= set(map(_target, batch))
                _write(self.survey, batch, self.plan.changes, resetting)
                self.written += batch
            self.survey = _survey_after(stage, self.survey, carrier)
            if rounded := _verify(self.survey, stage):
                remember_rounded(self.survey, self._journal, rounded)
                written = (c._replace(new=rounded.get(c, c.new)) for c in self.written)
                self.written = [change for change in written if change.new != change.old]
            self.plan = self._planner(self.survey)
        for change in self.plan.changes:
            if kind_of(change.setting).stage <= 0:  # it was read back, and a later write undid it
                raise Failure(
                    f"{change.name}: its driver can't combine {change.setting} {change.new} "
                    "with the other values",
                    "set them one at a time, to see which",
                )
        check()

    def roll_back(self) -> Restored:
        """Put back all that was written or wiped so far."""
        skipped = self._unwritten | {(key, name, EVERY_SLOT) for key, name, _ in self._unwritten}
        records = [r for r in self.records if r.new is None or _target(r) not in skipped]
        return restore(self.survey.again(), records)


def restore(survey: Survey, records: Sequence[Change]) -> Restored:
    """Put back every value that can be, whatever fails, and read back what is left."""
    done, errors = [], []
    restoration = Restoration([], [], [], {})
    # A driver may remember the values of queues that a reset takes away, so those come first.
    for part in filter(None, (writes_to_new_places(survey, records), records)):
        attempted: set[_Target] = set()
        while stage := _next_stage(
            survey, (restoration := plan_restoration(survey, part)).changes, attempted
        ):
            carrier = _carrier_to_await(survey, stage, restoration.changes)
            resetting = bool(_reset_subjects(survey, stage))
            for batch in _batches(stage):
                try:
                    _write(survey, batch, restoration.changes, resetting)
                    done += batch
                except Failure as error:
                    errors.append(error.message)
            survey = _survey_after(stage, survey, carrier)
    left = [c._replace(old=c.new, new=c.old) for c in restoration.changes if c.new is not None]
    reasons = list(dict.fromkeys([*errors, *restoration.reasons]))
    return Restored(done, left + restoration.unreachable, reasons, restoration.gone, survey)


def _target(change: Change) -> _Target:
    return change.subject, change.setting, change.slot


def _next_stage(survey: Survey, changes: list[Change], attempted: set[_Target]) -> list[Change]:
    """Pick the changes to write next, among those not yet attempted, and add them to that set."""
    waiting = [change for change in changes if _target(change) not in attempted]
    stage_of = {each: _stage_of(survey, *each) for each in set(map(topic, waiting))}
    stages = grouped(waiting, lambda change: stage_of[topic(change)])
    stage = stages[min(stages, default=0)]
    if disturbing := _disturbing(survey, stage):
        # One port, and one kind, as each may wipe what comes later.
        key, _ = next(iter(disturbing))
        kind = min((kind_of(name) for own, name in disturbing if own == key), key=KINDS.index)
        stage = [c for c in stage if c.subject == key and kind_of(c.setting) is kind]
    attempted.update(map(_target, stage))
    return stage


def _stage_of(survey: Survey, key: SubjectKey, setting: str) -> float:
    """Return a setting's stage, which is the last of all if it ends the device's NAPIs.

    A driver may remember their values, which are then out of reach.
    """
    device = survey.subject(key)
    ends_napis = isinstance(device, Device) and device.napis and setting == device.napis_need
    return math.inf if ends_napis else kind_of(setting).stage


def _disturbing(survey: Survey, changes: Sequence[Change]) -> dict[Topic, Disturbance]:
    """Map each setting among the changes that disturbs its subject to how it does."""
    return {
        (key, setting): effect
        for key, setting in dict.fromkeys(map(topic, changes))
        if (subject := survey.subject(key)) and (effect := disturbance(subject, setting))
    }


def _reset_subjects(survey: Survey, changes: Sequence[Change]) -> set[SubjectKey]:
    """Return the keys of the devices that these changes reset."""
    return {key for (key, _), effect in _disturbing(survey, changes).items() if effect == "reset"}


def _carrier_to_await(survey: Survey, stage: list[Change], changes: list[Change]) -> str | None:
    """Return the carrier file of the port that this stage resets, if another port is next.

    A bond stays up only if one port has its link back before the next is reset.
    """
    device = survey.subject(stage[0].subject)
    if isinstance(device, Device) and _reset_subjects(survey, stage):
        more = _reset_subjects(survey, changes) - {device.key}
        if more and survey.host.read_int(path := f"{device.path}/carrier"):
            return path
    return None


def _batches(stage: list[Change]) -> Iterator[list[Change]]:
    """Split a stage into the changes that one write makes together."""
    runs = groupby(stage, lambda change: (change.subject, change.address, kind_of(change.setting)))
    return (list(batch) for _, batch in runs)


def _write(
    survey: Survey, batch: list[Change], coming: Sequence[Change], resetting: bool = False
) -> None:
    """Write one batch. If that resets the NIC, let the other kinds make way for it."""
    kind = kind_of(batch[0].setting)
    values = {change.setting: change.new for change in batch if change.new is not None}
    try:
        with ExitStack() as stack:
            for other in reversed(KINDS) if resetting else ():
                if isinstance(other, ResetAware):
                    stack.enter_context(other.around_reset(survey, batch[0], coming))
            kind.write(survey.host, batch[0].address, values)
    except OSError as error:
        raise kind.explain(error, batch[0], list(values)) from None


def _survey_after(stage: list[Change], before: Survey, carrier: str | None) -> Survey:
    """Survey the host after a stage, once its drivers have settled or the time is up."""
    give_up = time.monotonic() + _SETTLE_PATIENCE_S
    written = {(change.subject, kind_of(change.setting)) for change in stage}
    while True:
        survey = before.again()
        pairs = ((kind, before.subject(key), survey.subject(key)) for key, kind in written)
        settled = all(
            kind.has_settled(old, new)
            for kind, old, new in pairs
            if isinstance(kind, Settling) and isinstance(old, Device) and isinstance(new, Device)
        )
        settled = settled and not (carrier and survey.host.read_int(carrier) == 0)
        if settled or time.monotonic() > give_up:
            return survey
        time.sleep(0.1)


def _verify(survey: Survey, stage: list[Change]) -> dict[Change, Value]:
    """Read a stage back, and return the values that drivers rounded.

    Raises Failure for any other difference.
    """
    rounded = {}
    found = {
        (key, setting, place.address): place.value
        for key, setting in set(map(topic, stage))
        if (subject := survey.subject(key))
        for place in survey.places(subject, setting)
    }
    for change in stage:
        kind, value = kind_of(change.setting), found.get((*topic(change), change.address))
        if value is None and not kind.transient:
            raise Failure(
                f"{change.name} was removed or restarted while it was being changed",
                "run the command again once it has settled",
            )
        assert change.new is not None
        if value is None or kind.accepts(change.setting, change.new, value):
            continue
        if not kind.is_rounding(change, value):
            wanted, got = map(setting_of(change.setting).format, (change.new, value))
            raise Failure(
                f"{change.name}: {change.setting} was set to {wanted}, but reads back as {got}",
                kind.ignored_hint
                or f"something else is writing it too; '{napictl('doctor')}' checks for the "
                "usual ones",
            )
        rounded[change] = value
    return rounded
