"""From the options to a transaction that stands only if its check finds no harm."""

import time
from dataclasses import dataclass, field

from napictl.core.changes import topic
from napictl.core.errors import Failure
from napictl.core.model import Device
from napictl.core.plan import Plan
from napictl.core.units import SECOND
from napictl.discover.survey import Survey
from napictl.doctor.facts import Gap
from napictl.enable import trial
from napictl.enable.profile import profile_of
from napictl.enable.request import Options, Setup, find_server, set_up
from napictl.enable.trial import Rates
from napictl.engine.commands import overriding
from napictl.engine.compare import resets
from napictl.engine.proposal import Proposal
from napictl.host.live import LiveHost
from napictl.server.arrivals import Arrival
from napictl.server.servers import Server
from napictl.state.wanted import State

_BEFORE_S, _AFTER_S = 1.0, 2.0
_DRAIN_S = 2.0  # for the connections from before the steering, which are often brief


@dataclass
class Proof:
    before: Rates | None = None  # both None without traffic
    after: Rates | None = None
    arrivals: list[Arrival] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    is_checked: bool = False


class Enabling:
    """Examines the server once, outside the lock; `request` is then a command like any other."""

    setup: Setup

    def __init__(
        self, host: LiveHost, state: State, options: Options, save: bool, deadline_ns: int | None
    ) -> None:
        self._host, self._save = host, save
        # A revert waits for the lock, which the check holds.
        self._haste = min(1.0, deadline_ns / SECOND / 10) if deadline_ns else 1.0
        self._drain_until: float | None = None
        self.saved: str | None = None
        self.proof = Proof()
        survey = Survey(host)
        self._server: Server = find_server(survey, options)
        arrivals = trial.sample(host, self._server.app)
        self.setup = set_up(survey, state, options, self._server, arrivals)
        self._keys = [device.key for device in self.setup.devices]
        if options.polls:
            queues = sum(options.channels or len(device.rx) for device in self.setup.devices)
            trial.refuse_harmful(self._server.app, arrivals, queues)
        if trial.has_traffic(arrivals):
            self.proof.before = Rates.measured(host, self._keys, _BEFORE_S)

    def request(self, survey: Survey, state: State) -> Proposal:
        setup = self.setup
        plain = overriding(setup.jobs(), state, setup.stacks, setup.warnings)

        def planner(survey: Survey) -> Plan:
            while setup.options.polls and self._is_draining():
                time.sleep(0.1)
            plan = plain.planner(survey)
            if not setup.options.channels:
                refuse_resets(plan)
            return plan

        proposal = plain._replace(planner=planner, verify=self.verify)
        if not self._save:
            return proposal
        written, in_force = profile_of(survey, setup)
        self.saved = written.path

        def after(plan: Plan) -> State:
            """The profile takes the overrides' place, so that editing it has an effect."""
            stated = set(map(topic, plan.wanted))
            rest = plain.state(plan).without(lambda item: topic(item) in stated)
            return rest.including(survey.host.namespace, in_force)

        return proposal._replace(state=after, files=(written,) * (written.old != written.new))

    def _is_draining(self) -> bool:
        if not any(self._host.early_connections(held.listener) for held in self._server.listeners):
            return False
        self._drain_until = self._drain_until or time.monotonic() + _DRAIN_S * self._haste
        return time.monotonic() < self._drain_until

    def verify(self, _: Survey | None = None) -> None:
        host, key, proof = self._host, self.setup.app.key, self.proof
        proof.is_checked = True
        proof.arrivals = trial.sample(host, Survey(host).app(key))
        if trial.has_traffic(proof.arrivals):
            proof.after = Rates.measured(host, self._keys, _AFTER_S * self._haste)
        # Even without traffic in the sample, as a starved queue delivers none.
        if self.setup.options.polls:
            proof.gaps = list(trial.examine(host, key, self._keys).gaps)


def refuse_resets(plan: Plan) -> None:
    for change in plan.changes:
        if isinstance(device := plan.subjects[change.subject], Device) and resets(
            device, change.setting
        ):
            raise Failure(
                f"{device.name}: changing {change.setting} would reset the NIC",
                f"add --channels {len(device.rx)} to allow that",
            )
