"""Resolution and findings that need modules which the live tests cannot count on."""

import base64
import os
import socket
import subprocess

import pytest

from napictl.host.live import LiveHost
from tests.support.namespaces import private_namespaces, sh
from tests.support.running import napictl
from tests.support.tunnels import (
    add_underlay,
    add_wireguard,
    findings,
    inside,
    ip,
    paths,
    refusal,
    wireguard_key,
)
from tests.vm import ovpn

GUEST = {"kernels": ["mainline"]}

BY_MARK = ("route add default dev nic2 table 7", "rule add fwmark 7 table 7")
THROUGH_NIC1, THROUGH_NIC2 = [["tun0", "nic1"]], [["tun0", "nic2"]]


@pytest.fixture(scope="module", autouse=True)
def modules():
    sh("modprobe --all fou fou6 ovpn")  # nothing loads these on demand


@pytest.fixture(autouse=True)
def underlay():
    with private_namespaces():
        add_underlay()
        yield


def test_each_ip_tunnel_is_read_with_its_own_attributes():
    ip(*BY_MARK, "route add ::/0 dev nic2 table 7")
    sh("ip -6 rule add fwmark 7 table 7")
    options = "fwmark 7 encap gue encap-sport 4000 encap-dport 5555"
    kinds = dict.fromkeys(("ipip", "sit", "gre", "gretap"), "10.1.0.9")
    kinds |= {"ip6tnl": "fd01::7", "ip6gre": "fd01::8", "ip6gretap": "fd01::9"}
    ip(*(f"link add t-{kind} type {kind} remote {to} {options}" for kind, to in kinds.items()))
    names = [f"t-{kind}" for kind in kinds]
    stacks = napictl("show", *names, "--json").json["stacks"]
    assert [stack["paths"] for stack in stacks] == [[[name, "nic2"]] for name in names]
    found = napictl("doctor", *names, "--json", expect=3).json["findings"]
    fixes = {f["device"]: f["fix"] for f in found if f["id"] == "tunnel-fixed-source-port"}
    assert list(fixes) == names
    ip(*(fix.removeprefix("ip ") for fix in fixes.values()))
    assert findings(*names) == {}


@pytest.mark.parametrize("kind", ["ipip", "gre", "ip6gre", "geneve"])
def test_an_external_tunnel_has_no_answer(kind):
    ip(f"link add tun0 up type {kind} external")
    assert "is told its peer for each packet" in refusal("tun0")


@pytest.mark.parametrize(("kind", "remote"), [("erspan", "10.2.0.9"), ("ip6erspan", "fd02::9")])
def test_erspan_is_read_as_gre(kind, remote):
    ip(f"link add tun0 type {kind} remote {remote} seq key 1 erspan_ver 1 erspan 1")
    assert paths("tun0") == THROUGH_NIC2


def test_geneve_tells_its_source_ports():
    ip("link add tun0 up type geneve id 1 remote 10.1.0.9")
    with LiveHost() as host:
        [entry] = host.netlink("tunnel", socket.if_nametoindex("tun0"))
    assert (entry["port-low"], entry["port-high"]) == (1, 65535)


def test_a_tunnel_bound_to_a_vrf_takes_the_route_in_its_table():
    ip("link add red up type vrf table 9", "link set nic1 master red", "link set nic2 master red")
    ip("link add tun0 type gre remote 10.2.0.9 dev red")
    ip("link add vx0 type vxlan id 1 dstport 4789 remote 10.1.0.9 dev red")
    ip("link add leaky type ipip remote 10.2.0.8", "route add 10.2.0.0/24 dev red")
    assert paths("tun0") == THROUGH_NIC2
    assert paths("vx0") == [["vx0", "nic1"]]
    assert paths("leaky") == [["leaky", "nic2"]]


def test_a_tunnel_outlives_the_link_that_it_is_bound_to():
    ip("link add tun0 type ipip remote 10.1.0.9 dev nic2")
    assert paths("tun0") == THROUGH_NIC2
    ip("link del nic2")
    assert "tun0 has no route to its peer" in refusal("tun0")


def test_a_path_runs_through_a_vlan_and_a_bond():
    ip("link add bond0 up type bond", "link set nic1 down", "link set nic1 master bond0")
    ip("link add vlan5 up link bond0 type vlan id 5", "address add 10.5.0.1/24 dev vlan5")
    ip("link add tun0 up type geneve id 1 remote 10.5.0.9")
    assert paths("tun0") == [["tun0", "vlan5", "bond0", "nic1"]]


@pytest.mark.parametrize(("kind", "remote"), [("ipip", "10.1.0.9"), ("ip6gre", "fd01::9")])
def test_the_fix_for_a_tunnel_without_udp_works(kind, remote):
    ip(f"link add tun0 up type {kind} remote {remote}")
    [(name, finding)] = findings("tun0").items()
    assert name == "tunnel-without-udp"
    subprocess.run(str(finding.fix), shell=True, check=True)
    assert findings("tun0") == {}


