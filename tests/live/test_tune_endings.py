"""Every way in which an experiment is cut short ends in the starting state."""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from napictl.core.polling import EPOLL_SETTINGS
from napictl.state.daemon import daemon_status
from napictl.state.journal import Journal
from tests.support.faults import before_each_write, fail
from tests.support.rawnetlink import SUSPEND20, napi_set, napis, timings
from tests.support.running import COMMAND, eventually, napictl, spawn

ONCE = ("--presets", "suspend20", "--rounds", "1", "--warm-ups", "0")
# Starts a child that ignores SIGTERM, says so, and waits for the test's word.
WAITING = """
(trap '' TERM; exec sleep 300) &
echo $$ $! > /run/pids.new; mv /run/pids.new /run/pids
until [ -e /run/go ]; do sleep 0.05; done
"""
PROGRAM = "import select, sys; e = select.epoll(); print(flush=True); sys.stdin.read()"


class Scene:
    """v0 with uneven values, and a program with an epoll instance."""

    def __init__(self, pid):
        self.pid = pid
        self.arguments = ("tune", "v0", "--pid", pid, *ONCE)
        self.before = self.state()

    def state(self):
        journal = Journal()
        epolls = napictl("app", "show", "--pid", self.pid, "--json").json["epolls"]
        return (
            timings("v0"),
            [[epoll[setting.json_key] for setting in EPOLL_SETTINGS] for epoll in epolls],
            journal.state(),
            journal.numbers(),
            journal.deadline(),
        )

    def assert_restored(self):
        assert self.state() == self.before

    @contextmanager
    def under_load(self):
        """Yields tune's process in the middle of a run. The load must be gone afterwards."""
        with spawn(*self.arguments, "--", "sh", "-c", WAITING, preexec_fn=hear_signals) as tune:
            try:
                eventually(lambda: os.path.exists("/run/pids") or tune.poll() is not None)
                with open("/run/pids") as file:
                    load = [os.pidfd_open(int(pid)) for pid in file.read().split()]
                assert timings("v0") == [SUSPEND20] * 4
                assert self.state()[1] != self.before[1]
                yield tune
                for process in load:
                    assert select.select([process], [], [], 60)[0]
                    os.close(process)
            finally:
                tune.kill()


