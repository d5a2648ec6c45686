"""The kernel may accept a mask, and still deliver the IRQ elsewhere."""

import json
from itertools import count

import pytest

from napictl.core.changes import Address, Change
from napictl.core.plan import Plan
from napictl.host.recorded import RecordedHost
from napictl.kinds.irq import IrqCpus
from tests.support.hosts import SyntheticHost


@pytest.mark.parametrize(
    ("effective", "interrupts", "expected"),
    [
        ("2", 5, []),
        ("0", 0, [("note", "IRQ 102 is quiet")]),
        ("0", 5, [("warning", "eth0: the move of IRQ 102 failed")]),
    ],
)
def test_pending_is_told_from_failed(tmp_path, effective, interrupts, expected):
    machine, counter = SyntheticHost(), count(step=interrupts)
    [irq] = machine.nic("eth0", queues=1)
    machine.route(irq, "2", effective)

    class Firing(RecordedHost):
        def read(self, path):
            return f"{next(counter)},0" if path.endswith("per_cpu_count") else super().read(path)

    host = Firing(json.loads(machine.save(tmp_path).read_text()))
    change = Change("key", "eth0", "irq-cpus", "rx-0", Address(irq=irq), "0-7", "2")
    IrqCpus().confirm(plan := Plan(), host, [change])
    notices = plan.notices
    assert [level for level, _ in notices] == [level for level, _ in expected]
    assert all(n.message.startswith(start) for n, (_, start) in zip(notices, expected, strict=True))
