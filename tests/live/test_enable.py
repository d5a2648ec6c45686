"""`enable` on a veth with four queues, with Debian's servers."""
# ruff: noqa: F811

import subprocess
from pathlib import Path

import pytest

from tests.live.enabling import (
    DEFERRAL,
    clients,
    enable,
    is_steered,
    is_untouched,
    link,  # noqa: F401
    narrow_peer,
    steering,
    tools,  # noqa: F401
)
from tests.support import harms, steered
from tests.support.daemons import running_daemon
from tests.support.findings import findings
from tests.support.namespaces import sh
from tests.support.programs import IN_CLIENT, list_as_unit, started
from tests.support.rawnetlink import napis, timings
from tests.support.running import COMMAND, eventually, napictl, spawn
from tests.support.steered import asking, has_one_napi_each

pytestmark = pytest.mark.exclusive

PLAIN, SUSPENDING = [(0, 0, 0)] * 4, [(100, 20_000, 20_000_000)] * 4


@pytest.fixture
def etc(monkeypatch):
    """The first profile folder, which is this machine's own, is the private one instead."""
    monkeypatch.setattr("napictl.profile.files.FOLDERS", ["/run/napictl.d"])
    monkeypatch.setattr("napictl.host.dropin.REACH_APPS", "/run/reach-apps.conf")
    return Path("/run/napictl.d")


@pytest.mark.parametrize("start", [steered.nginx, steered.haproxy, steered.forking])
def test_each_worker_gets_one_queue_until_undo(link, start):
    with start() as server:
        assert not is_steered(server)
        masks, done = server.masks(), enable(server, "--json").json
        assert (done["way"], done["proven"], done["after"]) == ("listeners", False, None)
        with clients(server):
            told = {(row["pid"], row["napi"]) for row in done["workers"]}
            assert {(pid, *own) for (pid, _), own in server.feeds().items()} == told
            assert has_one_napi_each(server, 4)
        assert (timings("v0"), set(server.preferring().values())) == (SUSPENDING, {True})
        assert server.masks() == masks  # a veth has no IRQs to be near
        with clients(server, everywhere=False, prefix=(), address="127.0.0.1"):
            assert len(server.feeds()) == 4
        again = enable(server)
        assert "Nothing to change." in again.out and "nothing is proven yet" in again.out
        napictl("undo")
        assert is_untouched(server)
        with clients(server):
            assert min(map(len, server.feeds().values())) > 1


def test_memcached_steers_itself(link):
    with steered.memcached() as server, clients(server, pause=0):
        done = enable(server, "--json").json
        assert (done["way"], has_one_napi_each(server, 4)) == ("server", True)
        assert {row["napi"] for row in done["workers"]} == {napi["id"] for napi in napis("v0")}
        assert done["before"]["busy_polled_share"] == 0 < done["after"]["busy_polled_share"]
        assert "steering" not in {change["setting"] for change in done["changes"]}


@pytest.mark.parametrize(("workers", "way"), [(2, "listeners"), (1, "one-queue")])
def test_channels_are_changed_first_and_come_back(link, workers, way):
    with steered.nginx(workers) as server:
        assert "resets the NIC" in enable(server, "--channels", workers, "--dry-run").err
        assert "no RSS table" in enable(server, "--channels", 3, expect=1).err
        assert is_untouched(server)
        assert enable(server, "--channels", workers, "--json").json["way"] == way
        narrow_peer(workers)
        assert is_steered(server, workers)
        napictl("undo")
        assert timings("v0") == PLAIN


def test_a_new_count_of_channels_ends_suspension_without_the_daemon(link):
    with steered.nginx() as server:
        enable(server)
        napictl("set", "v0", "--channels", "2")
        assert not any(server.preferring().values())
        with clients(server):
            assert len(server.feeds()) == 4


@pytest.mark.parametrize(
    ("harm", "told"),
    [
        (harms.loopback_clients, "busy loopback clients"),
        (harms.proxy, "is a proxy"),
        (harms.timeout_zero, "remove 'busy-polling'"),
    ],
)
def test_a_server_that_it_would_harm_is_left_as_it_was(harm, told):
    with harm() as running:
        pid = running.pids[0]
        if running.name == "nginx":
            pid = int(Path(f"/proc/{pid}/stat").read_text().split()[3])
        server = steered.Server(pid)

        def is_refused():
            """A sample can miss it on a busy machine. That is then the guard's to find."""
            done = enable(server, expect=None)
            return done.code or napictl("undo").code, done

        code, done = eventually(lambda: (found := is_refused())[0] and found, patience_s=90)
        assert (code, told in done.err, DEFERRAL in done.err) == (1, True, True), done
        assert is_untouched(server)


def test_the_deadline_and_a_signal_take_all_back(link):
    with steered.nginx() as server:
        enable(server, "--revert-after", "3")
        eventually(lambda: is_untouched(server))
        assert not is_steered(server)
        with clients(server, everywhere=False), spawn("enable", *server.named) as command:
            eventually(lambda: timings("v0") == SUSPENDING)
            command.terminate()
            assert (command.wait(), "rolled back" in command.stderr.read()) == (1, True)
        assert is_untouched(server) and not is_steered(server)


