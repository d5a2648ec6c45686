"""Small hosts for Ansible, each with its own network, processes, /run, /etc and SSH server."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from napictl.host import netns
from tests.support import rawnetlink
from tests.support.namespaces import sh
from tests.support.running import COMMAND, ROOT

# Whatever the command starts ends with it.
_CONTAINED = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]

_RECAP = re.compile(r"^(\S+) +: ok=\d+ +changed=(\d+) +unreachable=(\d+) +failed=(\d+)", re.M)

_BOOT = """
mount -t sysfs sysfs /sys
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/etc /run/home/.ssh
cp "$1/key.pub" /run/home/.ssh/authorized_keys
echo root:x:0:0::/run/home:/bin/sh >/run/etc/passwd
echo root:x:0: >/run/etc/group
cp /etc/ld.so.cache /run/etc
mount --bind /run/etc /etc
dropbearkey -t ed25519 -f /etc/host-key >/dev/null 2>&1
dropbear -s -r /etc/host-key -p 0.0.0.0:22
echo ready
read -r _
"""


@contextmanager
def _running(command, **options):
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
    with process:
        try:
            yield process
        finally:
            process.kill()


class Host:
    """Its one NIC, eth0, has two NAPIs, through which all that it receives must pass."""

    def __init__(self, stack, folder, number):
        self._stack = stack
        command = [*_CONTAINED, "--net", "sh", "-euc", _BOOT, "boot", folder]
        outer = stack.enter_context(_running(command, stdin=subprocess.PIPE))
        assert outer.stdout.readline() == "ready\n"
        self._pid = outer.pid
        self.address = f"10.0.{number}.2"
        port, sizes = f"port{number}", "numrxqueues 2 numtxqueues 2"
        sh(f"ip link add {port} {sizes} type veth peer name eth0 {sizes} netns {self._pid}")
        sh(f"ethtool -K {port} tso off")  # or veth would bypass the receiver's NAPI
        sh(f"ip address add 10.0.{number}.1/24 dev {port}")
        sh(f"ip link set {port} up")
        for step in (
            "ethtool -K eth0 gro on",
            f"ip address add {self.address}/24 dev eth0",
            "ip link set eth0 up",
        ):
            sh(f"nsenter --target {self._pid} --net {step}")

    def path(self, path):
        return Path(f"/proc/{self._pid}/root{path}")

    def write(self, path, text):
        self.path(path).parent.mkdir(exist_ok=True)
        self.path(path).write_text(text)

    def _inside(self, arguments):
        processes = f"--pid=/proc/{self._pid}/ns/pid_for_children"
        enter = ["nsenter", f"--target={self._pid}", "--net", "--mount", processes]
        return [*enter, "env", f"PYTHONPATH={ROOT}", *COMMAND, *arguments]

    def napictl(self, *arguments):
        return json.loads(sh(shlex.join(self._inside([*arguments, "--json"]))))

    def start_daemon(self):
        self._stack.enter_context(_running(self._inside(["daemon"])))

    @contextmanager
    def network(self):
        with open(f"/proc/{self._pid}/ns/net") as network, netns.inside(network.fileno()):
            yield

    def timings(self):
        with self.network():
            return set(rawnetlink.timings("eth0"))


class Fleet(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._inventory = {}
        sh(f"ssh-keygen -q -t ed25519 -N '' -f {folder}/key")
        (folder / "napictl").write_text(
            f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec {shlex.join(COMMAND)} "$@"\n'
        )
        (folder / "napictl").chmod(0o755)
        (folder / "ansible.cfg").write_text(
            f"[defaults]\nroles_path = {ROOT}/ansible/roles\nhost_key_checking = false\n"
            f"private_key_file = {folder}/key\ninterpreter_python = {sys.executable}\n"
            f"timeout = 120\nlocal_tmp = {folder}/tmp\n"
            "[ssh_connection]\npipelining = true\ntransfer_method = piped\n"
            "control_path_dir = /run/ansible\n"
            "ssh_common_args = -F none -o UserKnownHostsFile=/dev/null\n"
        )
        play = {"hosts": "all", "gather_facts": False, "roles": ["napictl"]}
        (folder / "play.yml").write_text(json.dumps([play]))

    def add(self, name, profile, **variables):
        """A new host, and the profile that the play will give it as 50-fleet.toml."""
        host = Host(self, self._folder, len(self._inventory))
        (template := self._folder / name / "50-fleet.toml.j2").parent.mkdir()
        template.write_text(profile)
        self._inventory[name] = {
            "ansible_host": host.address,
            "napictl_profile": str(template),
            "napictl_command": str(self._folder / "napictl"),
            # Ample on a loaded machine.
            "napictl_apply_timeout": 300,
            "napictl_answer_timeout": 300,
            "napictl_revert_after": 900,
            **variables,
        }
        return host

    def play(self, *options):
        """Run the role. Returns its output, and each host's "failed", "changed" or "ok"."""
        (self._folder / "hosts.json").write_text(json.dumps({"all": {"hosts": self._inventory}}))
        playbook = [sys.executable, "-m", "ansible", "playbook", "-i", "hosts.json", "play.yml"]
        log = subprocess.run(
            [*_CONTAINED, *playbook, *options],
            cwd=self._folder,
            env={"PATH": os.environ["PATH"], "HOME": str(self._folder), "LC_ALL": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        ).stdout
        print(log)
        return log, {
            name: "failed" if int(lost) or int(failed) else "changed" if int(changed) else "ok"
            for name, changed, lost, failed in _RECAP.findall(log)
        }
