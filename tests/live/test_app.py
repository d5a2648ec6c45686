import errno
import fcntl
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from napictl.host import processes, sockets, syscalls
from napictl.host.epoll import set_parameters
from napictl.host.live import LiveHost
from napictl.host.procfs import status
from napictl.server import sampling
from tests.live.programs import client, puppet, puppets  # noqa: F401
from tests.support import rawnetlink
from tests.support.faults import before_each_write, count_writes, fail
from tests.support.programs import OFF, PREFERRING, list_as_unit
from tests.support.running import COMMAND, eventually, napictl

# ruff: noqa: F811

SUSPEND = ("--preset", "suspend20")
UNIT = "system.slice/demo.service"


def app_set(puppet, *options, expect=0):
    return napictl("app", "set", "--pid", puppet.pid, *options or SUSPEND, expect=expect)


def epolls(*options):
    return napictl("app", "show", "--json", *options).json["epolls"]


def target(puppet, fd):
    return puppet.pid, processes.identify(puppet.pid).started, fd


def test_set_reaches_every_instance_and_undo_restores_each(puppet, monkeypatch):
    a, b = puppet("epoll(), epoll()")
    puppet(f"put({b}, 7, 9, 0)")
    changes = app_set(puppet, *SUSPEND, "--json").json["changes"]
    assert puppet(f"get({a}), get({b})") == (PREFERRING, PREFERRING)
    assert {(c["device"], c["pid"], c["fd"]) for c in changes} == {
        (None, puppet.pid, fd) for fd in (a, b)
    }
    log = count_writes(monkeypatch)
    assert "Nothing to change" in app_set(puppet).out
    assert log == []
    napictl("undo")
    assert puppet(f"get({a}), get({b})") == (OFF, (7, 9, 0))


def test_an_unnamed_parameter_stays_and_a_named_one_beats_the_preset(puppet):
    fd = puppet("epoll()")
    puppet(f"put({fd}, 7, 9, 0)")
    app_set(puppet, "--prefer-busy-poll", "on")
    assert puppet(f"get({fd})") == (7, 9, 1)
    app_set(puppet, "--preset", "napibusy", "--busy-poll-budget", 65535)
    assert puppet(f"get({fd})") == (64, 65535, 1)
    napictl("reset")
    assert puppet(f"get({fd})") == (7, 9, 0)


def test_a_dry_run_changes_nothing(puppet):
    fd = puppet("epoll()")
    assert "prefer-busy-poll" in app_set(puppet, *SUSPEND, "--dry-run").out
    assert puppet(f"get({fd})") == OFF


def test_a_failed_write_takes_the_earlier_ones_back(puppet, monkeypatch):
    a, b = puppet("epoll(), epoll()")
    log = before_each_write(monkeypatch, lambda n: n == 1 and fail())
    assert "rolled back" in app_set(puppet, expect=1).err
    assert [where.fd for where, _ in log] == [a, b, a]
    assert puppet(f"get({a}), get({b})") == (OFF, OFF)


def test_a_duplicated_descriptor_is_one_instance(puppet, monkeypatch):
    fd, other = puppet("epoll(), epoll()")
    puppet(f"put({other}, 7, 9, 0)")
    copy = puppet(f"os.dup({fd})")
    shown = {e["fd"]: e["shared_with"] for e in epolls("--pid", puppet.pid)}
    assert shown == {fd: [{"pid": puppet.pid, "fd": copy}], other: []}
    log = count_writes(monkeypatch)
    app_set(puppet)
    assert [where.fd for where, _ in log] == [fd, other]
    puppet(f"os.close({fd})")
    napictl("undo")
    assert puppet(f"get({copy}), get({other})") == (OFF, (7, 9, 0))


@pytest.mark.parametrize("has_kcmp", [True, False])
@pytest.mark.parametrize("way_back", ["undo", "reset"])
def test_a_shared_instance_is_restored_after_its_first_holder_has_left(
    puppet, monkeypatch, has_kcmp, way_back
):
    if not has_kcmp:
        monkeypatch.setattr(syscalls, "_KCMP", {})
    a, b = puppet("epoll(), epoll()")
    puppet(f"put({b}, 7, 9, 0)")
    list_as_unit(UNIT, puppet.pid, puppet("fork()"))
    assert len(epolls("--unit", "demo")) == (2 if has_kcmp else 4)
    napictl("app", "set", "--unit", "demo", *SUSPEND)
    puppet.leave_to_child()
    assert puppet(f"get({a}), get({b})") == (PREFERRING, PREFERRING)
    napictl(way_back)
    assert puppet(f"get({a}), get({b})") == (OFF, (7, 9, 0))


