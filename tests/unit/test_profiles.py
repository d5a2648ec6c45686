import os
import re

import pytest

from napictl.core.errors import BadInput
from napictl.profile.files import profile_paths
from napictl.profile.load import load_profile
from tests.support.hosts import SyntheticHost
from tests.support.running import napictl

HEAD = '[[device]]\nmatch = { name = "eth0" }\n'
CLEAN = HEAD + 'preset = "suspend20"\ngro-flush-timeout = "50us"\ncpus = "2-3,1"\n'


@pytest.fixture
def file(tmp_path):
    def write(content, name="p.toml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" = ", "\t=  ").replace("\n", " \n\n  ").rstrip(),
        CLEAN.replace("suspend20", " SUSPEND20"),
        CLEAN.replace("gro-flush-timeout", "gro_flush_timeout"),
        CLEAN.replace("50us", "50\u00a0µs"),
        CLEAN.replace('"50us"', "50_000"),
        CLEAN.replace('"2-3,1"', '["2-3", 1]'),
    ],
)
def test_profiles_as_people_save_them(file, saved):
    assert load_profile([file(saved)])[1:] == load_profile([file(CLEAN)])[1:]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (HEAD + "gro-flush-timout = 1", 3, "nearest valid key is gro-flush-timeout"),
        (HEAD + "\n" + HEAD + "Preset = 'base'", 6, "nearest valid key is preset"),
        ('[[device]]\nmatch = { nmae = "x" }', 2, "nearest valid key is name"),
        (HEAD + "rx-rings = 1", 3, "nearest valid key is rx-ring;"),
        ("[[devices]]", 1, "nearest valid key is device"),
        ('[[device]]\nname = "eth0"', 2, 'inside match, as in match = { name = "..." }'),
        (HEAD + 'driver = "ice"', 3, 'inside match, as in match = { driver = "..." }'),
        ("[device]", 1, "[[device]]"),
        ("[[device]]\npreset = 'base'", 1, "has no match"),
        ("[[device]]\nmatch = {}", 2, "criteria"),
        (HEAD + "defer-hard-irqs = true", 3, "true is no whole number"),
        (HEAD + "channels = true", 3, "true is no whole number"),
        (HEAD + "cpus = true", 3, "true is no whole number"),
        (HEAD + "channels = 0", 3, "lowest value is 1"),
        (HEAD + "defer-hard-irqs = -1", 3, "0 or more"),
        (HEAD + "gro-flush-timeout = 0.5", 3, "0.5ms"),
        (HEAD + "gro-flush-timeout = 20us", 3, "need quotes"),
        (HEAD + "gro-flush-timeout = 20,000", 3, "ambiguous"),
        (HEAD + "gro-flush-timeout = 1000\ngro_flush_timeout = 2000", 4, "twice"),
        (HEAD + "preset = \u201cbase\u201d", 3, "typographic"),
        (HEAD + "preset\u00a0= 'base'", 3, "U+00A0"),
        (HEAD + "optional = 'yes'", 3, "true or false"),
        (HEAD + "[[device.queue]]\npreset = 'base'", 3, "has no ids"),
        (HEAD + "[[device.queue]]\nids = '0-4000000000'", 4, "beyond"),
        (HEAD + "[[device.queue]]\nids = 0\nchannels = 2", 5, "unknown key 'channels'"),
        ("[[app]]\nunit = '../x'", 2, "not a unit"),
        ((HEAD + "gro-flush-timeout = '20µs'").encode("latin-1"), 3, "not UTF-8"),
    ],
)
def test_errors_name_the_file_the_line_and_the_cause(file, text, line, words):
    path = file(text)
    error = napictl("check", path, expect=2).err
    assert error.startswith(f"error: {path}:{line}:") and words in error


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * 2**20 + "\n", "larger than"),
        ("a = " + "[" * 5000, "deeper"),
        ("a." * 400_000 + "a = 1", "deeper"),
    ],
    ids=["size", "brackets", "dots"],
)
def test_limits(file, text, words):
    assert words in napictl("check", file(text), expect=2).err


def test_check_warns_but_passes(file):
    result = napictl(
        "check", file(HEAD + "gro-flush-timeout = 20\nirq-suspend-timeout = '10ns'"), "--json"
    )
    assert ["write 20us" in w or "not above" in w for w in result.json["warnings"]] == [True] * 2


def test_a_file_that_the_folders_ignore_is_named_unless_it_was_set_aside(write_profile, tmp_path):
    strays = ["50", "50.TOML", "50.conf", "50.toml ", "50.toml.txt"]
    aside = ["50.toml~", "50.toml.bak", "50.toml.dpkg-old", "50.toml.rpmnew", ".50.swp", "README"]
    for name in strays + aside:
        write_profile(CLEAN, name)
    expected = [f"{tmp_path}/napictl.d/{name} is ignored" for name in strays]
    for verb in ("check", "diff", "apply"):
        assert re.findall("warning: (.*); .*ends in .toml", napictl(verb).err) == expected
    assert napictl("check", "/dev/null").err == ""


