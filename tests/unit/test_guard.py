"""The guard's pauses and its choice of a culprit, given the starved queues."""

import pytest

from napictl.core.keys import UnitKey
from napictl.core.polls import Task
from napictl.discover.survey import Survey
from napictl.server.guard import Guard
from napictl.server.model import Starvation
from tests.support.running import napictl

WEB, OTHER = UnitKey("web.service"), UnitKey("other.service")
ON = {"prefer-busy-poll": "on"}


class Scene:
    def __init__(self, host):
        self.host, self.guard = host, Guard(host)

    def start(self, key=WEB, port=80):
        self.host.serve(key.name, 1, port)
        self.prefer(key, 1)

    def prefer(self, key, number):
        [pid] = self.host._units[key.name]
        self.host.set_epoll(pid, pid, 3, {"prefer-busy-poll": number})

    def starve(self, now, key=WEB):
        """Returns whether the guard has acted. Without a key, the suspender is unknown."""
        task = key and Task(*self.host._units[key.name] * 2)
        starved = [Starvation("eth0", 1, 8194, task, 1, True, False)]
        return bool(self.guard.relieve(starved, now))

    def tripped(self):
        return [trip.key for trip in self.guard.trips(0)]

    def round(self, now, wanted=None, commanded=False):
        """Returns whether suspension is off afterwards."""
        wanted = wanted or {WEB: ON}
        self.guard.review(wanted, commanded, now)
        apps = {key: Survey(self.host).app(key) for key in wanted}
        self.guard.watch(wanted, apps, now)
        return bool(self.guard.trips(now))

    def trip(self, now):
        """Returns the length of the pause."""
        assert not self.round(now) and self.starve(now) and self.round(now)
        return self.guard.next_retry(now) - now


@pytest.fixture
def scene(busy_host):
    napictl("set", "eth0", "--preset", "suspend20")
    scene = Scene(busy_host)
    scene.start()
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
    scene.start()
    assert scene.trip(1) == 60


def test_only_a_command_that_turns_it_on_again_ends_the_pause(scene):
    scene.trip(0)
    scene.prefer(WEB, 0)
    assert scene.round(1, commanded=True)
    scene.prefer(WEB, 1)
    assert scene.round(2)
    assert not scene.round(3, commanded=True)


@pytest.mark.parametrize("values", [{"guard": "off"}, {"prefer-busy-poll": "off"}])
def test_an_app_that_opts_out_or_does_not_prefer_is_not_watched(scene, values):
    scene.trip(0)
    assert not scene.round(1, {WEB: ON | values})
    assert not scene.starve(2)


@pytest.mark.parametrize(
    ("guarded", "suspender", "tripped"),
    [
        ([WEB, OTHER], OTHER, [OTHER]),
        ([WEB], OTHER, []),
        ([WEB, OTHER], None, [WEB, OTHER]),
    ],
)
def test_only_the_suspender_loses_its_suspension_unless_it_is_unknown(
    scene, guarded, suspender, tripped
):
    scene.start(OTHER, 8080)
    scene.round(0, dict.fromkeys(guarded, ON))
    scene.starve(0, suspender)
    assert scene.tripped() == tripped
    assert scene.host.costs["samples"] == bool(tripped)


def test_an_app_that_has_stopped_preferring_is_not_blamed(scene):
    scene.round(0)
    scene.prefer(WEB, 0)
    assert (scene.starve(0), scene.tripped(), scene.host.costs["samples"]) == (False, [], 0)
