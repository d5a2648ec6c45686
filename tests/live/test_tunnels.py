"""Tunnel resolution on VXLAN, which every kernel that runs these tests has.

The other kinds, VRFs and real traffic are in tests/vm/test_tunnel_*.py.
"""

import json
import os
from pathlib import Path

import pytest

from tests.support.daemons import problem, running_daemon, section
from tests.support.namespaces import sh
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import eventually, napictl
from tests.support.tunnels import add_underlay, findings, ip, paths, refusal

FLOOD = "00:00:00:00:00:00"


@pytest.fixture(autouse=True)
def underlay(namespaces):
    add_underlay()


def add_vxlan(options="", name="vx0", vni=1):
    ip(f"link add {name} up type vxlan id {vni} dstport 4789 {options}")


def add_remote(options, mac=FLOOD):
    sh(f"bridge fdb append {mac} dev vx0 self {options}")


def add_bridge(*ports):
    ip("link add br0 up type bridge", *(f"link set {port} master br0" for port in ports))


def test_set_changes_the_nic_beneath_and_no_other():
    add_vxlan("remote 10.2.0.9")
    assert "vx0 -> nic2\n" in napictl("set", "vx0", "--preset", "suspend20").out
    assert (set(timings("nic1")), set(timings("nic2"))) == ({BASE}, {SUSPEND20})
    napictl("undo")
    assert set(timings("nic2")) == {BASE}


@pytest.mark.parametrize(
    ("options", "steps", "ports"),
    [
        pytest.param("remote 10.1.0.9", [], "nic1", id="route"),
        pytest.param("remote fd02::9", [], "nic2", id="ipv6"),
        pytest.param("remote 10.1.0.9 dev nic2", [], "nic2", id="the bound link beats the route"),
        pytest.param("dev nic2", [], "nic2", id="bound, without a peer"),
        pytest.param("group 239.1.1.1 dev nic2", [], "nic2", id="multicast"),
        pytest.param("group ff05::1 dev nic1", [], "nic1", id="ipv6 multicast"),
        pytest.param(
            "remote 10.1.0.9 local 10.2.0.1",
            ["route add default dev nic2 table 7", "rule add from 10.2.0.1 table 7"],
            "nic2",
            id="a rule for the source",
        ),
        pytest.param(
            "remote 10.1.0.9",
            ["route add default dev nic2 table 7", "rule add ipproto udp dport 4789 table 7"],
            "nic2",
            id="a rule for the port",
        ),
        pytest.param(
            "remote 192.0.2.1",
            ["route add 192.0.2.0/24 nexthop via 10.1.0.9 nexthop via 10.2.0.9"],
            "nic1 nic2",
            id="multipath",
        ),
        pytest.param(
            "remote 2001:db8::1",
            ["route add 2001:db8::/32 nexthop via fd01::9 nexthop via fd02::9"],
            "nic1 nic2",
            id="ipv6 multipath",
        ),
    ],
)
def test_where_a_tunnel_leads(options, steps, ports):
    ip(*steps)
    add_vxlan(options)
    assert paths("vx0") == [["vx0", port] for port in ports.split()]


@pytest.mark.parametrize("compatible", "01")
def test_a_nexthop_group_gives_every_hop(compatible):
    Path("/proc/sys/net/ipv4/nexthop_compat_mode").write_text(compatible)
    ip("nexthop add id 1 via 10.1.0.9 dev nic1", "nexthop add id 2 via 10.2.0.9 dev nic2")
    ip("nexthop add id 3 group 1/2", "route add 192.0.2.0/24 nhid 3")
    add_vxlan("remote 192.0.2.1")
    assert paths("vx0") == [["vx0", "nic1"], ["vx0", "nic2"]]


@pytest.mark.parametrize("options", ["", "dev lo"])
def test_remotes_in_the_fdb_are_peers(options):
    add_vxlan(options)
    add_vxlan("remote 10.1.0.9", "other", vni=2)
    add_remote("dst 10.2.0.9")
    assert paths("vx0") == [["vx0", "nic2"]]
    add_remote("dst 10.2.0.8 via nic1", "02:00:00:00:00:01")
    assert paths("vx0") == [["vx0", "nic1"], ["vx0", "nic2"]]


def test_a_nexthop_group_in_the_fdb_holds_peers():
    add_vxlan("local 10.1.0.1")
    ip("nexthop add id 1 via 10.2.0.9 fdb", "nexthop add id 2 group 1 fdb")
    sh("bridge fdb add 02:00:00:00:00:01 dev vx0 nhid 2 self")
    assert paths("vx0") == [["vx0", "nic2"]]