def test_a_holder_that_comes_later_does_not_hide_the_original(puppet):
    a, b = puppet("epoll(), epoll()")
    puppet(f"put({b}, 7, 9, 0)")
    app_set(puppet)
    puppet(f"os.dup({a}), os.dup({b})")
    app_set(puppet, "--preset", "napibusy")
    napictl("reset")
    assert puppet(f"get({a}), get({b})") == (OFF, (7, 9, 0))


def test_a_unit_has_its_sub_cgroups_but_not_its_namesakes(puppets):
    main, worker, namesake, escaped = everyone = [puppets() for _ in range(4)]
    [fd] = {each("epoll()") for each in everyone}
    list_as_unit("system.slice/a.slice/demo.service", main.pid, os.getpid())
    list_as_unit("system.slice/a.slice/demo.service/workers", worker.pid)
    list_as_unit("a.slice/user@1.service/app.slice/demo.service", namesake.pid)
    list_as_unit("system.slice/_cpu.service", escaped.pid)
    napictl("app", "set", "--unit", "demo", *SUSPEND)
    assert [each(f"get({fd})") for each in everyone] == [PREFERRING, PREFERRING, OFF, OFF]
    assert [e["pid"] for e in epolls("--unit", "cpu")] == [escaped.pid]


def test_an_alias_names_the_unit(puppet):
    puppet("epoll()")
    list_as_unit(UNIT, puppet.pid)
    os.makedirs("/run/systemd/system")
    os.symlink("/usr/lib/systemd/system/demo.service", "/run/systemd/system/alias.service")
    assert [e["pid"] for e in epolls("--unit", "alias")] == [puppet.pid]


def test_running_units_complete():
    list_as_unit(UNIT)
    words = {"COMP_WORDS": "napictl app set --unit d", "COMP_CWORD": "4"}
    env = os.environ | words | {"_NAPICTL_COMPLETE": "bash_complete"}
    assert subprocess.check_output(COMMAND, env=env, text=True) == "plain,demo.service\n"


def test_a_profile_waits_for_a_stopped_unit_and_reaches_new_workers(puppets, write_profile):
    write_profile('[[app]]\nunit = "demo"\npreset = "suspend20"\n')
    assert "pending: demo.service is not running" in napictl("apply").err
    for worker in (puppets(), puppets()):
        fd = worker("epoll()")
        list_as_unit(UNIT, worker.pid)
        napictl("diff", expect=3)
        napictl("apply")
        assert worker(f"get({fd})") == PREFERRING


def test_another_process_with_the_same_pid_is_left_alone(puppet):
    fd = puppet("epoll()")
    pid, started, _ = target(puppet, fd)
    set_parameters(pid, started - 1, fd, {"busy-poll-usecs": 5})
    assert puppet(f"get({fd})") == OFF
    set_parameters(pid, started, fd, {"busy-poll-usecs": 5})
    assert puppet(f"get({fd})") == (5, 0, 0)


def test_a_descriptor_that_turns_into_a_socket_is_dropped_untouched(puppet, monkeypatch):
    fd, borrow, calls = puppet("epoll()"), processes.pidfd_getfd, []

    def reuse_then_borrow(pidfd, number):
        calls.append(puppet(f"os.dup2(keep(socket.socket()).fileno(), {fd})"))
        return borrow(pidfd, number)

    monkeypatch.setattr(processes, "pidfd_getfd", reuse_then_borrow)
    monkeypatch.setattr(fcntl, "ioctl", lambda *arguments: calls.append(arguments))
    ours = os.listdir("/proc/self/fd")
    for _ in range(2):  # the second time, it isn't even borrowed
        set_parameters(*target(puppet, fd), {"busy-poll-usecs": 5})
    assert (calls, os.listdir("/proc/self/fd")) == ([fd], ours)


def test_undo_spares_a_new_instance_under_an_old_number(puppet):
    fd = puppet("epoll()")
    app_set(puppet, "--busy-poll-usecs", 50)
    puppet(f"os.close({fd}), put(epoll(), 7, 0, 0)")
    napictl("undo")
    assert puppet(f"get({fd})") == (7, 0, 0)


def test_a_worker_that_exits_during_the_change_is_no_failure(puppets, monkeypatch):
    leaver, stayer = puppets(), puppets()
    [fd] = {leaver("epoll()"), stayer("epoll()")}
    list_as_unit(UNIT, leaver.pid, stayer.pid)
    before_each_write(monkeypatch, lambda n: n == 0 and leaver.close())
    napictl("app", "set", "--unit", "demo", *SUSPEND)
    assert stayer(f"get({fd})") == PREFERRING


