"""What a command hands to the engine."""

from collections.abc import Callable
from typing import NamedTuple

from napictl.core.changes import Wanted
from napictl.core.keys import SubjectKey
from napictl.core.plan import Plan
from napictl.discover.survey import Survey
from napictl.profile.model import SavedFile
from napictl.state.wanted import State

# Makes a plan from a survey, and is called again after each stage of writes. It holds its subjects
# by key, so a rename midway doesn't disturb it.
Planner = Callable[[Survey], Plan]


class Proposal(NamedTuple):
    """How to plan a command, what state it leaves, and what else its transaction must do."""

    planner: Planner
    state: Callable[[Plan], State]  # what is wanted once the plan is carried out
    reset_subjects: tuple[SubjectKey, ...] = ()  # if the verb is `reset`
    promoted: frozenset[Wanted] = frozenset()  # the staged values that an `apply` puts in force
    files: tuple[SavedFile, ...] = ()  # written last
    observe: Callable[[Survey], None] = lambda _: None  # runs before each call of the planner
    verify: Callable[[], None] = lambda: None  # raises to have it all rolled back

    def plan(self, survey: Survey) -> Plan:
        """Observe the servers that the planner will ask about, and then plan."""
        self.observe(survey)
        return self.planner(survey)


# A command, which turns the host and the wanted state into a proposal. It is called once, under
# the lock, and resolves names then.
Request = Callable[[Survey, State], Proposal]
