"""From `steer` and `cpus` to queues and CPUs, on NICs with IRQs, RSS, flow rules and NUMA nodes."""

import pytest

from napictl.kinds.irq import read_pins
from napictl.server.units import unit_pids
from napictl.state.journal import Journal
from tests.support import memory
from tests.support.memory_server import ServerHost
from tests.support.rounds import Rounds
from tests.support.running import napictl

WEB, NODE = "web.service", "/sys/devices/system/node"
ONE_EACH = [(n, str(n), True) for n in range(4)]


@pytest.fixture
def host(monkeypatch, tmp_path):
    return memory.install(monkeypatch, tmp_path, ServerHost(queues=4, most=4))


def steer(*options, unit=WEB, nic="eth0", **expect):
    options = options if "--cpus" in options else (*options, "--cpus", "local")
    intent = ("--preset", "suspend20", "--steer", nic, *options)
    return napictl("app", "set", "--unit", unit, *intent, **expect)


def irq_cpus(host, nic="eth0"):
    return [cpus for _, cpus, *_ in host.values()[nic]]


def rss(nic="eth0"):
    return napictl("show", nic, "--all", "--json").json["devices"][0]["rss_queues"]


def on_second_node(host):
    host.put(f"{NODE}/node0/cpulist", "0-3")
    host.put(f"{NODE}/node1/cpulist", "4-7")
    host.put(host.nics["eth0"].path.replace("net/eth0", "numa_node"), 1)


def test_a_queue_its_irq_and_its_worker_share_a_cpu_that_irqbalance_must_leave(host):
    host.serve(WEB, 4)
    before = host.values()
    steer()
    assert (host.workers(WEB), irq_cpus(host), rss()) == (ONE_EACH, list("0123"), "default")
    assert [pin.irq for pin in read_pins(Journal())] == host.nics["eth0"].irqs
    napictl("undo")
    assert (host.values(), read_pins(Journal())) == (before, [])


@pytest.mark.parametrize(
    ("allowed", "cpus", "warning"),
    [
        (range(8), "4567", None),
        ([0, 1, 5, 6], "5601", "also gets 0-1"),
        ([5, 6], "5656", "4 workers share 2 CPUs"),
    ],
)
def test_local_cpus_come_first_and_stay_as_they_are(host, allowed, cpus, warning):
    on_second_node(host)
    host.serve(WEB, 4, cpus=allowed)
    warnings = steer("--json").json["warnings"]
    assert [own for _, own, _ in host.workers(WEB)] == irq_cpus(host) == list(cpus)
    assert [warning in text for text in warnings if "CPU" in text] == [True] * bool(warning)
    napictl("diff")


def test_workers_that_have_a_cpu_each_keep_it(host):
    for pid, cpu in zip(host.serve(WEB, 4), (7, 2, 5, 3), strict=True):
        host.set_affinity(pid, [cpu])
    steer()
    assert irq_cpus(host) == list("7253")


def test_a_list_must_lie_within_the_cpuset(host):
    host.serve(WEB, 4)
    host.put("/sys/fs/cgroup/system.slice/cpuset.cpus.effective", "0-5")
    assert "lacks CPU 6-7" in steer("--cpus", "4-7", expect=1).err
    steer("--cpus", "5,4,3,2")
    assert irq_cpus(host) == [own for _, own, _ in host.workers(WEB)] == list("5432")


def test_a_worker_follows_an_irq_that_cannot_move(host):
    irq = host.nics["eth0"].irqs[1]
    host._modes[f"/proc/irq/{irq}/smp_affinity"] = 0o444
    host.put(f"/proc/irq/{irq}/effective_affinity_list", 6)
    host.serve(WEB, 4)
    steer()
    assert [own for _, own, _ in host.workers(WEB)] == list("0623")


def test_rss_follows_the_worker_count_and_undo_takes_back_the_daemons_work_too(host):
    host.serve(WEB, 2)
    before = host.values()
    steer()
    assert (host.workers(WEB), rss()) == (ONE_EACH[:2], "0-1")
    for workers, table in ((4, "default"), (3, "0-2")):
        host.serve(WEB, workers)
        assert Rounds(host).run() == []
        assert (host.workers(WEB), rss()) == (ONE_EACH[:workers], table)
    napictl("undo")
    assert host.values() == before | {WEB: [(None, "0-7", False)] * 3}


def test_too_many_workers_end_the_steering_and_the_polling(host):
    host.serve(WEB, 4)
    steer()
    host.serve(WEB, 5)
    assert ["5 workers for 4 queues" in problem for problem in Rounds(host).run()] == [True]
    assert host.workers(WEB) == [(None, "0-7", False)] * 5


def test_a_failed_repair_waits_but_does_not_hold_up_the_end_of_the_steering(host, monkeypatch):
    host.serve(WEB, 4)
    steer()
    attempts, write = [], host.set_steering
    monkeypatch.setattr("napictl.daemon.backoff.FIRST_RETRY_S", 300)
    monkeypatch.setattr(
        host, "set_steering", lambda to, napis: attempts.append(to) if napis else write(to, napis)
    )
    host.serve(WEB, 3)
    rounds = Rounds(host)
    for _ in range(2):
        assert "reads back as stale" in rounds.run()[0]
        assert len(attempts) == 1
    host.serve(WEB, 5)
    assert ["5 workers for 4 queues" in problem for problem in rounds.run()] == [True]
    assert host.workers(WEB) == [(None, "0-7", False)] * 5


