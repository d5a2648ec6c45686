"""`enable --save` for Debian's nginx unit, and the steps that it prints."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.lab.guest.nics import NICS
from tests.support.daemons import state
from tests.support.namespaces import sh
from tests.support.rawnetlink import timings
from tests.support.running import eventually, napictl
from tests.support.steered import Server
from tests.vm.seats import PRESET, clients, one_each, seats

GUEST = {"systemd": True, "alone": True, "exclusive": True}

CONFIGURATION = Path("/etc/nginx/nginx.conf")


def edit(path, pattern, replacement):
    path.write_text(re.sub(pattern, replacement, path.read_text()))


def as_an_admin():
    sh("make install")
    site = Path("/etc/nginx/sites-available/default")
    edit(site, "80 default_server", "80 default_server reuseport")
    edit(site, r"try_files .*", "return 200 done;")
    sh("systemctl start nginx")
    (nic := NICS["virtio_net"]).wait_ready()
    eventually(lambda: len(nginx().epolls()) == 4)
    done = json.loads(
        sh(f"napictl enable {nic.name} --unit nginx --save --json {' '.join(PRESET)}")
    )
    for step in done["next_steps"]:
        subprocess.run(step, shell=True, check=True)


def nginx():
    return Server(int(sh("systemctl show --value --property=MainPID nginx")))


def settle(workers):
    eventually(lambda: list(nginx().preferring().values()) == [True] * workers, patience_s=120)
    eventually(lambda: not napictl("diff", expect=None).code)


@pytest.mark.reboot(prepare=as_an_admin)
def test_it_lasts_through_a_boot_a_restart_and_another_worker_count(virtio_net, outside):
    for command, workers in (("start", 4), ("restart", 4), ("reload", 2), ("reload", 3)):
        edit(CONFIGURATION, r"worker_processes \w+", f"worker_processes {workers}")
        sh(f"systemctl {'is-enabled' if command == 'start' else command} nginx")
        eventually(lambda: sh("systemctl show --value --property=SubState nginx") == "running\n")
        settle(workers)
        with clients(nginx(), virtio_net, outside):
            assert seats(nginx(), virtio_net) == one_each(workers), command
    assert state().problems == ()
    assert "reach-apps" not in napictl("check").err


@pytest.mark.reboot(prepare=as_an_admin)
def test_the_guides_commands_take_it_all_back_under_the_daemon(virtio_net, outside):
    guide = Path("docs/undo.md").read_text().partition("## Everything, for good")[2]
    for commands in re.findall(r"```sh\n(.*?)```", guide.partition("\n## ")[0], re.S):
        subprocess.run(["sh", "-ec", commands], check=True)
    eventually(state)
    with clients(nginx(), virtio_net, outside):
        assert min(map(len, nginx().feeds().values())) > 1
    assert set(timings(virtio_net.name)) == {(0, 0, 0)}
    assert not any(nginx().preferring().values())
    assert all(cpus == {0, 1, 2, 3} for cpus in nginx().masks().values())
    assert state().problems == ()
