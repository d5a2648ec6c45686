"""What `enable` refuses before it changes anything, and the way out that it names."""
# ruff: noqa: F811

import pytest

from tests.live.enabling import (
    DEFERRAL,
    clients,
    enable,
    is_untouched,
    link,  # noqa: F401
    tools,  # noqa: F401
)
from tests.support import steered
from tests.support.namespaces import sh
from tests.support.programs import IN_CLIENT, SERVER, started
from tests.support.rawnetlink import napis, timings
from tests.support.running import eventually, napictl
from tests.support.steered import asking, connections


def test_the_interface_need_be_named_only_once(link):
    sh("ip link add w0 type veth peer name w1")
    sh("ethtool -K w0 gro on")
    sh("ip link set w0 up")
    with steered.nginx() as server:
        assert "unknown through which interface" in enable(server, expect=1).err
        enable(server, "v0")
        assert "Nothing to change." in enable(server).out


@pytest.mark.parametrize(
    ("start", "told"),
    [
        (lambda: steered.nginx(option=""), '"listen 80 reuseport;"'),
        (lambda: steered.nginx(6), '"worker_processes 4;"'),
        (lambda: steered.nginx(2), "add --channels 2"),
        (lambda: steered.haproxy(option=""), '"bind :80 shards by-thread"'),
        (lambda: steered.haproxy(5), '"nbthread 4"'),
        (lambda: steered.memcached(option=""), '"-t 4 -N 4"'),
        (lambda: steered.memcached(option="--napi-ids=2"), "4 threads and -N 2"),
        (steered.redis, "no flow rules"),
        (lambda: steered.forking(4, "udp"), "serves UDP port 53"),
    ],
)
def test_what_cannot_work_is_refused_with_the_line_that_would_do_it(link, start, told):
    with start() as server:
        refusal = enable(server, expect=1).err
        assert told in refusal and DEFERRAL in refusal
        assert is_untouched(server) and len(napis("v0")) == 4
        enable(server, "--preset", "defer20")
        assert timings("v0") == [(100, 20_000, 0)] * 4
        assert not any(server.preferring().values())


def test_a_servers_own_program_stays(link):
    with steered.forking(4, "own-program") as server:
        assert "program of its own on TCP port 81" in enable(server, expect=1).err
        assert is_untouched(server)
        with clients(server, everywhere=False):
            assert min(map(len, server.feeds().values())) > 1
        with started(*IN_CLIENT, *asking("http-81", SERVER, 32)):
            eventually(lambda: connections() == 32)
            assert len(server.feeds()) == 1


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ("", "no program given"),
        ("--pid 1 --save", "cannot name a PID"),
        ("--unit web --save --revert-after 60", "unconfirmed values"),
        ("--unit web --save --netns client", "host's own namespace"),
        ("--unit *", "every unit"),
        ("--unit /", "not a cgroup"),
        ("--unit web --cpus near", "or write local"),
    ],
)
def test_bad_options_are_refused(options, told):
    assert told in napictl("enable", *options.split(), expect=2).err


def test_a_server_without_epoll_gets_deferral_alone(link):
    with started(*steered.PYTHON, "-m", "http.server", "80", port=80) as process:
        server = steered.Server(process.pid)
        assert DEFERRAL in enable(server, expect=1).err
        enable(server, "--preset", "defer20")
        assert timings("v0") == [(100, 20_000, 0)] * 4