def test_no_worker_polls_if_the_daemon_could_not_steer(host, write_profile, monkeypatch):
    host.serve(WEB, 4)
    write_profile('[[app]]\nunit = "web"\npreset = "suspend20"\nsteer = "eth0"')
    monkeypatch.setattr(host, "set_steering", lambda *_: None)
    assert "reads back as off" in Rounds(host).run()[0]
    assert host.workers(WEB) == [(None, "0-7", False)] * 4


def test_only_the_process_with_an_earlier_connection_waits(host):
    pids = host.serve(WEB, 4)
    host._symlinks[f"/proc/{pids[2]}/fd/9"], host.early = "socket:[77]", [77]
    host._imply_folders(f"/proc/{pids[2]}/fd/9")
    assert "1 connection from before" in steer().err
    assert [polls for *_, polls in host.workers(WEB)] == [True, True, False, True]
    host.early = []
    Rounds(host).run()
    assert host.workers(WEB) == ONE_EACH
    napictl("undo")
    assert not any(polls for *_, polls in host.workers(WEB))


def test_a_later_pin_outranks_the_intent_until_it_is_stated_again(host):
    host.serve(WEB, 4)
    steer()
    napictl("pin", "eth0", "--queues", "0", "--cpus", "7")
    Rounds(host).run()
    assert irq_cpus(host) == list("7123")
    steer()
    Rounds(host).run()
    assert irq_cpus(host) == list("0123")


def test_queues_chooses_where_rss_goes(host):
    host.serve(WEB, 2)
    assert "no RX queue 4" in steer("--queues", "3-4", expect=1).err
    steer("--queues", "2-3")
    assert ([queue for queue, *_ in host.workers(WEB)], rss()) == ([2, 3], "2-3")


def test_two_nics_share_the_workers_but_for_a_port_that_stands_by(host):
    host.serve(WEB, 4)
    steer(nic="eth0,eth1")
    assert (rss("eth0"), rss("eth1")) == ("0-1", "0-1")
    assert (irq_cpus(host)[:2], irq_cpus(host, "eth1")[:2]) == (["0", "1"], ["2", "3"])
    host.put(f"{host.nics['eth0'].path}/bonding_slave/state", "backup")
    Rounds(host).run()
    assert (host.workers(WEB), irq_cpus(host, "eth1")) == (ONE_EACH, list("0123"))


def test_instances_get_dedicated_queues_and_cpus_beside_a_steered_server(host):
    def ports():
        [device] = napictl("show", "eth0", "--all", "--json").json["devices"]
        return [queue["ports"] for queue in device["queues"] if queue["type"] == "rx"]

    host.serve(WEB, 2)
    for name, port in (("a", 6379), ("b", 6380)):
        host.serve(f"redis@{name}.service", 1, port, "redis-server")
    steer()
    steer(unit="redis@*")
    assert (ports(), rss()) == (["", "", "tcp4/6379", "tcp4/6380"], "0-1")
    assert irq_cpus(host) == list("0123")
    assert host.workers("redis@b.service") == [(None, "3", True)]
    assert (Rounds(host).run(), napictl("diff").out) == ([], "No drift.\n")

    host.serve("other.service", 2, 8080)
    assert "web.service already has the queues" in steer(unit="other", expect=1).err
    host.serve("third.service", 1, 7000, "node")
    assert "too few free queues" in steer(unit="third", expect=1).err


def test_a_profile_can_name_a_cgroup_and_an_export_keeps_it(host, write_profile):
    host.serve(WEB, 4)
    write_profile(
        '[[app]]\ncgroup = "/sys/fs/cgroup/*.slice/w*"\nsteer = ["eth0"]\ncpus = [3, "0-2"]'
    )
    napictl("apply")
    assert [own[:2] for own in host.workers(WEB)] == [(0, "3"), (1, "0"), (2, "1"), (3, "2")]
    assert 'cgroup = "/*.slice/w*"\nsteer = "eth0"\ncpus = "3,0-2"' in napictl("export").out


@pytest.mark.parametrize(
    ("unit", "pids"),
    [
        ("redis-server@*.service", [1, 2]),
        ("redis@a.service", [1]),  # an alias of the template
        ("redis@*.service", [1, 2]),
        ("docker-*.scope", [3]),
        ("web.service", []),
        ("user@1000.service/web.service", [4]),
        ("user@*.service/web.service", [4]),
        ("/user.slice", [4]),
    ],
)
def test_what_a_units_name_means(host, unit, pids):
    folders = [
        "system.slice/system-redis.slice/redis-server@a.service",
        "system.slice/system-redis.slice/redis-server@b.service",
        "system.slice/docker-12ab.scope",
        "user.slice/user-1000.slice/user@1000.service/app.slice/web.service",
    ]
    for pid, folder in enumerate(folders, 1):
        for depth in range(1, folder.count("/") + 1):
            host.put(f"/sys/fs/cgroup/{'/'.join(folder.split('/')[:depth])}/cgroup.procs", "")
        host.put(f"/sys/fs/cgroup/{folder}/cgroup.procs", pid)
    host._symlinks["/etc/systemd/system/redis@.service"] = (
        "/lib/systemd/system/redis-server@.service"
    )
    assert unit_pids(host, unit) == pids
    refusal = napictl("app", "set", "--unit", "web", "--preset", "base", expect=1).err
    assert "name it as user@1000.service/web.service" in refusal
