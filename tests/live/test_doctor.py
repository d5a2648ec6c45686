import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from napictl.host.packets import PacketSampler
from tests.live.programs import client, puppet, puppets  # noqa: F401
from tests.support import rawnetlink
from tests.support.faults import count_writes
from tests.support.findings import faults, findings, raised_and_mended
from tests.support.namespaces import add_veth, flap, sh
from tests.support.programs import IN_CLIENT, PREFERRING, list_as_unit
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import COMMAND, eventually, napictl
from tests.support.tunnels import ip

# ruff: noqa: F811

SUSPEND = ("--preset", "suspend20")
PROFILE = '[[device]]\nmatch = { name = "v0" }\npreset = "defer20"\n'


def test_an_untuned_host_has_no_findings(v0, puppet):
    puppet("epoll()")
    assert findings() == {}
    assert napictl("doctor").out == "No errors or warnings.\n"


def test_a_healthy_host_exits_0_and_nothing_is_written(puppet, client, monkeypatch):
    puppet.serve(client, 2)
    napictl("set", "v0", *SUSPEND, "--defer-hard-irqs", 2)
    napictl("app", "set", "--pid", puppet.pid, *SUSPEND)
    log = count_writes(monkeypatch)
    for options in ((), ("v0", "--pid", puppet.pid)):
        expected = {"suspend-delay", "settings-not-kept", "suspension-unconfirmed"}
        assert findings(*options).keys() == expected
    assert log == []


@pytest.mark.parametrize(
    ("finding", "values", "mended"),
    [
        ("suspend-without-deferral", (0, 0, 20_000_000), SUSPEND20),
        ("suspend-without-deferral", (7, 0, 20_000_000), (7, 20_000, 20_000_000)),
        ("suspend-without-deferral", (0, 5000, 20_000_000), (100, 5000, 20_000_000)),
        ("defer-without-timeout", (7, 0, 0), (7, 20_000, 0)),
        ("suspend-not-above-flush", (100, 20_000, 20_000), SUSPEND20),
        ("suspend-not-above-flush", (100, 2**64 - 1, 1), SUSPEND20),
        ("long-suspend-timeout", (100, 20_000, 1_000_000_000), SUSPEND20),
        ("long-flush-timeout", (100, 5_000_000, 0), (100, 200_000, 0)),
    ],
)
def test_a_bad_combination_is_mended_on_its_napi_alone(v0, finding, values, mended):
    napi = rawnetlink.napis(v0)[1]["id"]
    names = ("defer_hard_irqs", "gro_flush_timeout", "irq_suspend_timeout")
    rawnetlink.napi_set(napi, **dict(zip(names, values, strict=True)))
    assert f"NAPI {napi}" in raised_and_mended(finding)["message"]
    assert timings(v0) == [BASE, mended, BASE, BASE]


def test_the_program_half_is_found_and_the_busiest_program_proposed(puppets, client):
    server, bystander = puppets(), puppets()
    bystander("ctypes.CDLL(None).prctl(15, b'bystander')")
    fd, _ = server.serve(client, 3), bystander.serve(client, 1)
    napictl("set", "v0", *SUSPEND)
    finding = raised_and_mended("suspend-without-app")
    assert (finding["device"], "program's half" in finding["message"]) == ("v0", True)
    assert server(f"get({fd})") == PREFERRING
    assert f"--pid {bystander.pid} " in faults("--pid", bystander.pid)["suspend-without-app"]["fix"]


def test_a_named_unit_is_mended_even_without_traffic(v0, puppet):
    fd = puppet("epoll()")
    list_as_unit("system.slice/demo.service", puppet.pid)
    napictl("set", v0, *SUSPEND)
    assert "name your server" in faults()["suspend-without-app"]["fix"]
    assert "app-without-traffic" in findings("--unit", "demo")
    raised_and_mended("suspend-without-app", "--unit", "demo")
    assert puppet(f"get({fd})") == PREFERRING
    assert not faults()


def test_a_worker_that_came_later_is_noticed(puppet, client):
    puppet.serve(client, 1)
    napictl("set", "v0", *SUSPEND)
    napictl("app", "set", "--pid", puppet.pid, *SUSPEND)
    puppet.serve(client, 1)
    assert "some workers" in raised_and_mended("suspend-without-app")["message"]


