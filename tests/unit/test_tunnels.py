"""Tunnels in snapshots: hash settings that no emulated NIC can change, and damaged entries."""

import pytest

from napictl.discover.survey import Survey
from napictl.doctor.facts import Facts
from napictl.doctor.tunnels import tunnel_findings
from napictl.host.recorded import RecordedHost
from tests.support.hosts import SyntheticHost
from tests.support.running import napictl

ETH0, TUN0 = 2, 3
ADDRESSES, WITH_PORTS = 0x30, 0xF0
FOU = {"encap-type": "fou", "encap-sport": 0, "encap-dport": 5555}


def tunnel_host(kind, entry=(), queues=4, peers=1, version=4, hashes=()):
    host = SyntheticHost(isolated=[6, 7])
    host.nic("eth0", queues)
    host.link("tun0", kind=kind)
    route = {"type": "unicast", "oif": ETH0, "ip-version": version, "peers": peers}
    host.netlink["tunnel"] = [{"ifindex": TUN0, "routes": [route], **dict(entry)}]
    host.netlink["flow-hash"] = [{"ifindex": ETH0, **dict(hashes)}]
    return host


@pytest.fixture
def findings(tmp_path):
    def find(host):
        found = tunnel_findings(Facts(Survey(RecordedHost.load(str(host.save(tmp_path)))), ()))
        return {
            finding.id.removeprefix("tunnel-"): finding.fix and str(finding.fix)
            for finding in found
        }

    return find


HASH_FIX = "napictl set eth0 --rss-udp-ports on"
CASES = {
    "fou, spread": (tunnel_host("ipip", FOU, hashes={"udp4": WITH_PORTS}), {}),
    "fou, fixed port": (
        tunnel_host("ipip", FOU | {"encap-sport": 4000}),
        {
            "fixed-source-port": "ip link set dev tun0 type ipip "
            "encap fou encap-sport auto encap-dport 5555"
        },
    ),
    "ports not hashed": (
        tunnel_host("ipip", FOU, hashes={"udp4": ADDRESSES, "udp6": ADDRESSES}),
        {"udp-ports-not-hashed": HASH_FIX},
    ),
    "ports not hashed, ipv6": (
        tunnel_host("geneve", version=6, hashes={"udp4": ADDRESSES, "udp6": ADDRESSES}),
        {"udp-ports-not-hashed": HASH_FIX},
    ),
    "only the other version": (tunnel_host("vxlan", hashes={"udp6": ADDRESSES}), {}),
    "hash unknown": (tunnel_host("vxlan", hashes={"udp4": 0}), {}),
    "hash of one queue": (tunnel_host("vxlan", queues=1, hashes={"udp4": ADDRESSES}), {}),
    "no udp": (
        tunnel_host("gre", hashes={"udp4": ADDRESSES}),
        {
            "without-udp": "modprobe fou && ip fou add port 5555 gue && "
            "ip link set dev tun0 type gre encap gue encap-sport auto encap-dport 5555"
        },
    ),
    "no udp, one queue": (tunnel_host("gre", queues=1), {}),
    "few peers": (
        tunnel_host("ovpn", peers=3),
        {"one-flow-per-peer": "napictl set tun0 --rps-cpus 0-5"},
    ),
    "a peer for each queue": (tunnel_host("ovpn", peers=4), {}),
    "wireguard": (tunnel_host("wireguard", peers=4), {"no-busy-poll": None}),
    "needs root": (tunnel_host("ovpn", {"denied": True}), {"unresolved": "run napictl as root"}),
}


@pytest.mark.parametrize(("host", "expected"), CASES.values(), ids=CASES)
def test_findings_and_their_fixes(findings, host, expected):
    assert findings(host) == expected


@pytest.mark.parametrize("case", CASES)
def test_only_a_fixed_source_port_fails_the_doctor(case, tmp_path):
    host, expected = CASES[case]
    host.files |= {f"/proc/irq/{101 + n}/effective_affinity_list": f"{n}\n" for n in range(5)}
    code = 3 if "fixed-source-port" in expected else 0
    found = napictl("doctor", "--json", "--from", host.save(tmp_path), expect=code).json["findings"]
    assert {f"tunnel-{name}" for name in expected} <= {finding["id"] for finding in found}


def test_pin_reaches_the_nic_beneath(tmp_path):
    path = tunnel_host("ovpn").save(tmp_path)
    result = napictl("pin", "tun0", "--cpus", "isolated", "--dry-run", "--json", "--from", path)
    placed = {(change["device"], change["new"]) for change in result.json["changes"]}
    assert placed == {("eth0", "6"), ("eth0", "7")}


@pytest.mark.parametrize(
    ("link", "code", "text"),
    [
        ({"link": ETH0}, 0, "tun0 -> eth0"),
        ({}, 1, "the routes to the peers of tun0 are unknown"),
        ({"link": ETH0, "link-netnsid": 0}, 1, "another network namespace"),
    ],
)
def test_a_snapshot_without_routes_still_has_the_bound_link(link, code, text, tmp_path):
    host = SyntheticHost()
    host.nic("eth0")
    host.link("tun0", kind="ipip", **link)
    result = napictl("show", "tun0", "--from", host.save(tmp_path), expect=code)
    assert text in result.out + result.err


@pytest.mark.parametrize(
    "entry",
    [
        {"ifindex": None},
        {"routes": 2},
        {"routes": [2]},
        {"routes": [{"oif": "eth0"}]},
        {"routes": [{"oif": [2]}]},
        {"routes": [{"oif": 2, "peers": -1}]},
        {"routes": [{"oif": 2, "ip-version": {}}]},
        {"routes": [{"type": []}]},
        {"encap-type": 1},
        {"encap-sport": "auto"},
        {"port-low": 1.5},
        {"foreign": "no"},
    ],
    ids=str,
)
def test_a_malformed_entry_is_bad_input(entry, tmp_path):
    path = tunnel_host("ipip", entry).save(tmp_path)
    assert "is no usable snapshot" in napictl("show", "tun0", "--from", path, expect=2).err


def test_a_malformed_hash_is_bad_input(tmp_path):
    path = tunnel_host("vxlan", hashes={"udp4": "sdfn"}).save(tmp_path)
    assert '"udp4" of flow-hash entry 1' in napictl("doctor", "--from", path, expect=2).err


@pytest.mark.parametrize("route", [{}, {"oif": 99}, {"oif": TUN0}, {"type": "new", "peers": 0}])
def test_a_route_that_leads_nowhere_is_a_plain_failure(route, tmp_path):
    path = tunnel_host("ipip", {"routes": [route]}).save(tmp_path)
    assert "tun0" in napictl("show", "tun0", "--from", path, expect=1).err