def test_undo_after_the_process_has_ended(puppet):
    puppet("epoll()")
    app_set(puppet)
    puppet.close()
    assert f"PID {puppet.pid}" in napictl("undo").err
    assert napictl("status", "--json").json["transactions"] == []


def test_a_stopped_process_can_be_set_and_stays_stopped(puppet):
    fd = puppet("epoll()")
    os.kill(puppet.pid, signal.SIGSTOP)
    eventually(lambda: status(LiveHost(), puppet.pid, "State").startswith("T"))
    app_set(puppet)
    assert status(LiveHost(), puppet.pid, "State").startswith("T")
    os.kill(puppet.pid, signal.SIGCONT)
    assert puppet(f"get({fd})") == PREFERRING


@pytest.mark.parametrize("client", [4], indirect=True)
def test_show_names_the_napis_that_the_sockets_report(puppet, client):
    fd = puppet.serve(client, 64)
    puppet(f"watch({fd}, os.fdopen(os.pipe()[0]))")
    reported = puppet("[s.getsockopt(socket.SOL_SOCKET, 56) for s in kept[:64]]")
    napictl("set", "v0", *SUSPEND)
    [shown] = epolls("--pid", puppet.pid)
    assert (shown["sockets"], shown["sampled"]) == (64, 64)
    assert {n["id"]: n["sockets"] for n in shown["napis"]} == {
        napi: reported.count(napi) for napi in reported
    }
    assert {(n["device"], n["irq_suspend_timeout_ns"]) for n in shown["napis"]} == {("v0", 2e7)}
    rows = [line.split() for line in napictl("app", "show", "--pid", puppet.pid).out.splitlines()]
    assert [str(reported[0]), "v0", "100", "20us", "20ms", "off", "suspend20"] in rows


def test_show_leaves_sockets_as_they_are_and_keeps_no_descriptor(puppet, client):
    puppet.serve(client, 2)
    state = "[(fcntl.fcntl(s, fcntl.F_GETFL), s.recv(5, socket.MSG_PEEK)) for s in kept]"
    puppet("kept[0].setblocking(False)")
    before, ours = puppet(state), sorted(os.listdir("/proc/self/fd"))
    assert epolls("--pid", puppet.pid)[0]["sampled"] == 2
    app_set(puppet)
    assert puppet(state) == before
    assert sorted(os.listdir("/proc/self/fd")) == ours


def test_idle_connections_are_said_to_be_unknown(puppet, client, puppets):
    fd = puppet.serve(client, 3)
    client("hush()")
    [shown] = epolls("--pid", puppet.pid)
    assert (shown["sockets"], shown["sampled"], shown["napis"]) == (3, 0, [])
    assert "No packet came" in napictl("app", "show", "--pid", puppet.pid).out
    puppets()(f"connect(('127.0.0.1', {puppet('listen()')}), 1), chatter()")
    puppet(f"accept({fd}, 1)")
    out = napictl("app", "show", "--pid", puppet.pid).out
    assert "3 connections had no packet" in out
    assert "1 connection got packets over loopback" in out


@pytest.mark.parametrize("dropped", ["-net_raw", "-bpf,-sys_admin"])
def test_without_the_right_to_sample_the_napis_are_unknown(puppet, client, dropped):
    if "bpf" in dropped and Path("/proc/sys/kernel/unprivileged_bpf_disabled").read_text() == "0\n":
        pytest.skip("this kernel lets everybody load a socket filter")

    def run(*arguments):
        command = ["setpriv", f"--bounding-set={dropped}", *COMMAND, *arguments]
        return subprocess.check_output([*command, "--pid", str(puppet.pid)], text=True)

    puppet.serve(client, 2)
    [shown] = json.loads(run("app", "show", "--json"))["epolls"]
    assert (shown["sockets"], shown["sampled"], shown["napis"]) == (2, 0, None)
    assert "CAP_NET_RAW and CAP_BPF; run napictl as root" in run("app", "show")
    [finding] = json.loads(run("doctor", "--json"))["findings"]
    assert (finding["id"], "CAP_NET_RAW" in finding["message"]) == ("not-checked", True)


def test_without_socket_diag_nothing_is_taken_for_idle(puppet, client, monkeypatch):
    puppet.serve(client, 1)
    monkeypatch.setattr(sockets, "_ask", lambda *_, **__: fail(errno.ENOENT))
    assert epolls("--pid", puppet.pid)[0]["napis"] is None
    assert "tcp_diag" in napictl("app", "show", "--pid", puppet.pid).out


