"""docs/dev/drivers.md says what the driver table does."""

import re

import pytest

from napictl.nic import layouts
from napictl.nic.drivers import DRIVERS, Driver, Losses
from tests.support.running import ROOT

NAMED = {name: row for name, row in DRIVERS.items() if row.names_are_known}


def rows(heading):
    """The cells of the table with this second column, for each driver in the first."""
    text = (ROOT / "docs/dev/drivers.md").read_text()
    lines = text[text.index(f"| Driver | {heading} |") :].partition("\n\n")[0].splitlines()[2:]
    table = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {name: cells for names, *cells in table for name in names.split(", ")}


def quoted(cell):
    return re.findall("`(.+?)`", cell)


def examples(cell):
    values = {"IF": "eth0", "BDF": "0000:3b:00.0", "N": "2", "K": "1"}
    return [re.sub("|".join(values), lambda m: values[m[0]], name) for name in quoted(cell)]


def test_the_same_drivers_under_the_same_names():
    assert rows("Queue vectors").keys() == NAMED.keys()
    assert {name: tuple(quoted(cell)) for name, [cell] in rows("Also called").items()} == {
        name: row.aliases for name, row in DRIVERS.items() if row.aliases
    }


@pytest.mark.parametrize("name", NAMED)
def test_the_same_irq_names(name):
    queues, others, remark = rows("Queue vectors")[name]
    driver = DRIVERS[name]
    patterns = {*driver.queue_names, driver.all_queues_name} - {None}

    def matching(example):
        return {pattern for pattern in patterns if re.fullmatch(pattern, example)}

    found = [matching(example) for example in examples(queues)]
    assert all(found) and set().union(*found) == patterns
    assert not any(map(matching, examples(others)))
    assert remark.startswith("Has no IRQs") != driver.has_irqs
    assert remark.startswith("Runs") == (driver.layout is layouts.runs)
    assert remark.startswith("Round robin") == (
        driver.layout in (layouts.round_robin, layouts.even)
    )


def test_the_same_losses():
    kept_by = {"": None, "7.3": "newest", "Series, 7.3": "napi-set"}
    documented = {
        name: Losses(
            napis=napis or None,
            irq_cpus=irq.rstrip("†") or None,
            xps=xps or None,
            values_kept_by=kept_by[inherits],
            irq_cpus_kept_by="newest" if "†" in irq else None,
        )
        for name, (napis, inherits, irq, xps) in rows("Replaces its NAPIs").items()
    }
    assert documented == {name: driver.losses for name, driver in DRIVERS.items() if driver.losses}


def test_the_same_resets():
    documented = {
        name: tuple(tuple(quoted(cell)) for cell in cells)
        for name, cells in rows("Is also reset by").items()
    }
    actual = {name: (row.reset_by, row.not_reset_by) for name, row in DRIVERS.items()}
    assert documented == {name: lists for name, lists in actual.items() if any(lists)}


def test_the_same_other_traits():
    table = rows("Field").items()
    documented = {(name, field) for name, (fields, _) in table for field in quoted(fields)}
    fields = Driver._fields[Driver._fields.index("napis_need") :]
    assert documented == {(n, f) for n, row in DRIVERS.items() for f in fields if getattr(row, f)}