def test_folders_follow_sysctl_d(tmp_path):
    etc, run, usr = folders = [tmp_path / name for name in ("etc", "run", "usr")]
    for folder in folders:
        folder.mkdir()
    for path in (
        usr / "10.toml",
        usr / "20.toml",
        run / "20.toml",
        usr / "30.toml",
        etc / "15.toml",
    ):
        path.touch()
    (etc / "30.toml").symlink_to("/dev/null")
    (etc / "40.toml.bak").touch()
    (etc / ".#15.toml").symlink_to("editor-lock")
    names = [*map(str, folders), str(tmp_path / "absent")]
    assert profile_paths(names) == [f"{usr}/10.toml", f"{etc}/15.toml", f"{run}/20.toml"]
    os.mkfifo(run / "50.toml")
    with pytest.raises(BadInput, match="not a file"):
        profile_paths(names)


@pytest.fixture
def drift(tmp_path, file):
    host = SyntheticHost()
    bond = host.link("bond0", kind="bond")
    host.nic("eth0", queues=2, master=bond, **{"perm-address": "02:00:00:00:00:0a"})
    host.nic("eth1", queues=2, driver="i40e", linked=False)

    def run(setting, *texts):
        paths = [file(text, f"{number}.toml") for number, text in enumerate(texts)]
        result = napictl("diff", *paths, "--json", "--from", host.save(tmp_path), expect=None)
        assert result.code in (0, 3), result
        changes = [change for change in result.json["changes"] if change["setting"] == setting]
        return {(c["device"], c.get("queue")): (c["new"], c["origin"][-6:]) for c in changes}

    return run


def test_sections_merge_setting_by_setting(drift):
    first = HEAD + "preset = 'defer20'\n[[device.queue]]\nids = 1\ngro-flush-timeout = '7us'"
    later = HEAD.replace("eth0", "bond0") + "defer-hard-irqs = 3"
    assert drift("gro-flush-timeout", first, later) == {
        ("eth0", 0): (20_000, "0.toml"),
        ("eth0", 1): (7_000, "0.toml"),
    }
    assert set(drift("defer-hard-irqs", first, later).values()) == {(3, "1.toml")}
    assert drift("gro-flush-timeout", first, HEAD + "preset = 'base'") == {}


def test_what_a_later_section_replaces_need_not_be_possible(drift):
    head = HEAD.replace("eth0", "eth1")
    impossible = head + "[[device.queue]]\nids = 0\npreset = 'defer20'"
    assert drift("defer-hard-irqs", impossible, head + "preset = 'base'") == {}


def test_xps_merges_apart_from_cpus(drift):
    assert drift("xps-cpus", HEAD + "xps = false", HEAD + "cpus = '4-5'") == {}
    block = "[[device.queue]]\nids = 1\nxps = false"
    assert drift("xps-cpus", HEAD + "cpus = '4-5'", HEAD + block) == {("eth0", 0): ("4", "0.toml")}


@pytest.mark.parametrize(
    ("criteria", "devices"),
    [
        ("name = 'eth*'", {"eth0", "eth1"}),
        ("name = 'eth*', driver = 'i40e'", {"eth1"}),
        ("name = 'eth0', driver = 'i40e'", set()),
        ("name = 'bond*'", set()),
        ("name = 'bond0'", {"eth0"}),
        ("pci = '03:00.0'", {"eth1"}),
        ("pci = '0000:0[23]:*'", {"eth0", "eth1"}),
        ("mac = '02-00-00-00-00-0A'", {"eth0"}),
    ],
)
def test_matching(drift, criteria, devices):
    profile = f"[[device]]\nmatch = {{ {criteria} }}\ndefer-hard-irqs = 1"
    assert {device for device, _ in drift("defer-hard-irqs", profile)} == devices


def test_an_export_loads_again_without_drift(tmp_path, file):
    host = SyntheticHost()
    irqs = host.nic("odd[*]", queues=3)
    for irq, cpu in zip(irqs, "524", strict=True):
        host.route(irq, cpu)
    host.files[f"{host.paths['odd[*]']}/queues/tx-0/xps_cpus"] = "20\n"
    host.netlink["napi"][1]["gro-flush-timeout"] = 20_001
    exported = napictl("export", "--from", host.save(tmp_path)).out
    assert 'cpus = "5,2,4"' in exported and '"20.001us"' in exported
    assert napictl("diff", file(exported), "--from", host.save(tmp_path)).out == "No drift.\n"
