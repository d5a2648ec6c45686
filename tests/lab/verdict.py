"""Judges a guest by its console and its events. Only a recorded pass counts as one."""

import re
from dataclasses import dataclass
from pathlib import Path

from tests.lab import events

PANIC = "Kernel panic - not syncing"
WARNING = re.compile(
    r"WARNING:|BUG:|kernel BUG at|Oops:|int3: 0000|UBSAN:|Call Trace:|general protection fault"
    r"|detected stall|blocked for more than|unregister_netdevice: waiting|NETDEV WATCHDOG"
)
# RCU reports after 21 s, so this began before any test did. An emulator's race can leave a CPU
# without timers at boot. The lab resets such a guest before it runs anything.
BOOT_STALL = re.compile(r"^\[ +2[1-7]\.\d+\] rcu: INFO: \w+ detected stall", re.M)
_STALLED_BOOT = re.compile(BOOT_STALL.pattern + r".*?(?=^\[ +\d\.|\Z)", re.M | re.S)


@dataclass(frozen=True)
class Verdict:
    passed: int
    failures: list[str]


def judge(exchange: Path, timed_out: bool) -> Verdict:
    results = {event["test"]: event["outcome"] for event in events.read(exchange, "result")}
    expected = [test for event in events.read(exchange, "expect") for test in event["tests"]]
    failures = [f"{outcome}: {test}" for test, outcome in results.items() if outcome != "passed"]
    failures += [f"no result: {test}" for test in dict.fromkeys(expected) if test not in results]
    statuses = [event["status"] for event in events.read(exchange, "exit")]
    if timed_out:
        failures.append("timed out: the guest made no progress")
    elif not statuses:
        failures.append("unfinished: the guest ended before its work did")
    elif statuses[0] and not failures:
        failures.append(f"exit status: {statuses[0]}")
    failures += _console_failures((exchange / "console.log").read_text(errors="replace"))
    return Verdict(sum(outcome == "passed" for outcome in results.values()), failures)


def _console_failures(console: str) -> list[str]:
    """Return the first warning and the panic. A panic's own trace is no second failure."""
    before, panic, after = _STALLED_BOOT.sub("", console).partition(PANIC)
    warnings = [line.strip() for line in before.splitlines() if WARNING.search(line)]
    failures = [f"kernel warning: {line}" for line in warnings[:1]]
    if panic:
        failures.append("kernel panic" + after.partition("\n")[0].rstrip())
    return failures
