"""udev may rename an interface at any time, and give its old name to another."""

import socket
from pathlib import Path

from napictl.core.changes import Address
from napictl.discover.survey import Survey
from napictl.host.live import LiveHost
from napictl.kinds.xps import XpsCpus
from tests.support.namespaces import sh


def swap_names():
    for old, new in (("v0", "spare"), ("v1", "v0"), ("spare", "v1")):
        sh(f"ip link set {old} name {new}")


def xps(name):
    return int(Path(f"/sys/class/net/{name}/queues/tx-1/xps_cpus").read_text().replace(",", ""), 16)


def test_a_sysfs_write_follows_the_ifindex(v0):
    target = Address(socket.if_nametoindex(v0), queue_type="tx", queue=1)
    swap_names()
    with LiveHost() as host:
        XpsCpus().write(host, target, {"xps-cpus": "0"})
    assert (xps("v1"), xps("v0")) == (1, 0)


def test_discovery_follows_the_ifindex(v0):
    Path("/sys/class/net/v0/napi_defer_hard_irqs").write_text("9")
    with LiveHost() as host:
        survey = Survey(host)
        link = survey.link_named(v0)
        swap_names()
        device = survey.device(link)
    assert (device.name, device.device_wide["defer-hard-irqs"]) == ("v1", 9)