def test_an_external_tunnel_resolves_once_its_fdb_has_a_peer():
    ip("link add vx0 up type vxlan dstport 4789 external")
    assert "is told its peer for each packet" in refusal("vx0")
    add_remote("dst 10.2.0.9 src_vni 5")
    assert paths("vx0") == [["vx0", "nic2"]]


def test_a_path_runs_through_any_stack():
    ip("link add mv0 up link nic2 type macvlan", "address add 10.3.0.1/24 dev mv0")
    add_vxlan("remote 10.3.0.9", "outer", vni=2)
    ip("address add 10.4.0.1/24 dev outer")
    add_vxlan("remote 10.4.0.9")
    add_bridge("vx0")
    assert paths("br0") == [["br0", "vx0", "outer", "mv0", "nic2"]]


@pytest.mark.parametrize(
    ("options", "steps", "reason"),
    [
        ("", [], "vx0 has no remote address"),
        ("remote 192.0.2.1", [], "vx0 has no route to its peer"),
        ("remote 2001:db8::1", [], "vx0 has no route to its peer"),
        ("remote 192.0.2.1", ["route add blackhole 192.0.2.1"], "no route to its peer"),
        ("remote 192.0.2.1", ["route add prohibit 192.0.2.1"], "no route to its peer"),
        ("remote 10.1.0.9 local 192.0.2.1", [], "no route to its peer"),
        ("remote 10.1.0.1", [], "within this host"),
        ("remote fd01::1", [], "within this host"),
        ("remote 192.0.2.1", ["route add default dev vx0"], "back into the tunnel (vx0 -> vx0)"),
    ],
)
def test_without_an_answer_nothing_is_written(options, steps, reason):
    add_vxlan(options)
    ip(*steps)
    assert reason in refusal("vx0")


def test_two_tunnels_that_carry_each_other():
    add_vxlan("remote 192.0.2.1")
    add_vxlan("remote 192.0.2.2", "vx1", vni=2)
    ip("route add 192.0.2.1 dev vx1", "route add 192.0.2.2 dev vx0")
    assert "(vx0 -> vx1 -> vx0)" in refusal("vx0")


def test_a_tunnel_from_another_namespace_is_not_resolved_by_our_routes():
    ip("netns add home", f"netns attach here {os.getpid()}")
    sh("ip -n home link add vx0 type vxlan id 1 dstport 4789 remote 10.1.0.9")
    sh("ip -n home link set vx0 netns here")
    assert "in another network namespace" in refusal("vx0")


def test_netns_uses_the_routes_of_that_namespace():
    ip("netns add far", "link set nic2 netns far")
    for step in ("link set nic2 up", "address add 10.1.0.1/24 dev nic2"):
        sh(f"ip -n far {step}")
    sh("ip -n far link add vx0 type vxlan id 1 dstport 4789 remote 10.1.0.9")
    [stack] = napictl("show", "vx0", "--netns", "far", "--json").json["stacks"]
    assert stack["paths"] == [["vx0", "nic2"]]


def test_a_dead_tunnel_in_a_bridge_is_named_and_left_out():
    add_vxlan("remote 192.0.2.1")
    add_bridge("nic1", "vx0")
    assert paths("br0", dead_ends=["vx0 has no route to its peer"]) == [["br0", "nic1"]]
    assert "vx0 has no route to its peer" in napictl("show", "br0").out
    assert "vx0 has no route to its peer" in napictl("set", "br0", "--preset", "suspend20").out
    assert (set(timings("nic1")), set(timings("nic2"))) == ({SUSPEND20}, {BASE})


def test_a_tunnel_may_be_routed_through_its_own_bridge():
    add_vxlan("remote 10.3.0.9")
    add_bridge("nic1", "vx0")
    ip("address add 10.3.0.1/24 dev br0")
    assert paths("vx0") == [["vx0", "br0", "nic1"]]
    assert paths("br0") == [["br0", "nic1"]]


def test_peers_without_a_route_are_counted():
    add_vxlan("remote 10.1.0.9")
    add_remote("dst 192.0.2.1")
    add_remote("dst 192.0.2.2")
    assert paths("vx0", dead_ends=["vx0 has no route to 2 of its peers"]) == [["vx0", "nic1"]]


