"""The command line: a small function for each verb, and the only place that exits.

Help and completion must start fast, so a verb's module is loaded only when it is named, and
imports what does the work only when it runs.
"""

import os
import sys
from collections.abc import Sequence
from contextvars import copy_context
from typing import NoReturn

import click

from napictl.cli.root import Invocation, root
from napictl.core.errors import BadInput, Failure
from napictl.host import signals


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command line, and exit with its code."""
    _open_closed_streams()
    invocation = Invocation(list(sys.argv[1:] if arguments is None else arguments))
    sys.exit(copy_context().run(_exit_code, invocation))  # --netns ends with the command


def _exit_code(invocation: Invocation) -> int:
    try:
        with signals.raised():
            return _run(invocation)
    except Failure as failure:
        from napictl.cli.failures import report

        report(failure, invocation)
        return failure.exit_code


def _open_closed_streams() -> None:
    """Open /dev/null for each standard stream that is closed.

    Python leaves such a stream as None, and the next file opened would get its descriptor.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 - open until we exit


def _run(invocation: Invocation) -> int:
    """Run the verb, and return its exit code. Usage errors from click become BadInput."""
    try:
        if os.environ.get("_NAPICTL_COMPLETE"):
            root.main([], "napictl", obj=invocation)
        # Not through click's main(), which exits with 1 if help goes to a closed pipe.
        with root.make_context("napictl", list(invocation.arguments), obj=invocation) as context:
            code = root.invoke(context)
    except click.exceptions.Exit as end:
        code = end.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "napictl"
        raise BadInput(
            " ".join(error.format_message().split()), f"see '{command} --help'"
        ) from None
    except MemoryError:
        raise Failure("out of memory", "give napictl more; see 'ulimit -a'") from None
    except OSError as error:
        from traceback import extract_tb

        from napictl.render.output import abandon_output

        # click prints help, the version and completions itself.
        if extract_tb(error.__traceback__)[-1].name != click.echo.__name__:
            raise
        abandon_output(error)
        code = 0
    return code if isinstance(code, int) else 0
