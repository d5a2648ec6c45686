"""`enable` on a veth with four queues, with Debian's servers."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support import harms, steered
from tests.support.daemons import problem, running_daemon, state
from tests.support.findings import findings
from tests.support.namespaces import flap, sh
from tests.support.programs import IN_CLIENT, SERVER, add_client_link, list_as_unit, started
from tests.support.rawnetlink import napis, timings
from tests.support.running import COMMAND, eventually, napictl, spawn
from tests.support.steered import asking, connections, has_one_napi_each

SERVER6 = "fd09::1"
PLAIN, SUSPENDING = [(0, 0, 0)] * 4, [(100, 20_000, 20_000_000)] * 4
DEFERRAL = "--preset defer20', which is safe"


@pytest.fixture(autouse=True)
def tools():
    if missing := [tool for tool in (*harms.TOOLS, "nft", "strace") if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")


@pytest.fixture
def link(namespaces):
    add_client_link(queues=4)
    sh(f"ip address add {SERVER6}/64 dev v0 nodad")
    sh("ip -n client address add fd09::2/64 dev v1 nodad")


@pytest.fixture
def etc(monkeypatch):
    """The first profile folder, which is this machine's own, is the private one instead."""
    monkeypatch.setattr("napictl.profile.files.FOLDERS", ["/run/napictl.d"])
    monkeypatch.setattr("napictl.host.dropin.REACH_APPS", "/run/reach-apps.conf")
    return Path("/run/napictl.d")


@contextmanager
def clients(server, count=48, everywhere=True, prefix=IN_CLIENT, address=SERVER, pause=0.02):
    """Connections to each of its addresses and ports, once each has had a request."""
    targets = [(server.protocol, address)]
    if everywhere and server.protocol == "http":
        targets += [("http", SERVER6), ("http-81", SERVER)]
    before = connections()
    with ExitStack() as stack:
        for protocol, target in targets:
            stack.enter_context(started(*prefix, *asking(protocol, target, count, pause)))
        eventually(lambda: connections() >= before + count * len(targets))
        yield
    eventually(lambda: connections() <= before)


def narrow_peer(queues):
    """What it sends on a queue that v0 lacks would bypass the NAPIs."""
    sh(f"{' '.join(IN_CLIENT)} ethtool -L v1 tx {queues}")


def is_steered(server, workers=4):
    with clients(server):
        return has_one_napi_each(server, workers)


def enable(server, *options, **expect):
    return napictl("enable", *server.named, *options, **expect)


def steering(server):
    shown = napictl("app", "show", "--json", *server.named).json["listeners"]
    return {listener["steering"] for listener in shown}


def is_untouched(server):
    stack = napictl("status", "--json").json["transactions"]
    return (set(timings("v0")), any(server.preferring().values()), stack) == (
        {(0, 0, 0)},
        False,
        [],
    )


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


def test_the_interface_need_be_named_only_once(link):
    sh("ip link add w0 type veth peer name w1")
    sh("ethtool -K w0 gro on")
    sh("ip link set w0 up")
    with steered.nginx() as server:
        assert "unknown through which interface" in enable(server, expect=1).err
        enable(server, "v0")
        assert "Nothing to change." in enable(server).out


def test_memcached_steers_itself(link):
    with steered.memcached() as server, clients(server, pause=0):
        done = enable(server, "--json").json
        assert (done["way"], has_one_napi_each(server, 4)) == ("server", True)
        assert {row["napi"] for row in done["workers"]} == {napi["id"] for napi in napis("v0")}
        assert done["before"]["busy_polled_share"] == 0 < done["after"]["busy_polled_share"]
        assert "steering" not in {change["setting"] for change in done["changes"]}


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


def test_earlier_connections_keep_their_workers_from_polling(link):
    with steered.nginx() as server, running_daemon():
        with clients(server, everywhere=False):
            done = enable(server, "--json")
            assert "48 connections from before the steering" in done.err
            assert (done.json["early_connections"], done.json["proven"]) == (48, False)
            napictl("app", "set", *server.named, "--prefer-busy-poll", "on")
            eventually(lambda: "from before the steering" in state().summary)
            assert not any(server.preferring().values())
            found = findings(*server.named)
            assert "steering-early-connections" in found and "suspend-without-app" not in found
        eventually(lambda: all(server.preferring().values()))
        napictl("undo")
        assert is_untouched(server)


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


