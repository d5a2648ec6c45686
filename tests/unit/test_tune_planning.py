"""What `tune` would try on recorded hosts, and the profiles that it writes for them."""

import json
import tomllib

from napictl.core.cpuset import parse_list
from napictl.core.keys import UnitKey
from napictl.core.presets import parse_preset
from napictl.discover.survey import Survey
from napictl.host.recorded import RecordedHost
from napictl.state.wanted import State
from napictl.tune.candidates import set_up
from napictl.tune.profile import choice_text
from tests.support.running import HOSTS, napictl

MLX5 = str(HOSTS / "mlx5-two-nodes.json")
NIC = napictl("show", "--from", MLX5, "--json").json["devices"][0]["name"]


def test_a_dry_run_lists_each_presets_changes_on_the_chosen_queues():
    options = ("--presets", "defer50,suspend20", "--queues", 1, "--scale", 2, "--dry-run", "--json")
    report = napictl("tune", NIC, "--from", MLX5, *options, "--", "not-installed-here", "--json")
    assert report.json["command"] == ["not-installed-here", "--json"]
    assert "suspend20 polls only if the program asks" in report.err
    changes = report.json["presets"][1]["changes"]
    assert {(c["queue"], c["setting"], c["new"]) for c in changes} == {
        (1, "defer-hard-irqs", 100),
        (1, "gro-flush-timeout", 40_000),
        (1, "irq-suspend-timeout", 40_000_000),
    }


def test_a_named_preset_that_the_kernel_lacks_stops_everything(tmp_path):
    snapshot = json.loads((HOSTS / "mlx5-two-nodes.json").read_text())
    snapshot["netlink"].pop("napi-set-policy", None)
    for napi in snapshot["netlink"]["napi"]:
        del napi["irq-suspend-timeout"]
    (tmp_path / "old.json").write_text(json.dumps(snapshot))
    options = ("--from", tmp_path / "old.json", "--presets", "base,suspend20", "--dry-run")
    report = napictl("tune", NIC, *options, "--", "true", expect=1)
    assert "has no irq-suspend-timeout" in report.err


def test_the_profile_names_the_queues_and_the_unit(tmp_path):
    survey = Survey(RecordedHost.load(MLX5))
    setup = set_up(survey, [NIC], parse_list("0-1"), None, [parse_preset("suspend20")], 1, State())
    setup = setup._replace(app=UnitKey("memcached.service"))
    text = choice_text(survey, setup, setup.candidates[0], "cpu")
    assert tomllib.loads(text) == {
        "device": [{"match": {"name": NIC}, "queue": [{"ids": "0-1", "preset": "suspend20"}]}],
        "app": [{"unit": "memcached.service", "preset": "suspend20"}],
    }
    (tmp_path / "tuned.toml").write_text(text)
    napictl("check", tmp_path / "tuned.toml")
