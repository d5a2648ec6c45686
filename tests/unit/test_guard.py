"""The guard's pauses and its choice of a culprit, with a watch that says what it is told to."""

import pytest

from napictl.core.keys import UnitKey
from napictl.discover.survey import Survey
from napictl.server import guard as guard_module
from napictl.server.guard import Guard
from napictl.server.model import Starvation
from tests.support.running import napictl

WEB, OTHER = UnitKey("web.service"), UnitKey("other.service")
ON = {"prefer-busy-poll": "on"}


def starving(key=WEB, share=1.0, certain=True, cause="spins", device="eth0"):
    return Starvation(str(key), cause, share, 0, 1.0, 0, 0, 0, device, 1, certain)


class Scene:
    def __init__(self, host):
        self.host, self.guard, self.found = host, Guard(host), [starving()]

    def start(self, key=WEB, port=80):
        self.host.serve(key.name, 1, port)
        self.prefer(key, 1)

    def prefer(self, key, number):
        [pid] = self.host._units[key.name]
        self.host.set_epoll(pid, pid, 3, {"prefer-busy-poll": number})

    def poll(self):
        return self.found

    def round(self, now, wanted=None, commanded=False):
        """Returns whether suspension is off afterwards."""
        wanted = wanted or {WEB: ON}
        self.guard.review(wanted, commanded, now)
        apps = {key: Survey(self.host).app(key) for key in wanted}
        self.guard.watch(wanted, apps, list, False, now)
        return bool(self.guard.trips(now))

    def trip(self, now):
        """Returns the length of the pause."""
        assert not self.round(now) and self.guard.poll(now) and self.round(now)
        return self.guard.next_retry(now) - now


@pytest.fixture
def scene(busy_host, monkeypatch):
    napictl("set", "eth0", "--preset", "suspend20")
    scene = Scene(busy_host)
    scene.start()
    monkeypatch.setattr(guard_module, "WaitWatch", lambda *arguments: scene)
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
    assert scene.guard.next_poll() == float("inf")


def test_of_several_suspects_only_the_likeliest_loses_its_suspension(scene):
    scene.start(OTHER, 8080)
    scene.found = [starving(WEB, 0.3, False), starving(OTHER, 0.9, False)]
    scene.round(0, {WEB: ON, OTHER: ON})
    scene.guard.poll(0)
    assert [trip.key for trip in scene.guard.trips(0)] == [OTHER]


@pytest.mark.parametrize(
    ("seen", "queues", "trips"),
    [
        (starving(cause="abandons"), 2, True),
        (starving(cause="abandons"), 1, False),
        (starving(device="eth0"), 1, True),
        (starving(device="eth1"), 1, False),
    ],
)
def test_it_spares_a_server_whose_packets_contradict_the_suspicion(scene, seen, queues, trips):
    scene.host.load(WEB.name, clients=queues)
    scene.found = [seen]
    scene.round(0)
    assert (scene.guard.poll(0), bool(scene.guard.trips(0))) == (trips, trips)


def test_a_sample_without_packets_contradicts_nothing(scene):
    scene.found = [starving(cause="abandons")]
    assert scene.trip(0) == 30


def test_a_suspect_that_keeps_being_acquitted_is_sampled_ever_less_often(scene):
    scene.host.load(WEB.name, clients=1)
    scene.found, sampled = [starving(device="eth1")], []
    scene.round(0)
    for now in range(100):
        scene.host.costs.clear()
        assert not scene.guard.poll(now)
        sampled += [now] * scene.host.costs["samples"]
    assert sampled == [0, 1, 3, 7, 15, 31, 61, 91]
