"""Output that is full or closed, little memory, and a Python that lacks parts."""

import os
import resource
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

import pytest

from napictl.cli import main
from napictl.cli.root import SUMMARIES
from napictl.core.errors import Failure
from napictl.host.events import subscribed
from napictl.host.live import LiveHost
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import COMMAND, HOSTS, napictl

FULL = "cannot write the output: No space left on device"
SERVER = "import select, sys; poller = select.epoll(); print(flush=True); sys.stdin.read()"


def into_a_full_disk(command):
    """The exit code and standard error. Closing fails if anything is still buffered."""
    with (
        open("/dev/full", "w") as full,
        redirect_stdout(full),
        redirect_stderr(StringIO()) as err,
        pytest.raises(SystemExit) as end,
    ):
        main(command.split())
    return end.value.code, err.getvalue()


@pytest.mark.parametrize(
    "command",
    [
        *("--help", "--version", "help set", "app set -h", *(f"{v} --help" for v in SUMMARIES)),
        *("show", "doctor", "presets", "status", "check", "export", "metrics", "snapshot"),
        *("completion zsh", "status --json", "top --count 1 --interval 0.1", "tune v0 -n -- true"),
    ],
)
def test_a_full_disk_is_an_error(v0, command):
    code, err = into_a_full_disk(command)
    assert (code, f"error: {FULL}\nhint: " in err) == (1, True)


def test_completion_into_a_full_disk(monkeypatch):
    for name, value in (("_NAPICTL_COMPLETE", "zsh_complete"), ("COMP_WORDS", "napictl s")):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("COMP_CWORD", "1")
    assert FULL in into_a_full_disk("")[1]


def test_a_change_that_was_made_is_no_failure(v0):
    for command, values in (("set v0 --preset suspend20", SUSPEND20), ("undo", BASE)):
        code, err = into_a_full_disk(command)
        assert (code, f"warning: {FULL}" in err, set(timings(v0))) == (0, True, {values})


@pytest.mark.parametrize("command", ["--help", "set --help", "--version", "presets"])
def test_a_reader_that_has_gone_is_no_failure(command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = subprocess.run([*COMMAND, *command.split()], stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


def with_little_memory(*arguments):
    """Room for napictl, but not for another 64 MiB."""
    code = f"""
import resource, napictl.cli, napictl.discover.survey
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, [pages * {resource.getpagesize()} + (40 << 20)] * 2)
napictl.cli.main()"""
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_a_snapshot_takes_only_the_memory_that_it_needs(tmp_path):
    assert "eth0" in with_little_memory("show", "--from", HOSTS / "mlx5-two-nodes.json").stdout
    (path := tmp_path / "big.json").write_text('{"version": 1, "x": [' + "{}," * (3 << 20) + "0]}")
    done = with_little_memory("show", "--from", path)
    error, _hint = done.stderr.splitlines()
    assert (done.returncode, error) == (1, f"error: cannot read the snapshot {path}: out of memory")


def test_memory_that_runs_out_anywhere_is_an_error(monkeypatch):
    monkeypatch.setattr(LiveHost, "netlink", lambda *_: bytes(1 << 60))
    assert napictl("show", expect=1).err.startswith("error: out of memory\nhint: ")


def test_a_python_without_pidfd_open(v0, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server,
        LiveHost() as host,
        subscribed(host) as events,
    ):
        server.stdout.readline()
        [epoll] = napictl("app", "show", "--pid", server.pid, "--json").json["epolls"]
        assert epoll["prefer_busy_poll"] == "off"
        events.watch_processes([server.pid])
        server.stdin.close()
        assert events.wait(60).exits
    tune = ("tune", v0, "--presets", "base", "--rounds", "1", "--json")
    report = napictl(*tune, "--", "echo", '{"requests_per_second": 5}').json
    assert report["presets"][0]["runs"][0]["requests_per_second"] == 5


def test_a_namespace_that_cannot_be_entered_leaves_no_descriptor_open():
    before = os.listdir("/proc/self/fd")
    with pytest.raises(Failure, match="cannot enter"):
        LiveHost(os.open("/dev/null", os.O_RDONLY))
    assert os.listdir("/proc/self/fd") == before