def hear_signals():
    """A background job inherits some as ignored."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


def finish(tune):
    open("/run/go", "w").close()
    errors = tune.communicate(timeout=60)[1]
    return tune.returncode, errors


@pytest.fixture
def scene(v0):
    napi_set(napis(v0)[1]["id"], defer_hard_irqs=3, gro_flush_timeout=77_000)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], **pipes) as program:
        program.stdout.readline()
        yield Scene(program.pid)
        program.kill()


def test_success_also_ends_what_the_command_left_running(scene):
    with scene.under_load() as tune:
        assert finish(tune)[0] == 0
    scene.assert_restored()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo no route >&2; exit 3", "exited with status 3 (no route) during suspend20, round 1"),
        ("kill -KILL $$", "was killed by signal 9"),
    ],
)
def test_a_failing_command(scene, script, message):
    report = napictl(*scene.arguments, "--json", "--", "sh", "-c", script, expect=1)
    assert message in report.json["error"]["message"]
    assert report.json["changes"] == []
    scene.assert_restored()


def test_a_command_that_cannot_start(scene, tmp_path):
    (tmp_path / "load").write_text("no interpreter\n")
    (tmp_path / "load").chmod(0o755)
    assert "cannot run" in napictl(*scene.arguments, "--", tmp_path / "load", expect=1).err
    scene.assert_restored()


@pytest.mark.parametrize("script", ["trap '' TERM; sleep 300", "yes"])
def test_a_time_out(scene, script):
    report = napictl(*scene.arguments, "--timeout", "0.3", "--", "sh", "-c", script, expect=1)
    assert "still running after 300ms" in report.err
    scene.assert_restored()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"])
def test_a_signal_during_a_run(scene, name):
    with scene.under_load() as tune:
        tune.send_signal(signal.Signals[name])
        assert f"interrupted by {name}" in tune.communicate(timeout=60)[1]
        assert tune.returncode == 1
    scene.assert_restored()


# Five writes put the preset in force, and five take it back.
@pytest.mark.parametrize("write", [0, 4, 5, 9])
def test_a_signal_between_runs_is_not_lost(scene, monkeypatch, write):
    writes = before_each_write(
        monkeypatch, lambda n: n == write and signal.raise_signal(signal.SIGTERM)
    )
    report = napictl(*scene.arguments, "--rounds", 3, "--", "true", expect=1)
    assert "interrupted by SIGTERM" in report.err
    assert write < len(writes) <= 10
    scene.assert_restored()


def test_sigkill_ends_the_load_and_the_deadline_reverts(scene):
    journal = Journal()
    with scene.under_load() as tune:
        tune.kill()
    pending = journal.deadline()
    assert timings("v0") == [SUSPEND20] * 4
    assert 0 < pending.remaining_ns <= 130e9
    with journal.lock():  # the real timer is watching; spare the test its two minutes
        journal.save_deadline(pending._replace(deadline_ns=time.monotonic_ns()))
    eventually(lambda: not journal.numbers())
    scene.assert_restored()


def test_a_failing_write(scene, monkeypatch):
    before_each_write(monkeypatch, lambda n: n == 2 and fail())
    assert "rolled back" in napictl(*scene.arguments, "--", "true", expect=1).err
    scene.assert_restored()


def test_a_failing_restore_says_what_is_left(scene, monkeypatch):
    before_each_write(monkeypatch, lambda n: n == 7 and fail())
    assert napictl(*scene.arguments, "--json", "--", "true", expect=4).json["changes"]
    napictl("undo")
    assert timings("v0") == scene.before[0]


def test_the_program_dies(scene):
    report = napictl(*scene.arguments, "--rounds", 2, "--", "sh", "-c", kill(scene.pid), expect=1)
    assert "is not running" in report.err
    assert (timings("v0"), Journal().numbers()) == (scene.before[0], [])


def kill(pid):
    return f"kill -KILL {pid}; until grep -q zombie /proc/{pid}/status; do sleep 0.02; done"


def test_other_writes_are_refused_during_a_run(scene):
    with scene.under_load() as tune:
        assert "unconfirmed" in napictl("set", "v0", "--preset", "base", expect=1).err
        assert "napictl tune v0 (trying suspend20)" in napictl("status").out
        assert finish(tune)[0] == 0
    scene.assert_restored()


def test_a_confirmed_run_is_taken_back_all_the_same(scene):
    napictl(*scene.arguments, "--", *COMMAND, "confirm")
    scene.assert_restored()


def test_an_undo_stops_it_and_a_later_change_stands(scene):
    with scene.under_load() as tune:
        napictl("undo")
        napictl("set", "v0", "--preset", "defer50")
        code, errors = finish(tune)
    assert code == 1
    assert "changed the settings during the run" in errors
    assert timings("v0") == [(100, 50_000, 0)] * 4


def test_a_reset_stops_it_and_stands(scene):
    napictl("set", "v0", "--preset", "defer50")
    with scene.under_load() as tune:
        napictl("reset", "v0")
        assert finish(tune)[0] == 1
    assert scene.state()[:2] == scene.before[:2]


def test_the_daemon_honours_a_run_and_carries_on_afterwards(scene, write_profile):
    write_profile('[[device]]\nmatch = { name = "v0" }\npreset = "defer50"\n')
    with spawn("daemon") as daemon:
        try:
            eventually(lambda: daemon.poll() is not None or daemon_status(Journal()))
            assert daemon.poll() is None
            eventually(lambda: timings("v0") == [(100, 50_000, 0)] * 4)
            with scene.under_load() as tune:
                # Its repair of a drift shows that it looked, and which values it wants.
                napi_set(napis("v0")[0]["id"], gro_flush_timeout=1)
                daemon.send_signal(signal.SIGHUP)
                eventually(lambda: timings("v0")[0][1] != 1)
                assert timings("v0") == [SUSPEND20] * 4
                assert finish(tune)[0] == 0
            assert timings("v0") == [(100, 50_000, 0)] * 4
            assert Journal().state().overrides == ()
        finally:
            daemon.kill()
