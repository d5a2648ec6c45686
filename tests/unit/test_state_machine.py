"""Random sequences of commands, link events, kills and daemon restarts, on a host in memory."""

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from napictl.state.journal import Journal
from napictl.state.wanted import State
from tests.support import memory
from tests.support.daemons import section
from tests.support.faults import Killed, before_each_write, kill
from tests.support.rounds import Rounds
from tests.support.running import napictl

NICS = st.sampled_from(["eth0", "eth1"])
# Each command that sets defer-hard-irqs or busy-poll-usecs gets a value of its own, its mark.
COMMANDS = st.one_of(
    NICS.map(lambda nic: f"set {nic} --defer-hard-irqs MARK"),
    NICS.map(lambda nic: f"set {nic} --defer-hard-irqs MARK --queues 1"),
    NICS.map(lambda nic: f"pin {nic} --cpus 4,6"),
    NICS.map(lambda nic: f"set {nic} --threaded on"),
    st.tuples(NICS, st.integers(2, 3)).map(
        "set {0[0]} --channels {0[1]} --defer-hard-irqs MARK".format
    ),
    st.sampled_from(
        [
            "set eth0 eth1 --defer-hard-irqs MARK",
            f"app set --unit {memory.UNIT} --busy-poll-usecs MARK",
            "apply",
            "apply --clear-overrides",
            "apply --device eth0",
        ]
    ),
)
DEADLINE_S = 60


class Before(NamedTuple):
    values: dict
    state: State
    disturbances: int
    adoptions: int


class Host(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.patch, self.folder = pytest.MonkeyPatch(), Path(tempfile.mkdtemp())
        self.host = memory.install(self.patch, self.folder)
        self.clock, self.journal, self.daemon = memory.Clock(self.patch), Journal(), None
        self.mark = 100
        self.stack = []  # a Before for each transaction; None where a revert has rebuilt it
        self.disturbances = self.adoptions = 0  # what changed the host, or the profiles, besides
        self.unconfirmed = {}  # the marks under the deadline, by the height of their transaction
        self.expired = set()

    def teardown(self):
        self.patch.undo()
        shutil.rmtree(self.folder)

    def run(self, command, kill_at=None):
        before = Before(self.host.values(), self.journal.state(), self.disturbances, self.adoptions)
        with pytest.MonkeyPatch.context() as patch:
            before_each_write(patch, lambda n: n == kill_at and kill())
            try:
                code = napictl(*command.replace("MARK", str(self.mark)).split(), expect=None).code
            except Killed:
                code = None
        if code == 1:
            assert (self.host.values(), self.journal.state()) == before[:2]
        return code, before

    @rule(command=COMMANDS, trial=st.booleans(), kill_at=st.none() | st.none() | st.integers(0, 3))
    def change(self, command, trial, kill_at):
        self.mark += 1
        if command.startswith("apply"):
            self.write_profile()
        code, before = self.run(command + f" --revert-after {DEADLINE_S}" * trial, kill_at)
        assert code in (0, 1, None)
        if len(self.journal.numbers()) > len(self.stack):
            self.stack.append(before)
            if trial:
                self.unconfirmed[len(self.stack)] = self.mark
        elif command.startswith("apply"):
            self.mark += 1
            self.write_profile()  # as a file that was refused must not count as taken back

    def write_profile(self):
        text = section("eth*", f"defer-hard-irqs = {self.mark}")
        (self.folder / "napictl.d/50.toml").write_text(text)

    @precondition(lambda self: self.stack)
    @rule(nic=NICS | st.just(""))
    def reset(self, nic):
        had_deadline = self.journal.deadline()
        _, before = self.run(f"reset {nic}")
        if had_deadline and not self.journal.deadline():
            self.note_revert(had_deadline)
        elif len(self.journal.numbers()) > len(self.stack):
            self.stack.append(before)

    @precondition(lambda self: self.stack)
    @rule(kill_at=st.none() | st.none() | st.none() | st.integers(0, 2))
    def undo_restores_the_state_before(self, kill_at):
        top = self.journal.transactions()[-1]
        code, _ = self.run("undo", kill_at)
        if code != 0:
            last, down = self.stack[-1], any(not nic.link["up"] for nic in self.host.nics.values())
            assert code is None or down or last is None or last.disturbances < self.disturbances
            if not self.journal.deadline():
                self.expire_marks()
            return
        if mark := self.unconfirmed.pop(len(self.stack), None):
            self.expired.add(mark)
        if before := self.stack.pop():
            state = self.journal.state()
            changed = set(state.overrides) ^ set(before.state.overrides)
            assert not changed or (top.profiles and all(item.hold for item in changed))
            assert before.adoptions < self.adoptions or state.profiles == before.state.profiles
            assert before.disturbances < self.disturbances or self.host.values() == before.values

    @precondition(lambda self: self.unconfirmed)
    @rule()
    def confirm(self):
        if self.run("confirm")[0] == 0:
            self.unconfirmed = {}

    @precondition(lambda self: self.unconfirmed)
    @rule(timer_is_lost=st.booleans())
    def let_the_deadline_pass(self, timer_is_lost):
        deadline = self.journal.deadline()
        self.clock.advance(DEADLINE_S)
        if timer_is_lost and self.daemon:
            self.round()
        else:
            napictl("expire", deadline.token, expect=None)
        assert self.journal.deadline() is None
        self.note_revert(deadline)

    def note_revert(self, deadline):
        kept = deadline.transaction - 1
        self.stack[kept:] = [None] * (len(self.journal.numbers()) - kept)
        self.disturbances += bool(self.stack[kept:])
        self.expire_marks()

    def expire_marks(self):
        self.expired |= set(self.unconfirmed.values())
        self.unconfirmed = {}

    @rule(nic=NICS, up=st.booleans())
    def link_event(self, nic, up):
        self.host.set_link(nic, False)
        self.host.set_link(nic, up)
        self.disturbances += 1

    @rule()
    def restart_the_daemon(self):
        self.daemon = Rounds(self.host)
        self.adoptions += 1
        self.round()

    @precondition(lambda self: self.daemon)
    @rule()
    def round(self):
        before = self.host.values()
        self.daemon.reconciler.start_afresh()
        self.daemon.run()
        self.disturbances += self.host.values() != before

    @invariant()
    def nothing_unconfirmed_outlives_its_deadline(self):
        state = self.journal.state()
        wanted = {item.value for item in state.overrides}
        texts = " ".join(f.text for v in state.profiles.values() for f in v.values() if f)
        assert not {mark for mark in self.expired if mark in wanted or f"= {mark}\n" in texts}
        if not self.journal.unfinished(locked_by_us=True):  # else exit 4 has said what is left
            values = self.host.values()
            present = {values[memory.UNIT]["busy-poll-usecs"]}
            present |= {queue[0][0] for name in self.host.nics for queue in values[name]}
            assert not present & self.expired


Host.TestCase.settings = settings(
    max_examples=150,
    stateful_step_count=30,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
TestHost = seed(20_000)(Host).TestCase
