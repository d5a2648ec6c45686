"""The guard's pauses, with a detector that says what it is told to."""

import pytest

from napictl.core.keys import UnitKey
from napictl.discover.survey import Survey
from napictl.server import guard as guard_module
from napictl.server.guard import Guard
from napictl.server.waits.starvation import Starvation
from tests.support.memory import PID, UNIT

KEY = UnitKey(UNIT)
WANTED = {KEY: {"prefer-busy-poll": "on"}}


def starving(key=KEY, share=1.0, certain=True):
    return Starvation(key, "spins", share, 0, 1.0, 0, 0, 0, "eth0", 1, certain)


class Scene:
    def __init__(self, host):
        self.host, self.guard, self.found = host, Guard(host), [starving()]

    def poll(self):
        return self.found

    def round(self, now, wanted=WANTED, commanded=False):
        """Returns whether suspension is off afterwards."""
        self.guard.review(wanted, commanded, now)
        apps = {key: Survey(self.host).app(KEY)._replace(key=key) for key in wanted}
        self.guard.watch(wanted, apps, False, now)
        return bool(self.guard.trips(now))

    def trip(self, now):
        """Returns the length of the pause."""
        assert not self.round(now) and self.guard.poll(now) and self.round(now)
        return self.guard.next_retry(now) - now


@pytest.fixture
def scene(host, monkeypatch):
    scene = Scene(host)
    monkeypatch.setattr(guard_module, "Detector", lambda *arguments: scene)
    return scene


def test_the_pause_doubles_up_to_an_hour_and_is_forgiven_after_ten_good_minutes(scene):
    now, pauses = 0, []
    for _ in range(9):
        pauses.append(scene.trip(now))
        assert scene.round(now + pauses[-1] - 1)
        now += pauses[-1]
    assert pauses == [30, 60, 120, 240, 480, 960, 1920, 3600, 3600]
    assert scene.trip(now + 601) == 30


def test_a_restart_ends_the_pause_but_not_its_growth(scene):
    scene.trip(0)
    scene.host._processes[0]["pid"] = PID + 1
    scene.host.write(f"/sys/fs/cgroup/system.slice/{UNIT}/cgroup.procs", str(PID + 1))
    assert scene.trip(1) == 60


def test_only_a_command_that_turns_it_on_again_ends_the_pause(scene):
    scene.trip(0)
    assert scene.round(1, commanded=True)
    scene.host.set_epoll(PID, 1, 3, {"prefer-busy-poll": 1})
    assert scene.round(2)
    assert not scene.round(3, commanded=True)


@pytest.mark.parametrize("values", [{"guard": "off"}, {"prefer-busy-poll": "off"}])
def test_an_app_that_opts_out_or_does_not_prefer_is_not_watched(scene, values):
    scene.trip(0)
    assert not scene.round(1, {KEY: WANTED[KEY] | values})
    assert scene.guard.next_poll() == float("inf")


def test_of_several_suspects_only_the_likeliest_loses_its_suspension(scene):
    scene.found = [starving(UnitKey("a"), 0.3, False), starving(UnitKey("b"), 0.9, False)]
    scene.round(0, dict.fromkeys([UnitKey("a"), UnitKey("b")], WANTED[KEY]))
    scene.guard.poll(0)
    assert [trip.key for trip in scene.guard.trips(0)] == [UnitKey("b")]
