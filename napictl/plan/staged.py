"""The request behind `apply --staged`: a trial of a profile that is not yet installed."""

from napictl.changes import Rank
from napictl.discover.survey import Survey
from napictl.journal.intent import Intent
from napictl.plan.draft import Plan, Planner, Request
from napictl.plan.profiles import ProfileRequest


def as_trial(profiles: ProfileRequest) -> Request:
    """Its values become holds: above the folders, below overrides, and gone with the next apply."""

    def request(survey: Survey, intent: Intent) -> Planner:
        planner = profiles(survey, intent)

        def plan_and_hold(survey: Survey) -> Plan:
            plan = planner(survey)
            plan.intent = plan.intent.adding(plan.wishes, Rank.HOLD)
            return plan

        return plan_and_hold

    return request
