"""A driver is one row, and each of its traits one field."""

import ast

import pytest

from napictl.nic import drivers
from napictl.nic.drivers import DRIVERS, Driver
from napictl.registry import KINDS
from tests.support.running import ROOT, napictl
from tests.support.trials import with_driver

RESETS = "resets the NIC"


def said(command):
    def run(host):
        result = napictl(*command.split(), expect=None)
        return result.out + result.err

    return run


def without_napis(host):
    host.nics["eth0"].absent_for = 100
    return said("show eth0")(host)


def table_writes(host):
    host.nics["eth0"].flows.table = [0] * 16
    log, write = [], host.netlink_set
    host.netlink_set = lambda kind, entry: (log.append(kind), write(kind, entry))
    napictl("set", "eth0", "--rss-udp-ports", "on")
    napictl("undo")
    return log


def findings_after(command):
    def run(host):
        napictl(*command.split())
        return said("doctor eth0 --json")(host)

    return run


@pytest.mark.parametrize(
    ("trait", "observe", "sign"),
    [
        ({"reset_by": ("rx-usecs",)}, said("set eth0 -n --rx-usecs 8"), RESETS),
        ({"reset_by": ("rps-cpus",)}, said("set eth0 -n --rps-cpus 1"), RESETS),
        ({"napis_need": "gro"}, without_napis, "as GRO is off"),
        ({"feature_bits": {"coalescing": 1}}, said("set eth0 -n --rx-usecs 8"), "fixed"),
        ({"feature_bits": {"adaptive-coalescing": 1}}, said("show eth0 -a"), "-rx on (fixed)"),
        ({"feature_bits": {"ring-resizing": 1}}, said("set eth0 -n --rx-ring 512"), "fixed"),
        ({"feature_bits": {"any-ring-size": 1}}, said("set eth0 -n --rx-ring 96"), "power of two"),
        ({"tx_frames_needs_link_down": True}, said("set eth0 -n --tx-frames 4"), "link is down"),
        ({"rss_needs_table_rewrite": True}, table_writes, "rss"),
        ({"lro_hides_napi_id": True}, findings_after("set eth0 --lro on"), "lro-hides-napi"),
        (
            {"tx_napis_never_defer": True},
            findings_after("set eth0 --preset defer20 --tx-frames 4"),
            "virtio-tx-interrupts",
        ),
    ],
)
def test_one_field_gives_a_driver_a_trait(host, monkeypatch, trait, observe, sign):
    with_driver(host, "eth0", "acme")
    host._files[f"{host.nics['eth0'].path.rsplit('/', 2)[0]}/features"] = "101\n"
    monkeypatch.setitem(DRIVERS, "acme", Driver())
    assert sign not in observe(host)
    monkeypatch.setitem(DRIVERS, "acme", Driver(**trait))
    assert sign in observe(host)


def test_one_field_spares_a_driver_and_its_aliases_a_usual_reset(host, monkeypatch):
    with_driver(host, "eth0", "acme-vf")
    assert RESETS in said("set eth0 -n --rx-ring 512")(host)
    monkeypatch.setitem(DRIVERS, "acme", Driver(aliases=("acme-*",), not_reset_by=("rx-ring",)))
    assert RESETS not in said("set eth0 -n --rx-ring 512")(host)


def test_rows_name_only_settings_that_exist():
    rows = DRIVERS.values()
    named = {name for row in rows for name in (*row.reset_by, *row.not_reset_by, row.napis_need)}
    assert named - {None} <= {setting.name for kind in KINDS for setting in kind.settings}


def drivers_named(source):
    """The drivers that are a string of their own in some code, unless as a link's kind."""
    nodes = list(ast.walk(ast.parse(source)))
    of_kinds = {
        part
        for node in nodes
        if isinstance(node, ast.Compare) and getattr(node.left, "attr", None) == "kind"
        for part in ast.walk(node)
    }
    texts = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in of_kinds)
    words = {text.strip("/") for text in texts if isinstance(text, str) and " " not in text}
    return {word for word in words if drivers.lookup(word) is not drivers.UNKNOWN_DRIVER}


def test_a_drivers_name_is_found_in_code():
    source = 'a = d.driver in ("ice", "gvnic") or link.kind == "veth" or p.endswith("/virtio_net")'
    assert drivers_named(source) == {"ice", "gvnic", "virtio_net"}


def test_only_the_table_names_a_driver():
    package = ROOT / "napictl"
    named = {
        str(p.relative_to(package)): drivers_named(p.read_text()) for p in package.rglob("*.py")
    }
    assert [module for module, names in named.items() if names] == ["nic/drivers.py"]
