"""The lab's command line."""

import argparse
import os
import signal
import sys

from tests.lab import apt, disks, selfcheck
from tests.lab.boot import boot
from tests.lab.kernels import KERNELS, USUAL
from tests.lab.plan import DEFAULT_TIMEOUT, Guest, Machine, plan
from tests.lab.shell import CHECKOUT, LabError, say


def install(_: argparse.Namespace) -> int:
    apt.install_host_packages()
    return 0


def build(args: argparse.Namespace) -> int:
    for name in args.kernel or USUAL:
        print(KERNELS[name]() / "vmlinuz")
    if not args.kernel:
        print(disks.root())
    return 0


def test(args: argparse.Namespace) -> int:
    options = ["-k", args.k] if args.k else []
    options += args.pytest
    passed, failures = 0, []
    for guest in plan(args.targets or [str(CHECKOUT / "tests/vm")], args.kernel or USUAL):
        verdict = boot(guest, {"pytest": [*options, *guest.targets]})
        passed += verdict.passed
        failures += [f"{guest}: {failure}" for failure in verdict.failures]
    if not passed and not failures:
        failures.append("no test was selected for these kernels")
    return summarise(passed, failures)


def run(args: argparse.Namespace) -> int:
    machine = Machine(args.cpus, args.numa, args.iommu, args.systemd, args.append)
    verdict = boot(Guest(args.kernel, machine, args.timeout, args.source), {"command": args.argv})
    for failure in verdict.failures:
        say(failure)
    return 1 if verdict.failures else 0


def check(_: argparse.Namespace) -> int:
    return summarise(*selfcheck.check())


def summarise(passed: int, failures: list[str]) -> int:
    for failure in failures:
        print(f"FAILED {failure}")
    print(f"{passed} passed, {len(failures)} failed")
    return 1 if failures else 0


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python3 -m tests.lab")
    add = top.add_subparsers(required=True, metavar="COMMAND").add_parser
    add("install", help="install the host's packages").set_defaults(action=install)
    add("selfcheck", help="prove that faults fail a run").set_defaults(action=check)

    command = add("build", help="build kernels and the guest root, and print their paths")
    command.set_defaults(action=build)
    command.add_argument("--kernel", action="append", choices=KERNELS, help="only this kernel")

    command = add("test", help="run tests in the guests that they declare")
    command.set_defaults(action=test)
    command.add_argument("targets", nargs="*", help="files, directories or node ids (tests/vm)")
    command.add_argument("--kernel", action="append", choices=KERNELS, help="only this kernel")
    command.add_argument("-k", metavar="EXPRESSION", help="as for pytest")
    command.add_argument("--pytest", action="append", default=[], help="for example --pytest=-s")

    command = add("run", help="run one command in a guest")
    command.set_defaults(action=run)
    command.add_argument("--kernel", choices=KERNELS, default="series")
    command.add_argument("--cpus", type=int, default=Machine.cpus)
    for flag in ("--numa", "--iommu", "--systemd", "--source"):
        command.add_argument(flag, action="store_true", help="as in GUEST")
    command.add_argument("--append", default="", help="more kernel arguments")
    command.add_argument("--timeout", type=int, default=DEFAULT_TIMEOUT, help="in seconds")
    command.add_argument("argv", nargs="+", metavar="COMMAND")
    return top


def main() -> int:
    args = parser().parse_args()
    # Unwind, so that the guest and its load end with the lab.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    # A shell's background job ignores SIGINT, and the commands of guests would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    try:
        if os.geteuid():
            raise LabError("the lab needs root, for its namespaces and the guest root")
        return int(args.action(args))
    except LabError as error:
        say(str(error))
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
