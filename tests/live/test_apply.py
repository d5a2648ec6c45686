from tests.support import rawnetlink
from tests.support.faults import count_writes
from tests.support.namespaces import add_veth, flap, sh
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import napictl, spawn

PROFILE = '[[device]]\nmatch = { name = "v0" }\npreset = "suspend20"\n'


def test_diff_apply_and_a_second_apply_that_writes_nothing(v0, write_profile, monkeypatch):
    path = write_profile(PROFILE)
    assert {c["origin"] for c in napictl("diff", "--json", expect=3).json["changes"]} == {path}
    assert path in napictl("diff", expect=3).out
    napictl("apply")
    assert timings(v0) == [SUSPEND20] * 4
    log = count_writes(monkeypatch)
    napictl("diff")
    napictl("apply")
    assert log == []
    status = napictl("status", "--json").json
    assert (len(status["transactions"]), status["overrides"]) == (1, [])


def test_an_override_outranks_the_folders_until_it_is_cleared(v0, write_profile):
    write_profile(PROFILE)
    napictl("set", v0, "--gro-flush-timeout", "50us")
    assert "override on v0" in napictl("apply").err
    assert timings(v0) == [(100, 50_000, 20_000_000)] * 4
    flap(v0)
    napictl("apply")
    assert "override on v0" in napictl("diff").err
    assert timings(v0) == [(100, 50_000, 20_000_000)] * 4
    napictl("apply", "--clear-overrides")
    assert timings(v0) == [SUSPEND20] * 4
    napictl("undo")
    napictl("apply")
    assert timings(v0) == [(100, 50_000, 20_000_000)] * 4


def test_a_file_replaces_the_folders_and_becomes_an_override(v0, write_profile, tmp_path):
    write_profile(PROFILE)
    (file := tmp_path / "other.toml").write_text(PROFILE.replace("suspend20", "defer50"))
    napictl("apply", file)
    napictl("apply")
    assert timings(v0) == [(100, 50_000, 0)] * 4


def test_undoing_an_apply_holds_the_old_values_until_the_next(v0, write_profile):
    write_profile(PROFILE)
    napictl("apply")
    napictl("undo")
    holds = napictl("status", "--json").json["overrides"]
    assert [(h["kind"], h["scope"], h["value"]) for h in holds] == [("hold", "*", 0)] * 3
    assert "hold on v0" in napictl("diff").err
    napictl("apply")
    assert timings(v0) == [SUSPEND20] * 4
    assert napictl("status", "--json").json["overrides"] == []


def test_channels_come_first_and_undo_restores_the_lost_queues(v0, write_profile):
    for number, napi in enumerate(rawnetlink.napis(v0)):
        rawnetlink.napi_set(napi["id"], defer_hard_irqs=number + 1)
    before = timings(v0)
    write_profile(PROFILE + "channels = 2\n")
    assert "disrupts" in napictl("apply", "--dry-run").err
    changes = napictl("apply", "--json").json["changes"]
    assert (changes[0]["setting"], changes[0]["old"], changes[0]["new"]) == ("channels", 4, 2)
    assert timings(v0) == [SUSPEND20] * 2
    napictl("undo")
    assert timings(v0) == before


def test_new_queues_are_planned_too(v0, write_profile):
    sh("ethtool -L v0 rx 1 tx 2")
    write_profile(PROFILE + "channels = 4\n")
    napictl("apply")
    assert timings(v0) == [SUSPEND20] * 4
    napictl("reset")
    assert timings(v0) == [BASE]
    assert napictl("--json").json["devices"][0]["channels"] == "1/2"


def test_too_many_channels_change_nothing(v0, write_profile, monkeypatch):
    write_profile(PROFILE + "channels = 5\n")
    log = count_writes(monkeypatch)
    assert "at most 4" in napictl("apply", expect=1).err
    assert log == []


def test_export_reset_and_apply_restore_the_same_state(v0, write_profile, tmp_path):
    write_profile(PROFILE + 'channels = 3\nthreaded = "on"\ngro_flush_timeout = 20001')
    napictl("apply")
    tuned = timings(v0)
    (file := tmp_path / "exported.toml").write_text(napictl("export").out)
    napictl("reset")
    assert timings(v0) == [BASE] * 4
    napictl("apply", file)
    assert timings(v0) == tuned == [(100, 20_001, 20_000_000)] * 3
    assert napictl("export").out == file.read_text()


def test_export_says_what_a_profile_cannot_hold(v0):
    rawnetlink.napi_set(rawnetlink.napis(v0)[0]["id"], defer_hard_irqs=1)
    result = napictl("export")
    assert "defer-hard-irqs differs" in result.err
    assert "defer-hard-irqs =" not in result.out


def test_a_section_without_a_device(v0, write_profile):
    write_profile(PROFILE + PROFILE.replace("v0", "absent"))
    assert "after waiting" in napictl("apply", "--wait", "0.1", expect=1).err
    assert timings(v0) == [BASE] * 4
    assert "matches no device" in napictl("apply").err
    napictl("diff", expect=3)
    write_profile(PROFILE + PROFILE.replace("v0", "absent") + "optional = true")
    assert napictl("diff").err == napictl("apply", "--wait", "600").err == ""


def test_an_absent_queue_and_a_down_link_are_pending(v0, write_profile):
    write_profile(PROFILE + '[[device.queue]]\nids = "9"\npreset = "base"')
    assert "pending: v0 has no RX queue 9" in napictl("apply").err
    sh("ip link set v0 down")
    assert "pending: v0 is down" in napictl("diff").err


def test_wait_waits_for_the_queues(write_profile):
    write_profile(PROFILE)
    waiting = spawn("apply", "--wait", "120")
    add_veth()
    assert waiting.wait() == 0, waiting.communicate()
    assert timings("v0") == [SUSPEND20] * 4


def test_device_narrows_an_apply(v0, write_profile):
    add_veth("w0", "w1", queues=1)
    write_profile(PROFILE.replace("v0", "?0"))
    napictl("apply", "--device", "w0")
    assert (timings(v0), timings("w0")) == ([BASE] * 4, [SUSPEND20])


def test_only_an_exact_name_reaches_through_a_stack(v0, write_profile):
    sh("ip link add link v0 name top type macvlan")
    write_profile(PROFILE.replace("v0", "to*"))
    napictl("apply")
    assert timings(v0) == [BASE] * 4
    write_profile(PROFILE.replace("v0", "top"))
    assert "top -> v0" in napictl("apply").out
    assert timings(v0) == [SUSPEND20] * 4


def test_a_staged_file_stands_in_for_its_namesake_and_is_held(v0, write_profile, tmp_path):
    write_profile(PROFILE + 'threaded = "on"')
    write_profile(PROFILE.replace('preset = "suspend20"', "defer-hard-irqs = 7"), "60-later.toml")
    napictl("set", v0, "--irq-suspend-timeout", "30ms")
    (staged := tmp_path / "50-test.toml").write_text(PROFILE.replace("suspend20", "defer50"))
    changes = napictl("apply", "--staged", staged, "--json").json["changes"]
    assert "threaded" not in {change["setting"] for change in changes}
    assert timings(v0) == [(7, 50_000, 30_000_000)] * 4
    assert "hold on v0" in napictl("diff", expect=None).err
    write_profile(staged.read_text())
    assert napictl("apply", "--json").json["changes"] == []
    assert [wish["kind"] for wish in napictl("status", "--json").json["overrides"]] == ["override"]
    assert "would ignore" in napictl("apply", "--staged", tmp_path / "x.txt", expect=2).err
    assert "exclude" in napictl("apply", staged, "--staged", staged, expect=2).err
