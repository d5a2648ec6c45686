"""The request behind `reset`."""

from collections.abc import Callable, Sequence
from functools import partial

from napictl.changes import EVERY_SLOT, Rank, Wish
from napictl.discover.survey import Survey
from napictl.journal.intent import Intent
from napictl.model import Device, Stack, Subject
from napictl.plan.commands import still_there
from napictl.plan.compare import compare
from napictl.plan.draft import Plan, Planner, Request
from napictl.plan.restore import condensed
from napictl.settings import CPU_SETTINGS


def reset(names: Sequence[str], read_originals: Callable[[], list[Wish]]) -> Request:
    def request(survey: Survey, intent: Intent) -> Planner:
        originals = read_originals()  # only now, under the lock
        if names:
            devices, stacks, _ = survey.select(names)
            return partial(_plan, devices, stacks, originals, intent)
        keys = dict.fromkeys(wish.subject for wish in (*originals, *intent.outranking()))
        subjects = [subject for key in keys if (subject := survey.subject(key))]
        return partial(_plan, subjects, (), originals, intent)

    return request


def _plan(
    subjects: Sequence[Subject],
    stacks: Sequence[Stack],
    originals: Sequence[Wish],
    intent: Intent,
    survey: Survey,
) -> Plan:
    plan = Plan({s.key: still_there(survey, s) for s in subjects}, stacks=list(stacks))
    # The last wish wins, and where several slots name one knob, the first record is the original.
    newest_first = (wish for wish in reversed(originals) if wish.subject in plan.subjects)
    wishes = condensed(sorted(newest_first, key=lambda wish: wish.slot != EVERY_SLOT))
    compare(plan, wishes)
    plan.raise_if_blocked()
    for key in dict.fromkeys(wish.subject for wish in wishes):
        subject = plan.subjects[key]
        if isinstance(subject, Device) and subject.up is False and survey.kernel.per_napi:
            plan.warn(
                f"{subject.name} is down; reset it again once it is up, unless the daemon runs"
            )
    # CPUs go back to whoever chose them before, irqbalance included.
    lasting = (w._replace(value=None) if w.setting in CPU_SETTINGS else w for w in wishes)
    intent = intent.dropping(lambda w: w.rank is Rank.OVERRIDE and w.subject in plan.subjects)
    plan.intent = intent.adding(lasting, Rank.OVERRIDE)
    return plan