def test_a_program_in_another_namespace_is_not_examined(client):
    client("put(epoll(), 0, 64, 1)")
    assert not faults()
    assert "app-without-suspend" in faults("--netns", "client")


@pytest.mark.parametrize("connections", [0, 2])
def test_the_device_half_is_found_with_or_without_traffic(puppet, client, connections):
    puppet(f"put({puppet.serve(client, connections)}, 0, 64, 1)")
    assert "device's half" in raised_and_mended("app-without-suspend")["message"]
    assert timings("v0") == [SUSPEND20]


def test_the_device_half_keeps_the_deferral_that_is_there(puppet, client):
    puppet(f"put({puppet.serve(client, 1)}, 0, 64, 1)")
    napictl("set", "v0", "--preset", "defer50")
    raised_and_mended("app-without-suspend", "--pid", puppet.pid)
    assert timings("v0") == [(100, 50_000, 20_000_000)]


def test_a_program_is_not_blamed_on_a_device_that_does_not_feed_it(puppet, client):
    add_veth("w0", "w1")
    puppet(f"put({puppet.serve(client, 1)}, 0, 64, 1)")
    assert not faults("w0")
    assert faults()["app-without-suspend"]["device"] == "v0"
    napictl("set", "v0", "w0", *SUSPEND)
    assert faults()["suspend-without-app"]["device"] == "w0"
    assert not faults("--pid", puppet.pid)


def test_idle_connections_lead_to_no_blame(puppets, client):
    server, bystander, other = puppets(), puppets(), puppets(*IN_CLIENT)
    bystander("ctypes.CDLL(None).prctl(15, b'bystander')")
    fd = server.serve(client, 2)
    client("hush()")
    napictl("set", "v0", *SUSPEND)
    napictl("app", "set", "--pid", server.pid, *SUSPEND)
    assert not faults() and not faults("--pid", server.pid)
    assert "no packet during" in findings("--pid", server.pid)["app-without-traffic"]["message"]

    # Its only traffic is on another device now, and v0's is another program's.
    sh("ip link add w0 up type veth peer name w1 netns client")
    sh("ethtool -K w0 gro on")
    sh("ip address add 10.8.0.1/24 dev w0")
    sh("ip netns exec client ethtool -K w1 tso off")
    ip("address add 10.8.0.2/24 dev w1", "link set w1 up", netns="client")
    other(f"connect(('10.8.0.1', {server('listen()')}), 1)")
    server(f"accept({fd}, 1)")
    bystander.serve(other, 1)
    assert not faults("v0")


def test_one_sample_serves_every_program(puppets, client, monkeypatch):
    for server in (puppets(), puppets()):
        server(f"put({server.serve(client, 1)}, 0, 64, 1)")
    samples, start = [], PacketSampler.__enter__
    monkeypatch.setattr(
        PacketSampler, "__enter__", lambda self: samples.append(self) or start(self)
    )
    assert (list(faults()), len(samples)) == (["app-without-suspend"], 1)


def test_plain_busy_polling_needs_deferral_but_no_suspend_timeout(puppet, client):
    puppet.serve(client, 1)
    napictl("app", "set", "--pid", puppet.pid, "--preset", "napibusy")
    raised_and_mended("app-without-deferral")
    assert not faults()


def test_a_named_program_with_neither_half_is_told_both(puppet, client):
    fd = puppet.serve(client, 1)
    assert raised_and_mended("suspension-off", "--pid", puppet.pid)["severity"] == "info"
    assert (timings("v0"), puppet(f"get({fd})")) == ([SUSPEND20], PREFERRING)


def test_a_named_program_needs_an_epoll_instance(v0, puppet):
    assert faults("--pid", puppet.pid)["app-without-epoll"]["severity"] == "error"
    assert "is not running" in faults("--unit", "absent")["app-without-epoll"]["message"]
    puppet("epoll()")
    assert not faults("--pid", puppet.pid)


@pytest.mark.parametrize("client", [4], indirect=True)
def test_one_instance_fed_by_several_napis(puppet, client):
    fd = puppet.serve(client, 64)
    assert "epoll-several-napis" not in findings()
    assert findings("--pid", puppet.pid)["epoll-several-napis"]["severity"] == "info"
    puppet(f"put({fd}, 0, 64, 1)")
    assert "epoll-several-napis" in faults()
    puppet("[kept.pop().close() for _ in range(63)]")
    assert "epoll-several-napis" not in findings()


