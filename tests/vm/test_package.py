"""The Debian package through its life, in a fresh guest. The tests run in order."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from napictl import __version__
from tests.lab.events import EXCHANGE
from tests.lab.guest import outside
from tests.lab.guest.nics import NICS
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import eventually

GUEST = {"kernels": ["series"], "cpus": 2, "systemd": True, "alone": True}

PACKAGE = EXCHANGE / f"napictl_{__version__}_all.deb"
PROFILE = Path("/etc/napictl.d/50-test.toml")
NAPICTL = "/usr/bin/napictl"


def run(*command, check=True):
    done = subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd="/",
        env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"},
    )
    print(done.stdout)
    assert not (check and done.returncode), command
    return done.stdout


def in_force(nic):
    [values] = set(timings(nic.name))
    return values


def affinities():
    return {path: path.read_text() for path in Path("/proc/irq").glob("*/smp_affinity_list")}


def write_profile():
    PROFILE.parent.mkdir(exist_ok=True)
    PROFILE.write_text('[[device]]\nmatch = { driver = "virtio_net" }\npreset = "suspend20"\n')


@pytest.fixture(scope="module")
def lintian():
    """Builds the package. lintian then works outside while the guest goes on."""
    outside.run("sh", "-c", 'make deb DEB_DIR="$LAB_EXCHANGE"', timeout=240)
    script = f'lintian --allow-root --fail-on error "$LAB_EXCHANGE/{PACKAGE.name}"'
    with outside.start("sh", "-c", script, timeout=280) as job:
        yield job


def test_installing_changes_no_nic_even_with_a_profile_in_place(lintian, virtio_net):
    write_profile()
    before = affinities()
    assert "starts at the next boot" in run("apt-get", "install", "-y", PACKAGE)
    assert (in_force(virtio_net), affinities()) == (BASE, before)
    state = run("systemctl", "show", "--value", "-p", "ActiveState,UnitFileState", "napictl")
    assert state.split() == ["inactive", "enabled"]


def test_it_brings_pages_completions_and_examples():
    files = set(run("dpkg-query", "--listfiles", "napictl").splitlines())
    assert files >= {
        "/usr/share/man/man5/napictl.conf.5.gz",
        "/usr/share/man/man8/napictl.8.gz",
        "/usr/share/bash-completion/completions/napictl",
        "/usr/share/zsh/vendor-completions/_napictl",
        "/usr/share/fish/vendor_completions.d/napictl.fish",
        "/usr/share/doc/napictl/examples/memcached.toml",
    }


def test_lintian_finds_no_error(lintian):
    done = lintian.wait()
    assert done.returncode == 0, done.stdout + done.stderr


def enable_other_units():
    run("systemctl", "enable", "irqbalance.service", f"napictl@{NICS['e1000e'].name}.service")


@pytest.mark.reboot(prepare=enable_other_units)
def test_the_profile_survives_a_reboot(virtio_net):
    eventually(lambda: set(timings(virtio_net.name)) == {SUSPEND20})
    assert json.loads(run(NAPICTL, "status", "--json"))["daemon"]["running"]


def main_pid(unit):
    return int(run("systemctl", "show", "--value", "-p", "MainPID", unit))


def active_units():
    return run("systemctl", "list-units", "--state=active", "--no-legend", "napictl*").splitlines()


def irqbalance_arguments():
    return Path(f"/proc/{main_pid('irqbalance')}/cmdline").read_text()


def test_upgrading_restarts_the_daemon_and_leaves_a_revert_pending(virtio_net):
    run(NAPICTL, "set", virtio_net.name, "--defer-hard-irqs", "7", "--revert-after", "3600")
    old = main_pid("napictl")
    run("dpkg", "--install", PACKAGE)
    assert main_pid("napictl") not in (0, old)
    assert in_force(virtio_net) == (7, *SUSPEND20[1:])


def test_removing_reverts_what_is_pending_and_says_what_stays(virtio_net):
    eventually(lambda: len(active_units()) == 3)  # the daemon, the instance and the timer
    eventually(lambda: "napictl" in irqbalance_arguments())

    said = run("apt-get", "remove", "-y", "napictl")
    assert in_force(virtio_net) == SUSPEND20
    stays = said.partition("stay tuned")[2]
    assert virtio_net.name in stays and "irq-suspend-timeout" in stays
    assert active_units() == []
    eventually(lambda: "--foreground" in irqbalance_arguments())
    assert "napictl" not in irqbalance_arguments()
    assert PROFILE.exists()


def test_purging_leaves_nothing_behind():
    PROFILE.unlink()
    run("dpkg", "--purge", "napictl")
    # The lab's own napictl is in /opt and /src.
    left = run("find", "/etc", "/run", "/usr", "/var", "-name", "*napictl*").splitlines()
    # systemd keeps a folder there for each sandboxed unit that has run.
    assert [path for path in left if not path.startswith("/run/systemd/propagate/")] == []
