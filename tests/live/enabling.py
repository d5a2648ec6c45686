"""What the tests of `enable` share: a veth with four queues, and clients beyond it."""

import shutil
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import harms
from tests.support.namespaces import sh
from tests.support.programs import IN_CLIENT, SERVER, add_client_link, started
from tests.support.rawnetlink import timings
from tests.support.running import eventually, napictl
from tests.support.steered import asking, connections, has_one_napi_each

SERVER6 = "fd09::1"
DEFERRAL = "--preset defer20', which is safe"


@pytest.fixture(autouse=True)
def tools():
    if missing := [tool for tool in (*harms.TOOLS, "nft", "strace") if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")


@pytest.fixture
def link(namespaces):
    add_client_link(queues=4)
    sh(f"ip address add {SERVER6}/64 dev v0 nodad")
    sh("ip -n client address add fd09::2/64 dev v1 nodad")


@contextmanager
def clients(server, count=48, everywhere=True, prefix=IN_CLIENT, address=SERVER, pause=0.02):
    """Connections to each of its addresses and ports, once each has had a request."""
    targets = [(server.protocol, address)]
    if everywhere and server.protocol == "http":
        targets += [("http", SERVER6), ("http-81", SERVER)]
    before = connections()
    with ExitStack() as stack:
        for protocol, target in targets:
            stack.enter_context(started(*prefix, *asking(protocol, target, count, pause)))
        eventually(lambda: connections() >= before + count * len(targets))
        yield
    eventually(lambda: connections() <= before)


def narrow_peer(queues):
    """What it sends on a queue that v0 lacks would bypass the NAPIs."""
    sh(f"{' '.join(IN_CLIENT)} ethtool -L v1 tx {queues}")


def is_steered(server, workers=4):
    with clients(server):
        return has_one_napi_each(server, workers)


def enable(server, *options, **expect):
    return napictl("enable", *server.named, *options, **expect)


def steering(server):
    shown = napictl("app", "show", "--json", *server.named).json["listeners"]
    return {listener["steering"] for listener in shown}


def is_untouched(server):
    stack = napictl("status", "--json").json["transactions"]
    return (set(timings("v0")), any(server.preferring().values()), stack) == (
        {(0, 0, 0)},
        False,
        [],
    )
