"""Stock servers go from no busy polling to suspension, and `doctor` names a missing half."""

import os
import shutil

import pytest

from tests.support.findings import faults, run_fix
from tests.support.programs import add_client_link, busy_polled_share
from tests.support.running import napictl
from tests.support.servers import SERVERS, TOOLS, load, memcached, undisturbed

pytestmark = pytest.mark.exclusive

PACKETS = 20_000


@pytest.fixture(autouse=True)
def tools():
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")


@pytest.mark.parametrize("by_napi", [False, True])
def test_memcached_with_several_queues_needs_its_napi_option(by_napi):
    add_client_link(queues=4)
    with memcached(None, "-t4", *["-N4"] * by_napi) as pid, load("memcached"):
        napictl("set", "v0", "--preset", "suspend20")
        napictl("app", "set", "--pid", pid, "--preset", "suspend20")
        busy_polled_share(PACKETS)  # every connection is in use by then
        found = faults("--pid", pid).keys() - {"workers-share-cpu"}  # it is given one CPU
        assert found == (set() if by_napi else {"epoll-several-napis"})


@pytest.mark.parametrize("server", SERVERS)
def test_both_halves_bring_suspension_and_neither_does_alone(server, tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("saturating a server takes a second CPU")
    add_client_link()
    with SERVERS[server](tmp_path) as pid, load(server) as client:
        assert busy_polled_share(PACKETS) == 0
        assert not faults("--pid", pid)

        napictl("set", "v0", "--preset", "suspend20")
        assert busy_polled_share(PACKETS) == 0
        assert list(faults("--pid", pid)) == ["suspend-without-app"]
        assert f"app set --pid {pid} " in faults()["suspend-without-app"]["fix"]
        napictl("undo")

        napictl("app", "set", "--pid", pid, "--preset", "suspend20")
        with undisturbed(pid, client.pid):
            assert busy_polled_share(PACKETS) < 0.95
        assert list(faults("--pid", pid)) == list(faults()) == ["app-without-suspend"]

        run_fix(faults()["app-without-suspend"])
        assert not faults("--pid", pid) and not faults()
        with undisturbed(pid, client.pid):
            assert any(busy_polled_share(PACKETS) >= 0.95 for _ in range(10))
