"""Adding to a plan the values that follow from apps' intents: `steer`, `queues` and `cpus`.

Most hosts have no intent, so the code that places servers is imported only when needed.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from napictl.core.changes import AppValues, Wanted
from napictl.core.errors import NoAccess
from napictl.core.keys import AppKey, SubjectKey
from napictl.core.plan import Obstacle, Plan
from napictl.discover.survey import Survey
from napictl.kinds.base import IntentKind
from napictl.registry import KINDS, kind_of

if TYPE_CHECKING:
    from napictl.server.place import AppPlan

# The settings that make up an intent.
PLACING = {
    s.name for kind in KINDS if isinstance(kind, IntentKind) and kind.derives for s in kind.settings
}


def intents_among(apps: AppValues) -> AppValues:
    """Select the apps that have an intent."""
    return {key: values for key, values in apps.items() if PLACING & values.keys()}


def observe_intents(survey: Survey, intents: AppValues, overrides: Iterable[Wanted] = ()) -> None:
    """Observe the apps, so that their intents can then be planned with this survey."""
    if intents:
        from napictl.server.place import observe_apps

        observe_apps(survey, intents, overrides)


def add_for_command(
    plan: Plan,
    survey: Survey,
    intents: AppValues,
    apps: set[AppKey],
    stating: Collection[SubjectKey],
) -> None:
    """Add what follows from the intents of the apps that a command names.

    An intent that it is `stating` must be possible now. Any other only keeps suspension off where
    that would do harm.
    """
    if not apps & intents.keys():
        return
    from napictl.server.place import hold_off, place_apps

    last = dict(sorted(intents.items(), key=lambda pair: pair[0] in apps))  # others keep theirs
    for part in (part for part in place_apps(survey, last, plan.wanted) if part.key in apps):
        app, wait = plan.subjects[part.key], part.waiting
        message = wait and f"{wait.message}; {wait.hint}"
        if part.key in stating:
            if part.failure:
                raise part.failure
            _merge(plan, part.plan, lambda _: True, None)
            plan.saves |= part.plan.saves
        elif part.failure or not part.is_steered:
            why = part.failure.message if part.failure else "its steering is out of date"
            message = f"{app.name} keeps plain deferral: {why}"
            hold_off(plan, app)
        else:
            plan.imposed += part.plan.imposed
        if message:
            plan.note(message)


class KeptIntents:
    """The intents in the wanted state. One that can't be met leaves its app with deferral."""

    def __init__(
        self,
        intents: AppValues,
        overrides: Sequence[Wanted],
        in_scope: Callable[[SubjectKey], bool],
    ) -> None:
        self._intents, self._overrides, self._in_scope = intents, overrides, in_scope
        self._latest: tuple[Survey, list[AppPlan]] | None = None

    def add(self, plan: Plan, survey: Survey, group: str | None) -> None:
        """Add what follows from them. The daemon gives a `group`, as it writes each on its own."""
        from napictl.server.advice import CannotSteer
        from napictl.server.observe import Unobserved
        from napictl.server.place import hold_off, place_apps

        def is_meant(item: Wanted) -> bool:
            return self._in_scope(item.subject) and group in (None, kind_of(item.setting).group)

        if not (group and self._latest and self._latest[0] is survey):
            asked = () if group else plan.wanted
            self._latest = survey, place_apps(survey, self._intents, asked, self._overrides)
        for part in self._latest[1]:
            own = replace(part.plan, imposed=[*part.plan.imposed])
            app = own.subjects.get(part.key)
            if app and group and not part.is_steered:  # as its steering may have failed
                hold_off(own, app)
            _merge(plan, own, is_meant, app.name if app else None)
            if self._in_scope(part.key):
                plan.saves |= own.saves
                plan.subjects |= {part.key: app} if app else {}
                if (error := part.failure or part.waiting) and not isinstance(error, Unobserved):
                    is_lasting = group and isinstance(error, CannotSteer | NoAccess)
                    plan.obstacles.append(Obstacle(part.key, error, pending=not is_lasting))


def _merge(plan: Plan, part: Plan, is_meant: Callable[[Wanted], bool], origin: str | None) -> None:
    """Add the selected values of one app's plan to the whole plan, marked with their origin."""

    def marked(items: Iterable[Wanted]) -> list[Wanted]:
        return [item._replace(origin=origin) for item in items if is_meant(item)]

    wanted, imposed = marked(part.wanted), marked(part.imposed)
    plan.subjects |= {item.subject: part.subjects[item.subject] for item in (*wanted, *imposed)}
    plan.wanted += wanted
    plan.imposed += imposed
    for notice in part.notices if wanted else ():
        plan.say(notice)
