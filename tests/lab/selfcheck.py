"""Provokes each fault in a real guest, and checks that the verdict names it and nothing else."""

from tests.lab.boot import boot
from tests.lab.plan import Guest, Machine

# The tests of faults/cases.py to run together, and the kinds of failure that they must give.
CASES = {
    ("passes", "fails", "skips", "breaks_in_teardown"): ["failed", "skipped", "failed"],
    ("warns",): ["kernel warning"],
    ("panics",): ["no result", "unfinished", "kernel panic"],
    ("exits_with_success",): ["no result", "unfinished"],
    ("resets_the_machine",): ["no result", "unfinished"],
    ("hangs",): ["no result", "timed out"],
}
# Long enough for pytest to start, which the same limit covers.
HANG_SECONDS = 20


def check() -> tuple[int, list[str]]:
    failures = []
    for tests, expected in CASES.items():
        guest = Guest("series", Machine(cpus=1))
        if "timed out" in expected:
            guest.timeout = HANG_SECONDS
        targets = [f"tests/lab/faults/cases.py::test_{test}" for test in tests]
        verdict = boot(guest, {"pytest": targets}, quiet=True)
        if [failure.partition(":")[0] for failure in verdict.failures] != expected:
            failures.append(f"{', '.join(tests)}: expected {expected}, got {verdict.failures}")
    return len(CASES) - len(failures), failures
