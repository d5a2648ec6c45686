"""The daemon takes suspension off stock servers that starve a queue, and says so everywhere."""
# ruff: noqa: F811

import ctypes

import pytest

from tests.live.programs import puppet, puppets  # noqa: F401
from tests.support import harms
from tests.support.daemons import running_daemon, section, state
from tests.support.findings import findings
from tests.support.programs import list_as_unit
from tests.support.rawnetlink import SUSPEND20, timings
from tests.support.running import eventually, napictl

APP = '[[app]]\nunit = "demo"\npreset = "suspend20"\n'
PR_CAPBSET_DROP, CAP_SYS_PTRACE = 24, 19
UNGUARDED = "nothing guards against that"


def prefers(server):
    epolls = napictl("app", "show", "--pid", server.pids[0], "--json").json["epolls"]
    return {epoll["prefer_busy_poll"] for epoll in epolls}


@pytest.mark.parametrize(
    ("harm", "cause", "finding"),
    [
        ("timeout_zero", "spins", "epoll-zero-timeout"),
        ("loopback_clients", "never-polls", "epoll-local-clients"),
        ("several_queues", "abandons", "epoll-several-napis"),
    ],
)
def test_it_outranks_an_override_and_says_so_everywhere(harm, cause, finding):
    with harms.HARMS[harm]() as server, running_daemon(interval="7s") as daemon:
        server.suspend()
        [entry] = eventually(lambda: daemon.entries("guard"))
        assert server.name in entry["target"] and f"v0 ({finding})" in entry["message"]
        eventually(lambda: state().trips)
        assert (prefers(server), set(timings("v0"))) == ({"off"}, {SUSPEND20})
        [trip] = napictl("status", "--json").json["daemon"]["guard_trips"]
        assert (trip["app"], trip["cause"]) == (entry["target"], cause)
        assert entry["message"] in napictl("status").out
        assert napictl("diff", "--json").json["warnings"] == [entry["message"]]
        labels = f'target="{entry["target"]}",cause="{cause}"'
        assert f"napictl_guard_tripped{{{labels}}} 1" in napictl("metrics").out
        assert findings()["guard-tripped"]["message"] == entry["message"]


def test_it_outranks_a_profile_tries_again_and_can_be_turned_off(write_profile):
    with harms.timeout_zero() as server:
        list_as_unit("system.slice/demo.service", *server.pids)
        write_profile(section("v0") + APP)
        with running_daemon() as daemon:
            assert "after 30s" in eventually(lambda: state().trips)[0].message
            napictl("apply")
            eventually(lambda: any("after 60s" in trip.message for trip in state().trips))
            assert (len(daemon.entries("guard-retry")), prefers(server)) == (1, {"off"})
            write_profile(section("v0") + APP + "guard = false\n")
            daemon.reload()
            eventually(lambda: not state().problems)
            assert (prefers(server), state().trip_count) == ({"on"}, 2)
            assert 'guard = "off"' in napictl("export").out


@pytest.mark.parametrize("device_first", [True, False])
def test_the_command_that_turns_it_on_says_that_nothing_guards(v0, puppet, device_first):
    puppet("epoll()")
    halves = [("set", v0), ("app", "set", "--pid", puppet.pid)][:: 1 if device_first else -1]
    first, second = (napictl(*half, "--preset", "suspend20").err for half in halves)
    assert UNGUARDED not in first and f"{UNGUARDED}: the daemon is not running" in second
    napictl("undo")
    with running_daemon():
        assert UNGUARDED not in napictl(*halves[1], "--preset", "suspend20").err


def test_a_daemon_without_the_rights_is_no_guard(v0, puppet):
    def drop_ptrace():
        assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE, 0, 0, 0) == 0

    puppet("epoll()")
    napictl("set", v0, "--preset", "suspend20")
    with running_daemon(preexec_fn=drop_ptrace):
        warnings = napictl("app", "set", "--pid", puppet.pid, "--preset", "suspend20").err
        assert f"{UNGUARDED}: the daemon may not reach into other processes" in warnings
