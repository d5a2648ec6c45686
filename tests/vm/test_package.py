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
from tests.support.rawnetlink import SUSPEND20, timings
from tests.support.running import eventually

GUEST = {"kernels": ["mainline"], "cpus": 2, "systemd": True, "alone": True}

PACKAGE = EXCHANGE / f"napictl_{__version__}_all.deb"
PROFILE = Path("/etc/napictl.d/50-test.toml")
NAPICTL = "/usr/bin/napictl"
FIRST_RELEASE = "7a2d590"
POLICY = "--policyscript=/usr/libexec/napictl/irqbalance-policy"
ADMINS_ARGUMENTS = ["--foreground", "--banirq=9"]
ADMINS_FILES = [
    Path(f"/etc/systemd/system/irqbalance.service{end}")
    for end in (".d/10-local.conf", "", ".d/override.conf")
]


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


def write_profile(values='preset = "suspend20"'):
    PROFILE.parent.mkdir(exist_ok=True)
    PROFILE.write_text(f'[[device]]\nmatch = {{ driver = "virtio_net" }}\n{values}\n')


def main_pid(unit):
    return int(run("systemctl", "show", "--value", "-p", "MainPID", unit))


def irqbalance_arguments():
    return Path(f"/proc/{main_pid('irqbalance')}/cmdline").read_text().split("\0")[1:-1]


def give_irqbalance_arguments(path):
    """Only in this file."""
    for other in ADMINS_FILES:
        other.unlink(missing_ok=True)
    path.parent.mkdir(exist_ok=True)
    start = f"ExecStart=\nExecStart=/usr/sbin/irqbalance {' '.join(ADMINS_ARGUMENTS)}"
    path.write_text(f"[Service]\n{start}\n[Install]\nWantedBy=multi-user.target\n")


def restarted_irqbalance():
    run("systemctl", "restart", "irqbalance")
    return eventually(lambda: "--foreground" in (found := irqbalance_arguments()) and found)


@pytest.fixture(scope="module")
def lintian():
    """Builds the package and checks it outside, while the guest installs the first release."""
    first = f"""work=$(mktemp -d); trap 'rm -rf "$work"' EXIT
        git archive {FIRST_RELEASE} | tar -x -C "$work"
        make -C "$work" deb DEB_DIR="$LAB_EXCHANGE/first" """
    outside.run("sh", "-ec", first, timeout=240)
    script = f"""make deb DEB_DIR="$LAB_EXCHANGE/draft"; cd "$LAB_EXCHANGE"; mv draft/*.deb .
        lintian --allow-root --fail-on error {PACKAGE.name}"""
    with outside.start("sh", "-ec", script, timeout=280) as job:
        yield job


def test_upgrading_the_first_release_restarts_the_daemon_and_keeps_the_rest(lintian, virtio_net):
    write_profile()
    give_irqbalance_arguments(ADMINS_FILES[0])
    run("dpkg", "--install", *EXCHANGE.glob("first/*.deb"))
    run("systemctl", "start", "napictl")
    assert "--banirq=9" not in restarted_irqbalance()  # the first release's fault
    run(NAPICTL, "set", virtio_net.name, "--defer-hard-irqs", "7", "--revert-after", "3600")
    daemon, irqbalance = main_pid("napictl"), main_pid("irqbalance")

    eventually(PACKAGE.exists)
    assert "systemctl restart irqbalance" in run("dpkg", "--install", PACKAGE)
    assert main_pid("napictl") not in (0, daemon)
    assert main_pid("irqbalance") == irqbalance
    assert in_force(virtio_net) == (7, *SUSPEND20[1:])
    assert Path("/run/napictl/pending.json").exists()


@pytest.mark.parametrize("path", ADMINS_FILES, ids=lambda path: path.name)
def test_irqbalance_keeps_the_admins_arguments(path):
    if not path.exists():  # the first has been there since before the upgrade
        give_irqbalance_arguments(path)
        run("systemctl", "daemon-reload")
    assert restarted_irqbalance() == [*ADMINS_ARGUMENTS, POLICY]


def test_it_brings_pages_completions_and_examples():
    files = set(run("dpkg-query", "--listfiles", "napictl").splitlines())
    assert files >= {
        "/usr/share/man/man5/napictl.conf.5.gz",
        "/usr/share/man/man8/napictl.8.gz",
        "/usr/share/bash-completion/completions/napictl",
        "/usr/share/zsh/vendor-completions/_napictl",
        "/usr/share/fish/vendor_completions.d/napictl.fish",
        "/usr/share/doc/napictl/docs/undo.md",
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


def active_units():
    return run("systemctl", "list-units", "--state=active", "--no-legend", "napictl*").splitlines()


def test_removing_reverts_what_is_pending_and_says_what_stays(virtio_net):
    run(NAPICTL, "set", virtio_net.name, "--defer-hard-irqs", "7", "--revert-after", "3600")
    eventually(lambda: len(active_units()) == 3)  # the daemon, the instance and the timer
    eventually(lambda: irqbalance_arguments() == [*ADMINS_ARGUMENTS, POLICY])

    said = run("dpkg", "--remove", "napictl")
    assert in_force(virtio_net) == SUSPEND20
    stays = said.partition("stay tuned")[2]
    assert virtio_net.name in stays and "irq-suspend-timeout" in stays
    assert active_units() == []
    eventually(lambda: irqbalance_arguments() == ADMINS_ARGUMENTS)
    assert PROFILE.exists()


def test_purging_leaves_nothing_behind():
    PROFILE.unlink()
    run("dpkg", "--purge", "napictl")
    # The lab's own napictl is in /opt and /src.
    left = run("find", "/etc", "/run", "/usr", "/var", "-name", "*napictl*").splitlines()
    # systemd keeps a folder there for each sandboxed unit that has run.
    assert [path for path in left if not path.startswith("/run/systemd/propagate/")] == []


def test_installing_changes_no_nic_even_with_a_profile_in_place(virtio_net):
    write_profile('preset = "defer50"')
    run("systemctl", "stop", "irqbalance")
    before = affinities()
    assert "starts at the next boot" in run("dpkg", "--install", PACKAGE)
    assert (in_force(virtio_net), affinities()) == (SUSPEND20, before)
    state = run("systemctl", "show", "--value", "-p", "ActiveState,UnitFileState", "napictl")
    assert state.split() == ["inactive", "enabled"]