def test_rps_matters_only_on_a_polled_queue(v0):
    Path("/sys/class/net/v0/queues/rx-2/rps_cpus").write_text("1")
    assert not faults()
    napictl("set", v0, *SUSPEND)
    assert "RX queue 2 " in raised_and_mended("rps-on-polled-queue")["message"]


@pytest.fixture
def sysctls(monkeypatch):
    """Stands in for net.core's, which belong to the whole machine."""
    values = {"busy_poll": 0, "rps_sock_flow_entries": 0}
    monkeypatch.setattr("napictl.host.live.LiveHost.core_sysctl", lambda host, name: values[name])
    return values


def test_rfs_steers_once_both_of_its_tables_have_a_size(v0, sysctls):
    Path("/sys/class/net/v0/queues/rx-2/rps_flow_cnt").write_text("64")
    napictl("set", v0, *SUSPEND)
    assert "rfs-on-polled-queue" not in findings()
    sysctls["rps_sock_flow_entries"] = None
    assert "RFS" in findings()["not-checked"]["message"]
    sysctls["rps_sock_flow_entries"] = 4096
    assert "RX queue 2 " in raised_and_mended("rfs-on-polled-queue")["message"]


@pytest.mark.parametrize("client", [4], indirect=True)
def test_the_busy_poll_sysctl_makes_every_instance_poll(puppet, client, sysctls):
    puppet.serve(client, 64)
    Path("/sys/class/net/v0/queues/rx-0/rps_cpus").write_text("1")
    assert not findings()
    sysctls["busy_poll"] = 50
    assert findings().keys() == {"busy-poll-sysctl", "epoll-several-napis", "rps-on-polled-queue"}


def test_threaded_busy_polling_leaves_the_share_unknown(puppet, client):
    puppet.serve(client, 1)
    top = ("top", "--json", "--count", "1", "--interval", "0.2")
    eventually(lambda: napictl(*top).json["busy_polled_share"] == 0)
    if napictl("set", "v0", "--threaded", "busy-poll", expect=None).code:
        pytest.skip("needs Linux 6.19")
    assert napictl(*top).json["busy_polled_share"] is None
    assert "threaded busy-poll" in findings()["not-checked"]["message"]


def test_a_master_is_told_from_a_server_without_traffic(v0, puppet):
    puppet("epoll()")
    napictl("set", v0, *SUSPEND)
    worker = puppet("fork()")
    try:
        found = findings("--pid", puppet.pid)
    finally:
        os.kill(worker, signal.SIGKILL)
    assert f"workers are PID {worker}" in found["app-without-traffic"]["message"]
    assert "suspend-without-app" not in found


def test_a_bridged_container_is_told_that_it_cannot_suspend_the_nic(puppets, client):
    ip("netns add box", "link add br0 up type bridge", "link set v0 master br0")
    ip("link add host0 up master br0 type veth peer name eth0 netns box")
    ip("address add 10.9.0.3/24 dev eth0", "link set eth0 up", netns="box")
    server = puppets("nsenter", "--net=/run/netns/box")
    server.serve(client, 2, "10.9.0.3")
    program = ("--pid", server.pid)
    napictl("set", "v0", *SUSPEND)
    assert "bridged container" in faults()["suspend-without-app"]["fix"]
    assert not faults(*program)
    assert "bridged container" in findings(*program)["app-without-napi"]["message"]
    assert "app-without-napi" in napictl("app", "set", *program, *SUSPEND).err
    assert list(faults(*program)) == ["app-without-napi"]
    raised_and_mended("app-without-napi", "--netns", "box")


def test_queues_in_another_namespace_are_not_taken_for_ours(puppet, client):
    puppet.serve(client, 1)
    gap = findings("--pid", puppet.pid, "--netns", "client")["not-checked"]
    assert "another network namespace" in gap["message"]
    assert gap["fix"].startswith(f"nsenter --net --target {puppet.pid} napictl doctor ")


