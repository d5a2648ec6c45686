"""The request behind `app set`."""

from napictl.changes import Rule
from napictl.discover.apps import read_program, why_no_instance
from napictl.discover.survey import Survey
from napictl.journal.intent import Intent
from napictl.plan.commands import tune_app
from napictl.plan.draft import Planner, Request


def tune_running_app(key: str, rule: Rule) -> Request:
    """Looks closer at a program that has nothing to set, to say why."""

    def request(survey: Survey, intent: Intent) -> Planner:
        if not survey.app(key).epolls and (why := why_no_instance(read_program(survey.host, key))):
            raise why
        return tune_app(key, rule)(survey, intent)

    return request
