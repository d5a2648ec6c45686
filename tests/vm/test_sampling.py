"""The sample of packets above those stacked devices that the live tests' kernel may lack."""

from contextlib import closing

import pytest

from tests.support.namespaces import private_namespaces
from tests.support.programs import (
    CLIENT,
    IN_CLIENT,
    SERVER,
    Puppet,
    add_client_link,
    reported_napis,
)
from tests.support.running import eventually, napictl
from tests.support.tunnels import add_wireguard, inside, ip

GUEST = {"kernels": ["mainline", "series"]}

KINDS = {
    "vlan": ["link add top0 link {lower} type vlan id 7"],
    "bond": ["link add top0 type bond", "link set {lower} down", "link set {lower} master top0"],
    "ipip": ["link add top0 type ipip remote {remote}"],
    "gre": ["link add top0 type gre remote {remote}"],
    "geneve": ["link add top0 type geneve id 1 remote {remote}"],
    "wireguard": [],
}


def add_top(kind, lower, remote, address, keys):
    if kind == "wireguard":
        add_wireguard("top0", *keys, f"endpoint {remote}:51820 allowed-ips 10.8.0.0/24")
    steps = (step.format(lower=lower, remote=remote) for step in KINDS[kind])
    ip(*steps, f"address add {address}/24 dev top0", "link set top0 up")


@pytest.mark.parametrize("kind", KINDS)
def test_app_show_names_the_napis_that_the_sockets_report(kind):
    with private_namespaces():
        add_client_link(queues=4)
        add_top(kind, "v0", CLIENT, "10.8.0.1", (b"n", b"f"))
        with inside("client"):
            add_top(kind, "v1", SERVER, "10.8.0.2", (b"f", b"n"))
        with closing(Puppet()) as server, closing(Puppet(*IN_CLIENT)) as client:
            server.serve(client, 6, "10.8.0.1")

            def whole_sample():
                [shown] = napictl("app", "show", "--json", "--pid", server.pid).json["epolls"]
                return shown["sampled"] == 6 and shown

            shown, reported = eventually(whole_sample), reported_napis(server)
    assert (reported.pop(0, 0) == 6) == (kind == "wireguard")
    assert {napi["id"]: napi["sockets"] for napi in shown["napis"]} == reported