def test_hints_name_the_namespace(client):
    hint = "'napictl set v1 --gro on --netns client'"
    assert hint in findings("v1", "--netns", "client")["device-idle"]["fix"]
    for verb in (["show"], ["top", "--count", "1", "--interval", "100ms"]):
        assert hint in napictl(*verb, "v1", "--netns", "client").out
    assert hint in napictl("set", "v1", *SUSPEND, "--netns=client", expect=1).err
    assert "'ip netns list'" in napictl("set", "v1", *SUSPEND, "--netns", "absent", expect=1).err
    napictl(*hint.strip("'").split()[1:])
    assert "--clear-overrides --netns client'" in napictl("diff", "--netns", "client").err
    refusal = napictl("set", "v1", "--napi", "1", *SUSPEND, "--netns", "client", expect=1)
    assert "'napictl show v1 --netns client'" in refusal.err


def test_a_misspelt_unit_is_told_from_a_stopped_one(v0, write_profile):
    profile = '[[app]]\nunit = "{}"\npreset = "suspend20"\n'.format
    write_profile(profile("demo-cahce"))
    assert not faults()  # without systemd, nothing tells
    os.makedirs("/run/systemd/system")
    for unit in ("demo-cache.service", "demo-pool@.service"):
        Path("/run/systemd/system", unit).touch()
    assert "did you mean demo-cache?" in faults()["profile-unknown-unit"]["fix"]
    for verb in ("check", "diff", "apply"):
        assert "did you mean demo-cache?" in napictl(verb, "--json").json["warnings"][0]
    for stopped in ("demo-cache", "demo-pool@1"):
        write_profile(profile(stopped))
        assert not faults() and not napictl("check").err


def test_fixes_work_from_outside_the_namespace(client):
    sh("ip netns exec client ethtool -K v1 gro on")
    sh("ip netns exec client sh -c 'echo 1 > /sys/class/net/v1/queues/rx-0/rps_cpus'")
    napictl("set", "v1", "--irq-suspend-timeout", "20ms", "--netns", "client")
    for finding in ("suspend-without-deferral", "rps-on-polled-queue"):
        raised_and_mended(finding, "--netns", "client")


def test_drift_from_a_profile_and_from_an_override(v0, write_profile):
    path = write_profile(PROFILE)
    add_veth("w0", "w1")
    assert not faults("w0")
    assert path in raised_and_mended("drift")["message"]
    napictl("set", "w0", "--preset", "defer50")
    flap("w0")
    assert raised_and_mended("drift")["device"] == "w0"


def test_drift_of_a_unit(v0, puppet, write_profile):
    puppet("epoll()")
    list_as_unit("system.slice/demo.service", puppet.pid)
    write_profile('[[app]]\nunit = "demo"\nbusy-poll-budget = 16\n')
    assert "demo.service" in raised_and_mended("drift")["message"]


@pytest.mark.parametrize(
    ("finding", "text"),
    [
        ("profile-invalid", PROFILE + "colour = 1\n"),
        ("profile-unmatched", PROFILE.replace("v0", "v7")),
        ("profile-blocked", PROFILE + 'cpus = "0"\n'),
    ],
)
def test_a_profile_that_cannot_work(v0, write_profile, finding, text):
    write_profile(text)
    assert finding in faults()
    write_profile(PROFILE)
    assert finding not in faults()


def test_a_named_device_without_napis_says_why(v0):
    assert "GRO is off" in findings("v1")["device-idle"]["message"]
    assert "did you mean" in napictl("doctor", "v00", expect=1).err


def test_a_tunnel_that_leads_nowhere_is_a_finding(v0):
    sh("ip link add x0 type vxlan id 1 dstport 4789")
    assert "tunnel-unresolved" in findings("x0")


@pytest.mark.parametrize("named", [False, True])
def test_without_ptrace_rights_it_says_so_and_blames_nobody(v0, puppet, named):
    puppet("put(epoll(), 0, 64, 1)")
    napictl("set", v0, *SUSPEND)
    command = [*COMMAND, "doctor", "--json", *(["--pid", str(puppet.pid)] if named else [])]
    output = subprocess.check_output(["setpriv", "--bounding-set=-sys_ptrace", *command])
    [gap] = [f for f in json.loads(output)["findings"] if f["id"] == "not-checked"]
    assert "ptrace rights" in gap["message"]


def test_a_file_that_the_profile_folders_ignore(v0, write_profile):
    path = write_profile("", "50.TOML")
    assert findings()["profile-ignored"]["message"] == f"{path} is ignored"
