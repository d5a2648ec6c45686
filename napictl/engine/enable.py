"""The request of `enable`: a transaction that stands only if its check finds no harm."""

from napictl.core.changes import Rule, topic
from napictl.core.errors import Failure
from napictl.core.model import Device
from napictl.core.plan import Plan
from napictl.discover.survey import Survey
from napictl.engine.commands import overriding, usable_devices
from napictl.engine.compare import resets
from napictl.engine.enable_profile import profile_of
from napictl.engine.intents import intents_among
from napictl.engine.profiles import app_values
from napictl.engine.proposal import Proposal
from napictl.server.enable import (
    EnableOptions,
    EnableSetup,
    choose_interfaces,
    find_server,
    intent_of,
    require_measurable,
)
from napictl.server.place import AppPlan
from napictl.server.trial import Trial, sample_until_traffic
from napictl.state.wanted import State


class Enabling:
    """One run of `enable`. It examines the server outside the lock, and then makes a request."""

    def __init__(
        self,
        survey: Survey,
        state: State,
        options: EnableOptions,
        save: bool,
        deadline_ns: int | None,
    ) -> None:
        self._save, self._observer = save, survey.observer
        self.saved: str | None = None  # the profile's path
        wanted = app_values(state, survey.host.namespace)
        self._intents, earlier = intents_among(wanted), wanted.get(options.key, {})
        server = find_server(survey, options)
        require_measurable(survey.host, options, server.app, earlier)
        server = sample_until_traffic(survey.host, server)
        names = choose_interfaces(survey, options, server, earlier)
        (devices, stacks, _), self._skipped = usable_devices(
            survey, names, Rule(queues=options.queues)
        )
        intent = intent_of(options, names, earlier)
        self.setup = EnableSetup(options, server.app, devices, stacks, intent, options.queues)
        if (part := self.place(survey)).failure:
            raise part.failure
        self.setup = self.setup.narrowed(part)
        self.trial = Trial(survey.host, self.setup, server, deadline_ns)
        self.trial.check_before()

    def place(self, survey: Survey) -> AppPlan:
        """Observe the server, and plan where its workers go."""
        return self.setup.place(survey, self._intents)

    def request(self, survey: Survey, state: State) -> Proposal:
        """Propose the values, the check and, with --save, the profile."""
        setup = self.setup
        survey.observer = self._observer  # it has waited to see which thread is whose
        plain = overriding(setup.jobs(), state, setup.stacks, self._skipped)

        def observe(survey: Survey) -> None:
            self.trial.await_early_connections()
            plain.observe(survey)

        def planner(survey: Survey) -> Plan:
            plan = plain.planner(survey)
            if not setup.channels:
                _refuse_resets(plan)
            return plan

        proposal = plain._replace(observe=observe, planner=planner, verify=self.trial.check_after)
        if not self._save:
            return proposal
        written, in_force = profile_of(survey, setup)
        self.saved = written.path

        def after(plan: Plan) -> State:
            """Put the profile in the overrides' place, so that editing it has an effect."""
            stated = set(map(topic, plan.wanted))
            rest = plain.state(plan).without(lambda item: topic(item) in stated)
            return rest.including(survey.host.namespace, in_force)

        return proposal._replace(state=after, files=(written,) * (written.old != written.new))


def _refuse_resets(plan: Plan) -> None:
    """Raise Failure if the plan would reset a NIC."""
    for change in plan.changes:
        device = plan.subjects[change.subject]
        if isinstance(device, Device) and resets(device, change.setting):
            raise Failure(
                f"{device.name}: changing {change.setting} would reset the NIC",
                f"add --channels {len(device.rx)} to allow that",
            )