def test_a_huge_process_is_spared_the_listing_but_can_be_set(puppet, client, monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_DESCRIPTORS", 10)
    fd = puppet.serve(client, 10)
    [shown] = epolls("--pid", puppet.pid)
    assert (shown["sockets"], shown["napis"]) == (None, None)
    assert "would stall it" in napictl("doctor", "--pid", puppet.pid).out.replace("\n ", "")
    app_set(puppet)
    assert puppet(f"get({fd})") == PREFERRING


def test_a_socket_is_found_in_whichever_sharer_has_it(puppet, client):
    puppet.serve(client, 2)
    puppet("fork()")
    puppet("kept.pop().close()")
    assert epolls("--pid", puppet.pid)[0]["sampled"] == 2


def test_show_finds_the_thread_that_waits_and_its_cpus(puppet):
    cpu, fd = max(os.sched_getaffinity(0)), puppet("keep(select.epoll()).fileno()")
    puppet("keep(threading.Thread(target=kept[0].poll, daemon=True)).start()")
    thread = puppet("kept[1].native_id")
    os.sched_setaffinity(thread, {cpu})
    eventually(lambda: "poll" in Path(f"/proc/{thread}/wchan").read_text())
    [shown] = epolls("--pid", puppet.pid)
    assert (shown["fd"], shown["threads"], shown["worker_cpus"]) == (fd, [thread], str(cpu))
    assert f"--pid {puppet.pid}" in napictl("app", "show", "--pid", thread, expect=1).err


def test_a_program_in_another_namespace_is_sampled_there(puppet, client):
    puppet.serve(client, 1)
    elsewhere = ("--pid", puppet.pid, "--netns", "client")
    [napi] = epolls(*elsewhere)[0]["napis"]
    assert (napi["id"], napi["device"]) == (rawnetlink.napis("v0")[0]["id"], None)
    assert "in another network namespace" in napictl("app", "show", *elsewhere).out


@pytest.mark.parametrize("verb", [("show",), ("set", *SUSPEND)])
def test_refusals_name_their_cause(puppet, verb, monkeypatch):
    def refusal(*options):
        return napictl("app", *verb, *options, expect=1).err

    assert "has no epoll instance" in refusal("--pid", puppet.pid)
    assert puppet("ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(120))") > 0
    assert "it uses io_uring" in refusal("--pid", puppet.pid)
    fd = puppet("epoll()")
    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "ioctl", lambda *_: fail(errno.ENOTTY))
        assert "Linux 6.9" in refusal("--pid", puppet.pid)
    child, _ = puppet(f"fork(), os.getpid() == {puppet.pid} and os.close({fd})")
    assert f"its children have: PID {child}" in refusal("--pid", puppet.pid)
    list_as_unit(UNIT, puppet.pid)
    assert "did you mean demo.service" in refusal("--unit", "dmeo")
    puppet.process.kill()
    eventually(lambda: status(LiveHost(), puppet.pid, "State").startswith("Z"))
    assert f"no process {puppet.pid}" in refusal("--pid", puppet.pid)
    assert "demo.service is not running" in refusal("--unit", "demo")


@pytest.mark.parametrize(
    ("dropped", "cause"), [("sys_ptrace", "ptrace rights"), ("net_admin", "CAP_NET_ADMIN")]
)
def test_a_missing_capability_is_named(puppets, dropped, cause):
    puppet = puppets()
    fd = puppet("epoll()")
    command = [*COMMAND, "app", "set", "--pid", str(puppet.pid), "--busy-poll-budget=65", "--json"]
    done = subprocess.run(["setpriv", f"--bounding-set=-{dropped}", *command], capture_output=True)
    assert done.returncode == 1
    assert cause in json.loads(done.stdout)["error"]["message"]
    assert puppet(f"get({fd})") == OFF


def test_a_name_cannot_confuse_the_parser_or_the_terminal(puppet):
    puppet(r"epoll(), ctypes.CDLL(None).prctl(15, b'a) Z \n\x1b[2J\xff')")
    assert napictl("app", "show", "--pid", puppet.pid).out.startswith(r"a) Z \n\x1b[2J\udcff (PID")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("show", "no program given"),
        ("show --pid 0", "not a PID"),
        ("show --pid 99999999999", "not a PID"),
        ("show --pid x", "not a whole number"),
        ("show --unit ../x", "not a unit's name"),
        ("show --pid 4194304 --unit x", "exclude each other"),
        ("set --unit x", "nothing to set"),
        ("set --unit x --busy-poll-budget 65536", "65535"),
        ("set --unit x --preset base -n --from x", "records no processes"),
    ],
)
def test_bad_input(arguments, complaint):
    assert complaint in napictl("app", *arguments.split(), expect=2).err