def test_save_writes_the_intent_and_undo_removes_it(link, etc):
    with steered.nginx() as server:
        list_as_unit("system.slice/web.service", *server.pids())
        server.named, path = ("--unit", "web"), etc / "60-enable-web.toml"
        enable(server)
        assert "would write" in enable(server, "--save", "--dry-run").err and not path.exists()
        done = enable(server, "--save", "--json").json
        assert path.read_text().endswith(
            '[[device]]\nmatch = { name = "v0" }\npreset = "suspend20"\n\n'
            '[[app]]\nunit = "web.service"\npreset = "suspend20"\nsteer = "v0"\ncpus = "local"\n'
        )
        assert (done["saved"], done["changes"]) == (str(path), [])
        assert "reach-apps.conf" in done["next_steps"][0]
        assert "reach-apps.conf" in napictl("check").err and "drop-in-missing" in findings()
        assert napictl("status", "--json").json["overrides"] == []
        assert enable(server, "--save", "--json").json["transaction"] is None
        assert 'steer = "v0"' in napictl("export").out
        text = path.read_text()

        assert "removed" in napictl("undo").err and not path.exists()
        napictl("undo")
        assert is_untouched(server) and "taken back" not in napictl("diff").err

        path.write_text(text.replace('"v0"\ncpus', "true\ncpus"))  # as at the next boot
        with running_daemon():
            eventually(lambda: all(server.preferring().values()))
            assert is_steered(server) and "drop-in-missing" not in findings()
        napictl("reset")
        assert not is_steered(server) and timings("v0") == PLAIN

        path.write_text("# The admin's own.\n")
        assert "enable didn't write it" in enable(server, "--save", expect=1).err


def test_doctors_fix_is_enable_and_app_show_tells_of_it(link):
    with steered.haproxy() as server:
        with clients(server, everywhere=False):
            found = findings(*server.named)
        fixes = {found[key]["fix"] for key in ("suspension-off", "epoll-several-napis")}
        assert fixes == {f"napictl enable v0 --pid {server.pid}"}
        napictl("app", "set", *server.named, "--steer", "v0")
        assert is_steered(server) and timings("v0") == PLAIN
        assert "port 80-81 are steered" in napictl("app", "show", *server.named).out
        napictl("app", "set", *server.named, "--steer", "off")
        assert steering(server) == {"off"} and not is_steered(server)


def test_probes_pass_a_firewall_that_drops_invalid_packets_and_never_reach_the_server(link):
    def passive_opens():
        names, counts = (line.split() for line in sh("grep ^Tcp: /proc/net/snmp").splitlines())
        return counts[names.index("PassiveOpens")]

    sh("nft add table inet t")
    sh("nft add chain inet t input '{ type filter hook input priority 0; }'")
    sh("nft add rule inet t input ct state invalid drop")
    with steered.forking() as server:
        enable(server)
        assert passive_opens() == "0" and is_steered(server)
        napictl("undo")
        sh("nft add rule inet t input iif lo drop")
        assert "probes over loopback" in enable(server, expect=1).err
        assert is_untouched(server)


def test_only_a_change_borrows_a_socket_and_only_a_listener(link, tmp_path):
    def borrowed(*arguments):
        trace = (
            "strace",
            "-f",
            "--seccomp-bpf",
            "-yy",
            "-e",
            "pidfd_getfd",
            "-o",
            tmp_path / "log",
        )
        assert subprocess.run([*trace, *COMMAND, *map(str, arguments)]).returncode in (0, 3)
        lines = (tmp_path / "log").read_text().splitlines()
        return [line.partition(") = ")[2] for line in lines if "<TCP" in line]

    with steered.nginx() as server, clients(server, 8, everywhere=False):
        assert borrowed("enable", *server.named, "--dry-run") == []
        copies = borrowed("enable", *server.named)
        assert len(copies) == 3 and "->" not in "".join(copies)
        for command in (["doctor"], ["diff"], ["app", "show", *server.named]):
            assert borrowed(*command) == []


def test_a_container_is_named_and_reached_by_its_pid(link):
    sh("nsenter --net=/run/netns/client ethtool -K v1 gro on")
    sh("ethtool -K v0 tso off")
    sh("ip -n client link set lo up")
    with steered.nginx(prefix=IN_CLIENT) as server:
        refusal = enable(server, expect=1).err
        assert "another network namespace" in refusal and "bridged container" in refusal
        enable(server, "--preset", "defer20")
        assert timings("v0") == [(100, 20_000, 0)] * 4
        napictl("undo")
        rows = enable(server, "--netns", server.pid, "--json").json["workers"]
        assert [row["device"] for row in rows] == ["v1"] * 4
        assert "v1" in napictl("show", "--netns", f"/proc/{server.pid}/ns/net").out
        with started(*asking("http", "10.9.0.2", 48)):
            eventually(lambda: has_one_napi_each(server, 4))
        napictl("undo")
        assert is_untouched(server)
