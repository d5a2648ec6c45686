"""Write, read back, roll back. Every change goes through here."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from napictl.changes import EVERY_SLOT, Change
from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.host import writes
from napictl.host.live import LiveHost
from napictl.model import Device
from napictl.plan.draft import Plan, Planner
from napictl.plan.knobs import knobs
from napictl.plan.restore import plan_restoration, undo_records
from napictl.settings import CHANNELS, THREAD_CPUS, format_value

_RESET_PATIENCE_S = 10.0

Place = tuple[str, str, str]


class Restored(NamedTuple):
    changes: list[Change]
    left: list[Change]  # from the value that should be there to the one that is
    reasons: list[str]
    gone: list[str]
    survey: Survey


class Execution:
    """Carries out a plan in stages, and plans again after each.

    Channels come first, one port at a time, as they replace the queues. Threads' CPUs come last,
    as the threads may not exist before.
    """

    def __init__(self, host: LiveHost, planner: Planner, survey: Survey, plan: Plan) -> None:
        self.survey = survey
        self.plan = plan
        self.written: list[Change] = []
        self.records: list[Change] = []
        self._host = host
        self._planner = planner
        self._unwritten: set[Place] = set()

    def run(
        self, before_stage: Callable[[], None], check: Callable[[], None] = lambda: None
    ) -> None:
        """`before_stage` must store `records`. `check` raises to stop between two writes."""
        attempted: set[Place] = set()
        while stage := _next_stage(self.plan.changes, attempted):
            self._unwritten = {_place(change) for change in stage}
            attempted |= self._unwritten
            self.records += undo_records(stage, self.plan.subjects)
            before_stage()
            for batch in _batches(stage):
                check()
                self._unwritten -= {_place(change) for change in batch}
                _write(self._host, batch)
                self.written += batch
            self.survey = _survey_after(self._host, stage, self.survey)
            _verify(self.survey, stage)
            self.plan = self._planner(self.survey)
        check()

    def roll_back(self) -> Restored:
        skipped = self._unwritten | {(key, name, EVERY_SLOT) for key, name, _ in self._unwritten}
        records = [r for r in self.records if r.new is None or _place(r) not in skipped]
        return restore(self._host, records)


def restore(host: LiveHost, records: Sequence[Change]) -> Restored:
    """Put back all that can be, whatever fails, and read back what is left."""
    survey = Survey(host)
    attempted: set[Place] = set()
    done, errors = [], []
    while stage := _next_stage((way := plan_restoration(survey, records)).changes, attempted):
        attempted |= {_place(change) for change in stage}
        for batch in _batches(stage):
            try:
                _write(host, batch)
                done += batch
            except Failure as error:
                errors.append(error.message)
        survey = _survey_after(host, stage, survey)
    left = [c._replace(old=c.new, new=c.old) for c in way.changes if c.new is not None]
    reasons = list(dict.fromkeys([*errors, *way.reasons]))
    return Restored(done, left + way.unreachable, reasons, list(dict.fromkeys(way.gone)), survey)


def _place(change: Change) -> Place:
    return change.subject, change.setting, change.slot


def _next_stage(changes: list[Change], attempted: set[Place]) -> list[Change]:
    waiting = [change for change in changes if _place(change) not in attempted]
    channels = [change for change in waiting if change.setting == CHANNELS]
    return channels[:1] or [c for c in waiting if c.setting != THREAD_CPUS] or waiting


def _batches(stage: list[Change]) -> Iterator[list[Change]]:
    return (list(batch) for _, batch in groupby(stage, lambda c: (c.subject, c.target)))


def _write(host: LiveHost, batch: list[Change]) -> None:
    values = {change.setting: change.new for change in batch if change.new is not None}
    writes.write(host, batch[0].name, batch[0].target, values)


def _survey_after(host: LiveHost, stage: list[Change], before: Survey) -> Survey:
    """Some drivers, such as iavf, finish a change of channels only after the call returns."""
    give_up = time.monotonic() + _RESET_PATIENCE_S
    while True:
        survey = Survey(host)
        if stage[0].setting != CHANNELS or time.monotonic() > give_up:
            return survey
        old, new = (s.subject(stage[0].subject) for s in (before, survey))
        if not (
            isinstance(old, Device) and isinstance(new, Device) and old.napis and not new.napis
        ):
            return survey
        time.sleep(0.1)


def _verify(survey: Survey, stage: list[Change]) -> None:
    found = {}
    for key, setting in dict.fromkeys((change.subject, change.setting) for change in stage):
        subject = survey.subject(key)
        for knob in knobs(subject, setting) if subject else ():
            found[key, setting, knob.target] = knob.value
    for change in stage:
        value = found.get((change.subject, change.setting, change.target))
        if value is None and change.target.fd is None:  # a worker may well have exited
            raise Failure(
                f"{change.name} was removed or restarted while it was being changed",
                "run the command again once it has settled",
            )
        if value not in (None, change.new):
            wanted, got = (format_value(change.setting, v) for v in (change.new, value))
            raise Failure(
                f"{change.name}: {change.setting} was set to {wanted}, but reads back as {got}",
                "something else is writing it too; 'napictl doctor' looks for the usual ones",
            )