def test_the_daemon_keeps_it_through_reloads_crashes_and_flaps(link):
    def settled(workers):
        return list(server.preferring().values()) == [True] * workers

    with steered.nginx() as server, running_daemon():
        enable(server)
        server.reload(4)
        eventually(lambda: settled(4))
        os.kill(victim := server.pids()[1], signal.SIGKILL)
        eventually(lambda: victim not in server.pids() and settled(4))
        assert is_steered(server)

        old = napis("v0")[0]["id"]
        flap("v0")
        sh(f"ip address add {SERVER6}/64 dev v0 nodad")
        eventually(lambda: napictl("diff", expect=None).code == 0 and settled(4))
        assert napis("v0")[0]["id"] != old and is_steered(server)

        server.reload(6)
        assert "worker_processes 4;" in problem("6 workers for 4 queues")
        assert "steering-impossible" in findings()
        eventually(lambda: not any(server.preferring().values()))
        # A round that the reload overtook takes another.
        eventually(lambda: steering(server) == {"off"})
        with clients(server):
            assert len(server.feeds()) == 6

        server.reload(3)
        sh("ethtool -L v0 rx 3 tx 3")
        narrow_peer(3)
        eventually(lambda: napictl("diff", expect=None).code == 0 and settled(3))
        assert is_steered(server, 3)
        sh("ethtool -L v0 rx 4 tx 4")
        narrow_peer(4)
        server.reload(4)
        eventually(lambda: napictl("diff", expect=None).code == 0 and settled(4))
        napictl("undo")
        assert not any(server.preferring().values()) and not is_steered(server)


@contextmanager
def churning():
    """Gives a function that ends it, and returns how many connections were answered and lost."""
    command = (*IN_CLIENT, *steered.PYTHON, steered.ASKER, "churn", "http", SERVER, "240")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:

        def stop():
            process.terminate()
            return json.loads(process.stdout.read())

        try:
            eventually(lambda: sh("ss -Htan sport = 80 or dport = 80").count("\n") > 20)
            yield stop
        finally:
            process.kill()


@pytest.mark.parametrize("start", [steered.nginx, steered.haproxy])
def test_no_connection_is_lost_under_churn(link, start):
    with start() as server, running_daemon(), churning() as stop:
        for _ in range(2):
            enable(server)
            napictl("undo")
        enable(server)
        if start is steered.nginx:
            server.reload(4)
        flap("v0")  # which the clients outlast by sending again
        eventually(lambda: not napictl("diff", expect=None).code)
        napictl("undo")
        answered, lost = stop()
    assert (answered > 100, lost) == (True, 0)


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


def test_workers_get_their_cpus_and_so_do_their_heirs_until_undo(link):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    with steered.nginx(2) as server, running_daemon():
        before = list(server.masks().values())
        napictl("app", "set", *server.named, "--cpus", ",".join(map(str, cpus)))
        pinned = [before[0], *({cpu} for cpu in cpus)]
        assert list(server.masks().values()) == pinned
        server.reload(2)
        eventually(lambda: list(server.masks().values()) == pinned)
        napictl("undo")
        assert list(server.masks().values()) == before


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


def test_a_daemon_without_the_rights_to_steer_lets_no_worker_poll(link, write_profile):
    with steered.nginx() as server:
        list_as_unit("system.slice/web.service", *server.pids())
        write_profile('[[app]]\nunit = "web"\npreset = "suspend20"\nsteer = "v0"\n')
        napictl("app", "set", "--unit", "web", "--preset", "suspend20", expect=0)
        weaker = ("setpriv", "--bounding-set=-sys_admin", *COMMAND, "daemon")
        with started(*weaker):
            assert "CAP_SYS_ADMIN" in eventually(lambda: state() and " ".join(state().problems))
            eventually(lambda: not any(server.preferring().values()))


def test_a_server_without_epoll_gets_deferral_alone(link):
    with started(*steered.PYTHON, "-m", "http.server", "80", port=80) as process:
        server = steered.Server(process.pid)
        assert DEFERRAL in enable(server, expect=1).err
        enable(server, "--preset", "defer20")
        assert timings("v0") == [(100, 20_000, 0)] * 4


def test_the_daemon_follows_haproxy_to_new_listeners(link):
    with steered.haproxy(more="master-worker") as server, running_daemon():
        eventually(lambda: len(server.epolls()) == 5)
        enable(server)
        [_, old] = server.pids()
        os.kill(server.pid, signal.SIGUSR2)
        eventually(
            lambda: old not in server.pids() and list(server.preferring().values()) == [True] * 5
        )
        eventually(lambda: not napictl("diff", expect=None).code)
        assert is_steered(server)
