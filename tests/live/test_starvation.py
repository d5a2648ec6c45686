"""The detector names each harm of suspension with its stock server, and no healthy server."""

import shutil
from contextlib import contextmanager

import pytest

from napictl.discover.survey import Survey
from napictl.host.live import LiveHost
from napictl.server.waits.detector import Detector
from napictl.server.waits.suspension import Program, TimerSampler, why_blind
from tests.support import harms
from tests.support.running import eventually, napictl

pytestmark = pytest.mark.exclusive


@pytest.fixture(autouse=True)
def tools():
    if missing := [tool for tool in harms.TOOLS if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")
    with LiveHost() as host:
        if reason := why_blind(host):
            pytest.skip(reason)


@contextmanager
def watching(*servers, kind=Detector):
    with LiveHost() as host:
        programs = [Program(server.name, server.name, server.pids) for server in servers]
        yield kind(host, programs, Survey(host).receiving().devices)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("timeout_zero", "spins"),
        ("loopback_clients", "never-polls"),
        ("several_queues", "abandons"),
        ("proxy", "abandons"),
    ],
)
def test_a_harm_is_found_until_suspension_is_taken_off(harm, cause):
    with harms.HARMS[harm]() as server:
        server.suspend()
        with watching(server) as detector:
            [found] = eventually(lambda: [s for s in detector.poll() if s.cause == cause])
            assert (found.program, found.device, found.certain) == (server.name, "v0", True)

            for pid in server.pids:
                napictl("app", "set", "--pid", pid, "--prefer-busy-poll", "off")
            # On several queues, another namespace's starved server could be taken for this one.
            eventually(lambda: not detector.examine())


@pytest.mark.parametrize(
    ("harm", "other"), [("timeout_zero", "memcached"), ("loopback_clients", "nginx")]
)
def test_a_healthy_neighbour_neither_hides_a_harm_nor_takes_the_blame(harm, other):
    with harms.HARMS[harm]() as server, harms.neighbour(other, "bursts") as neighbour:
        server.suspend()
        neighbour.suspend()
        with watching(server, neighbour) as detector:
            found = eventually(lambda: [s for s in detector.examine() if s.certain])
        assert [starvation.program for starvation in found] == [server.name]


def assert_healthy(server):
    # A timeout of its own tells its timers from those of tests that run in other namespaces.
    server.suspend()
    napictl("set", "v0", "--irq-suspend-timeout", "50ms")
    with watching(server) as detector:
        assert detector.examine() == []


@pytest.mark.parametrize("load", ["idle", "bursts", "saturation"])
@pytest.mark.parametrize("name", harms.HEALTHY)
def test_a_healthy_server_is_left_alone(name, load):
    with harms.healthy(name, load) as server:
        assert_healthy(server)


@pytest.mark.parametrize(
    ("load", "cost", "background"),
    [("trickle", 0, "system"), ("pair", 0.052, None), ("saturation", 0.005, "user")],
)
def test_a_server_that_is_busy_with_its_own_work_is_left_alone(load, cost, background):
    with harms.toiling(load, cost, background) as server:
        assert_healthy(server)


def test_without_deferral_there_is_nothing_to_watch():
    with harms.timeout_zero() as server:
        server.suspend()
        with watching(server, kind=TimerSampler) as sampler:
            assert sampler.timeouts_ns == {20_000_000}
        napictl("set", "v0", "--defer-hard-irqs", "0")
        with watching(server, kind=TimerSampler) as sampler:
            assert not sampler.timeouts_ns