def test_a_profile_waits_for_the_route(write_profile):
    write_profile('[[device]]\nmatch = { name = "vx0" }\npreset = "suspend20"\n')
    add_vxlan("remote 192.0.2.1")
    assert "vx0 has no route to its peer" in napictl("apply").err
    assert set(timings("nic1") + timings("nic2")) == {BASE}
    ip("route add 192.0.2.1 via 10.2.0.9")
    napictl("apply")
    assert (set(timings("nic1")), set(timings("nic2"))) == ({BASE}, {SUSPEND20})


def test_the_daemon_follows_a_peer_to_another_nic(write_profile):
    write_profile(section("vx0"))
    add_vxlan("remote 192.0.2.1")
    with running_daemon():
        problem("vx0 has no route to its peer")
        ip("route add 192.0.2.1 via 10.1.0.9")
        eventually(lambda: set(timings("nic1")) == {SUSPEND20})
        assert set(timings("nic2")) == {BASE}
        ip("route replace 192.0.2.1 via 10.2.0.9")
        eventually(lambda: set(timings("nic2")) == {SUSPEND20})
    assert set(timings("nic1")) == {SUSPEND20}
    napictl("reset", "nic1")
    assert set(timings("nic1")) == {BASE}


def rps(*names):
    files = (Path(f"/sys/class/net/{name}/queues/rx-0/rps_cpus") for name in names)
    return [int(file.read_text().replace(",", ""), 16) for file in files]


def test_rps_stays_on_the_tunnel(write_profile):
    add_vxlan("remote 10.2.0.9")
    napictl("set", "vx0", "nic1", "--rps-cpus", "0", "--preset", "suspend20")
    assert rps("vx0", "nic1", "nic2") == [1, 1, 0] and set(timings("nic2")) == {SUSPEND20}
    write_profile(napictl("export", "vx0").out)
    napictl("reset", "vx0")
    assert rps("vx0") == [0] and set(timings("nic2")) == {BASE}
    napictl("apply")
    assert rps("vx0", "nic2") == [1, 0] and set(timings("nic2")) == {SUSPEND20}
    napictl("undo")
    assert rps("vx0") == [0]


def test_rps_needs_no_peer(write_profile):
    add_vxlan()
    napictl("set", "vx0", "--rps-cpus", "0")
    assert rps("vx0") == [1]
    write_profile('[[device]]\nmatch = { name = "vx0" }\nrps-cpus = "none"\n')
    assert not napictl("apply", "--clear-overrides").err and rps("vx0") == [0]


def test_a_glob_does_not_reach_through_a_tunnel(write_profile):
    write_profile('[[device]]\nmatch = { name = "vx*" }\npreset = "suspend20"\n')
    add_vxlan("remote 10.1.0.9")
    assert napictl("apply", "--json").json["changes"] == []


def test_a_snapshot_holds_the_answers_and_no_address():
    add_vxlan("remote 10.2.0.9 local 10.2.0.1")
    add_vxlan("remote fd01::9", "vx1", vni=2)
    text = napictl("snapshot", "--macs").out
    index = {link["name"]: link["ifindex"] for link in json.loads(text)["netlink"]["link"]}
    assert [tunnel["routes"] for tunnel in json.loads(text)["netlink"]["tunnel"]] == [
        [{"type": "unicast", "ip-version": 4, "peers": 1, "oif": index["nic2"]}],
        [{"type": "unicast", "ip-version": 6, "peers": 1, "oif": index["nic1"]}],
    ]
    assert not [trace for trace in ("10.2.0.", "fd01:", "0a:02:00:0") if trace in text]


def test_doctor_flags_a_port_range_of_one():
    add_vxlan("remote 10.1.0.9 srcport 5000 5001")
    add_vxlan("remote 10.1.0.9 srcport 5000 5002", "vx1", vni=2)
    assert list(findings("vx0")) == ["tunnel-fixed-source-port"]
    assert findings("vx1") == {}


def test_doctor_looks_beneath_a_name_and_otherwise_at_tunnels_that_are_up():
    add_vxlan("remote 192.0.2.1")
    add_bridge("nic1", "vx0")
    assert list(findings()) == list(findings("br0")) == ["tunnel-unresolved"]
    assert findings("nic2") == {}
    ip("link set vx0 down")
    assert findings() == {}


def test_the_port_of_a_tunnel_inside_another_reaches_no_nic():
    add_vxlan("remote 10.1.0.9", "outer", vni=2)
    ip("address add 10.4.0.1/24 dev outer")
    add_vxlan("remote 10.4.0.9 srcport 5000 5001")
    assert findings("vx0") == {}