def test_wireguard_as_wg_quick_routes_it():
    add_wireguard("tun0", b"n", b"f", "endpoint 192.0.2.1:51820 allowed-ips 0.0.0.0/0")
    assert "tun0 is down" in refusal("tun0")
    ip("link set tun0 up", "route add default via 10.2.0.9")
    ip("route add default dev tun0 table 51820", "rule add not fwmark 51820 table 51820")
    ip("rule add table main suppress_prefixlength 0")
    assert "leads back into the tunnel" in refusal("tun0")
    sh("wg set tun0 fwmark 51820")
    assert paths("tun0") == THROUGH_NIC2


def test_wireguard_peers_beyond_the_first_message_count_and_keys_stay_out():
    add_wireguard("tun0", b"n", b"f", "allowed-ips 10.9.0.0/24")
    ip("link set tun0 up")
    assert "no peer with an endpoint yet" in refusal("tun0")
    endpoints = [f"10.1.0.9:{port}" for port in range(1, 251)] + ["[fd02::9]:1"]
    keys = [wireguard_key(bytes([number])) for number in range(1, len(endpoints) + 1)]
    sh("wg set tun0 " + " ".join(map("peer {} endpoint {}".format, keys, endpoints)))
    assert paths("tun0") == THROUGH_NIC1 + THROUGH_NIC2
    text = napictl("snapshot", "--macs").out
    assert '"peers": 250' in text
    private = sh("wg show tun0 private-key").strip()
    traces = (private, base64.b64decode(private).hex(), "n" * 16, keys[0], "10.1.0.", "fd02:")
    assert not [trace for trace in traces if trace in text]


def test_a_link_local_wireguard_peer_is_reached_through_its_scope():
    add_wireguard("tun0", b"n", b"f", "endpoint [fe80::9%nic2]:51820")
    ip("link set tun0 up")
    assert paths("tun0") == THROUGH_NIC2


def test_wireguard_peers_need_root():
    add_wireguard("tun0", b"n", b"f", "endpoint 10.1.0.9:51820")
    ip("link set tun0 up")
    command = ["setpriv", "--bounding-set=-net_admin", "napictl", "show", "tun0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "no permission to list the peers of tun0" in done.stderr


@pytest.mark.parametrize("kind", ["wireguard", "geneve"])
def test_a_tunnel_that_was_moved_here_keeps_its_socket_at_home(kind):
    ip("netns add home", f"netns attach here {os.getpid()}")
    with inside("home"):
        if kind == "wireguard":
            add_wireguard("tun0", b"n", b"f", "endpoint 10.1.0.9:51820")
        else:
            ip("link add tun0 type geneve id 1 remote 10.1.0.9")
        ip("link set tun0 netns here")
    ip("link set tun0 up")
    assert "in another network namespace" in refusal("tun0")


@pytest.mark.parametrize(
    ("remote", "option", "expected"),
    [
        ("10.1.0.9", None, THROUGH_NIC1),
        ("fd02::9", None, THROUGH_NIC2),
        ("::ffff:10.2.0.9", None, THROUGH_NIC2),
        ("10.1.0.9", (socket.SO_MARK, 7), THROUGH_NIC2),
        ("10.1.0.9", (socket.SO_BINDTODEVICE, b"nic2"), THROUGH_NIC2),
    ],
)
def test_ovpn_follows_its_socket(remote, option, expected):
    ip("link add tun0 up type ovpn", *BY_MARK)
    family = socket.AF_INET6 if ":" in remote else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as sock:
        if option:
            sock.setsockopt(socket.SOL_SOCKET, *option)
        sock.bind(("", 1194))
        ovpn.add_peer("tun0", sock, remote)
        assert paths("tun0") == expected


def test_ovpn_without_a_peer_or_with_a_socket_elsewhere():
    ip("link add tun0 up type ovpn", "netns add home")
    assert "tun0 has no peer yet" in refusal("tun0")
    with inside("home"):
        sock = socket.socket(type=socket.SOCK_DGRAM)
    with sock:
        sock.bind(("", 1194))
        ovpn.add_peer("tun0", sock, "10.1.0.9")
        assert "in another network namespace" in refusal("tun0")


def test_the_fix_for_one_flow_per_peer_works():
    ip("link add tun0 up type ovpn")
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(("", 1194))
        ovpn.add_peer("tun0", sock, "10.1.0.9")
        [(name, finding)] = findings("tun0").items()
        assert name == "tunnel-one-flow-per-peer"
        subprocess.run(str(finding.fix), shell=True, check=True)
        assert findings("tun0") == {}
