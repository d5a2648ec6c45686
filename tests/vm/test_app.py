"""Stock servers under systemd, behind a NIC with real interrupts."""

import os
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.findings import faults, raised_and_mended
from tests.support.namespaces import sh
from tests.support.programs import Puppet, busy_polled_share
from tests.support.running import COMMAND, eventually, napictl

GUEST = {"systemd": True, "numa": True, "alone": True, "exclusive": True}

# Emulation is slow, so both timeouts are ten times the usual.
SUSPEND = ("--preset", "suspend200", "--irq-suspend-timeout", "200ms")
PACKETS = 3000


def epolls(*options):
    return napictl("app", "show", "--json", *options).json["epolls"]


def test_memcached_reaches_suspension_and_doctor_names_what_is_missing(virtio_net, outside):
    nic, unit = virtio_net.name, ("--unit", "cache")
    sh(f"ethtool -L {nic} combined 1")
    sh("systemd-run --unit cache -p CPUAffinity=3 memcached -u nobody -t 1")
    eventually(lambda: sh("ss -Hltn sport = 11211"))
    napictl("pin", nic, "--cpus", "0")
    load = ("memcaslap", "-s", f"{virtio_net.address}:11211", "-T", "1", "-c", "256", "-t", "250s")
    with outside.start(*load, timeout=260) as running:
        napictl("set", nic, *SUSPEND)
        assert busy_polled_share(PACKETS) == 0
        assert "--unit cache.service" in raised_and_mended("suspend-without-app", nic)["fix"]
        raised_and_mended("worker-on-other-node", nic, *unit)
        assert not faults(nic, *unit)
        eventually(lambda: busy_polled_share(PACKETS) > 0.5)  # test_memcached.py has the 95%
        [napi] = [napi for epoll in epolls(*unit) for napi in epoll["napis"]]
        assert (napi["device"], napi["queues"], napi["cpus"]) == (nic, [0], "3")

        napictl("set", nic, "--irq-suspend-timeout", "0")
        assert list(faults(nic, *unit)) == ["app-without-suspend"]
        assert busy_polled_share(PACKETS) < 0.5
        running.stop()
    napictl("reset")
    sh("systemctl stop cache")


def test_every_worker_of_nginx_is_reached():
    sh("systemctl start nginx")
    show = ("app", "show", "--json", "--unit", "nginx")
    eventually(lambda: len(napictl(*show, expect=None).json.get("epolls", ())) == 4)
    napictl("app", "set", "--unit", "nginx", "--preset", "suspend20")
    assert [epoll["prefer_busy_poll"] for epoll in epolls("--unit", "nginx")] == ["on"] * 4
    napictl("undo")
    assert [epoll["prefer_busy_poll"] for epoll in epolls("--unit", "nginx")] == ["off"] * 4
    sh("systemctl stop nginx")


def test_a_socket_keeps_its_net_cls_class(tmp_path):
    """Borrowing it would overwrite that."""
    sh(f"mount -t cgroup -o net_cls net_cls {tmp_path}")
    with closing(Puppet()) as puppet, closing(Puppet()) as client:
        os.mkdir(tmp_path / "marked")
        (tmp_path / "marked/net_cls.classid").write_text("0x100001")
        (tmp_path / "marked/cgroup.procs").write_text(str(puppet.pid))
        puppet.serve(client, 1, "127.0.0.1")
        eventually(lambda: epolls("--pid", puppet.pid)[0]["sampled"] == 1)
        napictl("app", "set", "--pid", puppet.pid, "--preset", "suspend20")
        napictl("doctor", expect=None)
        port = puppet("listener.getsockname()[1]")
        assert "class_id:0x100001" in sh(f"ss -Htn --tos sport = {port}")


@pytest.mark.parametrize("scope", [2, 3])  # 3 lasts until the guest ends, so it comes last
def test_yama_is_named(scope):
    with closing(Puppet()) as puppet:
        puppet("epoll()")
        Path("/proc/sys/kernel/yama/ptrace_scope").write_text(str(scope))
        weaker = ["setpriv", "--bounding-set=-sys_ptrace"] if scope == 2 else []
        command = [*weaker, *COMMAND, "app", "show", "--pid", str(puppet.pid)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, f"ptrace_scope is {scope}" in done.stderr) == (1, True)
