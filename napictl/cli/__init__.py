"""The command line: one small module per verb, and the only place that exits.

Help and completion must start fast, so a verb's module is loaded only when it is named, and
imports what does the work only when it runs.
"""

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from napictl import signals
from napictl.cli.root import Invocation, root
from napictl.errors import BadInput, Failure


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    invocation = Invocation(list(sys.argv[1:] if arguments is None else arguments))
    try:
        with signals.raised():
            code = _run(invocation)
    except Failure as failure:
        from napictl.cli.failures import report

        report(failure, invocation)
        code = failure.exit_code
    sys.exit(code)


def _run(invocation: Invocation) -> int:
    try:
        code = root.main(invocation.arguments, "napictl", standalone_mode=False, obj=invocation)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "napictl"
        raise BadInput(error.format_message(), f"see '{command} --help'") from None
    return code if isinstance(code, int) else 0
