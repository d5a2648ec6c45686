"""What the tunnel tests share. Every answer is also checked against a snapshot's."""

import base64
import subprocess
from contextlib import contextmanager
from tempfile import NamedTemporaryFile

from napictl.discover.survey import Survey
from napictl.doctor.facts import Facts
from napictl.doctor.tunnels import tunnel_findings
from napictl.host import netns as host_netns
from napictl.host.live import LiveHost
from napictl.host.recorded import RecordedHost
from tests.support import rawnetlink
from tests.support.namespaces import add_veth
from tests.support.running import napictl


def ip(*steps, netns=None):
    command = ["ip", *(["-n", netns] if netns else []), "-batch", "-"]
    done = subprocess.run(command, input="\n".join(steps), capture_output=True, text=True)
    assert done.returncode == 0, f"{steps}: {done.stderr}"


def add_underlay():
    """nic1 and nic2, with NAPIs. nicN has the addresses 10.N.0.1 and fd0N::1."""
    for number, name in enumerate(("nic1", "nic2"), 1):
        add_veth(name, f"{name}-peer")
        ip(
            f"address add 10.{number}.0.1/24 dev {name}",
            f"address add fd0{number}::1/64 dev {name} nodad",
            "link set lo up",
        )


@contextmanager
def snapshot():
    with NamedTemporaryFile("w") as file:
        file.write(napictl("snapshot").out)
        file.flush()
        yield file.name


def show(name, expect=0):
    live = napictl("show", name, "--json", expect=expect)
    with snapshot() as path:
        assert napictl("show", name, "--json", "--from", path, expect=expect) == live
    return live.json


def paths(name, dead_ends=()):
    [stack] = show(name)["stacks"]
    assert stack["dead_ends"] == list(dead_ends)
    return stack["paths"]


def refusal(name):
    """Why `show` and `set` refuse a name, having checked that `set` wrote nothing."""
    before = rawnetlink.napis()
    error = napictl("set", name, "--preset", "suspend20", "--json", expect=1).json["error"]
    assert rawnetlink.napis() == before
    assert show(name, expect=1)["error"] == error
    return error["message"]


def findings(*names):
    """The tunnel findings by id."""
    with LiveHost() as host:
        live = tunnel_findings(Facts(Survey(host), (), names))
    with snapshot() as path:
        assert tunnel_findings(Facts(Survey(RecordedHost.load(path)), (), names)) == live
    return {finding.id: finding for finding in live}


@contextmanager
def inside(netns):
    """Sockets and processes that the block creates belong to that named namespace."""
    with open(f"/run/netns/{netns}") as file, host_netns.inside(file.fileno()):
        yield


def add_wireguard(name, key, peer_key, options):
    """Keys are single bytes, repeated. The options are those of `wg set` for the peer."""
    ip(f"link add {name} type wireguard")
    public = _wg(["pubkey"], wireguard_key(peer_key)).strip()
    own = ["listen-port", "51820", "private-key", "/dev/stdin"]
    _wg(["set", name, *own, "peer", public, *options.split()], wireguard_key(key))


def wireguard_key(byte):
    return base64.b64encode(byte * 32).decode()


def _wg(arguments, key):
    return subprocess.check_output(["wg", *arguments], input=key, text=True)
